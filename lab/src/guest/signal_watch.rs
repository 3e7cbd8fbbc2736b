//! QEMU exits with 0 both when its guest ends and when it gets a signal. Its message tells the two apart, but a QEMU
//! with a qtest socket leaves that out. So a monitor of its own listens for the reason, and the log gets the message.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::thread::{self, JoinHandle};

use crate::host::log_folder;
use crate::host::process::inherit;

/// Adds that monitor to QEMU's command. The thread ends after QEMU, once `log` is complete.
pub(super) fn start(qemu: &mut Command, log: PathBuf) -> io::Result<JoinHandle<()>> {
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.write_all(b"{\"execute\":\"qmp_capabilities\"}\n")?;
    let fd = inherit(qemu, theirs.into());
    qemu.args(["-chardev", &format!("socket,id=events,fd={fd}"), "-qmp", "chardev:events"]);
    Ok(thread::spawn(move || {
        let events = BufReader::new(ours).lines().map_while(Result::ok);
        if events.filter(|event| event.contains(r#""host-signal""#)).count() > 0 {
            log_folder::append(&log).map(|mut log| writeln!(log, "QEMU: terminating on signal")).ok();
        }
    }))
}

//! SIGINT, SIGTERM and SIGHUP. They end the lab's processes, so that a run stops by its usual path and keeps its logs.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use super::stdio::StdWriter;
use crate::error::{Error, IoContext, Result};

/// How long a run may take to stop after the signal.
const GRACE: Duration = Duration::from_secs(20);

/// Our child processes that have not been reaped, so whose ids are still valid, each with the signal that ends it.
pub(super) static CHILDREN: Mutex<BTreeMap<Pid, Signal>> = Mutex::new(BTreeMap::new());
static RECEIVED: OnceLock<Signal> = OnceLock::new();

/// From now on, SIGINT, SIGTERM and SIGHUP make [`check`] fail. One that is ignored, as under `nohup`, stays so.
pub fn catch() -> Result<()> {
    const STATUS: &str = "/proc/self/status";
    let status = fs::read_to_string(STATUS).at("read", STATUS)?;
    let ignored = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    let wanted = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].map(|signal| signal as i32);
    let wanted = wanted.into_iter().filter(|number| ignored.unwrap_or(0) >> (number - 1) & 1 == 0);
    let mut signals = Signals::new(wanted).at("catch", "signals")?;
    thread::spawn(move || {
        let Some(signal) = signals.forever().find_map(|number| Signal::try_from(number).ok()) else { return };
        RECEIVED.get_or_init(|| signal);
        StdWriter::stop_waiting();
        CHILDREN.lock().iter().for_each(|(&child, &stop)| _ = kill(child, stop));
        thread::sleep(GRACE);
        reraise();
    });
    Ok(())
}

/// Fails once such a signal has come.
pub fn check() -> Result<()> {
    RECEIVED.get().map_or(Ok(()), |&signal| Err(Error::Interrupted(signal)))
}

/// Dies of the signal, if one has come. That is how a shell knows to stop its script too.
pub fn reraise() {
    RECEIVED.get().map(|&signal| emulate_default_handler(signal as i32));
}

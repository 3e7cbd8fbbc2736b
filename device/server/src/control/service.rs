//! The server's side of the control socket.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::Serialize;

use super::{Refusal, commands, inspect, recording, status};
use super::{Reply, Request, send_line};
use crate::door::ACCEPT_RETRY;
use crate::network::Network;
use crate::{faults, incidents};

const MAX_CLIENTS: usize = 32;
/// Room for the longest scenario, with JSON's escapes.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// A client that reads no reply for this long gives up its place.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives each client a thread.
pub(crate) fn serve(listener: &UnixListener, network: &Arc<Network>) {
    // Each client's thread holds a copy, and so do we.
    let seats = Arc::new(());
    for stream in listener.incoming() {
        let admitted = stream.and_then(|stream| {
            if Arc::strong_count(&seats) <= MAX_CLIENTS {
                let (network, seat) = (Arc::clone(network), Arc::clone(&seats));
                thread::Builder::new().name("control".into()).spawn(move || {
                    let _ = converse(&stream, &network);
                    drop(seat);
                })?;
            } else {
                let _ = refuse(&stream, format!("{MAX_CLIENTS} control clients are connected already: close one"));
            }
            Ok(())
        });
        if let Err(error) = admitted {
            log::warn!(target: "qibemu", "cannot take a control client: {error}");
            thread::sleep(ACCEPT_RETRY);
        }
    }
}

fn converse(stream: &UnixStream, network: &Network) -> io::Result<()> {
    stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
    let mut reader = BufReader::new(stream);
    loop {
        let mut line = Vec::new();
        match reader.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)? as u64 {
            0 => return Ok(()),
            1..=MAX_LINE_BYTES => {}
            _ => return refuse(stream, format!("a request must be a line of at most {MAX_LINE_BYTES} bytes")),
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        match serde_json::from_slice(text) {
            Ok(Request::Status { node }) => answer(stream, status::gather(network, node.as_deref()))?,
            Ok(Request::Read { node, registers }) => answer(stream, inspect::read(network, &node, &registers))?,
            Ok(Request::Activity {}) => answer(stream, Ok(inspect::activity(network)))?,
            Ok(Request::Incidents { after }) => answer(stream, Ok(incidents::report(after.unwrap_or(0))))?,
            Ok(Request::Capture(request)) => answer(stream, recording::capture(network, &request))?,
            Ok(Request::Trace(request)) => answer(stream, recording::trace(network, &request))?,
            Ok(Request::Link(request)) => answer(stream, commands::link(network, &request))?,
            Ok(Request::Sm(request)) => answer(stream, commands::manage(network, request))?,
            Ok(Request::Fault(request)) => answer(stream, faults::obey(network, request))?,
            Ok(Request::Send(request)) => answer(stream, faults::send(network, &request))?,
            Ok(Request::Scenario(request)) => answer(stream, network.faults.player.obey(network, &request))?,
            Err(_) if text.is_empty() => {}
            Err(error) => refuse(stream, format!(r#"{error}. A request looks like {{"command":"status"}}"#))?,
        }
    }
}

fn answer(stream: &UnixStream, result: Result<impl Serialize, Refusal>) -> io::Result<()> {
    match result {
        Ok(result) => send_line(stream, &Reply { ok: true, result: Some(result), error: None }),
        Err(refusal) => refuse(stream, refusal.to_string()),
    }
}

fn refuse(stream: &UnixStream, error: String) -> io::Result<()> {
    send_line(stream, &Reply::<()> { ok: false, result: None, error: Some(error) })
}

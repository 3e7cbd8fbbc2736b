//! The control socket, and the requests that need more than the system: its sockets, its recordings and its log.

mod inspect;
mod saved;
mod snapshot;
mod status;
mod timeline;
mod why;

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use qibemu_control::execute::{self, SendJob, SmJob};
use qibemu_control::{
    Done, FaultRequest, RecordingStatus, RecordingStep, Refusal, Reply, Request, ScenarioRequest, ScenarioStatus,
    TraceRequest, send_line,
};
use qibemu_mad::Time;
use qibemu_system::Task;
use serde::Serialize;

use crate::limits::ACCEPT_RETRY;
use crate::process::incidents;
use crate::remote::CableSocket;
use crate::runtime::Runtime;

const MAX_CLIENTS: usize = 32;
/// Room for the longest scenario, with JSON's escapes.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// A client that reads no reply for this long gives up its place.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a request that waits for the subnet looks for its answer.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Gives each client a thread.
pub(crate) fn serve(listener: &UnixListener, runtime: &Arc<Runtime>, cables: &Arc<[CableSocket]>) {
    // Each client's thread holds a copy, and so do we.
    let clients = Arc::new(());
    for stream in listener.incoming().take_while(|_| !runtime.threads.is_stopping()) {
        let admitted = stream.and_then(|stream| {
            if Arc::strong_count(&clients) > MAX_CLIENTS {
                let _ = refuse(&stream, format!("{MAX_CLIENTS} control clients are connected already: close one"));
                return Ok(());
            }
            let (shared, cables, client) = (Arc::clone(runtime), Arc::clone(cables), Arc::clone(&clients));
            let stream = runtime.threads.watch(stream);
            runtime.threads.spawn("control", move || {
                let _ = serve_client(&stream, &shared, &cables);
                drop(client);
            })
        });
        if let Err(error) = admitted {
            log::warn!(target: "qibemu", "cannot take a control client: {error}");
            runtime.threads.sleep(ACCEPT_RETRY);
        }
    }
}

fn serve_client(stream: &UnixStream, runtime: &Runtime, cables: &[CableSocket]) -> io::Result<()> {
    stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
    let mut reader = BufReader::new(stream);
    loop {
        let mut line = Vec::new();
        match reader.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)? as u64 {
            0 => return Ok(()),
            1..=MAX_LINE_BYTES => {}
            _ => return refuse(stream, format!("a request must be a line of at most {MAX_LINE_BYTES} bytes")),
        }
        match serde_json::from_slice(line.trim_ascii()) {
            Ok(request) => handle(stream, runtime, cables, request)?,
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(error) => refuse(stream, format!(r#"{error}. A request looks like {{"command":"status"}}"#))?,
        }
    }
}

fn handle(stream: &UnixStream, runtime: &Runtime, cables: &[CableSocket], request: Request) -> io::Result<()> {
    let Runtime { system, clock, .. } = runtime;
    let network = &system.network;
    match request {
        Request::Status { node } => answer(stream, status::gather(runtime, cables, node.as_deref())),
        Request::Read { node, registers } => answer(stream, inspect::read(network, &node, &registers)),
        Request::Activity {} => answer(stream, Ok(inspect::activity(runtime, cables))),
        Request::Incidents { after } => answer(stream, Ok(incidents::report(after.unwrap_or(0)))),
        Request::Capture(_) | Request::Trace(_) => answer(stream, record(runtime, &request)),
        Request::Tell { events } => answer(stream, timeline::tell(runtime, events)),
        Request::Booting { any } => {
            runtime.recordings.wait_for_guests(any);
            answer(stream, Ok(Done {}))
        }
        Request::Link(request) => answer(stream, change(runtime, |now| execute::link(network, now, &request))),
        Request::Fault(list @ FaultRequest::List {}) => answer(stream, execute::fault(system, clock.now(), list)),
        Request::Fault(request) => answer(stream, change(runtime, |now| execute::fault(system, now, request))),
        Request::Scenario(ScenarioRequest::Status {}) => answer(stream, Ok(runtime.player.status(&network.topology))),
        Request::Scenario(request) => answer(stream, change(runtime, |_| scenario(runtime, &request))),
        Request::Sm(request) => {
            let job = change(runtime, |now| SmJob::start(network, now, request));
            answer(stream, job.and_then(|mut job| wait_for(runtime, |now| job.poll(network, now))))
        }
        Request::Send(request) => {
            let job = change(runtime, |now| SendJob::start(network, now, *request));
            answer(stream, job.and_then(|mut job| wait_for(runtime, |now| job.poll(network, now))))
        }
        Request::Pause {} => answer(stream, saved::pause(runtime)),
        Request::Resume {} => {
            runtime.resume();
            answer(stream, Ok(Done {}))
        }
        Request::Save { path } => answer(stream, saved::save(runtime, &path)),
        Request::Restore { path } => answer(stream, saved::restore(runtime, &path)),
    }
}

fn record(runtime: &Runtime, request: &Request) -> Result<Option<RecordingStatus>, Refusal> {
    match request {
        Request::Trace(TraceRequest::Save { path }) => timeline::save(runtime, path).map(Some),
        _ => runtime.recordings.execute(request),
    }
}

/// Does what may change the system, unless the server is paused.
fn change<T>(runtime: &Runtime, act: impl FnOnce(Time) -> Result<T, Refusal>) -> Result<T, Refusal> {
    let _running = runtime.unless_paused().ok_or("the server is paused: try again once it has resumed")?;
    act(runtime.clock.now())
}

fn wait_for<T>(runtime: &Runtime, mut poll: impl FnMut(Time) -> Result<Option<T>, Refusal>) -> Result<T, Refusal> {
    loop {
        match change(runtime, &mut poll)? {
            Some(answer) => return Ok(answer),
            None if runtime.threads.sleep(POLL_INTERVAL) => {}
            None => return Err("the server is stopping".into()),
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

pub(crate) fn scenario(runtime: &Runtime, request: &ScenarioRequest) -> Result<ScenarioStatus, Refusal> {
    runtime.player.execute(&runtime.system, || runtime.clock.now(), request, &|it| runtime.recordings.check(it))
}

/// The scenario's thread. It gives the player its time, and carries out the steps that need a file.
pub(crate) fn play_scenarios(runtime: &Arc<Runtime>) {
    let Runtime { system, player, threads, clock, .. } = &**runtime;
    runtime.run_task(Task::Scenario, || {
        for RecordingStep { index, request } in player.run(system, clock.now()) {
            let runtime = Arc::clone(runtime);
            let work = move || {
                let outcome = record(&runtime, &request);
                runtime.player.finish(&runtime.system, runtime.clock.now(), index, outcome.map(drop));
            };
            if let Err(error) = threads.spawn("step", work) {
                player.finish(system, clock.now(), index, Err(format!("cannot start a thread: {error}").into()));
            }
        }
        false
    });
}

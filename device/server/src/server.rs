//! Starts and stops a server: its sockets and its threads.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use qibemu_chip::Identity;
use qibemu_control::ScenarioRequest;
use qibemu_system::Task;
use vfio_user::ServerBackend;

use crate::config::Config;
use crate::error::{Error, RecordingError};
use crate::handlers;
use crate::layout::lay_out;
use crate::process::socket::{self, SocketFile};
use crate::process::{confinement, control_path};
use crate::remote::CableSocket;
use crate::runtime::listener::Listener;
use crate::runtime::{Runtime, Session};

/// A running server. Dropping it finishes its recordings, ends its threads and removes its sockets.
pub struct Server {
    _socket_files: Vec<SocketFile>,
    runtime: Arc<Runtime>,
    is_finished: bool,
}

impl Drop for Server {
    fn drop(&mut self) {
        if !self.is_finished {
            // The log has told of any failure.
            let _ = self.runtime.recordings.finish();
        }
        self.runtime.stop();
    }
}

impl Server {
    /// Creates every socket, or none, and serves them.
    pub fn start(config: &Config) -> Result<Self, Error> {
        config.check_sockets()?;
        confinement::reserve_descriptors(config).map_err(|errno| Error::Resources(errno.into()))?;
        let (layout, outlook) = lay_out(config)?;
        let runtime = Arc::new(Runtime::new(config, layout, outlook).map_err(Error::Resources)?);
        let scenario = |action: fn(_) -> ScenarioRequest| {
            let outcome = config.scenario.clone().map(|file| handlers::scenario(&runtime, &action(file))).transpose();
            outcome.map_err(|cause| Error::Scenario(cause.to_string()))
        };
        scenario(ScenarioRequest::Check)?;

        // The control socket comes first: whoever sees an adapter's socket may ask for its status.
        // It stays the owner's alone: the group is for QEMU, which has no business there.
        let (control, warning) = match &config.control {
            Some(path) => (Some(socket::listen(path, None)?), None),
            None => control_path::listen_by_default()?,
        };
        let (control, control_file) = control.unzip();
        let mut files = Vec::new();
        let cables = CableSocket::open_all(&runtime, &config.cables, &mut files)?;
        let mut listeners = Vec::new();
        for spec in &config.sockets {
            let (listener, file) = socket::listen(&spec.path, config.socket_group.as_ref())?;
            listeners.push(listener);
            files.push(file);
        }
        files.extend(control_file);
        // Before the threads, to miss nothing.
        let recordings = runtime.recordings.prepare(config.capture.as_ref(), config.trace.as_ref())?;
        scenario(ScenarioRequest::Load)?;
        // Before any thread reads what a client has sent.
        if config.confine {
            confinement::confine(config);
        }
        spawn_threads(&runtime, listeners, cables, control, warning)
            .inspect_err(|_| runtime.stop())
            .map_err(Error::Resources)?;
        // Last of all, so that a server that cannot start empties no file.
        recordings.into_iter().for_each(|recording| recording.commit());
        Ok(Self { _socket_files: files, runtime, is_finished: false })
    }

    /// Ends as a drop does, and says whether every recording since the start was written.
    pub fn finish(mut self) -> Result<(), RecordingError> {
        self.is_finished = true;
        self.runtime.recordings.finish()
    }

    /// Each adapter as a device, for a client in this process. The benchmark of the model is one.
    pub fn devices(&self) -> impl Iterator<Item = impl ServerBackend> {
        self.runtime.system.network.adapters.iter().map(|adapter| Session::new(&self.runtime, adapter, None))
    }
}

fn spawn_threads(
    runtime: &Arc<Runtime>,
    listeners: Vec<UnixListener>,
    cables: Vec<CableSocket>,
    control: Option<UnixListener>,
    control_warning: Option<String>,
) -> io::Result<()> {
    runtime.spawn("subnet", |it| it.run_task(Task::Subnet, || it.system.network.subnet().advance(it.clock.now())))?;
    runtime.spawn("faults", |it| it.run_task(Task::Faults, || it.system.run(it.clock.now(), Task::Faults)))?;
    runtime.spawn("scenario", handlers::play_scenarios)?;
    for (index, socket) in listeners.into_iter().enumerate() {
        announce(runtime, index);
        let name = &runtime.system.network.adapters[index].name;
        let listener = Arc::new(Listener::new(runtime, index, socket));
        let accepting = Arc::clone(&listener);
        runtime.spawn_urgent(&format!("{name}-timer"), move |it| it.run_adapter(index))?;
        runtime.spawn_urgent(&format!("{name}-accept"), move |it| accepting.accept(it))?;
        runtime.spawn_urgent(&format!("{name}-socket"), move |it| listener.serve(it))?;
    }
    let cables: Arc<[_]> = cables.into();
    for index in 0..cables.len() {
        let cables = Arc::clone(&cables);
        runtime.spawn_urgent(&format!("cable{}", index + 1), move |it| cables[index].run(it))?;
    }
    // Before any client can ask for the incidents.
    if let Some(warning) = control_warning {
        log::warn!(target: "qibemu", "{warning}");
    }
    if let Some(listener) = control.map(|listener| runtime.threads.watch(listener)) {
        runtime.spawn("control", move |it| handlers::serve(&listener, it, &cables))?;
    }
    Ok(())
}

fn announce(runtime: &Runtime, index: usize) {
    let network = &runtime.system.network;
    let adapter = &network.adapters[index];
    let socket = &runtime.sockets[&adapter.id].path;
    let peers = network.topology.ports_of(adapter.id).filter_map(|port| network.peer_name(port));
    let cables = match &peers.collect::<Vec<_>>()[..] {
        [] => "with no cable".to_owned(),
        peers => format!("cabled to {}", peers.join(" and ")),
    };
    let Identity { board, guid, .. } = adapter.identity;
    log::info!(target: "qibemu", "{}: {board} {guid} at {socket:?}, {cables}", adapter.name);
}

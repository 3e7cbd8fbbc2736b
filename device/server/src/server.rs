//! Starts the adapters and cables, their sockets and their threads.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use qibemu_chip::Identity;

use crate::adapter::Adapter;
use crate::control::ScenarioRequest;
use crate::door::Door;
use crate::layout::Layout;
use crate::network::Network;
use crate::recording::Recordings;
use crate::session::Plug;
use crate::socket::{self, SocketFile};
use crate::{Config, Error, RecordingError, confinement, control, faults, scheduling};

/// Keeps a thread that panics again and again from taking a whole core.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

/// A running server. Dropping it finishes its recordings and removes its sockets; its threads end with the process.
pub struct Server {
    _sockets: Vec<SocketFile>,
    network: Arc<Network>,
    is_finished: bool,
}

impl Drop for Server {
    fn drop(&mut self) {
        if !self.is_finished {
            // The log has told of any failure.
            let _ = self.network.recordings.finish();
        }
    }
}

impl Server {
    /// Creates every socket, or none, and serves them.
    pub fn start(config: &Config) -> Result<Self, Error> {
        config.check_sockets()?;
        confinement::reserve_descriptors(config).map_err(|errno| Error::Resources(errno.into()))?;
        let topology = config.topology.clone().map(|path| ("topology", path));
        let scenario = config.scenario.as_ref().map(|scenario| ("scenario", scenario.file.clone().into()));
        let recordings = Recordings::new(topology.into_iter().chain(scenario).collect());
        let network = Arc::new(Network::new(Layout::of(config)?, recordings).map_err(Error::Resources)?);

        faults::start(&network, config, ScenarioRequest::Check)?;

        // The control socket comes first: whoever sees an adapter's socket may ask for its status.
        // It stays the owner's alone: the group is for QEMU, which has no business there.
        let (control, warning) = match &config.control {
            Some(path) => (Some(socket::listen(path, None)?), None),
            None => control::listen_by_default()?,
        };
        let mut sockets = Vec::new();
        let mut cable_doors = Vec::new();
        for cable in &network.cables {
            let (listener, file) = cable.listen()?.unzip();
            sockets.extend(file);
            cable_doors.push(listener);
        }
        let mut doors = Vec::new();
        for spec in &config.sockets {
            let (listener, file) = socket::listen(&spec.path, config.socket_group.as_ref())?;
            sockets.push(file);
            doors.push(Arc::new(Door::new(listener)));
        }
        // Before the threads, to miss nothing.
        let recordings = network.recordings.prepare(&network, config.capture.as_ref(), config.trace.as_ref())?;
        faults::start(&network, config, ScenarioRequest::Load)?;
        // Before any thread reads what a client has sent.
        if config.confine {
            confinement::confine(config);
        }

        let shared = Arc::clone(&network);
        spawn("subnet".into(), move || shared.subnet.run(&shared))?;
        let shared = Arc::clone(&network);
        spawn("fault-clock".into(), move || faults::run_clock(&shared))?;
        let shared = Arc::clone(&network);
        spawn("scenario".into(), move || shared.faults.player.run(&shared))?;
        for (index, door) in doors.into_iter().enumerate() {
            start_adapter(&network, index, door)?;
        }
        for (index, door) in cable_doors.into_iter().enumerate() {
            let network = Arc::clone(&network);
            spawn(format!("cable{}", index + 1), move || {
                scheduling::wake_promptly();
                network.cables[index].run(door.as_ref(), &network)
            })?;
        }
        warning.inspect(|warning| log::warn!(target: "qibemu", "{warning}"));
        if let Some((listener, file)) = control {
            sockets.push(file);
            let shared = Arc::clone(&network);
            spawn("control".into(), move || control::serve(&listener, &shared))?;
        }
        // Last of all, so that a server that cannot start empties no file.
        recordings.into_iter().for_each(|recording| recording.commit());
        Ok(Self { _sockets: sockets, network, is_finished: false })
    }

    /// Ends as a drop does, and says whether every recording since the start was written.
    pub fn finish(mut self) -> Result<(), RecordingError> {
        self.is_finished = true;
        self.network.recordings.finish()
    }

    /// A client for each adapter, in place of one on its socket.
    pub fn plugs(&self) -> impl Iterator<Item = Plug<'_>> {
        self.network.adapters.iter().map(|adapter| Plug::new(adapter, &self.network))
    }
}

fn start_adapter(network: &Arc<Network>, index: usize, door: Arc<Door>) -> Result<(), Error> {
    let Adapter { id, name, socket, identity: Identity { board, guid, .. }, .. } = &network.adapters[index];
    let peers = network.topology.ports_of(*id).filter_map(|port| network.peer_name(port));
    let cables = match &peers.collect::<Vec<_>>()[..] {
        [] => "with no cable".to_owned(),
        peers => format!("cabled to {}", peers.join(" and ")),
    };
    log::info!(target: "qibemu", "{name}: {board} {guid} at {socket:?}, {cables}");

    let start = |role: &str, work: fn(&Door, &Adapter, &Network)| {
        let (network, door) = (Arc::clone(network), Arc::clone(&door));
        spawn(format!("{name}-{role}"), move || {
            scheduling::wake_promptly();
            work(&door, &network.adapters[index], &network);
        })
    };
    start("timer", |_, adapter, network| adapter.run_deadlines(network))?;
    start("door", |door, adapter, _| door.admit(adapter))?;
    start("socket", |door, adapter, network| door.serve(adapter, network))
}

/// Starts a thread that runs `work` again if it panics: one fault must not silently stop an adapter for good.
fn spawn(name: String, work: impl Fn() + Send + 'static) -> Result<(), Error> {
    let run = move || {
        while panic::catch_unwind(AssertUnwindSafe(&work)).is_err() {
            thread::sleep(RESTART_PAUSE);
        }
    };
    thread::Builder::new().name(name).spawn(run).map(drop).map_err(Error::Resources)
}

//! Starts the adapters, their sockets and their threads.

use std::os::unix::net::UnixListener;
use std::panic::{self, AssertUnwindSafe};
use std::path::{self, Path};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use qibemu_chip::Identity;
use qibemu_fabric::NodeId;
use qibemu_mad::Guid;
use qibemu_regs::Port;

use crate::adapter::Adapter;
use crate::network::Network;
use crate::session::Door;
use crate::socket::{self, SocketFile};
use crate::{Config, Error, control};

/// Under QLogic's OUI. Adapters count up from here in steps that leave room for their ports.
const FIRST_GUID: u64 = 0x0011_7500_0000_0010;
const GUID_STEP: u64 = 0x10;
/// Keeps a thread that panics again and again from taking a whole core.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

/// A running server. Dropping it removes its sockets; its threads end with the process.
pub struct Server {
    _sockets: Vec<SocketFile>,
}

impl Server {
    /// Creates every socket, or none, and serves them.
    pub fn start(config: &Config) -> Result<Self, Error> {
        let mut adapters = Vec::new();
        for (index, (name, socket)) in config.names()?.into_iter().zip(&config.sockets).enumerate() {
            let identity = Identity { board: config.board, guid: Guid(FIRST_GUID + GUID_STEP * index as u64) };
            let path = path::absolute(&socket.path).unwrap_or_else(|_| socket.path.clone());
            adapters.push(Adapter::new(NodeId(index), name, path, identity).map_err(Error::Resources)?);
        }
        let network = Arc::new(Network::new(adapters));

        // The control socket comes first: whoever sees an adapter's socket may ask for its status.
        let control = match &config.control {
            Some(path) => Ok(listen_for_control(path)?),
            None => control::create_default_folder().and_then(|()| listen_for_control(&control::default_path()?)),
        };
        let mut sockets = Vec::new();
        let mut doors = Vec::new();
        for spec in &config.sockets {
            let (listener, file) = socket::listen(&spec.path, config.socket_group.as_ref())?;
            sockets.push(file);
            doors.push(Arc::new(Door::new(listener).map_err(Error::Resources)?));
        }

        for (index, door) in doors.into_iter().enumerate() {
            start_adapter(&network, index, door)?;
        }
        match control {
            Ok((listener, file)) => {
                sockets.push(file);
                spawn("control".into(), move || control::serve(&listener, &network))?;
            }
            Err(Error::InUse(path)) => log::warn!(
                target: "qibemu",
                "another server has the control socket {path:?}; to reach this one with `qibemu ctl`, give --control PATH"
            ),
            Err(error) => log::warn!(target: "qibemu", "serving with no control socket: {error}"),
        }
        Ok(Self { _sockets: sockets })
    }
}

/// The control socket stays the owner's alone: the group is for QEMU, which has no business there.
fn listen_for_control(path: &Path) -> Result<(UnixListener, SocketFile), Error> {
    socket::listen(path, None)
}

fn start_adapter(network: &Arc<Network>, index: usize, door: Arc<Door>) -> Result<(), Error> {
    let adapter @ Adapter { name, socket, identity: Identity { board, guid }, .. } = &network.adapters[index];
    let cable = match network.peer(adapter.port_id(Port::One)) {
        Some((peer, _)) => format!("cabled back to back with {}", peer.name),
        None => "with no cable (adapters are cabled in pairs)".to_owned(),
    };
    log::info!(target: "qibemu", "{name}: {board} {guid} at {socket:?}, {cable}");

    let start = |role: &str, work: fn(&Door, &Adapter, &Network)| {
        let (network, door) = (Arc::clone(network), Arc::clone(&door));
        spawn(format!("{name}-{role}"), move || work(&door, &network.adapters[index], &network))
    };
    start("timer", |_, adapter, network| adapter.run_deadlines(network))?;
    start("door", |door, adapter, _| door.turn_away_others(adapter))?;
    start("socket", Door::serve)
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

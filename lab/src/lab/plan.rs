//! The description of a lab. It is plain data: nothing in it is running or open.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Result;
use crate::guest::{COMMAND_TIMEOUT, Guest};
use crate::server::Server;

/// Stands for no timeout, while a debugger may hold a guest.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug)]
pub struct ServerPlan {
    pub qibemu: PathBuf,
    /// More arguments for `qibemu serve`.
    pub args: Vec<OsString>,
    /// Its `--topology`, whose contents a saved lab depends on.
    pub topology: Option<PathBuf>,
}

impl ServerPlan {
    pub fn new(qibemu: impl Into<PathBuf>, args: &[&str]) -> Self {
        Self { qibemu: qibemu.into(), args: args.iter().map(Into::into).collect(), topology: None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Nearly always one. Each presents the adapters that [`Guest::adapters`] ask of it, in the order of the guests.
    pub servers: Vec<ServerPlan>,
    /// node1, node2 and so on.
    pub guests: Vec<Guest>,
    /// How long a boot may take with up to eight guests.
    pub boot_timeout: Duration,
    pub load_driver: bool,
    /// More modules to load after `ib_qib`.
    pub modules: Vec<String>,
    /// Whether to start the links at once. The driver itself does so only after 5 s a port.
    pub start_links: bool,
    /// Whether to wait until the ports that can become Active are so, and IPoIB is up.
    pub await_ports: bool,
    /// Whether udev's daemon runs.
    pub udev: bool,
    /// Tar archives to unpack over each guest's root.
    pub additions: Vec<PathBuf>,
    /// A disk image of the user's, to be started with its own init.
    pub root: Option<PathBuf>,
    /// `NAME=VALUE`, for each of the user's commands.
    pub variables: Vec<OsString>,
    /// The host's folder in which those run.
    pub folder: Option<PathBuf>,
    /// The host's folder that guests see as `/results`.
    pub results: Option<PathBuf>,
    /// Whether it takes many commands, and may be saved with its folders mounted.
    pub stays_up: bool,
    /// Whether guests get QEMU's user network.
    pub network: bool,
    /// A socket on which node1 waits for a debugger before it boots.
    pub gdb: Option<PathBuf>,
    /// Whether [`Lab::restore_or_boot`](super::Lab::restore_or_boot) may restore and save it.
    pub starts_warm: bool,
}

impl Plan {
    /// These servers and guests, with their ports up and nothing of the host's.
    pub fn new(servers: Vec<ServerPlan>, guests: Vec<Guest>) -> Self {
        Self {
            servers,
            guests,
            boot_timeout: COMMAND_TIMEOUT,
            load_driver: true,
            start_links: true,
            await_ports: true,
            ..Self::default()
        }
    }

    /// Starts the servers. Their logs are `server.log`, `server2.log` and so on in `log_dir`.
    pub fn serve(&self, log_dir: &Path) -> Result<Vec<Server>> {
        let start = |(index, ServerPlan { qibemu, args, topology }): (usize, &ServerPlan)| {
            let log = if index == 0 { "server.log".into() } else { format!("server{}.log", index + 1) };
            let topology = topology.iter().map(|path| OsString::from_iter(["--topology=".as_ref(), path.as_os_str()]));
            let args = Vec::from_iter(topology.chain(args.iter().cloned()));
            Server::start(qibemu, count_adapters(&self.guests, index), &args, log_dir.join(log))
        };
        self.servers.iter().enumerate().map(start).collect()
    }

    /// For each adapter of the guest with this index: the index of its server, and its own among that server's.
    pub(super) fn adapters_of(&self, guest: usize) -> impl Iterator<Item = (usize, usize)> {
        let own = &self.guests[guest].adapters;
        own.iter().enumerate().map(move |(index, &server)| {
            let earlier = own[..index].iter().filter(|&&other| other == server).count();
            (server, count_adapters(&self.guests[..guest], server) + earlier)
        })
    }

    /// A timeout for up to eight guests, made to fit this lab.
    pub(super) fn scale(&self, timeout: Duration) -> Duration {
        if self.gdb.is_some() { FOR_EVER } else { timeout * u32::try_from(self.guests.len().div_ceil(8)).unwrap_or(1) }
    }
}

fn count_adapters(guests: &[Guest], server: usize) -> usize {
    guests.iter().flat_map(|guest| &guest.adapters).filter(|&&other| other == server).count()
}

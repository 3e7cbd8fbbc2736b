//! A server and its guests, started and stopped together.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread;

use crate::cache::Cache;
use crate::error::Result;
use crate::guest::{Guest, KernelSeries};
use crate::node::Node;
use crate::qemu_args::{MemorySize, QemuArgs};
use crate::server::Server;

/// What to boot. Start from [`Spec::new`], as in `Spec { cpus: 2, ..Spec::new(qibemu, logs) }`.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The `qibemu` binary, which is run as the server.
    pub qibemu: PathBuf,
    /// More arguments for `qibemu serve`, such as `--sm none`.
    pub serve_args: Vec<OsString>,
    /// How many guests, each with one adapter.
    pub nodes: usize,
    /// Their kernel.
    pub kernel: KernelSeries,
    /// The vCPUs of each.
    pub cpus: u32,
    /// The RAM of each.
    pub memory: MemorySize,
    /// More for the kernel's command line.
    pub kernel_args: String,
    /// Whether to call [`Node::load_driver`] on each.
    pub load_driver: bool,
    /// Where the server's log and each guest's console go. It is made if need be, and never removed.
    pub log_dir: PathBuf,
}

impl Spec {
    /// Two guests on Linux 6.12, each with one vCPU, 1 GiB and the driver loaded.
    pub fn new(qibemu: impl Into<PathBuf>, log_dir: impl Into<PathBuf>) -> Self {
        Self {
            qibemu: qibemu.into(),
            serve_args: Vec::new(),
            nodes: 2,
            kernel: KernelSeries::default(),
            cpus: 1,
            memory: MemorySize::mib(1024),
            kernel_args: String::new(),
            load_driver: true,
            log_dir: log_dir.into(),
        }
    }
}

/// A running server with its guests. Dropping it stops the guests, and then the server.
pub struct Lab {
    nodes: Vec<Node>,
    server: Arc<Server>,
}

impl Lab {
    /// Provisions whatever the user's cache lacks, starts the server, and boots the guests side by side.
    pub fn start(spec: &Spec) -> Result<Self> {
        let parts = Cache::from_env()?.parts(spec.kernel)?;
        let server = Arc::new(Server::start(&spec.qibemu, spec.nodes, &spec.serve_args, &spec.log_dir)?);
        let boot = |number: usize, socket: &Path| {
            let mut qemu = Command::new(&parts.qemu);
            qemu.args(QemuArgs::new(spec.memory).adapter(socket)?.words());
            let guest = Guest::new(format!("node{number}"), parts.clone(), &spec.log_dir);
            let guest = Guest { cpus: spec.cpus, kernel_args: spec.kernel_args.clone(), ..guest };
            let node = Node::boot_on(qemu, guest, Arc::clone(&server))?;
            if spec.load_driver {
                node.load_driver()?;
            }
            Ok(node)
        };
        let nodes = thread::scope(|scope| {
            let booting: Vec<_> = (1..).zip(server.sockets()).map(|(n, at)| scope.spawn(move || boot(n, at))).collect();
            booting.into_iter().map(|node| node.join().expect("booting does not panic")).collect::<Result<_>>()
        })?;
        Ok(Self { nodes, server })
    }

    /// The guests: node1, node2 and so on.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The server, for its control socket, status and log.
    pub fn server(&self) -> &Server {
        &self.server
    }
}

//! The lab of `qibemu run` and `qibemu shell`: guests with their ports up, who know one another by name.

mod attend;
mod input;
mod output;

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::attend::Ending;
pub use self::input::Input;
use crate::calls::Switchboard;
use crate::error::{Error, IoContext, Result, tail};
use crate::guest::{Guest, with_path};
use crate::judge::Judge;
use crate::node::{Node, PATIENCE};
use crate::process::side_by_side;
use crate::provision::Assembly;
use crate::qemu_args::{IOMMU_KERNEL_ARGS, MemorySize, QemuArgs};
use crate::server::Server;
use crate::shares::Shares;
use crate::stream::{Launch, Mode, Stream};
use crate::verdict::{Failure, Verdict};

const OWN_ROOT: &str = "/run/qibemu/root";
const LINK_PATIENCE: Duration = Duration::from_secs(60);
/// How long the last look at the guests may take: what is left of the command's time, within these bounds.
const LEAST_LAST_LOOK: Duration = Duration::from_secs(10);
const MOST_LAST_LOOK: Duration = Duration::from_secs(60);
/// Someone who sits in a debugger.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// Takes the root and the hosts file. MPI launchers and the like look for `rsh`, which gives its words to a shell.
const NAME_NODES: &str = r#"
    echo "$2" >"$1/etc/hosts"
    install /dev/stdin "$1/usr/local/bin/qibemu" <<<$'#!/bin/sh\nexec on host "$@" </dev/null'
    install /dev/stdin "$1/usr/local/bin/rsh" <<<$'#!/bin/sh\nnode=$1; shift; exec on "$node" ${1+sh -c "$*"}'"#;
/// QEMU's user network has fixed addresses.
const JOIN_NETWORK: &str = r#"
    modprobe virtio_net && echo nameserver 10.0.2.3 >"$1/etc/resolv.conf" &&
    ip -batch - <<<$'link set eth0 up\naddress add 10.0.2.15/24 dev eth0\nroute add default via 10.0.2.2'"#;
/// Takes pairs of a file and the text to wait for. A timed read sleeps without starting a process.
const AWAIT: &str = r#"
    exec 3<> <(:)
    while (($#)); do
        read -r text <"$1" && [[ $text = $2 ]] && shift 2 || read -rt 0.05 -u 3
    done 2>/dev/null"#;
const AWAIT_SYSTEMD: &str = r#"
    case $(readlink -f /sbin/init) in *systemd) ;; *) exit ;; esac
    until case $(systemctl is-system-running --wait) in running | degraded) ;; *) false ;; esac do sleep 0.5; done"#;

/// The IPoIB address of a node's port. Both count from 1.
pub fn address(node: usize, port: usize) -> String {
    format!("10.73.{}.{node}", 21 + port)
}

/// What to start.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The `qibemu` binary, which is run as the server.
    pub qibemu: PathBuf,
    /// More arguments for `qibemu serve`.
    pub serve_args: Vec<OsString>,
    /// How many guests, each with one adapter.
    pub nodes: usize,
    /// The vCPUs of each.
    pub cpus: u32,
    /// The RAM of each.
    pub memory: MemorySize,
    /// More for the kernel's command line.
    pub kernel_args: String,
    /// Whether the adapters sit behind an IOMMU.
    pub iommu: bool,
    /// Whether to load `ib_qib`, and the user's modules.
    pub load_driver: bool,
    /// Whether to wait until the ports that have a cable are Active and IPoIB is up.
    pub await_ports: bool,
    /// Whether to shorten that wait by starting the links, which the driver itself does only after 5 s a port.
    pub hurry_links: bool,
    /// `NAME=VALUE`, for every command.
    pub variables: Vec<OsString>,
    /// The host's folder in which commands run.
    pub folder: Option<PathBuf>,
    /// The host's folder that guests see as `/results`.
    pub results: Option<PathBuf>,
    /// Whether guests get QEMU's user network.
    pub network: bool,
    /// A socket on which node1 waits for a debugger before it boots.
    pub gdb: Option<PathBuf>,
}

impl Plan {
    /// So many guests, each with one vCPU and 1 GiB, with their ports up and nothing of the host's.
    pub fn new(qibemu: PathBuf, nodes: usize) -> Self {
        Self {
            qibemu,
            serve_args: Vec::new(),
            nodes,
            cpus: 1,
            memory: MemorySize::mib(1024),
            kernel_args: String::new(),
            iommu: false,
            load_driver: true,
            await_ports: true,
            hurry_links: true,
            variables: Vec::new(),
            folder: None,
            results: None,
            network: false,
            gdb: None,
        }
    }

    /// Starts the server, with its log in this folder.
    pub fn serve(&self, logs: &Path) -> Result<Server> {
        Server::start(&self.qibemu, self.nodes, &self.serve_args, logs)
    }

    fn patience(&self, usual: Duration) -> Duration {
        if self.gdb.is_some() { FOR_EVER } else { usual * u32::try_from(self.nodes.div_ceil(8)).unwrap_or(1) }
    }
}

/// A server with its guests. Dropping it stops the guests, and then the server.
pub struct Cluster<'plan> {
    nodes: Vec<Node>,
    server: Arc<Server>,
    plan: &'plan Plan,
    assembly: &'plan Assembly,
    shares: Shares,
    /// Whether the shared folders are the host's own, and not copies.
    shares_are_live: bool,
    logs: PathBuf,
    judge: Judge,
    /// When the command's time runs out.
    time_limit: Mutex<Option<Instant>>,
}

impl<'plan> Cluster<'plan> {
    /// Boots the guests side by side as far as a shell, on the server of [`Plan::serve`].
    pub fn boot(
        plan: &'plan Plan,
        assembly: &'plan Assembly,
        server: Server,
        judge: &Judge,
        logs: &Path,
    ) -> Result<Self> {
        let server = Arc::new(server);
        follow_incidents(&server, judge.clone());
        let shares = Shares { folder: plan.folder.clone(), results: plan.results.clone() };
        let boot = |number: usize, socket: &PathBuf| {
            let mut qemu = Command::new(&assembly.parts.qemu);
            qemu.args(QemuArgs::new(plan.memory).iommu(plan.iommu).adapter(socket)?.words()).args(shares.qemu_args());
            if plan.network {
                qemu.args(["-netdev", "user,id=user", "-device", "virtio-net-pci,netdev=user,romfile="]);
            }
            if let Some(socket) = plan.gdb.as_ref().filter(|_| number == 1) {
                qemu.arg("-chardev").arg(with_path("socket,id=gdb,server=on,wait=off,path=", socket));
                qemu.args(["-gdb", "chardev:gdb", "-S"]);
            }
            if let Some(image) = &assembly.root {
                // A late slot makes it the last disk.
                let drive = format!("if=none,id=own,snapshot=on,format={},file.filename=", disk_format(image)?);
                qemu.arg("-drive")
                    .arg(with_path(&drive, image))
                    .args(["-device", "virtio-blk-pci,drive=own,addr=0x1c"]);
            }
            let guest = Guest::new(format!("node{number}"), assembly.parts.clone(), logs);
            let iommu = if plan.iommu { IOMMU_KERNEL_ARGS } else { "" };
            // After an oops the command would often hang until its timeout.
            let guest = Guest {
                cpus: plan.cpus,
                kernel_args: format!("oops=panic {iommu} {}", plan.kernel_args),
                judge: judge.clone(),
                ..guest
            };
            let node = Node::boot_within(qemu, guest, Some(Arc::clone(&server)), plan.patience(PATIENCE))?;
            if plan.iommu { node.check_iommu().map(|()| node) } else { Ok(node) }
        };
        let nodes = side_by_side(server.sockets(), boot).inspect_err(|_| _ = server.examine(judge, LEAST_LAST_LOOK))?;
        let (logs, judge, time_limit) = (logs.into(), judge.clone(), Mutex::default());
        Ok(Self { nodes, server, plan, assembly, shares, shares_are_live: true, logs, judge, time_limit })
    }

    /// The guests: node1, node2 and so on.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The server's control socket.
    pub fn control(&self) -> &Path {
        self.server.control()
    }

    fn root(&self) -> &str {
        if self.assembly.root.is_some() { OWN_ROOT } else { "" }
    }

    /// Loads the driver, and gives the interfaces their addresses, unless they are left to the user's own root.
    pub fn load_driver(&self) -> Result<()> {
        if !self.plan.load_driver {
            return Ok(());
        }
        let (ports, cabled) = (self.ports(false)?, self.ports(true)?);
        let load = |number: usize, node: &Node| {
            node.load_driver_within(self.plan.patience(PATIENCE))?;
            if self.plan.await_ports && self.plan.hurry_links {
                // If this fails, the driver still starts them in its own time.
                let argv = ["qibemu-poll".into()].into_iter().chain(cabled[number - 1].iter().map(usize::to_string));
                let argv: Vec<String> = argv.collect();
                node.exec(&Vec::from_iter(argv.iter().map(String::as_str)), &[])?.wait(self.plan.patience(PATIENCE))?;
            }
            for module in &self.assembly.modules {
                node.exec(&["modprobe", "--", module], &[])?.check(self.plan.patience(PATIENCE))?;
            }
            let ports = if self.assembly.root.is_some() { &[][..] } else { &ports[number - 1] };
            let raise = |port: &usize| {
                let interface = format!("ib{}", port - 1);
                format!(
                    "address add {}/24 broadcast + dev {interface}\nlink set {interface} up\n",
                    address(number, *port)
                )
            };
            let orders: String = ports.iter().map(raise).collect();
            node.exec(&["ip", "-batch", "-"], orders.as_bytes())?.check(self.plan.patience(PATIENCE))
        };
        side_by_side(&self.nodes, load).map(drop)
    }

    /// Gives guests their names, folders and network.
    pub fn furnish(&mut self) -> Result<()> {
        let names = (1..=self.nodes.len()).map(|number| format!("\n{} node{number}", address(number, 1)));
        let hosts = format!("127.0.0.1 localhost\n::1 localhost{}", names.collect::<String>());
        let furnish = |_, node: &Node| {
            let run =
                |script: &str| node.exec(&["bash", "-c", script, "setup", self.root(), &hosts], &[])?.check(PATIENCE);
            if let Some(path) = &self.assembly.root {
                run(include_str!("../guest/own-root.sh")).map_err(|error| match error {
                    Error::CommandFailed { code: 125, output, .. } => Error::UnfitKernel {
                        path: path.clone(),
                        problem: format!("needs a kernel with {}", output.trim()),
                    },
                    Error::CommandFailed { output, .. } => {
                        Error::UnfitRoot { path: path.clone(), problem: format!("cannot be mounted:\n{output}") }
                    }
                    other => other,
                })?;
            }
            run(NAME_NODES)?;
            self.assembly.additions.iter().try_for_each(|archive| node.unpack(archive))?;
            if self.plan.network {
                run(JOIN_NETWORK)?;
            }
            self.shares.attach(node, self.root())
        };
        self.shares_are_live = side_by_side(&self.nodes, furnish)?.into_iter().all(|is_live| is_live);
        let nodes = self.nodes.iter().map(|node| (node.name().into(), Arc::clone(&node.channel))).collect();
        let (qibemu, control) = (self.plan.qibemu.clone(), self.control().into());
        Switchboard { nodes, variables: self.variables(), qibemu, control }.start();
        Ok(())
    }

    /// Waits until each port that has a cable is Active, and its interface has joined the broadcast group.
    pub fn await_ports(&self) -> Result<()> {
        if !(self.plan.load_driver && self.plan.await_ports) {
            return Ok(());
        }
        let deadline = self.plan.patience(LINK_PATIENCE);
        let cabled = self.ports(true)?;
        let wait = |number: usize, node: &Node| {
            let ports = &cabled[number - 1];
            let states = ports.iter().map(|port| format!("/sys/class/infiniband/qib0/ports/{port}/state"));
            let carriers = ports.iter().filter(|_| self.assembly.root.is_none());
            let carriers = carriers.map(|port| format!("/sys/class/net/ib{}/carrier", port - 1));
            let stages: [(_, Vec<_>, _); 2] = [
                ("a port was not Active", states.collect(), "*ACTIVE"),
                ("IPoIB did not come up", carriers.collect(), "1"),
            ];
            for (what, files, text) in stages {
                let argv = ["bash", "-c", AWAIT, "wait"].into_iter().chain(files.iter().flat_map(|file| [file, text]));
                if let Err(error) = node.exec(&argv.collect::<Vec<_>>(), &[])?.wait(deadline) {
                    let Error::Timeout { node, .. } = error else { return Err(error) };
                    return Err(Error::NotUp { node, what, deadline, status: tail(&self.server.ctl(&["status"])?) });
                }
            }
            Ok(())
        };
        side_by_side(&self.nodes, wait).map(drop)
    }

    /// Starts the init of the user's own root, if there is one, and waits for systemd to finish booting.
    pub fn start_init(&self) -> Result<()> {
        let Some(path) = &self.assembly.root else { return Ok(()) };
        let start = |_, node: &Node| {
            node.channel.hand_over(OWN_ROOT).map_err(|_| node.cause_of_death())?;
            let wait = self.open(node, &["sh", "-c", AWAIT_SYSTEMD].map(OsString::from), Mode::Pipes)?;
            let deadline = self.plan.patience(2 * PATIENCE);
            let waited = wait.reader(deadline).read_to_end(&mut Vec::new());
            node.check_alive()?;
            waited.map_err(|_| Error::UnfitRoot {
                path: path.clone(),
                problem: format!("did not finish booting within {deadline:?}"),
            })
        };
        side_by_side(&self.nodes, start).map(drop)
    }

    /// For each node: the numbers of its ports, or of those that have a cable.
    fn ports(&self, only_cabled: bool) -> Result<Vec<Vec<usize>>> {
        let status = self.server.status()?;
        let of_node = |index: usize| {
            let ports = (1..).zip(status["nodes"][index]["ports"].as_array().into_iter().flatten());
            ports.filter(|(_, port)| !(only_cabled && port["peer"].is_null())).map(|(number, _)| number).collect()
        };
        Ok((0..self.nodes.len()).map(of_node).collect())
    }

    fn variables(&self) -> Vec<OsString> {
        // The guest has descriptions of few terminals, and nearly all of today's follow this one.
        ["TERM=xterm-256color".into()].into_iter().chain(self.plan.variables.iter().cloned()).collect()
    }

    fn open(&self, node: &Node, words: &[OsString], mode: Mode) -> Result<Stream> {
        let launch = Launch { folder: self.shares.place().into(), variables: self.variables(), words: words.into() };
        Stream::open(&node.channel, &launch.encode(mode).ok_or(Error::BadCommand)?).map_err(|_| node.cause_of_death())
    }

    /// Lets the judge hear the last of each kernel and of the server, saves the results, and stops the lab.
    pub fn finish(self) {
        let left = self.time_limit.lock().map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        let deadline = self.plan.patience(left.clamp(LEAST_LAST_LOOK, MOST_LAST_LOOK));
        let blame = |error| self.judge.blame(Failure::of(&error, Verdict::Bad));
        let finish_node = |node: &Node| {
            node.examine_showing(left.is_zero(), deadline)?;
            if self.shares_are_live { Ok(()) } else { self.shares.collect(node) }
        };
        side_by_side(&self.nodes, |_, node| finish_node(node).map_err(blame)).ok();
        let stopped = self.server.stop_recordings(&self.judge, deadline);
        stopped.and_then(|()| self.server.examine(&self.judge, deadline)).unwrap_or_else(blame);
    }
}

/// The server keeps the words of only its latest incidents, and Ctrl-C ends it before the last look.
fn follow_incidents(server: &Arc<Server>, judge: Judge) {
    let server = Arc::downgrade(server);
    thread::spawn(move || {
        while server.upgrade().map(|server| server.examine(&judge, Duration::from_secs(1))).is_some() {
            thread::sleep(Duration::from_millis(500));
        }
    });
}

fn disk_format(image: &Path) -> Result<&'static str> {
    let mut magic = Vec::new();
    File::open(image).and_then(|file| file.take(4).read_to_end(&mut magic)).at("read", image)?;
    Ok(if magic == b"QFI\xfb" { "qcow2" } else { "raw" })
}

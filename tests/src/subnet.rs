//! Two guests on one cable, brought up by OpenSM, with IPoIB addressed.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread;

use qibemu_lab::qemu_args::{MemorySize, QemuArgs};
use qibemu_lab::{Cache, Guest, KernelSeries, Node, Server};

use crate::health::{kernel_complaints, server_complaints};
use crate::{Outcome, PATIENCE, Rig};

/// The sysfs folder of a guest's port.
pub(crate) const PORT: &str = "/sys/class/infiniband/qib0/ports/1";

/// Where OpenSM logs, on node1.
pub(crate) const OPENSM_LOG: &str = "/tmp/opensm.log";

/// The IPoIB addresses of node1 and node2.
pub(crate) const ADDRESSES: [&str; 2] = ["10.73.22.1", "10.73.22.2"];

/// Written to the kernel's log before the driver loads. What the kernel says of the emulated PC comes before it.
const BOOTED: &str = "qibemu-tests: booted";

/// One guest's make-up.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// Its kernel.
    pub kernel: KernelSeries,
    /// How many vCPUs it has.
    pub cpus: u32,
    /// Its RAM.
    pub memory: MemorySize,
    /// More for the kernel's command line, such as `ib_qib.krcvqs=2`.
    pub kernel_args: &'static str,
    /// The ends of kernel messages that this make-up draws on a real card too.
    pub excused: &'static [&'static str],
}

impl Machine {
    /// One vCPU and 1 GiB, on Linux 6.12.
    pub const NEW: Self =
        Self { kernel: KernelSeries::V6_12, cpus: 1, memory: MemorySize::mib(1024), kernel_args: "", excused: &[] };
    /// The same on Linux 6.1.
    pub const OLD: Self = Self { kernel: KernelSeries::V6_1, ..Self::NEW };

    /// What [`Node::boot`] takes. The cache is provisioned if need be.
    pub fn guest(&self, name: &str, log_dir: &Path) -> qibemu_lab::Result<Guest> {
        let guest = Guest::new(name, Cache::from_env()?.parts(self.kernel)?, log_dir);
        Ok(Guest { cpus: self.cpus, kernel_args: self.kernel_args.into(), ..guest })
    }

    fn boot(&self, guest: Guest, socket: &Path) -> qibemu_lab::Result<Node> {
        let mut qemu = Command::new(&guest.parts.qemu);
        qemu.args(QemuArgs::new(self.memory).adapter(socket)?.words());
        let node = Node::boot(qemu, guest)?;
        node.check(&format!("echo '<6>{BOOTED}' >/dev/kmsg"), PATIENCE)?;
        node.load_driver()?;
        Ok(node)
    }
}

/// The subject of most tests. Dropping it stops the guests, and then the server.
pub struct Subnet {
    nodes: Vec<Node>,
    server: Server,
    machines: [Machine; 2],
    rig: Rig,
}

impl Subnet {
    /// Boots both guests, sees their ports stop at Init, starts OpenSM on node1 and waits for IPoIB.
    pub fn boot(rig: &Rig, machines: [Machine; 2]) -> Outcome<Self> {
        let guests = [machines[0].guest("node1", &rig.log_dir)?, machines[1].guest("node2", &rig.log_dir)?];
        let server = rig.serve(guests.len())?;
        let nodes = thread::scope(|scope| {
            let each = machines.iter().zip(guests).zip(server.sockets());
            let booting: Vec<_> = each.map(|((it, guest), at)| scope.spawn(move || it.boot(guest, at))).collect();
            booting.into_iter().map(|node| node.join().expect("booting does not panic")).collect::<Result<_, _>>()
        });
        server.check()?;
        let subnet = Self { nodes: nodes?, server, machines, rig: rig.clone() };
        for node in subnet.nodes() {
            node.wait_until(&format!("grep INIT {PORT}/state"), PATIENCE)?;
        }
        subnet.nodes[0].spawn(&format!("opensm --log_file {OPENSM_LOG} --debug 2"))?.detach();
        subnet.await_ipoib()?;
        Ok(subnet)
    }

    /// node1, which runs OpenSM, and node2.
    pub fn nodes(&self) -> [&Node; 2] {
        [&self.nodes[0], &self.nodes[1]]
    }

    /// The server.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Where this boot's logs go.
    pub fn rig(&self) -> &Rig {
        &self.rig
    }

    /// Waits until both ports are Active, gives each guest its address, and waits for a ping to return.
    pub fn await_ipoib(&self) -> Outcome {
        for (node, address) in self.nodes.iter().zip(ADDRESSES) {
            node.wait_until(&format!("grep ACTIVE {PORT}/state"), PATIENCE)?;
            let up = format!("ip address replace {address}/24 dev ib0 && ip link set ib0 up && ip neigh flush dev ib0");
            node.wait_until(&up, PATIENCE)?;
        }
        self.nodes[1].wait_until(&format!("ping -c 1 -W 1 {}", ADDRESSES[0]), PATIENCE)?;
        Ok(())
    }

    /// Kills node2's QEMU with no warning, and boots another on the same socket.
    pub fn replace_node2(&mut self) -> Outcome {
        self.check_health()?;
        self.nodes.pop();
        let guest = self.machines[1].guest("node2", &self.rig.log_dir.join("replaced"))?;
        self.nodes.push(self.machines[1].boot(guest, &self.server.sockets()[1])?);
        self.await_ipoib()
    }

    /// Fails if the server has ended, or if it or a kernel has complained. Keeps the kernels' logs with the others.
    pub fn check_health(&self) -> Outcome {
        self.server.check()?;
        let mut complaints = server_complaints(&self.server)?;
        for (node, machine) in self.nodes.iter().zip(self.machines) {
            let log = self.save_kernel_log(node)?;
            // If the mark has scrolled out of the kernel's buffer, so has all before it.
            let since_boot = log.split_once(BOOTED).map_or(log.as_str(), |(_, rest)| rest);
            let mut lines = kernel_complaints(since_boot);
            lines.retain(|line| !machine.excused.iter().any(|excused| line.ends_with(excused)));
            complaints.extend(lines.iter().map(|line| format!("{}: {line}", node.name())));
        }
        if complaints.is_empty() {
            return Ok(());
        }
        Err(format!("the logs are not clean:\n{}", complaints[..complaints.len().min(20)].join("\n")).into())
    }

    fn save_kernel_log(&self, node: &Node) -> Outcome<String> {
        let log = node.kernel_log()?;
        fs::write(node.guest().log_dir.join(format!("{}.kernel.log", node.name())), &log)?;
        Ok(log)
    }
}

//! Guests on one subnet, with their ports Active and IPoIB addressed.

use std::path::Path;

use qibemu_lab::{Monitor, Node, Server, side_by_side};

use crate::logs::Allowed;
use crate::machine::{Plug, monitor_beside};
use crate::{Layout, Machine, Manager, OpenSm, Outcome, Rig, patience};

/// The sysfs folder of a guest's first port.
pub const PORT: &str = "/sys/class/infiniband/qib0/ports/1";

/// The IPoIB address of the guest with this number, counting from 1.
pub fn address(number: usize) -> String {
    qibemu_lab::address(number, 1)
}

/// The subject of most tests. Dropping it stops the guests, and then the servers.
pub struct Subnet {
    nodes: Vec<Node>,
    servers: Vec<Server>,
    pub(crate) machines: Vec<Machine>,
    pub(crate) allowed: Allowed,
    rig: Rig,
}

impl Subnet {
    /// Starts the server, the guests and the subnet manager, and waits for IPoIB.
    pub fn boot(rig: &Rig, layout: &Layout) -> Outcome<Self> {
        let subnet = Self::attach(rig, vec![layout.serve(rig)?], &layout.machines)?;
        if layout.manager == Manager::OpenSm {
            for node in subnet.nodes() {
                node.wait_until(&format!("grep INIT {PORT}/state"), patience())?;
            }
            OpenSm::start(subnet.node(1), "")?;
        }
        subnet.await_ipoib()?;
        (layout.prepare)(&subnet)?;
        Ok(subnet)
    }

    /// Boots one guest on each socket of these servers, in order, and loads the driver. It waits for no port.
    pub fn attach(rig: &Rig, servers: Vec<Server>, machines: &[Machine]) -> Outcome<Self> {
        let guests = (1..).zip(machines).map(|(number, it)| it.guest(&format!("node{number}"), rig));
        let guests = guests.collect::<Result<Vec<_>, _>>()?;
        let each = machines.iter().zip(guests).zip(sockets(&servers));
        let nodes = side_by_side(each, |_, ((machine, guest), socket)| machine.boot(guest, socket, rig, Plug::Cold));
        servers.iter().try_for_each(|server| server.examine(&rig.judge, patience()))?;
        Ok(Self { nodes: nodes?, servers, machines: machines.into(), allowed: Allowed::default(), rig: rig.clone() })
    }

    /// Every guest, in order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The guest with this number, counting from 1.
    pub fn node(&self, number: usize) -> &Node {
        &self.nodes[number - 1]
    }

    /// The first server, which is nearly always the only one.
    pub fn server(&self) -> &Server {
        &self.servers[0]
    }

    /// Every server.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// Where this boot's logs go.
    pub fn rig(&self) -> &Rig {
        &self.rig
    }

    /// Runs `action` on all guests side by side, each with its number, and returns the results in order.
    pub fn on_each<T: Send>(&self, action: impl Fn(usize, &Node) -> qibemu_lab::Result<T> + Sync) -> Outcome<Vec<T>> {
        Ok(side_by_side(&self.nodes, action)?)
    }

    /// Waits until each guest's first port is Active, gives it its [`address`], and waits until it can ping node1.
    pub fn await_ipoib(&self) -> Outcome {
        // A neighbour may have a new address. Flushing one that is still being sought would fail a bystander's `connect`.
        const FORGET: &str = "ip neigh flush dev ib0 nud reachable nud stale nud delay nud probe";
        self.on_each(|number, node| {
            let own = address(number);
            node.wait_until(&format!("ip address replace {own}/24 dev ib0 && ip link set ib0 up"), patience())?;
            node.wait_until(&format!("[[ $(<{PORT}/state) = *ACTIVE ]] && {FORGET}"), patience())
        })?;
        self.on_each(|_, node| node.wait_until(&format!("ping -c 1 -W 1 {}", address(1)), patience())).map(drop)
    }

    /// Kills the last guest's QEMU with no warning, and boots another on the same socket.
    pub fn replace_last_node(&mut self) -> Outcome {
        self.check_health()?;
        self.save_coverage();
        self.boot_last_node_anew(Plug::Cold)
    }

    pub(crate) fn boot_last_node_anew(&mut self, plug: Plug) -> Outcome {
        let name = self.nodes.pop().expect("a subnet has a guest").name().to_owned();
        let (machine, socket) = self.machines.iter().zip(sockets(&self.servers)).last().expect("it had a socket");
        let rig = Rig { log_dir: self.rig.log_dir.join("replaced"), ..self.rig.clone() };
        self.nodes.push(machine.boot(machine.guest(&name, &rig)?, socket, &rig, plug)?);
        self.await_ipoib()
    }

    /// Connects to the QEMU of the guest with this number.
    pub fn monitor(&self, number: usize) -> Outcome<Monitor> {
        Ok(Monitor::connect(&monitor_beside(sockets(&self.servers).nth(number - 1).ok_or("no such guest")?))?)
    }

    /// Lets `cause` make a guest boot again in the same QEMU, and loads the driver. It waits for no port.
    pub fn restart(
        &mut self,
        number: usize,
        cause: impl FnOnce(&Node, &mut Monitor) -> qibemu_lab::Result<()>,
    ) -> Outcome {
        self.check_health()?;
        let node = self.node(number);
        node.restart(&mut self.monitor(number)?, cause)?;
        Ok(node.load_driver()?)
    }

    /// A guest that a test has crashed has nothing left to give, which is no further failure.
    fn save_coverage(&self) {
        if let Some(folder) = self.rig.subject.as_ref().and_then(|subject| subject.coverage.as_ref()) {
            side_by_side(&self.nodes, |_, node| node.save_coverage(folder)).ok();
        }
    }
}

impl Drop for Subnet {
    fn drop(&mut self) {
        self.take_last_look();
        self.save_coverage();
    }
}

fn sockets(servers: &[Server]) -> impl Iterator<Item = &Path> {
    servers.iter().flat_map(Server::sockets).map(AsRef::as_ref)
}

//! Says why a port is not Active, by following it from the cable up to the subnet manager.

use qibemu_fabric::NO_SIGNAL;
use qibemu_mad::link::{End, Offer, PhysicalState, PortState};
use qibemu_mad::smp::SmState;
use qibemu_topology::PortId;

use super::snapshot::{Link, Snapshot};

impl Snapshot<'_> {
    pub fn why(&self, port: PortId, link: &Link) -> String {
        match self.network.peer(port) {
            _ if self.is_looped_back(port) => "its driver has put it in loopback".into(),
            None => "it has no cable".into(),
            Some(peer) if link.state == PortState::DOWN => self.why_down(port, peer),
            Some(peer) => self.why_unconfigured(port, peer, link),
        }
    }

    fn is_looped_back(&self, port: PortId) -> bool {
        self.chip_port(port).is_some_and(|port| port.looped_back)
    }

    fn has_defect(&self, port: PortId) -> bool {
        self.network.adapter(port.node).is_some_and(|adapter| adapter.identity.defect.is_some())
    }

    fn why_down(&self, port: PortId, peer: PortId) -> String {
        let (topology, subnet) = (&self.network.topology, &self.subnet);
        if !subnet.links().is_plugged(port) {
            return format!("its cable is pulled; `qibemu ctl link up {}` plugs it in", topology.port_name(port));
        }
        let limit = subnet.links().limit(port);
        if limit == Some(NO_SIGNAL) {
            return "a fault holds its link down; `qibemu ctl fault list` shows it".into();
        }
        self.why_silent(port).or_else(|| self.why_silent(peer)).unwrap_or_else(|| {
            let allowed = Offer::up_to(topology.port(port).rate);
            match [subnet.links().end(port), subnet.links().end(peer)] {
                // Only the board knows of its defect, which is a learner's to find.
                _ if [port, peer].into_iter().any(|end| self.has_defect(end)) => "the link is training".into(),
                [End::Training(near), End::Training(far)] if near.and(allowed).agree(far).is_none() => {
                    "its two ends and the cable have no width or speed in common".into()
                }
                [End::Training(near), End::Training(far)]
                    if limit.is_some_and(|limit| near.and(allowed).and(limit).agree(far).is_none()) =>
                {
                    "a fault leaves its cable no width or speed that both ends have enabled".into()
                }
                _ => "the link is training".into(),
            }
        })
    }

    /// What keeps one end of a cable from training.
    fn why_silent(&self, port: PortId) -> Option<String> {
        let network = self.network;
        let (node, name) = (&network.topology.node(port.node).name, network.topology.port_name(port));
        let adapter = network.adapter(port.node);
        if let Some((cable, socket)) = network.cables.iter().zip(self.cables).find(|(it, _)| it.stub.node == port.node)
        {
            (cable.link_end() == End::Silent).then(|| match socket.peer() {
                Some(peer) => format!("{peer} of the other server is silent; `qibemu ctl status --all` there says why"),
                None => "its cable to another server is not connected".into(),
            })
        } else if adapter.is_some_and(|adapter| adapter.port(port.number).is_none()) {
            Some(format!("the board of {node} has no port {}", port.number))
        } else if self.is_attached(port.node) == Some(false) {
            Some(format!("no QEMU is attached to {node}"))
        } else if self.is_looped_back(port) {
            Some(format!("{name} is in loopback"))
        } else if Link::of(self, port)?.physical == PhysicalState::DISABLED {
            Some(format!("{name} is disabled"))
        } else {
            let advice = "load ib_qib, which then takes about 5 s";
            (!self.chip_port(port)?.enabled).then(|| format!("no driver has started the link of {name}; {advice}"))
        }
    }

    fn why_unconfigured(&self, port: PortId, peer: PortId, link: &Link) -> String {
        // A manager knows a switch's port by the end port that it faces.
        let guids = [Some(link.guid), Link::of(self, peer).map(|far| far.guid)];
        let managers = self.subnet.managers().zip(&self.reaches).filter(|(_, reach)| reach.includes(port));
        let manager = managers.map(|((_, it), _)| it).max_by_key(|it| it.status().state == SmState::MASTER);
        let Some(manager) = manager else {
            let cause = if self.reaches.is_empty() { "runs here" } else { "reaches it" };
            let far = if self.network.cables.is_empty() { "" } else { "on another server, or " };
            return format!("no built-in subnet manager {cause}; it waits for one {far}in a guest, such as OpenSM");
        };
        let status = manager.status();
        if let Some(master) = status.master.filter(|master| *master != status.guid) {
            return format!("the master subnet manager, on port {master}, has not made it Active");
        }
        let seen: Vec<_> = guids.into_iter().flatten().filter_map(|guid| manager.port(guid)).collect();
        seen.into_iter().find_map(|port| port.why).unwrap_or_else(|| {
            if status.idle {
                "the subnet manager has no answer from it: its driver is silent, or a link on the way is down"
            } else {
                "the subnet manager is at work"
            }
            .into()
        })
    }
}

//! Multicast trees. Each is the part of the manager's own tree that joins a group's members, so none has a loop.

use std::collections::{BTreeMap, BTreeSet};

use qibemu_mad::smp::MulticastForwarding;
use qibemu_mad::{Lid, PortNumber};

use super::state::Manager;
use crate::smp::SmpKind;
use crate::view::{NodeKey, PortKey, Switch};

/// The groups in a block of the table, and the ports in one of its masks.
const BLOCK_GROUPS: u16 = 32;
const MASK_PORTS: u8 = 16;

/// The members that lie beyond a link.
#[derive(Clone, Copy, Default)]
struct Members {
    all: usize,
    receiving: usize,
}

impl Manager {
    pub(super) fn route_changed_groups(&mut self) {
        while let Some(group) = self.admin.poll_changed_group() {
            self.route_group(group);
        }
    }

    pub(super) fn route_all_groups(&mut self) {
        let routed = self.view.nodes().filter_map(|(_, node)| node.switch.as_ref()).flat_map(|it| it.multicast.keys());
        let groups: BTreeSet<_> = routed.copied().chain(self.admin.groups()).collect();
        groups.into_iter().for_each(|group| self.route_group(group));
    }

    fn route_group(&mut self, group: Lid) {
        let mut tree = self.tree_of(group);
        let block = (group.0 - Lid::FIRST_MULTICAST.0) / BLOCK_GROUPS;
        for key in self.view.switches() {
            let last_position = self.view.node(key).map_or(0, |node| node.info.port_count()) / MASK_PORTS;
            let Some(switch) = self.view.switch_mut(key) else { continue };
            let ports: Vec<_> = tree.remove(&key).unwrap_or_default().into_iter().collect();
            if switch.multicast.get(&group).map_or(&[][..], Vec::as_slice) == ports {
                continue;
            }
            switch.multicast.remove(&group);
            switch.multicast.extend((!ports.is_empty()).then_some((group, ports)));
            for block in switch.multicast_blocks.min(block)..=block {
                for position in 0..=last_position {
                    self.exchange.ask(key.port(0), SmpKind::SetMulticast { block, position });
                }
            }
            if block >= switch.multicast_blocks {
                switch.multicast_blocks = block + 1;
                self.exchange.ask(key.port(0), SmpKind::SetTops);
            }
        }
    }

    /// The ports by which each switch sends the group's packets.
    fn tree_of(&self, group: Lid) -> BTreeMap<NodeKey, BTreeSet<PortNumber>> {
        let (mut exits, mut senders) = (Vec::<PortKey>::new(), Vec::new());
        let (mut total, mut beyond) = (Members::default(), BTreeMap::<PortKey, Members>::new());
        for (guid, receives) in self.admin.members(group) {
            let Some(at) = self.find(guid) else { continue };
            let last = if at.number.0 == 0 { Some(at) } else { self.view[at].peer };
            if receives { &mut exits } else { &mut senders }.extend(last);
            let way = std::iter::successors(self.view.upstream(at), |&exit| self.view.upstream(exit));
            for members in way.map(Some).chain([None]) {
                let members = members.map_or(&mut total, |exit| beyond.entry(exit).or_default());
                (members.all, members.receiving) = (members.all + 1, members.receiving + usize::from(receives));
            }
        }
        // A switch counts a packet that has nowhere to go as an error, which one for an unheard group is not.
        if total.receiving == 0 {
            exits.extend(senders.iter().map(|first| first.node.port(0)));
        }
        // A link carries the group in each direction that has a member behind it and a receiver ahead.
        for (exit, far) in beyond {
            exits.extend((far.receiving > 0 && total.all > far.all).then_some(exit));
            exits.extend(self.view[exit].peer.filter(|_| total.receiving > far.receiving));
        }
        let mut tree = BTreeMap::<_, BTreeSet<_>>::new();
        exits.into_iter().for_each(|exit| _ = tree.entry(exit.node).or_default().insert(exit.number));
        tree
    }
}

impl Switch {
    pub fn multicast_block(&self, block: u16, position: u8) -> MulticastForwarding {
        let first = Lid::FIRST_MULTICAST.0 + block * BLOCK_GROUPS;
        let mask = |offset: u16| {
            let ports = self.multicast.get(&Lid(first + offset)).into_iter().flatten();
            ports.filter(|port| port.0 / MASK_PORTS == position).fold(0, |mask, port| mask | 1 << (port.0 % MASK_PORTS))
        };
        (0..BLOCK_GROUPS).map(mask).collect()
    }
}

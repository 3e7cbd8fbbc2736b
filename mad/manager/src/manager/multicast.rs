//! Multicast trees. Each is the part of the manager's own tree that joins a group's members, so none has a loop.

use std::collections::{BTreeMap, BTreeSet};

use qibemu_mad::{Lid, PortNumber};

use super::state::Manager;
use crate::smp::SmpKind;
use crate::view::{BLOCK_GROUPS, MASK_PORTS, NodeKey, PortKey};

/// The members that lie beyond a link.
#[derive(Clone, Copy, Default)]
struct Members {
    all: usize,
    receiving: usize,
}

impl Members {
    fn add(&mut self, receives: bool) {
        self.all += 1;
        self.receiving += usize::from(receives);
    }
}

impl Manager {
    pub(super) fn route_changed_groups(&mut self) {
        while let Some(group) = self.admin.groups.poll_changed() {
            self.route_group(group);
        }
    }

    pub(super) fn route_all_groups(&mut self) {
        let routed = self.view.nodes().filter_map(|(_, node)| node.switch.as_ref()).flat_map(|it| it.multicast.keys());
        let present = self.admin.groups.iter().map(|group| group.record.mlid());
        let groups: BTreeSet<_> = routed.copied().chain(present).collect();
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
        for (guid, receives) in self.admin.groups.ports(group) {
            let Some(at) = self.find(guid) else { continue };
            let last = if at.number.0 == 0 { Some(at) } else { self.view[at].peer };
            let list = if receives { &mut exits } else { &mut senders };
            list.extend(last);
            total.add(receives);
            for exit in std::iter::successors(self.view.upstream(at), |&exit| self.view.upstream(exit)) {
                beyond.entry(exit).or_default().add(receives);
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

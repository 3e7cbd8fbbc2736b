//! Unicast routes: shortest paths, spread over the links that are equally good.
//!
//! A route depends only on the switches and on where its destination is plugged in, so adapters that come and go never
//! move the routes of others. Cables between switches hold no credits here, so no choice of routes can deadlock.

use qibemu_mad::smp::{LinearForwarding, MulticastForwarding, SwitchInfo};
use qibemu_mad::{Lid, PortNumber};
use serde::{Deserialize, Serialize};

use crate::exchange::Exchange;
use crate::smp::SmpKind;
use crate::view::{NodeKey, Switch, View};

/// The links followed and entries filled in one step: a few milliseconds' worth.
const STEP_WORK: usize = 1 << 16;
const BLOCK: usize = LinearForwarding::ENTRIES;

/// A set of the links of one switch, by their place in its list.
type LinkSet = [u128; 2];

#[derive(Clone, Serialize, Deserialize)]
struct Vertex {
    key: NodeKey,
    /// The next switch and the port that leads there. Parallel cables stand side by side.
    links: Vec<(usize, PortNumber)>,
    /// The LIDs that end here, with their port.
    destinations: Vec<(Lid, PortNumber)>,
    /// Its own LID, which sets its destinations apart from those of other switches.
    lid: Lid,
}

/// The tables that are still to be worked out, over a snapshot of the switches.
#[derive(Clone, Serialize, Deserialize)]
pub struct Routing {
    vertices: Vec<Vertex>,
    table_length: usize,
    done: usize,
}

impl Routing {
    pub fn new(view: &View) -> Self {
        let keys = view.switches();
        let place = |key: NodeKey| keys.binary_search(&key).ok();
        let vertex = |&key: &NodeKey| {
            let ports = view.node(key).into_iter().flat_map(|node| node.ports());
            let mut links: Vec<_> =
                ports.filter_map(|(number, port)| Some((place(port.peer?.node)?, number))).collect();
            links.sort_by_key(|&(next, number)| (view[keys[next].port(0)].guid, number));
            Vertex { key, links, destinations: Vec::new(), lid: Lid(0) }
        };
        let mut vertices: Vec<_> = keys.iter().map(vertex).collect();
        for (&lid, &at) in &view.by_lid {
            let exit = if at.number.0 == 0 { Some(at) } else { view[at].peer };
            if let Some((last, exit)) = exit.and_then(|exit| Some((&mut vertices[place(exit.node)?], exit.number))) {
                last.destinations.push((lid, exit));
                last.lid = if exit.0 == 0 { lid } else { last.lid };
            }
        }
        let top = view.by_lid.last_key_value().map_or(0, |(lid, _)| usize::from(lid.0));
        Self { vertices, table_length: top + 1, done: 0 }
    }

    /// Works out some more tables, and sends the blocks that have changed. Says whether any table is left.
    pub fn step(&mut self, view: &mut View, exchange: &mut Exchange) -> bool {
        let work_each = self.table_length + self.vertices.iter().map(|vertex| vertex.links.len()).sum::<usize>();
        let end = self.vertices.len().min(self.done + STEP_WORK.div_ceil(work_each));
        for from in self.done..end {
            let (key, table) = (self.vertices[from].key, self.table(from));
            let Some(switch) = view.switch_mut(key) else { continue };
            let old = std::mem::replace(&mut switch.linear, table);
            if switch.wanted_info() != switch.info {
                exchange.ask(key.port(0), SmpKind::SetTops);
            }
            let mut old_blocks = old.chunks(BLOCK);
            for (block, entries) in (0..).zip(switch.linear.chunks(BLOCK)) {
                if old_blocks.next() != Some(entries) {
                    exchange.ask(key.port(0), SmpKind::SetLinear { block });
                }
            }
        }
        self.done = end;
        end < self.vertices.len()
    }

    fn table(&self, from: usize) -> Vec<PortNumber> {
        let own = &self.vertices[from];
        let mut table = vec![LinearForwarding::NO_ROUTE; self.table_length];
        own.destinations.iter().for_each(|&(lid, exit)| table[usize::from(lid.0)] = exit);
        let mut choices = Vec::new();
        for (last, (distance, first_links)) in self.vertices.iter().zip(self.search(from)) {
            let is_first = |index: usize| first_links[index / 128] >> (index % 128) & 1 == 1;
            choices.clear();
            choices.extend(own.links.iter().enumerate().filter(|&(index, _)| is_first(index)).map(|(_, link)| link.1));
            if choices.is_empty() {
                continue;
            }
            // Each level of a fat tree gets only the destinations that the level below sent to it. With the same rule
            // it would send them all over one link, so the distance varies the rule.
            let turn = usize::from(last.lid.0) * distance;
            let (mut previous_exit, mut path_bits) = (None, 0);
            for &(lid, exit) in &last.destinations {
                path_bits = if previous_exit.replace(exit) == Some(exit) { path_bits + 1 } else { 0 };
                table[usize::from(lid.0)] = choices[(turn + usize::from(exit.0) + path_bits) % choices.len()];
            }
        }
        table
    }

    /// For each switch: how far it is, and the links by which a shortest path to it can start.
    fn search(&self, from: usize) -> Vec<(usize, LinkSet)> {
        let mut found = vec![(usize::MAX, LinkSet::default()); self.vertices.len()];
        found[from].0 = 0;
        let mut queue = std::collections::VecDeque::from([from]);
        while let Some(at) = queue.pop_front() {
            let (distance, inherited) = found[at];
            for (index, &(next, _)) in self.vertices[at].links.iter().enumerate() {
                let (known, links) = &mut found[next];
                if *known == usize::MAX {
                    *known = distance + 1;
                    queue.push_back(next);
                }
                if *known == distance + 1 && at == from {
                    links[index / 128] |= 1 << (index % 128);
                } else if *known == distance + 1 {
                    *links = [links[0] | inherited[0], links[1] | inherited[1]];
                }
            }
        }
        found
    }
}

impl Switch {
    /// Its SwitchInfo, with the tops that fit its tables.
    pub fn wanted_info(&self) -> SwitchInfo {
        let linear_top = self.linear.len().checked_sub(1).and_then(|top| u16::try_from(top).ok());
        let groups = usize::from(self.multicast_blocks) * MulticastForwarding::ENTRIES;
        let multicast_top = u16::try_from(usize::from(Lid::FIRST_MULTICAST.0) + groups - 1).unwrap_or(u16::MAX);
        // Until this manager has routes, those of the one before stay in use.
        match linear_top {
            Some(top) => self.info.with_linear_top(Lid(top)).with_multicast_top(Lid(multicast_top.min(u16::MAX - 1))),
            None => self.info,
        }
    }
}

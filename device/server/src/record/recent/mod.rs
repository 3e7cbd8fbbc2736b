//! The recent past, kept in memory so that it can be saved after a failure.
//!
//! Each sort of record has a ring of its own. So a flood of one sort never pushes out the rare event that explains it.

mod packets;
mod ring;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use qibemu_control::HostTime;
use qibemu_mad::Packet;
use qibemu_topology::{NodeId, Topology};
use qibemu_trace::DropReason;
use qibemu_trace::format::{Kind, What};

pub(crate) use self::packets::RecentPackets;
use self::packets::{Head, LONGEST_HEAD};
pub(crate) use self::ring::Excerpt;
use self::ring::Ring;
use super::trace::Entry;
use crate::host_clock;

const PLACES: usize = 2048;

/// A kind of record. Each guest's kernel is a sort of its own.
type Sort = (&'static str, Option<NodeId>);

/// All but the packets that arrive, which each adapter keeps.
pub(super) struct RecentEvents {
    events: Mutex<BTreeMap<Sort, Ring<Entry>>>,
    /// These can come as fast as packets, so they are not formatted yet.
    drops: Mutex<Ring<(NodeId, u8, DropReason, Head<LONGEST_HEAD>)>>,
}

impl RecentEvents {
    pub fn new() -> Self {
        Self { events: Mutex::default(), drops: Ring::new(PLACES).into() }
    }

    pub fn add(&self, at: HostTime, entry: Entry) {
        let kind = Kind::from(&entry.what);
        let sort = (kind.into(), entry.node.filter(|_| kind == Kind::Kernel));
        self.events.lock().entry(sort).or_insert_with(|| Ring::new(PLACES)).push(at, entry);
    }

    pub fn add_drop(&self, node: NodeId, port: u8, reason: DropReason, packet: &Packet) {
        if !reason.is_routine() {
            self.drops.lock().push(host_clock::now(), (node, port, reason, Head::of(packet)));
        }
    }

    pub fn excerpt(&self, topology: &Topology) -> Excerpt {
        let mut excerpt = Excerpt::default();
        for ((kind, node), ring) in &*self.events.lock() {
            let owner = node.map(|node| format!(" of {}", topology.node(node).name)).unwrap_or_default();
            ring.add_to(&mut excerpt, format_args!("{kind} records{owner}"), Entry::clone);
        }
        let drops = self.drops.lock().clone();
        drops.add_to(&mut excerpt, "drops", |&(node, port, reason, ref head)| Entry {
            node: Some(node),
            port: Some(port),
            what: head.record(|packet| What::dropped(reason, packet)),
        });
        excerpt
    }
}

//! Looks out for the event of a scenario's step.

use qibemu_mad::link::PortState;
use qibemu_system::{AdapterHost, Network, System};
use qibemu_topology::{NodeId, PortId};
use serde::{Deserialize, Serialize};

use crate::scenario::Event;

/// A guest's store to BAR0.
#[derive(Clone, Copy)]
pub(super) struct Store<'a> {
    pub node: NodeId,
    pub offset: u64,
    pub data: &'a [u8],
}

/// A port at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct PortSnapshot {
    state: PortState,
    /// How often its link has gone down.
    falls: u64,
}

impl PortSnapshot {
    /// Whether the port has been in the `wanted` state since `last`. A port goes up through the states in order, so one
    /// that lay between the two is not missed.
    fn has_passed(self, last: Self, wanted: PortState) -> bool {
        let lowest = if self.falls != last.falls {
            PortState::DOWN
        } else if self.state < last.state {
            self.state.min(PortState::INIT)
        } else {
            last.state
        };
        (lowest..=self.state).contains(&wanted)
    }
}

/// What has been seen since a step began to wait.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Watch {
    last: Option<PortSnapshot>,
    writes: u64,
}

/// `None` for a port that is not here to look at.
pub(super) fn snapshot(network: &Network<impl AdapterHost>, port: PortId) -> Option<PortSnapshot> {
    // The count comes first: a state from before a fall must not be taken for one after it.
    let falls = network.fabric.link_downed(port);
    let state = match network.chip_port(port) {
        Some((adapter, port)) => adapter.port_status(port).state,
        None => network.subnet().port_report(port)?.state,
    };
    Some(PortSnapshot { state, falls })
}

/// The node whose guest can bring the event about with a store.
pub(super) fn cause(event: &Event) -> Option<NodeId> {
    match event {
        Event::State { port, .. } => Some(port.node),
        Event::Write { node, .. } => Some(*node),
        Event::Hits { .. } => None,
    }
}

impl Watch {
    pub fn has_come(&mut self, system: &System<impl AdapterHost>, event: &Event, store: Option<Store>) -> bool {
        match event {
            Event::State { port, state } => snapshot(&system.network, *port).is_some_and(|now| {
                let last = self.last.replace(now);
                now.has_passed(last.unwrap_or(now), *state)
            }),
            Event::Write { node, write, count } => {
                self.writes +=
                    u64::from(store.is_some_and(|it| it.node == *node && write.is_made_by(it.offset, it.data)));
                self.writes >= *count
            }
            Event::Hits { fault, hits } => system.faults.table().find(fault).is_ok_and(|it| it.reaches(*hits)),
        }
    }
}

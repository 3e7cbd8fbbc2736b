//! All the state of a system as a value, and which systems can take it.

use qibemu_chip::Identity;
use qibemu_topology::{Node, NodeId, PortId};
use serde::{Deserialize, Serialize};

use crate::System;
use crate::faults::SavedFaults;
use crate::host::AdapterHost;
use crate::network::SavedNetwork;

/// Why a system cannot be saved, or cannot take a saved state.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error(
        "a server with a cable to another server (--cable-listen or --cable-connect) cannot pause, save or restore"
    )]
    RemoteCable,
    #[error("it is from a server with {0}: start this one with the same arguments")]
    Differs(&'static str),
    #[error("one of its faults is not valid: {0}")]
    Fault(#[from] qibemu_faults::Error),
}

/// Everything but the hosts, the scheduler and the observer.
#[derive(Serialize, Deserialize)]
pub struct SavedSystem {
    nodes: Vec<Node>,
    adapters: Vec<(NodeId, Identity)>,
    managers: Vec<PortId>,
    network: SavedNetwork,
    faults: SavedFaults,
}

impl<H: AdapterHost> System<H> {
    /// Refuses a system that has some of its state in another process.
    pub fn check_can_save(&self) -> Result<(), StateError> {
        if self.network.cables.is_empty() { Ok(()) } else { Err(StateError::RemoteCable) }
    }

    /// No other call may change the system meanwhile.
    pub fn save(&self) -> Result<SavedSystem, StateError> {
        self.check_can_save()?;
        Ok(SavedSystem {
            nodes: self.network.topology.nodes().to_vec(),
            adapters: self.identities(),
            managers: self.manager_ports(),
            network: self.network.save(),
            faults: self.faults.save(),
        })
    }

    /// Refuses the state of a system with another layout.
    pub fn check_can_restore(&self, saved: &SavedSystem) -> Result<(), StateError> {
        self.check_can_save()?;
        let require = |is_same: bool, what| if is_same { Ok(()) } else { Err(StateError::Differs(what)) };
        require(saved.nodes == self.network.topology.nodes(), "another topology")?;
        require(saved.adapters == self.identities(), "other adapters, boards or defects")?;
        require(saved.managers == self.manager_ports(), "other subnet managers")
    }

    /// Takes the state of a system with the same layout, and asks to have every task run. The caller's time must go on
    /// from that of the save. No other call may change the system meanwhile, and after an error nothing has changed.
    pub fn restore(&self, saved: SavedSystem) -> Result<(), StateError> {
        self.check_can_restore(&saved)?;
        self.faults.restore(&self.network, saved.faults, saved.network)?;
        self.scenario_waker.wake_now();
        Ok(())
    }

    fn identities(&self) -> Vec<(NodeId, Identity)> {
        self.network.adapters.iter().map(|adapter| (adapter.id, adapter.identity)).collect()
    }

    fn manager_ports(&self) -> Vec<PortId> {
        self.network.subnet().managers().map(|(port, _)| port).collect()
    }
}

//! Carries out the faults of links and chips.

use std::sync::Arc;

use qibemu_faults::{Action, Armed, DeviceAction, Target};
use qibemu_topology::PortId;

use crate::control::Refusal;
use crate::network::Network;

/// Refuses what `set` could not do. It changes nothing, since a whole scenario is checked before any of it runs.
pub(super) fn check(network: &Network, target: Target, action: &DeviceAction) -> Result<(), Refusal> {
    match action {
        DeviceAction::LinkDown {} if cabled_ports(network, target).next().is_none() => {
            Err(format!("{} has no cable there", network.topology.node(target.node).name).into())
        }
        DeviceAction::LinkDown {} => Ok(()),
    }
}

/// Puts a fault in force. [`Armed::strike`] counts a hit: once here, or at each of the fault's occasions.
pub(super) fn set(network: &Network, target: Target, action: &DeviceAction, armed: &Arc<Armed>) {
    match action {
        DeviceAction::LinkDown {} => {
            armed.strike();
            cabled_ports(network, target).for_each(|port| set_cable(network, port, false));
        }
    }
}

/// Undoes what lasts of a fault that has been cleared, unless one of the `others` wants the same.
pub(super) fn lift(network: &Network, target: Target, action: &DeviceAction, _: &Armed, others: &[Arc<Armed>]) {
    let is_wanted = |port: PortId| {
        let alike = others.iter().filter(|it| matches!(&it.fault.action, Action::Device(other) if other == action));
        let mut targets = alike.filter_map(|it| it.target);
        targets.any(|it| it.includes(port) || network.peer(port).is_some_and(|peer| it.includes(peer)))
    };
    match action {
        DeviceAction::LinkDown {} => {
            let free = cabled_ports(network, target).filter(|&port| !is_wanted(port));
            free.for_each(|port| set_cable(network, port, true));
        }
    }
}

fn cabled_ports(network: &Network, target: Target) -> impl Iterator<Item = PortId> {
    network.topology.ports_of(target.node).filter(move |&port| target.includes(port) && network.peer(port).is_some())
}

fn set_cable(network: &Network, port: PortId, plugged: bool) {
    network.subnet.change(network, |subnet, now| subnet.set_cable(now, port, plugged));
}

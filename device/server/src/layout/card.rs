//! Puts a card in the place of a topology's node, and says what the card and its driver cannot take over.

use qibemu_chip::Board;
use qibemu_mad::Guid;
use qibemu_mad::link::{Offer, Widths};
use qibemu_topology::{FULL_RATE, NodeId, PortId, Topology};

/// Returns the GUID for the card's EEPROM. The ports keep their LIDs, whatever becomes of their GUIDs.
pub(super) fn install(topology: &mut Topology, id: NodeId, board: Board, warnings: &mut Vec<String>) -> Guid {
    let (before, port_count) = (topology.node(id).clone(), port_count(board));
    let guid = topology.fit_guids_to_card(id, port_count);
    let mut guids =
        vec![("node GUID".to_owned(), before.guid, guid), ("system GUID".to_owned(), before.system_guid, guid)];
    for port in topology.cabled_ports(id).collect::<Vec<_>>() {
        let name = topology.port_name(port);
        if port.number.0 > port_count {
            warnings.push(format!("{name} has a cable, but a {board} has no such port, so that link stays down"));
            continue;
        }
        let old = before.ports[usize::from(port.number.0)].guid;
        guids.push((format!("GUID of port {}", port.number), old, topology.port(port).guid));
        warnings.extend(fit_cable(topology, port).map(|change| format!("{name} {change}")));
    }
    let changed = guids.iter().filter(|(_, old, new)| old != new);
    let changes: Vec<_> = changed.map(|(what, old, new)| format!("the {what} is {new}, not {old}")).collect();
    if !changes.is_empty() {
        warnings.push(format!("{}: ib_qib derives all its GUIDs from one, so {}", before.name, changes.join("; ")));
    }
    guid
}

pub(super) fn port_count(board: Board) -> u8 {
    board.ports().last().map_or(1, |port| port.number())
}

/// Such a link is left as it is, for a guest that enables 1X.
pub(super) fn has_one_lane(topology: &Topology, port: PortId) -> bool {
    topology.port(port).rate.width == Widths::X1
}

/// Says how the link differs from the file's. A card has no 2X, and 4X is the width that its driver enables.
fn fit_cable(topology: &mut Topology, port: PortId) -> Option<String> {
    if has_one_lane(topology, port) {
        return Some("has a 1X cable, and ib_qib enables only 4X, so that link stays down".into());
    }
    let in_file = topology.port(port).rate;
    if in_file.width == Widths::X2 {
        topology.set_width(port, Widths::X4);
    }
    let held = Offer::up_to(topology.port(port).rate).agree(FULL_RATE).filter(|rate| *rate != in_file)?;
    Some(format!("runs at {held}, since the card has no {in_file}"))
}

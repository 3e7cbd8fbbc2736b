//! Which packets a port's settings let in and out.

use qibemu_agents::{FabricDrop, Port, require};
use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::{Lid, Lrh, PKey, Packet, PortNumber, Vl};

/// What a packet may have beyond its payload, from the LRH to the ICRC (7.7.8).
const HEADER_ALLOWANCE: usize = 124;

/// The link layer's checks on a packet that comes in (7.4), and then a switch's filters (18.2.4).
pub(super) fn inbound(port: &Port, packet: &Packet) -> Result<(), FabricDrop> {
    let management = packet.is_management();
    require(port.info.state().receives(management), FabricDrop::PortNotReady)?;
    require(packet.vcrc_is_valid(), FabricDrop::BadVcrc)?;
    let lrh = packet.lrh().filter(|lrh| is_valid(lrh, packet)).ok_or(FabricDrop::BadLrh)?;
    if management {
        return Ok(());
    }
    require(has_lane(port, lrh.vl()), FabricDrop::UnsupportedVl)?;
    match packet.bth() {
        Some(bth) => require(!port.info.enforce_inbound() || may_send(port, bth.pkey()), FabricDrop::InboundPartition),
        None => require(!port.info.filter_raw_inbound(), FabricDrop::InboundRaw),
    }
}

/// The checks on a packet from the port `input` that is to go out by `port`. It also moves to its new lane.
pub(super) fn outbound(port: &Port, input: PortNumber, packet: &mut Packet) -> Result<(), FabricDrop> {
    let lrh = packet.lrh().ok_or(FabricDrop::BadLrh)?;
    let management = lrh.vl() == Vl::MANAGEMENT;
    require(port.info.state() != PortState::DOWN, FabricDrop::LinkDown)?;
    require(port.info.state().sends(management), FabricDrop::NotActive)?;
    require(fits(packet, port.info.neighbor_mtu()), FabricDrop::TooLong)?;
    if management {
        return Ok(());
    }
    match packet.bth() {
        Some(bth) => {
            require(!port.info.enforce_outbound() || may_receive(port, bth.pkey()), FabricDrop::OutboundPartition)
        }
        None => require(!port.info.filter_raw_outbound(), FabricDrop::OutboundRaw),
    }?;
    let vl = port.sl_to_vl.get(usize::from(input.0)).map_or(Vl(0), |table| table.entries()[usize::from(lrh.sl())]);
    require(has_lane(port, vl), FabricDrop::NoLane)?;
    require(!port.starved, FabricDrop::NoCredit)?;
    if vl != lrh.vl() {
        packet.set_vl(vl);
    }
    Ok(())
}

/// Whether the holder of this port's keys may receive a packet with `pkey` (10.9.3).
pub(super) fn may_receive(port: &Port, pkey: PKey) -> bool {
    port.pkeys().iter().any(|entry| entry.matches(pkey))
}

/// Whether the holder of this port's keys may send with `pkey`. A limited member may not use a full member's key.
fn may_send(port: &Port, pkey: PKey) -> bool {
    let allows = |entry: &PKey| entry.is_full_member() || !pkey.is_full_member();
    pkey.partition() != 0 && port.pkeys().iter().any(|entry| entry.partition() == pkey.partition() && allows(entry))
}

fn has_lane(port: &Port, vl: Vl) -> bool {
    port.info.operational_vls().lanes().is_some_and(|lanes| vl.0 < lanes)
}

fn is_valid(lrh: &Lrh, packet: &Packet) -> bool {
    let length_is_right =
        usize::from(lrh.packet_words()) * 4 == packet.bytes().len() + 4 && fits(packet, Port::LARGEST_MTU);
    length_is_right && lrh.version() == 0 && lrh.dlid() != Lid(0) && !lrh.slid().is_multicast()
}

fn fits(packet: &Packet, mtu: Mtu) -> bool {
    mtu.bytes().is_some_and(|payload| packet.words() * 4 <= payload + HEADER_ALLOWANCE)
}

//! The details of each trap that an agent raises (14.2.5.1).

use qibemu_mad::smp::{NodeType, Notice, PortInfo, Smp, Trap};
use qibemu_mad::{Deth, Lid, MalformedMad, Opcode, Packet, PortNumber};

use crate::drop::FabricDrop;

const URGENT: u8 = 1;
const SECURITY: u8 = 2;
const INFORMATIONAL: u8 = 4;
/// Of the details of trap 259: both LIDs and the P_Key.
const LIDS_AND_KEY_VALID: u16 = 0xe000;

fn generic(trap: Trap, severity: u8) -> Notice {
    Notice::default().with_generic(true).with_severity(severity).with_trap(trap)
}

pub(crate) fn is_about_security(notice: &Notice) -> bool {
    notice.severity() == SECURITY
}

pub(crate) fn link_changed() -> Notice {
    generic(Trap::LINK_CHANGED, URGENT)
}

/// Trap 144: a port's capabilities, or its manager's priority, have changed.
pub fn local_change() -> Notice {
    generic(Trap::LOCAL_CHANGE, INFORMATIONAL)
}

pub(crate) fn wrong_mkey(source: Lid, smp: &Smp) -> Notice {
    let notice = generic(Trap::BAD_MKEY, SECURITY).with_lid(source).with_method(smp.method());
    notice.with_attribute_id(smp.attribute_id()).with_modifier(smp.modifier()).with_mkey(smp.mkey())
}

/// The trap, if any, for a packet that the data path dropped at `port`.
pub fn wrong_key(reason: FabricDrop, port: PortNumber, packet: &Packet) -> Option<Notice> {
    let (lrh, bth) = packet.lrh().zip(packet.bth())?;
    let about = |trap| generic(trap, SECURITY).with_lid(lrh.slid()).with_destination_lid(lrh.dlid());
    let notice = match reason {
        FabricDrop::InboundPartition | FabricDrop::OutboundPartition => {
            let notice = about(Trap::SWITCH_BAD_PKEY).with_switch_valid(LIDS_AND_KEY_VALID);
            return Some(notice.with_switch_pkey(bth.pkey().0).with_enforcing_port(port));
        }
        FabricDrop::WrongPKey => about(Trap::BAD_PKEY).with_key(bth.pkey().0.into()),
        FabricDrop::MalformedMad(MalformedMad::QKey(qkey)) => about(Trap::BAD_QKEY).with_key(qkey),
        _ => return None,
    };
    let payload = packet.payload_offset().filter(|_| bth.opcode() == Opcode::UD_SEND_ONLY);
    let deth = payload.and_then(|payload| Deth::parse(&packet.bytes()[payload - Deth::SIZE..])).unwrap_or_default();
    let grh = packet.grh().unwrap_or_default();
    let notice = notice.with_sl(lrh.sl()).with_source_qp(deth.source_qp()).with_destination_qp(bth.destination_qp());
    Some(notice.with_source_gid(grh.sgid()).with_destination_gid(grh.dgid()))
}

/// Adds the sender's LID and capabilities, which may change between one repeat and the next.
pub(crate) fn with_sender(notice: Notice, producer: NodeType, port: &PortInfo) -> Notice {
    let notice = notice.with_producer(producer).with_issuer(port.lid());
    match notice.trap() {
        Trap::LINK_CHANGED => notice.with_switch_lid(port.lid()),
        Trap::LOCAL_CHANGE => notice.with_lid(port.lid()).with_capabilities(port.capabilities()),
        Trap::SWITCH_BAD_PKEY => notice.with_enforcing_lid(port.lid()),
        _ => notice,
    }
}

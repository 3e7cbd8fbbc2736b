//! Packets to send.

use qibemu_mad::smp::Smp;
use qibemu_mad::{
    Attribute, AttributeId, Bth, Class, Datagram, Deth, Lid, Lrh, Mad, Method, NextHeader, Opcode, PKey, Packet,
    PortNumber, Qpn,
};

/// An unreliable datagram from LID 1 and QP 0x11 to QP 0x22. It has 32 bytes besides its payload, ICRC included.
pub fn data(dlid: u16, pkey: u16, payload: usize) -> Packet {
    let words = u16::try_from((32 + payload) / 4).unwrap();
    let lrh = Lrh::default().with_next_header(NextHeader::BTH).with_packet_words(words);
    let lrh = lrh.with_dlid(Lid(dlid)).with_slid(Lid(1));
    let bth = Bth::default().with_opcode(Opcode::UD_SEND_ONLY).with_pkey(PKey(pkey)).with_destination_qp(Qpn(0x22));
    let deth = Deth::default().with_source_qp(Qpn(0x11));
    Packet::new([&lrh.as_bytes()[..], bth.as_bytes(), deth.as_bytes(), &vec![0x5a; payload]].concat())
}

/// A short one in the default partition.
pub fn to(dlid: u16) -> Packet {
    data(dlid, 0xffff, 32)
}

/// The packet with other bytes at this offset, and the right CRCs.
pub fn patched(packet: &Packet, offset: usize, new: &[u8]) -> Packet {
    let mut bytes = packet.bytes().to_vec();
    bytes[offset..][..new.len()].copy_from_slice(new);
    Packet::new(bytes)
}

/// An SMP as it leaves the port at which its path starts.
pub fn smp(method: Method, attribute: AttributeId, modifier: u32, path: &[u8]) -> Smp {
    let path: Vec<_> = path.iter().copied().map(PortNumber).collect();
    Smp::directed(method, attribute, modifier, &path).unwrap().with_hop_pointer(1)
}

pub fn directed(smp: Smp) -> Datagram {
    Datagram::new(Lid::PERMISSIVE, Lid::PERMISSIVE, smp.into())
}

/// From LID 1.
pub fn routed(dlid: u16, mad: impl Into<Mad>) -> Datagram {
    Datagram::new(Lid(1), Lid(dlid), mad.into())
}

pub fn performance<A: Attribute>(method: Method, attribute: &A) -> Mad {
    Mad::new(Class::PERFORMANCE, 1, method, A::ID).with_attribute(attribute)
}

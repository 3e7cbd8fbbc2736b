//! The headers of an adapter's latest packets.
//!
//! This is on the path of every packet. So the rings lie under the adapter's lock, which is held anyway, a packet gets
//! the time that the chip has been given, and nothing is parsed or formatted until the rings are saved.

use qibemu_control::HostTime;
use qibemu_mad::{Datagram, NextHeader, Packet, Qpn};
use qibemu_regs::Port;
use qibemu_topology::NodeId;
use qibemu_trace::Passage;
use qibemu_trace::format::What;

use super::ring::{Excerpt, Ring};
use crate::record::trace::Entry;

/// The LRH, the BTH and the longest extended header. With its time and its port, that fills a line of the cache.
const LOCAL_HEAD: usize = 48;
/// A whole MAD, after an LRH, a GRH, a BTH and a DETH.
pub(super) const LONGEST_HEAD: usize = 324;
/// The adapters share so many places, within the bounds for each.
const PLACES: usize = 16_384;
const MIN_PLACES: usize = 256;
const MAX_PLACES: usize = 4096;

/// The first bytes of a packet.
#[derive(Clone)]
pub(super) struct Head<const N: usize> {
    bytes: [u8; N],
    /// That of the whole packet. The longest has about 8 KiB.
    length: u16,
}

impl<const N: usize> Head<N> {
    #[inline(always)]
    pub fn of(packet: &Packet) -> Self {
        let whole = packet.bytes();
        let bytes = whole.first_chunk().copied().unwrap_or_else(|| Self::padded(whole));
        Self { bytes, length: whole.len().try_into().unwrap_or(u16::MAX) }
    }

    /// Apart, so that the usual copy has a fixed size and needs no call.
    #[inline(never)]
    fn padded(short: &[u8]) -> [u8; N] {
        let mut bytes = [0; N];
        bytes[..short.len()].copy_from_slice(short);
        bytes
    }

    /// The record that `describe` makes of a packet with this head, less any bytes that were not kept.
    pub fn record(&self, describe: impl FnOnce(&Packet) -> What) -> What {
        let mut bytes = self.bytes.to_vec();
        bytes.resize(self.length.into(), 0);
        let mut what = describe(&Packet::new(bytes));
        if let What::Send { packet, .. } | What::Receive { packet, .. } | What::Drop { packet, .. } = &mut what {
            packet.head.0.truncate(N);
        }
        what
    }
}

#[derive(Clone)]
pub(crate) struct RecentPackets {
    data: Ring<(Port, Passage, Head<LOCAL_HEAD>)>,
    /// Those with a GRH, such as multicasts.
    global: Ring<(Port, Passage, Head<{ LOCAL_HEAD + 40 }>)>,
    mads: Ring<(Port, Passage, Head<LONGEST_HEAD>)>,
}

impl RecentPackets {
    /// For one of so many adapters.
    pub(in crate::record) fn new(adapters: usize) -> Self {
        let places = (PLACES / adapters).clamp(MIN_PLACES, MAX_PLACES);
        Self { data: Ring::new(places), global: Ring::new(places / 4), mads: Ring::new(places / 4) }
    }

    #[inline]
    pub fn add(&mut self, at: HostTime, port: Port, passage: Passage, packet: &Packet) {
        let is_local = packet.lrh().is_some_and(|lrh| lrh.next_header() == NextHeader::BTH);
        if is_local && !packet.is_management() && packet.bth().is_some_and(|bth| bth.destination_qp() > Qpn::GSI) {
            self.data.push(at, (port, passage, Head::of(packet)));
        } else {
            self.add_unusual(at, port, passage, packet);
        }
    }

    #[cold]
    fn add_unusual(&mut self, at: HostTime, port: Port, passage: Passage, packet: &Packet) {
        if Datagram::is_for_management(packet) {
            self.mads.push(at, (port, passage, Head::of(packet)));
        } else {
            self.global.push(at, (port, passage, Head::of(packet)));
        }
    }

    pub fn add_to(&self, excerpt: &mut Excerpt, node: NodeId, name: &str) {
        self.data.add_to(excerpt, format_args!("packets of {name}"), |kept| entry(node, kept));
        self.global.add_to(excerpt, format_args!("packets of {name} with a GRH"), |kept| entry(node, kept));
        self.mads.add_to(excerpt, format_args!("MADs of {name}"), |kept| entry(node, kept));
    }
}

fn entry<const N: usize>(node: NodeId, (port, passage, head): &(Port, Passage, Head<N>)) -> Entry {
    let what = head.record(|packet| (&passage.event(*port, packet)).into());
    Entry { node: Some(node), port: Some(port.number()), what }
}

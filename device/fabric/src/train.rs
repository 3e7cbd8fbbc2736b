//! Trains: packets that follow one another, and that no switch could tell apart, share one look at the tables.
//!
//! The first takes the whole path. The others are counted wherever it went, as if they had passed at the same instant.

use qibemu_mad::{Lrh, PKey, Packet, Vl};
use qibemu_topology::PortId;
use smallvec::SmallVec;

use crate::faults::Trip;
use crate::tally::is_multicast;
use crate::{Fabric, Sink};

/// The way that a unicast packet went.
#[derive(Default)]
pub(crate) struct Track {
    /// Each port that it left by. The routes of a fat tree fit without an allocation.
    pub exits: SmallVec<[PortId; 6]>,
    /// The external port that got it, and its lane there.
    pub end: Option<(PortId, Vl)>,
}

/// All that a switch reads of a sound packet of unicast data.
#[derive(PartialEq)]
struct Looks {
    lrh: Lrh,
    pkey: PKey,
    length: usize,
}

impl Looks {
    #[inline]
    fn of(packet: &Packet) -> Option<Self> {
        (!packet.is_management() && !is_multicast(packet) && packet.vcrc_is_valid()).then_some(())?;
        Some(Self { lrh: packet.lrh()?, pkey: packet.bth()?.pkey(), length: packet.bytes().len() })
    }
}

impl Fabric {
    /// Has the effect of [`Self::carry`] for each packet, in less time.
    pub fn carry_all(&self, from: PortId, packets: impl Iterator<Item = Packet>, sink: &mut impl Sink) {
        let mut packets = packets.peekable();
        while let Some(first) = packets.next() {
            let (looks, words, mut trip) = (Looks::of(&first), first.words() as u64, Trip::default());
            self.set_out(from, first, &mut trip, sink);
            // Faults and taps must meet every packet.
            if let Some((to, vl)) =
                trip.track.end.filter(|_| looks.is_some() && !trip.met_faults() && !self.is_tapped())
            {
                let mut count = 0;
                while let Some(mut packet) = packets.next_if(|packet| Looks::of(packet) == looks) {
                    if packet.lrh().is_some_and(|lrh| lrh.vl() != vl) {
                        packet.set_vl(vl);
                    }
                    sink.deliver(to, packet);
                    count += 1;
                }
                if count != 0 {
                    self.count_along(&trip.track, count, words);
                }
            }
            self.follow_up(trip, sink);
        }
    }

    /// External ports count for themselves, and every other port on a track is a switch's.
    fn count_along(&self, track: &Track, packets: u64, words_each: u64) {
        for &[before, exit] in track.exits.array_windows() {
            let entry = self.topology.port(before).peer.expect("a packet has crossed its cable");
            self.tally(entry).received_unicast(packets, packets * words_each);
            self.tally(exit).sent_unicast(packets, packets * words_each);
        }
    }
}

//! From the model's events to records.

use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_mad::{Crcs, Datagram, Packet};
use qibemu_regs::layout::{HardwareErrors, Interrupts};
use qibemu_regs::{Field, Target};

use super::hex::{Bytes, Hex};
use super::record::{Access, Fields, MadFacts, PacketFacts, What, Word};
use crate::event::{Direction, DropReason, Event};

/// How much is kept of a packet whose headers cannot be parsed.
const UNKNOWN_HEAD_BYTES: usize = 64;

impl From<&Event<'_>> for What {
    fn from(event: &Event<'_>) -> Self {
        match *event {
            Event::Access { direction, target, offset, size, value } => access(direction, target, offset, size, value),
            Event::ConfigWrite { offset, data } => {
                Self::Config { direction: word(Direction::Write), offset: Hex(offset), data: Bytes(data.into()) }
            }
            Event::Dma { direction, purpose, address, length } => {
                Self::Dma { direction: word(direction), purpose: word(purpose), address: Hex(address), length }
            }
            Event::Msix { vector, causes } => Self::Msix { vector, causes: fields(Interrupts::FIELDS, causes.0) },
            Event::Intx { asserted, causes } => Self::Intx { asserted, causes: fields(Interrupts::FIELDS, causes.0) },
            Event::Pins(levels) => Self::Pins { levels: Hex(levels.0) },
            Event::Link { physical, state, rate, .. } => Self::link(physical, state, rate),
            Event::Sent { path, packet, .. } => Self::Send { path: word(path), packet: packet.into() },
            Event::Received { context, packet, .. } => {
                Self::Receive { context: context.number(), packet: packet.into() }
            }
            Event::Dropped { reason, packet, .. } => Self::dropped(reason, packet),
            Event::Mistake(mistake) => Self::Mistake { rule: word(mistake), text: mistake.to_string() },
            Event::NotModelled { location, field, .. } => Self::Unmodelled {
                register: location.to_string(),
                field: field.map(|field| field.name.into()),
                text: event.to_string(),
            },
            Event::Frozen(errors) => Self::Freeze { errors: fields(HardwareErrors::FIELDS, errors.0) },
            Event::Reset => Self::Reset,
        }
    }
}

impl What {
    pub fn link(physical: PhysicalState, state: PortState, rate: Option<Rate>) -> Self {
        Self::Link { state: state.to_string(), physical: physical.to_string(), rate: rate.map(|it| it.to_string()) }
    }

    pub fn dropped(reason: DropReason, packet: &Packet) -> Self {
        Self::Drop { stage: word(reason), reason: word(reason.name()), text: reason.to_string(), packet: packet.into() }
    }
}

impl From<&Packet> for PacketFacts {
    fn from(packet: &Packet) -> Self {
        let (bytes, lrh, bth) = (packet.bytes(), packet.lrh(), packet.bth());
        let datagram = Datagram::is_for_management(packet).then(|| Datagram::from_packet(packet).ok()).flatten();
        let kept = if datagram.is_some() { bytes.len() } else { packet.payload_offset().unwrap_or(UNKNOWN_HEAD_BYTES) };
        Self {
            length: bytes.len() + Crcs::SIZE,
            slid: lrh.map(|lrh| lrh.slid().0),
            dlid: lrh.map(|lrh| lrh.dlid().0),
            vl: lrh.map(|lrh| lrh.vl().0),
            opcode: bth.map(|bth| bth.opcode().0),
            pkey: bth.map(|bth| bth.pkey().0),
            qp: bth.map(|bth| bth.destination_qp().0),
            psn: bth.map(|bth| bth.psn()),
            rkey: packet.rkey(),
            mad: datagram.map(|Datagram { mad, .. }| MadFacts {
                class: mad.class().0,
                method: mad.method().0,
                attribute: mad.attribute_id().0,
                transaction: Hex(mad.transaction()),
            }),
            text: packet.to_string(),
            head: Bytes(bytes[..kept.min(bytes.len())].into()),
        }
    }
}

/// `in_place` has the bytes where they lie in their 64-bit word.
fn access(direction: Direction, target: Target, offset: u64, size: usize, in_place: u64) -> What {
    let (offset, value) = (Hex(offset), Hex(in_place >> (offset % 8 * 8)));
    match target {
        Target::Register(location) => {
            let fields = fields(location.reg().info().fields, in_place);
            let access = Access { register: location.to_string(), offset, size, value, fields };
            if direction == Direction::Read { What::Read(access) } else { What::Write(access) }
        }
        Target::SendBuffer(buffer, byte) => {
            What::Buffer { direction: word(direction), buffer: buffer.number(), byte, offset, size, value }
        }
    }
}

fn fields(layout: &[Field], word: u64) -> Fields {
    layout.iter().filter(|field| word & field.mask() != 0).map(|it| (it.name.into(), it.extract(word))).collect()
}

fn word(name: impl Into<&'static str>) -> Word {
    name.into().into()
}

#[cfg(test)]
mod tests {
    use qibemu_regs::Reg;
    use strum::VariantNames;

    use crate::{DmaPurpose, DropReason, FabricDrop, Mistake, ReceiveDrop, SendDrop, SendPath};

    /// The words follow from the names of variants, so renaming one would silently change the format.
    #[test]
    fn the_words_of_format_1_stay() {
        for (words, promised) in [
            (DropReason::VARIANTS, "send receive fabric"),
            (
                SendDrop::VARIANTS,
                "disarmed drained link-down not-active too-short too-long length-mismatch vl-mismatch unsupported-vl
                 vl15-in-data-buffer wrong-vl15-buffer sdma-vl15 sdma-wrong-port header-check injected",
            ),
            (
                ReceiveDrop::VARIANTS,
                "frozen port-not-ready receiver-off too-short too-long bad-version malformed unsupported-vl
                 wrong-dlid wrong-pkey kdeth context-disabled header-too-large header-queue-full dma-failed bad-vcrc
                 bad-icrc shorter-than-lrh longer-than-lrh eager-full no-eager-buffer payload-too-large",
            ),
            (
                FabricDrop::VARIANTS,
                "link-down not-active port-not-ready bad-lrh bad-vcrc bad-icrc unsupported-vl too-long no-credit
                 no-route no-other-member turns-back loop no-lane inbound-partition outbound-partition inbound-raw
                 outbound-raw wrong-dlid wrong-pkey no-queue-pair malformed-mad bad-directed-route wrong-mkey
                 unexpected agents-busy injected too-many-held",
            ),
            (
                Mistake::VARIANTS,
                "no-register read-only counter-locked bus-master-off dma-fault buffer-busy past-buffer-end
                 bad-trigger no-such-port sdma head-outside-ring eager-head-outside-ring context-shared back-to-back",
            ),
            (
                DmaPurpose::VARIANTS,
                "descriptor send-data send-head send-buffer-shadow header-queue header-tail eager-buffer",
            ),
            (SendPath::VARIANTS, "pio sdma"),
        ] {
            promised.split_whitespace().for_each(|word| assert!(words.contains(&word), "{word} is not in {words:?}"));
        }
    }

    #[test]
    fn every_field_fits_a_json_number() {
        for field in Reg::ALL.iter().flat_map(|reg| reg.info().fields) {
            assert!(field.mask().count_ones() <= f64::MANTISSA_DIGITS, "{}", field.name);
        }
    }
}

//! The tables of ports and switches. An SMP carries one block, which its modifier selects.

use crate::wire::Bits;
use crate::{Guid, PKey, PortNumber, Vl};

attributes! {
    GuidInfo = 0x0014;
    PKeyTable = 0x0016;
    SlToVl = 0x0017;
    VlArbitration = 0x0018;
    LinearForwarding = 0x0019;
    MulticastForwarding = 0x001b;
}

wire_table! {
    /// A port's GUIDs; the very first is its own, and fixed. The modifier is the block (14.2.5.5).
    pub struct GuidInfo([Guid; 8]), 64;
}

wire_table! {
    /// A port's partition keys. The modifier has the block in bits 15:0, and a switch's port in 31:16 (14.2.5.7).
    pub struct PKeyTable([PKey; 32]), 16;
}

wire_table! {
    /// The lane of each service level. On a switch the modifier has the input port in bits 15:8, and the output
    /// port in 7:0 (14.2.5.8).
    pub struct SlToVl([Vl; 16]), 4;
}

wire_table! {
    /// The turns that lanes take. The modifier has a switch's port in bits 15:0, and in 31:16 the block: 1 and 2 of
    /// low priority, 3 and 4 of high (14.2.5.9).
    pub struct VlArbitration([VlWeight; 32]), 16;
}

wire_table! {
    /// The output port of each unicast LID. The modifier is the block (14.2.5.10).
    pub struct LinearForwarding([PortNumber; 64]), 8;
}

wire_table! {
    /// A mask of 16 output ports for each multicast LID. The modifier has the block in bits 8:0, and which 16 ports
    /// in 31:28 (14.2.5.12).
    pub struct MulticastForwarding([u16; 32]), 16;
}

impl LinearForwarding {
    /// The entry of a LID that has no route.
    pub const NO_ROUTE: PortNumber = PortNumber(0xff);
}

/// One turn of a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VlWeight {
    /// The lane.
    pub vl: Vl,
    /// How much it may send, in 64-byte units. 0 skips the turn.
    pub weight: u8,
}

impl Bits for VlWeight {
    fn from_bits(bits: u128) -> Self {
        Self { vl: Vl::from_bits(bits >> 8 & 0xf), weight: u8::from_bits(bits) }
    }

    fn to_bits(self) -> u128 {
        (self.vl.to_bits() & 0xf) << 8 | self.weight.to_bits()
    }
}

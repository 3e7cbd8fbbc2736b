//! Hardware defects, for practising bring-up. Unlike a fault, a defect is there from power-on and is never cleared.
//! Each block checks for those that concern it.

use serde::{Deserialize, Serialize};

/// The data line of [`Defect::StuckDataBit`].
pub(crate) const STUCK_BIT: u64 = 1 << 57;

/// What is wrong with a prototype board.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray, Serialize, Deserialize,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Defect {
    /// One line of the bus that carries writes to the registers is always high.
    StuckDataBit,
    /// A bit of the EEPROM has flipped since its checksum was made.
    BadEepromChecksum,
    /// SCL is shorted to ground.
    #[strum(serialize = "stuck-i2c-clock")]
    StuckI2cClock,
    /// The chip's interrupts never reach the host, by MSI-X or by INTx.
    DeadInterruptLine,
    /// One of each port's four lanes carries no signal.
    DeadLane,
    /// Send DMA responds to its control bits, but never fetches a descriptor.
    HungDmaEngine,
    /// Only one of the eight PCIe lanes has trained.
    NarrowSlot,
    /// The strap resistors give the ID of a board that does not exist.
    WrongStraps,
    /// The power-on test of the chip's memories never ends.
    FailedMemoryTest,
    /// The pin that shows a cable module to be present is not connected.
    OpenPresencePin,
}

//! What can be wrong with a board from the day that it is made. Unlike a [`Fault`](crate::Fault), a defect never
//! comes or goes, and outlasts every reset. Each block asks for the one or two that concern it.

/// The data line of [`Defect::StuckDataBit`].
pub(crate) const STUCK_BIT: u64 = 1 << 57;

/// A fault of a first prototype.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Defect {
    /// One line of the bus that carries writes to the registers is always high.
    StuckDataBit,
    /// A bit of the EEPROM has flipped since its checksum was made.
    BadEepromChecksum,
    /// SCL is shorted to ground.
    #[strum(serialize = "stuck-i2c-clock")]
    StuckI2cClock,
    /// No interrupt of any kind leaves the chip.
    DeadInterruptLine,
    /// One of each port's four lanes carries no signal.
    DeadLane,
    /// Send DMA takes orders, but never fetches a descriptor.
    HungDmaEngine,
    /// Only one of the eight PCIe lanes has trained.
    NarrowSlot,
    /// The resistors that tell the chip its board name one that does not exist.
    WrongStraps,
    /// The power-on test of the chip's memories never ends.
    FailedMemoryTest,
    /// The pin that shows a cable module to be present is not connected.
    OpenPresencePin,
}

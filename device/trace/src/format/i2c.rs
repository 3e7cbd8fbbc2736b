//! Decodes I2C transfers from a trace's `pins` records, as a logic analyser would.

use std::fmt;

use qibemu_regs::layout::Pins;

/// The address byte of the board's EEPROM.
pub const EEPROM: u8 = 0xa2;
/// The address byte of a cable's module.
pub const MODULE: u8 = 0xa0;

const READ_BIT: u8 = 1;
/// No memory on the bus is larger, so a longer transfer only repeats itself.
const MAX_KEPT_BYTES: usize = 256;

/// What passed between a START and a STOP. A read's repeated START does not end it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    /// The address byte, with the read bit clear.
    pub device: u8,
    /// Whether a device acknowledged that.
    pub answered: bool,
    /// The offset that the master wrote first, if it did.
    pub offset: Option<u8>,
    /// Whether the bytes came from the device.
    pub is_read: bool,
    /// The bytes after the offset.
    pub bytes: Vec<u8>,
}

impl Transfer {
    /// Adds a read that goes on where this one ended. Returns whether `next` was one.
    pub fn extend(&mut self, next: &Self) -> bool {
        let end = self.offset.map(|offset| usize::from(offset) + self.bytes.len());
        let goes_on = (self.is_read && next.is_read && self.device == next.device)
            && end.is_some_and(|end| next.offset.map(usize::from) == Some(end));
        if goes_on {
            self.bytes.extend(&next.bytes);
        }
        goes_on
    }
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN_BYTES: usize = 12;
        match self.device {
            EEPROM => f.write_str("EEPROM")?,
            MODULE => f.write_str("cable module")?,
            other => write!(f, "address {other:#04x}")?,
        }
        if !self.answered {
            return f.write_str(": no answer");
        }
        let count = self.bytes.len();
        let verb = if self.is_read { "read" } else { "wrote" };
        write!(f, ": {verb} {count} byte{}", if count == 1 { "" } else { "s" })?;
        if let Some(offset) = self.offset {
            write!(f, " at {offset}")?;
        }
        f.write_str(if count == 0 { "" } else { ":" })?;
        self.bytes.iter().take(SHOWN_BYTES).try_for_each(|byte| write!(f, " {byte:02x}"))?;
        f.write_str(if count > SHOWN_BYTES { " ..." } else { "" })
    }
}

/// Follows one adapter's bus.
#[derive(Default)]
pub struct Decoder {
    scl_low: bool,
    sda_low: bool,
    /// Since the last START, the bits of this byte and its acknowledge bit, behind a leading 1.
    bits: Option<u16>,
    expects_address: bool,
    transfer: Option<Transfer>,
}

impl Decoder {
    /// Takes the pins' new levels. Returns the transfer that this change ends, if any.
    pub fn follow(&mut self, pins: Pins) -> Option<Transfer> {
        let scl_was_low = std::mem::replace(&mut self.scl_low, !pins.scl());
        let sda_moved = std::mem::replace(&mut self.sda_low, !pins.sda()) != self.sda_low;
        match (scl_was_low, pins.scl()) {
            (true, true) => self.take_bit(pins.sda()),
            (false, true) if sda_moved && pins.sda() => {
                self.bits = None;
                self.transfer.take()
            }
            (false, true) if sda_moved => {
                (self.bits, self.expects_address) = (Some(1), true);
                None
            }
            _ => None,
        }
    }

    /// The transfer that no STOP has ended.
    pub fn unfinished(&self) -> Option<&Transfer> {
        self.transfer.as_ref()
    }

    fn take_bit(&mut self, high: bool) -> Option<Transfer> {
        let bits = self.bits? << 1 | u16::from(high);
        let is_whole = bits >> 9 == 1;
        self.bits = Some(if is_whole { 1 } else { bits });
        let [byte, _] = is_whole.then_some(bits >> 1)?.to_le_bytes();
        if std::mem::take(&mut self.expects_address) {
            return self.take_address(byte, !high);
        }
        let transfer = self.transfer.as_mut()?;
        if !transfer.is_read && transfer.offset.is_none() {
            transfer.offset = Some(byte);
        } else if transfer.bytes.len() < MAX_KEPT_BYTES {
            transfer.bytes.push(byte);
        }
        None
    }

    fn take_address(&mut self, byte: u8, answered: bool) -> Option<Transfer> {
        let (device, is_read) = (byte & !READ_BIT, byte & READ_BIT != 0);
        let offset_write =
            self.transfer.take_if(|it| is_read && !it.is_read && it.device == device && it.bytes.is_empty());
        self.transfer.replace(Transfer { device, answered, is_read, ..offset_write.unwrap_or_default() })
    }
}

//! The I2C bus, edge by edge, from the side of the memories on it.
//!
//! The driver is the master and makes every edge itself, through two GPIO pins. A transfer is START, a device
//! address, and bytes, each answered by one acknowledge bit. A write's first byte sets the memory's offset.

use serde::{Deserialize, Serialize};

/// A device of up to 256 bytes.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Memory {
    /// The address byte that it answers to, with the read bit clear.
    pub address: u8,
    pub bytes: Vec<u8>,
    /// Its offset register, which advances after each byte.
    pub offset: u8,
    pub write_protected: bool,
}

impl Memory {
    fn next_byte(&mut self) -> &mut u8 {
        let index = usize::from(self.offset) % self.bytes.len();
        self.offset = self.offset.wrapping_add(1);
        &mut self.bytes[index]
    }
}

type Memories<'a> = [Option<&'a mut Memory>];

const READ_BIT: u8 = 1;
const BITS_PER_BYTE: u8 = 8;

/// What the byte on the bus is.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Phase {
    /// No memory is addressed until the next START.
    #[default]
    Idle,
    Address,
    Offset,
    Written,
    Read,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Bus {
    scl_low: bool,
    sda_low: bool,
    /// A memory pulls SDA low.
    pulled: bool,
    phase: Phase,
    /// The address byte of this transfer.
    address: u8,
    /// The bits of this byte: shifted in at the bottom as SCL rises, and sent from the top.
    shift: u8,
    /// The rises of SCL in this byte. The ninth is for the acknowledge bit.
    clocks: u8,
    acknowledged: bool,
}

impl Bus {
    /// Takes the levels that the master leaves on the lines. Returns the level of SDA, which either side can pull low.
    pub fn drive(&mut self, scl: bool, master_sda: bool, memories: &mut Memories) -> bool {
        let sda = master_sda && !self.pulled;
        match (!self.scl_low, scl) {
            (false, true) => self.clock_rose(sda),
            (true, false) => self.clock_fell(memories),
            // SDA moves while SCL is high only to frame a transfer: down for START, up for STOP.
            (true, true) if sda == self.sda_low => {
                self.phase = if sda { Phase::Idle } else { Phase::Address };
                self.clocks = 0;
            }
            _ => {}
        }
        self.scl_low = !scl;
        self.sda_low = !master_sda || self.pulled;
        !self.sda_low
    }

    fn clock_rose(&mut self, sda: bool) {
        if self.phase == Phase::Idle {
            return;
        }
        if self.clocks < BITS_PER_BYTE {
            self.shift = self.shift << 1 | u8::from(sda);
        } else {
            self.acknowledged = !sda;
        }
        self.clocks += 1;
    }

    /// A memory changes SDA only here, while the clock is low.
    fn clock_fell(&mut self, memories: &mut Memories) {
        if self.phase == Phase::Address && self.clocks == BITS_PER_BYTE {
            self.address = self.shift;
        }
        let memory = memories.iter_mut().flatten().find(|memory| memory.address == self.address & !READ_BIT);

        if self.clocks == BITS_PER_BYTE {
            self.pulled = memory.is_some_and(|memory| self.take_byte(memory));
            return;
        }
        if self.clocks > BITS_PER_BYTE {
            self.clocks = 0;
            self.phase = match self.phase {
                _ if !self.acknowledged => Phase::Idle,
                Phase::Address if self.address & READ_BIT != 0 => Phase::Read,
                Phase::Address => Phase::Offset,
                Phase::Offset => Phase::Written,
                same => same,
            };
            if self.phase == Phase::Read {
                self.shift = memory.map_or(0xff, |memory| *memory.next_byte());
            }
        }
        self.pulled = self.phase == Phase::Read && self.shift & 0x80 == 0;
    }

    /// Returns whether the memory acknowledges. After a byte that it sent, that is up to the master.
    fn take_byte(&self, memory: &mut Memory) -> bool {
        match self.phase {
            Phase::Idle | Phase::Read => return false,
            Phase::Address => {}
            Phase::Offset => memory.offset = self.shift,
            Phase::Written if memory.write_protected => _ = memory.next_byte(),
            Phase::Written => *memory.next_byte() = self.shift,
        }
        true
    }
}

//! PCI configuration space: values, and beside them which bits software may set or clear.

use qibemu_regs::{BAR0_SIZE, Reg};
use serde::{Deserialize, Serialize};
use serde_big_array::Array;

use crate::defect::Defect;

pub const CONFIG_SPACE_SIZE: usize = 4096;
pub const MSIX_VECTORS: u8 = 32;

/// An MSI-X vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vector(pub u8);

const QLOGIC: u64 = 0x1077;
const IBA7322: u64 = 0x7322;

// The header and the capabilities, at the offsets that the card has them.
const COMMAND: usize = 0x04;
const STATUS: usize = 0x06;
const POWER: usize = 0x40;
const EXPRESS: usize = 0x70;
const LINK_STATUS: usize = EXPRESS + 0x12;
const MSIX: usize = 0xb0;
const AER: usize = 0x100;

const COMMAND_BUS_MASTER: u16 = 1 << 2;
const COMMAND_INTX_DISABLE: u16 = 1 << 10;
const STATUS_INTERRUPT: u16 = 1 << 3;
const STATUS_MASTER_ABORT: u16 = 1 << 13;
const MSIX_ENABLE: u16 = 1 << 15;
const ONE_LANE_AT_5_GT: u8 = 0x12;

struct Register {
    offset: usize,
    size: usize,
    reset: u64,
    writable: u64,
    write_one_to_clear: u64,
}

const fn fixed(offset: usize, size: usize, reset: u64) -> Register {
    Register { offset, size, reset, writable: 0, write_one_to_clear: 0 }
}

const fn control(offset: usize, size: usize, reset: u64, writable: u64) -> Register {
    Register { writable, ..fixed(offset, size, reset) }
}

const fn status(offset: usize, size: usize, reset: u64, write_one_to_clear: u64) -> Register {
    Register { write_one_to_clear, ..fixed(offset, size, reset) }
}

const fn capability(offset: usize, id: u64, next: usize) -> Register {
    fixed(offset, 2, (next as u64) << 8 | id)
}

/// Any byte that is not listed reads 0 and ignores writes.
const REGISTERS: &[Register] = &[
    fixed(0x00, 4, IBA7322 << 16 | QLOGIC),
    control(COMMAND, 2, 0, 0x0546),    // memory, bus master, parity, SERR, INTx disable
    status(STATUS, 2, 0x0010, 0xf900), // has capabilities
    fixed(0x08, 4, 0x0c06_0002),       // class InfiniBand, revision 2
    control(0x0c, 1, 0, 0xff),         // cache line size
    control(0x10, 8, 0b0100, !(BAR0_SIZE - 1)), // BAR0: 64-bit memory
    fixed(0x2c, 4, IBA7322 << 16 | QLOGIC), // subsystem
    fixed(0x34, 1, POWER as u64),
    control(0x3c, 2, 0x0100, 0xff), // pin INTA, and the line that software notes
    capability(POWER, 0x01, EXPRESS),
    fixed(POWER + 2, 2, 0x0003),           // version 3
    control(POWER + 4, 2, 0x0008, 0x0003), // the power state; leaving D3 resets nothing
    capability(EXPRESS, 0x10, MSIX),
    fixed(EXPRESS + 0x02, 2, 0x0002),           // version 2, endpoint
    fixed(EXPRESS + 0x04, 4, 0x8001),           // payloads of up to 256 bytes, role-based errors
    control(EXPRESS + 0x08, 2, 0x2810, 0x78ff), // device control
    status(EXPRESS + 0x0a, 2, 0, 0x000f),       // device status
    fixed(EXPRESS + 0x0c, 4, 0x0082),           // can do 5 GT/s, x8
    control(EXPRESS + 0x10, 2, 0, 0x00cb),      // link control
    fixed(LINK_STATUS, 2, 0x0082),              // runs at 5 GT/s, x8
    fixed(EXPRESS + 0x24, 4, 0x0010),           // completion timeouts can be turned off
    control(EXPRESS + 0x28, 2, 0, 0x0010),      // and here they are
    fixed(EXPRESS + 0x2c, 4, 0x0006),           // 2.5 and 5 GT/s
    control(EXPRESS + 0x30, 2, 0x0002, 0x000f), // target speed
    capability(MSIX, 0x11, 0),
    control(MSIX + 2, 2, MSIX_VECTORS as u64 - 1, 0xc000), // enable, mask all
    fixed(MSIX + 4, 4, Reg::MsixTable.info().offset),
    fixed(MSIX + 8, 4, Reg::MsixPba.info().offset),
    fixed(AER, 4, 0x0001_0001),             // version 1, the last extended capability
    status(AER + 0x04, 4, 0, 0x001f_f030),  // uncorrectable errors
    control(AER + 0x08, 4, 0, 0x001f_f030), // their mask
    control(AER + 0x0c, 4, 0x0006_2030, 0x001f_f030), // their severity
    status(AER + 0x10, 4, 0, 0x31c1),       // correctable errors
    control(AER + 0x14, 4, 0x2000, 0x31c1), // their mask
];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ConfigSpace(Box<Array<u8, CONFIG_SPACE_SIZE>>);

impl ConfigSpace {
    pub fn at_reset(defect: Option<Defect>) -> Self {
        let mut bytes = Box::new(Array([0; CONFIG_SPACE_SIZE]));
        for register in REGISTERS {
            bytes[register.offset..][..register.size].copy_from_slice(&register.reset.to_le_bytes()[..register.size]);
        }
        if defect == Some(Defect::NarrowSlot) {
            bytes[LINK_STATUS] = ONE_LANE_AT_5_GT;
        }
        Self(bytes)
    }

    /// Bytes past the end read as ones, as from a bus where nothing answers.
    pub fn read(&self, offset: u64, data: &mut [u8]) {
        let present = usize::try_from(offset).ok().and_then(|offset| self.0.get(offset..)).unwrap_or_default();
        let (inside, outside) = data.split_at_mut(data.len().min(present.len()));
        inside.copy_from_slice(&present[..inside.len()]);
        outside.fill(0xff);
    }

    pub fn write(&mut self, offset: u64, data: &[u8]) {
        let Ok(offset) = usize::try_from(offset) else { return };
        for register in REGISTERS {
            for byte in 0..register.size {
                let at = register.offset + byte;
                let Some(written) = at.checked_sub(offset).and_then(|index| data.get(index)) else { continue };
                let writable = register.writable.to_le_bytes()[byte];
                let cleared = register.write_one_to_clear.to_le_bytes()[byte] & written;
                self.0[at] = self.0[at] & !writable & !cleared | written & writable;
            }
        }
    }

    pub fn is_bus_master(&self) -> bool {
        self.word(COMMAND) & COMMAND_BUS_MASTER != 0
    }

    pub fn msix_enabled(&self) -> bool {
        self.word(MSIX + 2) & MSIX_ENABLE != 0
    }

    pub fn intx_disabled(&self) -> bool {
        self.word(COMMAND) & COMMAND_INTX_DISABLE != 0
    }

    pub fn show_intx_pending(&mut self, pending: bool) {
        self.set_status(STATUS_INTERRUPT, pending);
    }

    pub fn note_master_abort(&mut self) {
        self.set_status(STATUS_MASTER_ABORT, true);
    }

    fn word(&self, offset: usize) -> u16 {
        u16::from_le_bytes([self.0[offset], self.0[offset + 1]])
    }

    fn set_status(&mut self, bit: u16, set: bool) {
        let status = self.word(STATUS) & !bit | if set { bit } else { 0 };
        self.0[STATUS..][..2].copy_from_slice(&status.to_le_bytes());
    }
}

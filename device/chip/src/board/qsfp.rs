//! The QSFP module at a port's end of its cable: one metre of passive copper. Its memory map is that of SFF-8436.

use qibemu_mad::Guid;
use qibemu_regs::Port;
use qibemu_regs::layout::Pins;
use serde::{Deserialize, Serialize};

use super::eeprom::{byte_sum, serial_number};
use super::i2c::Memory;

const IDENTIFIER: usize = 0;
const STATUS: usize = 2;
const UPPER_IDENTIFIER: usize = 128;
const LENGTH_IN_METRES: usize = 146;
const TECHNOLOGY: usize = 147;
const VENDOR: usize = 148;
const SPEEDS: usize = 164;
const OUI: usize = 165;
const PART: usize = 168;
const REVISION: usize = 184;
const ATTENUATION: usize = 186;
const BASE_CHECKSUM: usize = 191;
const OPTIONS: usize = 192;
const SERIAL_NUMBER: usize = 196;
const DATE_AND_LOT: usize = 212;
const EXTENDED_CHECKSUM: usize = 223;

const ADDRESS: u8 = 0xa0;
const QSFP: u8 = 0x0c;
const ONE_PAGE_ONLY: u8 = 1 << 2;
const PASSIVE_COPPER: u8 = 0xa0;
const SDR_DDR_AND_QDR: u8 = 0b111;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Module {
    port: Port,
    pub seated: bool,
    pub memory: Memory,
}

impl Module {
    pub fn new(adapter: Guid, port: Port) -> Self {
        let mut bytes = vec![0; 256];
        let mut put = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
        let text = |value: &str| format!("{value:16}");
        put(IDENTIFIER, &[QSFP]);
        put(STATUS, &[ONE_PAGE_ONLY]);
        put(UPPER_IDENTIFIER, &[QSFP]);
        put(LENGTH_IN_METRES, &[1]);
        put(TECHNOLOGY, &[PASSIVE_COPPER]);
        put(VENDOR, text("qibemu").as_bytes());
        put(SPEEDS, &[SDR_DDR_AND_QDR]);
        put(OUI, &[0x00, 0x11, 0x75]);
        put(PART, text("QSFP-QDR-CU-1M").as_bytes());
        put(REVISION, b"A1");
        put(ATTENUATION, &[3, 5]); // in dB, at SDR and DDR
        put(SERIAL_NUMBER, text(&format!("{}-P{port}", serial_number(adapter))).as_bytes());
        put(DATE_AND_LOT, b"10060101");
        bytes[BASE_CHECKSUM] = byte_sum(&bytes[UPPER_IDENTIFIER..BASE_CHECKSUM]);
        bytes[EXTENDED_CHECKSUM] = byte_sum(&bytes[OPTIONS..EXTENDED_CHECKSUM]);
        // A passive cable has no controls and no other page to select.
        Self { port, seated: true, memory: Memory { address: ADDRESS, bytes, offset: 0, write_protected: true } }
    }

    pub fn pull_presence_pin(&self, pins: &mut Pins) {
        match self.port {
            _ if !self.seated => {}
            Port::One => pins.set_absent_0(false),
            Port::Two => pins.set_absent_1(false),
        }
    }

    /// Both modules have the same I2C address, so each listens only while it is selected and out of reset.
    pub fn is_selected(&self, pins: Pins) -> bool {
        match self.port {
            _ if !self.seated => false,
            Port::One => !pins.select_0() && pins.reset_0(),
            Port::Two => !pins.select_1() && pins.reset_1(),
        }
    }
}

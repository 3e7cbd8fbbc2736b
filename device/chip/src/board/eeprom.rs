//! The board's EEPROM, as the factory would have written it (`qib_get_eeprom_info`).

use qibemu_mad::Guid;

use super::i2c::Memory;
use crate::defect::Defect;

const ADDRESS: u8 = 0xa2;
const SIZE: u8 = 128;

const VERSION: usize = 0;
const CHECKSUM: usize = 1;
const LENGTH: usize = 2;
const GUID: usize = 3;
const GUID_COUNT: usize = 11;
const SERIAL_NUMBER: usize = 12;
const DATE_MADE: usize = 24;
const DATE_TESTED: usize = 32;
const COMMENT: usize = 46;

pub(super) fn new(guid: Guid, defect: Option<Defect>) -> Memory {
    let mut bytes = vec![0; SIZE.into()];
    let mut put = |offset: usize, value: &[u8]| bytes[offset..][..value.len()].copy_from_slice(value);
    put(VERSION, &[2]);
    put(LENGTH, &[SIZE]);
    put(GUID, &guid.0.to_be_bytes());
    // With more, the driver would number a guest's later adapters on from this one, and skip their EEPROMs.
    put(GUID_COUNT, &[1]);
    put(SERIAL_NUMBER, serial_number(guid).as_bytes());
    put(DATE_MADE, b"20100601");
    put(DATE_TESTED, b"20100602");
    // The driver looks for exactly this text.
    put(COMMENT, b"Tested successfully");
    bytes[CHECKSUM] = !byte_sum(&bytes);
    if defect == Some(Defect::BadEepromChecksum) {
        bytes[DATE_MADE] ^= 0x10;
    }
    Memory { address: ADDRESS, bytes, offset: 0, write_protected: true }
}

/// The 8-bit sum that both the EEPROM and the modules use as a checksum.
pub(super) fn byte_sum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

/// A serial number of twelve characters, from the part of a GUID that is not the vendor's.
pub(super) fn serial_number(guid: Guid) -> String {
    format!("QE{:010X}", guid.0 & 0xff_ffff_ffff)
}

//! What the vital product data in the EEPROM and in the cable modules have in common.

use qibemu_mad::Guid;

/// The 8-bit sum that both the EEPROM and the modules use as a checksum.
pub(super) fn byte_sum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

/// A serial number of twelve characters, from the part of a GUID that is not the vendor's.
pub(super) fn serial_number(guid: Guid) -> String {
    format!("QE{:010X}", guid.0 & 0xff_ffff_ffff)
}

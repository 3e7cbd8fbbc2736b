//! The two CRCs that end a packet (7.8).

use serde::{Deserialize, Serialize};

use crate::{Grh, Lrh, NextHeader};

/// The variant CRC: polynomial 0x100b, bits taken lowest first, seeded with ones and complemented.
static VCRC: crc::Crc<u16, crc::Table<16>> = crc::Crc::<u16, crc::Table<16>>::new(&crc::Algorithm {
    width: 16,
    poly: 0x100b,
    init: 0xffff,
    refin: true,
    refout: true,
    xorout: 0xffff,
    check: 0x0a3d,
    residue: 0x556f,
});

/// A packet's CRCs. Each goes on the wire with its low byte first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crcs {
    /// The invariant CRC, which covers what no switch or router may change.
    pub icrc: u32,
    /// The variant CRC, which covers every byte and is made anew on each link.
    pub vcrc: u16,
}

impl Crcs {
    /// Their length on the wire.
    pub const SIZE: usize = 6;

    /// The right CRCs for a packet's bytes from the LRH to the padded payload.
    pub fn of(bytes: &[u8]) -> Self {
        let icrc = icrc(bytes);
        Self { icrc, vcrc: vcrc(bytes, icrc) }
    }
}

pub(crate) fn vcrc(bytes: &[u8], icrc: u32) -> u16 {
    let mut digest = VCRC.digest();
    digest.update(bytes);
    digest.update(&icrc.to_le_bytes());
    digest.finalize()
}

/// Ethernet's CRC-32, with the fields that may change on the way taken as ones (7.8.1).
pub(crate) fn icrc(bytes: &[u8]) -> u32 {
    /// The reserved byte of the BTH, which holds the congestion marks.
    const BTH_VARIANT_BYTE: usize = 4;

    let mut ones = [0; Lrh::SIZE + Grh::SIZE + BTH_VARIANT_BYTE + 1];
    if Lrh::parse(bytes).is_some_and(|lrh| lrh.next_header() == NextHeader::GRH) {
        // A router replaces the whole LRH, and may change these three fields.
        let variant = Grh::default().with_traffic_class(!0).with_flow_label(!0).with_hop_limit(!0);
        ones[..Lrh::SIZE].fill(0xff);
        ones[Lrh::SIZE..][..Grh::SIZE].copy_from_slice(variant.as_bytes());
        ones[Lrh::SIZE + Grh::SIZE + BTH_VARIANT_BYTE] = 0xff;
    } else {
        ones[..Lrh::SIZE].copy_from_slice(Lrh::default().with_vl(crate::Vl(!0)).as_bytes());
        ones[Lrh::SIZE + BTH_VARIANT_BYTE] = 0xff;
    }
    let (head, rest) = bytes.split_at(bytes.len().min(ones.len()));
    let masked = &mut ones[..head.len()];
    masked.iter_mut().zip(head).for_each(|(one, byte)| *one |= byte);

    let mut hasher = crc32fast::Hasher::new();
    hasher.update(masked);
    hasher.update(rest);
    hasher.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The `crc` crate only carries these two constants, so nothing else would notice a wrong one.
    #[test]
    fn the_vcrcs_check_and_residue_follow_from_its_parameters() {
        let crc::Algorithm { check, residue, xorout, .. } = *VCRC.algorithm;
        assert_eq!(VCRC.checksum(b"123456789"), check);
        assert_eq!(VCRC.checksum(&[&b"123456789"[..], &check.to_le_bytes()].concat()) ^ xorout, residue);
    }
}

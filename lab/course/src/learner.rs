//! What a learner's seed changes: the board, and every GUID.

use qibemu_chip::Board;
use sha2::{Digest, Sha256};

/// The maker's part of a GUID.
const QLOGIC: u64 = 0x0011_7500_0000_0000;

/// One learner's hardware.
#[derive(Clone, Copy, Debug)]
pub struct Learner {
    pub(crate) board: Board,
    pub(crate) guid_base: u64,
}

impl Learner {
    /// The same seed always gives the same.
    pub fn new(seed: u64) -> Self {
        let hash = Sha256::digest(format!("learner {seed}"));
        let board = if hash[0] % 2 == 0 { Board::Qle7340 } else { Board::Qle7342 };
        Self { board, guid_base: QLOGIC | u64::from(u16::from_le_bytes([hash[1], hash[2]])) << 24 }
    }
}

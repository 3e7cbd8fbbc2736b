//! Random numbers that repeat.

/// A sequence of SplitMix64. It keeps no position, so the order in which threads draw from it changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(pub u64);

impl Stream {
    pub fn at(self, index: u64) -> u64 {
        let mut bits = self.0.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    /// The stream that the number at `index` seeds.
    #[must_use]
    pub fn branch(self, index: u64) -> Self {
        Self(self.at(index))
    }
}

/// An occasion that a fault has hit.
#[derive(Clone, Copy, Debug)]
pub struct Hit(pub(crate) u64);

impl Hit {
    /// A random number below `limit`, which follows from the seed.
    pub fn below(self, limit: usize) -> usize {
        usize::try_from(self.0 % limit as u64).expect("it is below a usize")
    }
}

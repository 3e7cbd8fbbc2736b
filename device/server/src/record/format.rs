//! What a capture and a trace have in common.

use std::path::PathBuf;
use std::time::Duration;

pub(super) const PROGRAM: &str = concat!("qibemu ", env!("CARGO_PKG_VERSION"));

/// Turns items into bytes. Each time counts from the start of the recording.
pub(crate) trait Format: Send + 'static {
    type Item: Send;
    /// What chooses the items.
    type Scope: Send + Sync;
    /// What users call such a recording, and its items.
    const NAME: &str;
    const ITEMS: &str;
    /// How many items may wait.
    const QUEUE: usize;

    /// What each reader gets first.
    fn begin(&mut self, out: &mut Vec<u8>);
    fn item(&mut self, time: Duration, item: Self::Item, out: &mut Vec<u8>);
    /// So many items are missing here.
    fn gap(&mut self, time: Duration, lost: u64, out: &mut Vec<u8>);
    fn end(&mut self, _time: Duration, _written: u64, _lost: u64, _out: &mut Vec<u8>) {}
}

/// A recording whose names have been checked.
pub(super) struct Plan<F: Format> {
    pub path: PathBuf,
    pub scope: F::Scope,
    pub format: F,
}

//! The capture, the trace and the journal.
//!
//! Any thread hands an item to a `recorder`, which queues it in its `run` and never waits. Its `writer` thread gives
//! the item a format, that of `pcapng` or of `trace`, and sends it down the `outlet`. The `capture` chooses its packets
//! from what the fabric's tap sees.

mod capture;
mod format;
mod journal;
mod outlet;
mod pcapng;
mod recorder;
mod recordings;
mod run;
mod trace;
mod writer;

pub(crate) use self::recordings::Recordings;

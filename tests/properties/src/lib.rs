//! What must hold for any input. Internal to qibemu, with no stable interface.
//!
//! A [`Target`] turns bytes into what a guest, a client or a file could do, and panics if an invariant breaks. The
//! fuzzers in `tests/fuzz/` give it libFuzzer's bytes, and this crate's tests give it seeded ones.

#![allow(clippy::cast_possible_truncation, reason = "arbitrary numbers are cut to fit their fields")]

mod chip;
mod files;
mod input;
mod kmsg;
mod saved;
mod script;
mod server;
mod subnet;

pub use chip::Chip;
pub use files::Files;
pub use kmsg::Kmsg;
pub use saved::Saved;
pub use script::Script;
pub use server::{Cable, Control, Vfio};
pub use subnet::Subnet;

/// Something to try inputs on. Its default is ready for any number of them.
pub trait Target: Default {
    fn run(&mut self, bytes: &[u8]);
}

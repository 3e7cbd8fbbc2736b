//! What a lab needs of its host: child processes, signals, log folders, and our own output.

pub(crate) mod excerpt;
pub mod interrupt;
pub mod log_folder;
pub(crate) mod pauses;
pub(crate) mod process;
#[macro_use]
pub(crate) mod stdio;

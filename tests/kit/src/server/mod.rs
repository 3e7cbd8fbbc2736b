//! A `qibemu` process, and clients for each kind of socket that it has.

pub mod cable;
pub mod client;
mod control;
mod folder;
pub mod guest;
mod process;

pub use self::control::Control;
pub use self::folder::Folder;
pub use self::process::Process;

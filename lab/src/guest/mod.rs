//! One guest: what it boots from, the QEMU that runs it, and commands in it.

pub(crate) mod channel;
mod copy;
mod disk;
mod monitor;
mod node;
mod pci;
mod qtest;
mod signal_watch;
mod sparse_file;
mod spec;
pub(crate) mod streaming;
mod updates;

pub use self::disk::{DiskSize, MAX_DISKS};
pub use self::monitor::Monitor;
pub(crate) use self::node::{COMMAND_TIMEOUT, IPOIB, LOWER_LAYERS, Restoring, SavedNode, Surroundings};
pub use self::node::{Job, Node, Output};
pub use self::spec::{Accelerator, Attach, Guest, Parts};
pub(crate) use self::spec::{GuestFiles, with_path};
pub use self::updates::ModuleUpdates;

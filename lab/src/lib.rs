//! Provisions and boots guests. Internal to qibemu, with no stable interface.
//!
//! `provision` makes what a guest boots from. A [`Node`] is one guest, which runs commands through its agent, and a
//! [`Cluster`] is the lab of `qibemu run`. A [`Judge`] hears each kernel and the server, and gives the verdict.
//!
//! To start QEMU some other way, combine [`Server::start`], [`Cache::parts`] and [`Node::boot`].

#[macro_use]
mod standard;

mod cache;
mod calls;
mod channel;
mod cluster;
mod coverage;
mod error;
mod guest;
pub mod interrupt;
mod judge;
mod kernel_log;
pub mod log_folder;
mod monitor;
mod node;
mod pauses;
mod process;
mod provision;
pub mod qemu_args;
mod server;
mod shares;
mod stream;
mod terminal;
mod tunnel;
mod verdict;

pub use cache::Cache;
pub use cluster::{Cluster, Ending, Input, Plan, address};
pub use error::{Error, Result, tail};
pub use guest::{Accelerator, Guest, KernelSeries, Parts};
pub use judge::{Complaint, ComplaintKind, Judge, Rules};
pub use kernel_log::KernelLog;
pub use monitor::Monitor;
pub use nix::sys::signal::Signal;
pub use node::{Job, Node, Output};
pub use process::{Scratch, side_by_side};
pub use provision::{
    AcceleratorChoice, Addition, Assembly, DEBUG_KCONFIG, Finding, KCONFIG, KernelChoice, Module, Recipe,
};
pub use server::Server;
pub use standard::Standard;
pub use tunnel::Tunnel;
pub use verdict::{Failure, Ruling, Verdict};

//! Provisions and boots guests. Internal to qibemu, with no stable interface.
//!
//! ```no_run
//! use std::time::Duration;
//! use qibemu_lab::{Lab, Spec};
//!
//! let lab = Lab::start(&Spec::new("qibemu", "logs"))?;
//! let [first, second] = lab.nodes() else { unreachable!() };
//! let minute = Duration::from_secs(60);
//! let server = first.spawn("ibv_rc_pingpong")?;
//! second.wait_until("ibstat | grep Active", minute)?;
//! # Ok::<(), qibemu_lab::Error>(())
//! ```
//!
//! To start QEMU some other way, combine [`Server::start`], [`Cache::parts`] and [`Node::boot`].

mod cache;
mod channel;
mod error;
mod guest;
mod lab;
mod node;
mod process;
mod provision;
pub mod qemu_args;
mod server;
mod tunnel;

pub use cache::Cache;
pub use error::{Error, Result, tail};
pub use guest::{Accelerator, Guest, KernelSeries, Parts};
pub use lab::{Lab, Spec};
pub use nix::sys::signal::Signal;
pub use node::{Job, Node, Output};
pub use provision::{Finding, Module};
pub use server::Server;
pub use tunnel::Tunnel;

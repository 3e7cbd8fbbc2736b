//! The planner of `qibemu explore`. Internal to qibemu, with no stable interface.
//!
//! A [`Plan`] is a list of steps, drawn from a seed, and the workloads that run meanwhile. It prints as the commands of
//! a test, which call the functions of [`LIBRARY`]. The caller runs that test, names the [`Cause`] of a failure, and has
//! [`shrink`] cut the plan down. Nothing here does I/O or reads a clock.

#![forbid(unsafe_code)]

mod cause;
mod dice;
mod known;
mod plan;
mod shrink;
mod step;

pub use cause::Cause;
pub use known::{Effect, KNOWN_BUGS, KnownBug};
pub use plan::{Choices, Plan, Workload};
pub use shrink::shrink;
pub use step::{Kind, Step};

/// The shell functions that a plan calls.
pub const LIBRARY: &str = include_str!("../guest/explore.sh");

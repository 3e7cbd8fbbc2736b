//! Provisions and boots guests. Internal to qibemu, with no stable interface.
//!
//! A [`Plan`] describes servers and guests, and a [`Lab`] runs them. `qibemu run`, the suite, the course and the
//! benchmarks all boot that way. A [`Node`] is one running guest, which takes commands through its agent. A [`Judge`]
//! collects what the kernels and the servers report, and gives the verdict. The [`Cache`] holds what guests boot from.
//!
//! Each module uses only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `qemu_args`, `error` | QEMU's arguments for adapters; every error |
//! | `host` | Child processes, signals, log folders, our own output |
//! | `kernel_log` | Parses a kernel's log into reports |
//! | `timeline` | Tells the servers of kernels' messages and of commands |
//! | `judge` | Findings, and the verdict |
//! | `server` | `qibemu serve` as a child process |
//! | `guest` | One guest's QEMU, and commands in it |
//! | `lab` | Servers and guests together |
//! | `provision` | Fetches and builds QEMU, kernels, tools and modules, and tries KVM |
//! | `tunnel` | `ssh -L`, for cables between servers |

// First, so that the others have its `tell!`.
#[macro_use]
mod host;

mod error;
mod guest;
mod judge;
mod kernel_log;
mod lab;
mod provision;
pub mod qemu_args;
mod server;
mod timeline;
mod tunnel;

pub use error::{Error, Result};
pub use guest::{Accelerator, Attach, DiskSize, Guest, Job, MAX_DISKS, ModuleUpdates, Monitor, Node, Output, Parts};
pub use host::excerpt::tail;
pub use host::process::{Scratch, in_parallel, is_stopped, poll};
pub use host::stdio::StdWriter;
pub use host::{interrupt, log_folder};
pub use judge::{Failure, Finding, FindingKind, Judge, KernelLog, Rules, Ruling, Verdict};
pub use lab::{Ending, Input, Invocation, OutputLog, Progress, RunningCommand, Step, attend};
pub use lab::{GuestNames, KeptTimeline, Lab, Plan, ServerPlan, address};
pub use nix::sys::signal::Signal;
pub use provision::{
    AcceleratorChoice, Addition, Assembly, Cache, Check, DEBUG_KCONFIG, DebianKernel, Driver, KCONFIG, KernelChoice,
    Module, ModuleSet, Recipe, STORAGE_KCONFIG,
};
pub use qibemu_symbols::{SharedSymbols, Symbols};
pub use server::Server;
pub use tunnel::Tunnel;

//! The QLogic IBA7322, with no I/O and no clock. Internal to qibemu, with no stable interface.
//!
//! A [`Chip`] is a plain value. Each call that can change it takes the time and a [`Host`], through which it reaches
//! guest memory and interrupts. Afterwards its owner polls it: [`Chip::has_output`] for packets, [`Chip::link_end`]
//! for its cables, and [`Chip::deadline`] for the next call to [`Chip::advance`].
//!
//! The values of all BAR0 registers lie in one register file, which the engines keep up to date. To read the model,
//! start at `bar.rs`, which hands each access to its engine. Only two reads reach an engine: `PSStat` brings the
//! traffic sample up to date, and `IBCStatusA` lets a link that went down train again.
//!
//! # Adding a register
//!
//! 1. Add its row to the table in `qibemu-regs`, whose crate comment says how. That gives it storage, a reset value,
//!    its write rule and its name in traces.
//! 2. If it is a setting, read it where it matters, as `step.regs[Reg::Name]`. If a write must act at once, add an arm
//!    to the `*_register_written` function of its scope in `bar.rs`.
//!
//! # Adding a fault
//!
//! 1. If it takes effect at once, add an [`Injection`] in `fault.rs`, and carry it out in `engines.rs`. If it waits for
//!    a packet, an interrupt or DMA, add a [`Fault`] there with its arm in [`Fault::fits`], and act on it where the
//!    engine calls `Step::strike`.
//! 2. Give users a name for it with a `DeviceAction` in `qibemu-faults`. `DeviceAction::chip_fault` turns that into a
//!    `Fault`; `qibemu-system` makes the `Injection`s.

mod bar;
mod board;
mod chip;
mod counters;
mod defect;
mod engines;
mod fault;
mod headers;
mod host;
mod interrupt_state;
mod interrupts;
mod link;
mod pci;
mod port;
mod receive;
mod registers;
mod ring;
mod send;
mod serdes;
mod status;
mod step;

pub use board::{Board, Identity};
pub use chip::Chip;
pub use defect::Defect;
pub use fault::{Cause, Fault, Injection, Occasion, Queue, SdmaError, SendError, Transfer, Unit};
pub use host::{DmaError, Host};
pub use pci::{CONFIG_SPACE_SIZE, MSIX_VECTORS, Vector};
pub use receive::{NoRoom, WhenFull};
pub use ring::Ring;
pub use send::Lanes;
pub use status::{KdethTraffic, Leds, PortStatus, Traffic};

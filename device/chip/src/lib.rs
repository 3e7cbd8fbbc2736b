//! The QLogic IBA7322, with no I/O and no clock. Internal to qibemu, with no stable interface.
//!
//! A [`Chip`] is a plain value. Each call that can change it takes the time and a [`Host`], through which it reaches
//! guest memory and interrupts. Afterwards its owner asks what it wants: [`Chip::has_output`] for packets,
//! [`Chip::link_end`] for its cables, and [`Chip::deadline`] for the next call to [`Chip::advance`].
//!
//! All that a driver can see lives in one register file, so reading a register never runs code. The engines hold
//! only what no register shows. To read the model, start at `bar.rs`, which hands each write to its engine.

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
mod notices;
mod pci;
mod port;
mod receive;
mod registers;
mod ring;
mod send;
mod serdes;
mod status;
mod step;

pub use board::{Board, Identity, UnknownBoard};
pub use chip::Chip;
pub use defect::Defect;
pub use fault::{Cause, Fault, Injection, Occasion, Queue, SdmaError, SendError, Transfer, Unit};
pub use host::{DmaError, Host};
pub use pci::{CONFIG_SPACE_SIZE, MSIX_VECTORS, Vector};
pub use status::{KdethTraffic, Leds, PortStatus, Traffic};
pub use receive::{NoRoom, WhenFull};
pub use ring::Ring;
pub use send::Lanes;

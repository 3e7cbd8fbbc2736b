//! The registers and in-memory formats of the QLogic IBA7322, each declared once. No behaviour.
//!
//! - [`Reg`] names every register, and [`Reg::info`] gives its offset, reset value, access rule and meaning.
//! - [`layout`] has a bit-field type for each register with fields, and [`format`](mod@format) one for each
//!   structure that the chip shares with its driver in memory.
//! - [`Target::at`] says what lies at an offset of BAR0.
//!
//! Names in strings are the vendor's, so that a search for one finds the driver's uses too. No datasheet is
//! public: a meaning is what the Linux driver relies on, or else what the name suggests.
//!
//! ```
//! use qibemu_regs::{Port, Reg, Target, layout::IbcStatusA};
//!
//! let location = Reg::IbcStatusA.of(Port::One);
//! assert_eq!(Target::at(0x1540), Some(Target::Register(location)));
//! assert_eq!(location.to_string(), "IBCStatusA_0");
//! assert_eq!(IbcStatusA(0x2000_0261).link_state(), 3);
//! ```
//!
//! # Adding a register
//!
//! 1. Add a row to `table.rs`, under its [`Scope`] and [`Block`]. If it has fields, declare them in `layout/`.
//! 2. Mark it [`Fidelity::Inert`] or [`Fidelity::Absent`], or else give it its behaviour in `qibemu-chip`.
//! 3. Regenerate the manual's pages with `qibemu regs --markdown` and `qibemu regs --fidelity`. A test compares them.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[macro_use]
mod field;

mod block;
pub mod format;
mod ids;
pub mod layout;
mod map;
mod table;

pub use block::Block;
pub use field::{Decoded, Fidelity, Field};
pub use ids::{Context, Port, Scope, SendBuffer};
pub use map::{BAR0_SIZE, Location, Target};
pub use table::{Access, Info, Reg};

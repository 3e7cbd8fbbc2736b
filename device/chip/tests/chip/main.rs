//! The chip's engines in virtual time, without QEMU.
//!
//! Offsets, bits and expected values are written out from the drivers of Linux and iPXE and the InfiniBand specification, and
//! never taken from the register table, so that a wrong row there fails a test here.

#![allow(clippy::cast_possible_truncation, reason = "tests pack small numbers into fields")]

mod arbitration;
mod board;
mod counters;
mod device;
mod faults;
mod interrupts;
mod ipxe;
mod kdeth;
mod link;
mod mistakes;
mod pci;
mod pio;
mod receive;
mod sdma;
mod traffic;

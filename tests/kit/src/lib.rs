//! What tests and benchmarks share.
//!
//! Offsets, bits and messages are written out here from the Linux driver and the specifications. They never come from
//! the register table or the server, so that a mistake there fails a test.

#![allow(clippy::cast_possible_truncation, reason = "tests pack small numbers into fields")]

pub mod agent;
pub mod chip;
pub mod driver;
pub mod fabric;
pub mod limits;
pub mod samples;
pub mod server;
pub mod simulation;
pub mod wait;

//! Tests of `qibemu serve` and `qibemu ctl` through their sockets, with no QEMU.

mod cable_peers;
mod cables;
mod capture;
mod confinement;
mod control;
mod descriptions;
mod device;
mod device_faults;
mod faults;
mod inspect;
mod learn;
mod limits;
mod malformed;
mod memory;
mod memory_files;
mod refusals;
mod regs;
mod rig;
mod scenarios;
mod sockets;
mod subnet;
mod trace;
mod trace_reader;
mod traffic;
mod views;
mod withdrawal;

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
mod incidents;
mod inspect;
mod learn;
mod malformed;
mod memory;
mod memory_files;
mod other_drivers;
mod outputs;
mod refusals;
mod regs;
mod scenarios;
mod sockets;
mod streams;
mod subnet;
mod trace;
mod trace_reader;
mod traffic;
mod vfio_user_crate;
mod views;
mod watched_server;
mod withdrawal;

use qibemu_kit::server::guest::{Guest, active_pair};
use qibemu_kit::server::{Folder, Process};

const QIBEMU: &str = env!("CARGO_BIN_EXE_qibemu");

fn new_folder() -> Folder {
    Folder::new(QIBEMU)
}

/// A server whose two adapters are cabled back to back, and their guests, with Active ports.
fn start_pair() -> (Folder, Process, [Guest; 2]) {
    let folder = new_folder();
    let server = folder.serve_pair();
    let pair = active_pair([&folder.path("a"), &folder.path("b")]);
    (folder, server, pair)
}

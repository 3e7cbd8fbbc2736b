//! Tests of `qibemu serve` and `qibemu ctl` through their sockets, and of the other verbs that need no QEMU.

mod cable_peers;
mod cables;
mod capture;
mod clones;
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
mod saved;
mod scenarios;
mod sockets;
mod specification;
mod streams;
mod subnet;
mod timeline;
mod topology;
mod trace;
mod trace_reader;
mod traffic;
mod vfio_user_crate;
mod views;
mod watched_server;
mod withdrawal;

use std::fs;
use std::process::Output;

use qibemu_kit::server::client::Client;
use qibemu_kit::server::guest::{Guest, active_pair, enable_device};
use qibemu_kit::server::{Folder, Process};

const QIBEMU: &str = env!("CARGO_BIN_EXE_qibemu");

fn new_folder() -> Folder {
    Folder::new(QIBEMU)
}

/// A server with these words, in a new folder.
fn start(words: &str) -> (Folder, Process) {
    let folder = new_folder();
    let server = folder.serve(words);
    (folder, server)
}

/// A server whose two adapters are cabled back to back, and their guests, with Active ports.
fn start_pair() -> (Folder, Process, [Guest; 2]) {
    let folder = new_folder();
    let server = folder.serve_pair();
    let pair = active_pair([&folder.path("a"), &folder.path("b")]);
    (folder, server, pair)
}

/// A client that has turned on memory space and bus mastering.
fn enabled_client(folder: &Folder, socket: &str) -> Client {
    let mut client = Client::attach(&folder.path(socket));
    enable_device(&mut client);
    client
}

#[track_caller]
fn assert_refused(folder: &Folder, words: &str, cause: &str) {
    let complaint = folder.complaint(words);
    assert!(complaint.contains(cause), "{words}: {complaint}");
}

/// The exit code, the output and the complaints of a verb, for a file with these contents.
fn run_on_file(verb: &str, contents: impl AsRef<[u8]>, options: &str) -> (i32, String, String) {
    let folder = new_folder();
    fs::write(folder.path("file"), contents).unwrap();
    let Output { status, stdout, stderr } = folder.command(format!("{verb} file {options}").trim()).output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

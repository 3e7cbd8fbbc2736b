//! Creating and removing socket files, and mistakes on the command line.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use nix::sys::signal::Signal;
use nix::unistd::{Group, getegid};

use crate::{assert_refused, enabled_client, new_folder, start};
use qibemu_kit::server::Folder;
use qibemu_kit::server::client::Client;
use qibemu_kit::server::guest::*;

fn mode(folder: &Folder, name: &str) -> u32 {
    fs::metadata(folder.path(name)).unwrap().mode() & 0o777
}

#[test]
fn sockets_are_private_and_a_signal_removes_them() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let (folder, mut server) = start("--socket a --socket b");
        let _client = Client::attach(&folder.path("b"));
        assert_eq!(
            ["a", "b", "qibemu/control", "qibemu"].map(|name| mode(&folder, name)),
            [0o600, 0o600, 0o600, 0o700]
        );
        assert_eq!(server.stop(signal).code(), Some(0));
        assert_eq!([folder.list("."), folder.list("qibemu")].concat(), ["qibemu"]);
    }
}

#[test]
fn a_group_gets_the_adapters_but_not_the_control_socket() {
    let name = Group::from_gid(getegid()).unwrap().map(|group| group.name);
    for group in name.into_iter().chain([getegid().to_string()]) {
        let (folder, _server) = start(&format!("--socket-group {group} --control c --socket a"));
        assert_eq!([mode(&folder, "a"), mode(&folder, "c")], [0o660, 0o600]);
        assert_eq!(fs::metadata(folder.path("a")).unwrap().gid(), getegid().as_raw());
    }
}

#[test]
fn stale_sockets_are_replaced() {
    let folder = new_folder();
    folder.serve("--socket a").stop(Signal::SIGKILL);
    assert!(folder.path("a").exists());
    let _server = folder.serve("--socket a --socket b");
    Client::attach(&folder.path("a"));
    assert_eq!(folder.status().nodes[1].name, "node2");
}

#[test]
fn a_live_socket_is_refused_and_its_client_is_undisturbed() {
    let (folder, _server) = start("--socket a");
    let mut client = enabled_client(&folder, "a");
    client.write(SCRATCH, 7);
    let complaint = folder.complaint("serve --socket b --socket a");
    assert_eq!(
        complaint,
        "qibemu: the socket \"a\" is in use by a running server: stop that server, or choose another path\n"
    );
    assert_eq!(client.read(SCRATCH), 7);
    assert_eq!([folder.list("."), folder.list("qibemu")].concat(), ["a", "qibemu", "control"]);
}

#[test]
fn other_files_are_never_removed() {
    let folder = new_folder();
    fs::write(folder.path("file"), "precious").unwrap();
    symlink("nowhere", folder.path("link")).unwrap();
    fs::create_dir(folder.path("folder")).unwrap();
    for name in ["file", "link", "folder"] {
        assert!(folder.complaint(&format!("serve --control c --socket {name}")).contains("is not a socket"));
    }
    assert_eq!(folder.list("."), ["file", "folder", "link"]);

    let mut server = folder.serve("--socket a");
    fs::rename(folder.path("file"), folder.path("a")).unwrap();
    server.stop(Signal::SIGTERM);
    assert_eq!(fs::read_to_string(folder.path("a")).unwrap(), "precious");
}

#[test]
fn the_longest_path_works_even_with_a_short_file_name() {
    let folder = new_folder();
    let long = "x".repeat(105);
    fs::create_dir(folder.path(&long)).unwrap();
    let _server = folder.serve(&format!("--socket {long}/a"));
    symlink(&long, folder.path("short")).unwrap();
    Client::attach(&folder.path("short/a"));
    assert!(folder.complaint(&format!("serve --socket {long}/ab")).contains("up to 107 bytes"));
}

#[test]
fn each_mistake_gets_its_cause_and_advice_and_leaves_nothing() {
    let too_many = "--socket x ".repeat(255) + "--socket y";
    for (words, message) in [
        ("--socket missing/b", "the folder \"missing\" does not exist: create it"),
        ("--socket b/", "does not end in a file name"),
        ("--socket b=", "does not end in a file name"),
        ("--socket ./a", "is given twice"),
        ("--socket c", "is given twice"),
        ("--socket node1=b", "two nodes are named node1"),
        ("--socket x:1=b", "cannot name a node; use 1 to 64 ASCII letters"),
        ("--socket =b", "cannot name a node"),
        ("--socket-group no-such-group", "there is no group \"no-such-group\""),
        ("--sm other", "[possible values: builtin, none]"),
        (&too_many, "at most 256 adapters"),
    ] {
        let folder = new_folder();
        assert_refused(&folder, &format!("serve --control c --socket a {words}"), message);
        assert_eq!(folder.list("."), [""; 0]);
    }
}

//! The server's seccomp filter, file modes and descriptor limit. Every other test here runs it confined.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::{new_folder, start};
use qibemu_kit::server::Process;
use qibemu_kit::server::client::{Client, IRQ_TRIGGER, MSIX};
use qibemu_kit::wait::wait_until;

fn field(status: &str, name: &str) -> u32 {
    status.lines().find_map(|line| line.strip_prefix(name)).expect(name).trim().parse().unwrap()
}

#[test]
fn every_thread_has_the_filter_unless_the_flag_lifts_it() {
    // A container may have given us filters already.
    let inherited = field(&fs::read_to_string("/proc/self/status").unwrap(), "Seccomp_filters:");
    for (flag, added) in [("", 1), ("--unconfined ", 0)] {
        let (folder, server) = start(&format!("{flag}--capture early --cable-connect wire --socket a"));
        folder.output("ctl trace start late");
        wait_until("the threads have their names", || {
            let names = server.threads("comm").concat();
            ["log", "capture", "trace", "node1-socket", "cable1"].iter().all(|name| names.contains(name))
        });
        for status in server.threads("status") {
            assert_eq!(field(&status, "Seccomp_filters:"), inherited + added, "{status}");
        }
    }
}

#[test]
fn all_that_it_creates_is_the_owners_alone_whatever_the_umask() {
    let folder = new_folder();
    let preamble = "umask 0 && unset XDG_RUNTIME_DIR && export TMPDIR=$PWD";
    let _server = Process::start(folder.command_after(preamble, "serve --cable-listen wire --trace t --socket a"));
    wait_until("the trace starts", || folder.path("t").exists());
    let home = format!("qibemu-{}", nix::unistd::geteuid());
    let mode = |name: &str| fs::metadata(folder.path(name)).unwrap().mode() & 0o777;
    assert_eq!([&home, &format!("{home}/control"), "a", "wire", "t"].map(mode), [0o700, 0o600, 0o600, 0o600, 0o600]);
}

#[test]
fn it_makes_room_for_the_descriptors_of_all_its_clients_or_says_that_it_cannot() {
    let folder = new_folder();
    let server = Process::start(folder.command_after("ulimit -Sn 32", "serve --socket a --socket b"));
    wait_until("the sockets appear", || folder.path("b").exists());
    let mut clients = ["a", "b"].map(|socket| Client::attach(&folder.path(socket)));
    for client in &mut clients {
        (0..32).for_each(|vector| _ = client.eventfd(MSIX, IRQ_TRIGGER, vector));
    }
    assert!(!server.log().contains("ulimit"));
    Process::start(folder.command_after("ulimit -n 100", "serve --socket c")).wait_for_log("raise `ulimit -Hn` to 144");
}

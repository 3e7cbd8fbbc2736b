//! A server that is dropped leaves nothing behind. It counts the whole process's threads, so it is alone in its file.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use qibemu_control::Role;
use qibemu_kit::server::client::{Client, memfd};
use qibemu_kit::wait::wait_until;
use qibemu_server::{CableSpec, Config, Server};

/// Threads, descriptors, and mappings of guest RAM.
fn resources() -> [usize; 3] {
    let count = |folder| fs::read_dir(folder).unwrap().count();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    [count("/proc/self/task"), count("/proc/self/fd"), maps.matches("memfd:").count()]
}

#[test]
fn a_busy_server_ends_its_threads_and_closes_its_clients() {
    let (folder, before) = (tempfile::tempdir().unwrap(), resources());
    let path = |name: &str| folder.path().join(name);
    let cable = |role, name| CableSpec { role, port: None, path: path(name) };
    let config = Config {
        sockets: ["a", "b"].map(|name| OsString::from(path(name)).into()).into(),
        control: Some(path("control")),
        // To itself, to nothing, and from nothing.
        cables: [(Role::Listen, "x"), (Role::Connect, "x"), (Role::Connect, "y"), (Role::Listen, "z")]
            .map(|(role, name)| cable(role, name))
            .into(),
        ..Config::default()
    };
    let server = Server::start(&config).unwrap();
    let mut client = Client::attach(&path("a"));
    client.map(0, 4096, Some(&memfd(4096))).unwrap();
    let second_client = UnixStream::connect(path("a")).unwrap();
    let mut control = BufReader::new(UnixStream::connect(path("control")).unwrap());
    wait_until("the cable to itself is connected", || {
        let mut reply = String::new();
        writeln!(control.get_ref(), r#"{{"command":"status"}}"#).unwrap();
        control.read_line(&mut reply).unwrap();
        reply.matches(r#""connected":true"#).count() == 2
    });
    assert_eq!(resources()[2], before[2] + 1);

    drop(server);
    client.expect_hangup();
    assert_eq!(control.read_line(&mut String::new()).unwrap(), 0);
    drop((control, second_client));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    wait_until("the process is as it was", || resources() == before);
}

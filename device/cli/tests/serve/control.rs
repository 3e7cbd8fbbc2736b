//! The control socket and `qibemu ctl`.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::rig::server::Folder;
use crate::rig::{DEADLINE, wait_until};

fn connect(folder: &Folder) -> BufReader<UnixStream> {
    let stream = UnixStream::connect(folder.path("c")).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    BufReader::new(stream)
}

fn ask(connection: &mut BufReader<UnixStream>, request: &[u8]) -> Value {
    connection.get_mut().write_all(request).unwrap();
    serde_json::from_str(&connection.lines().next().unwrap().unwrap()).unwrap()
}

#[test]
fn status_has_the_documented_shape() {
    let folder = Folder::new();
    let _server = folder.serve("--board QLE7342 --socket left=a --socket ./x=y --socket b");
    let status = folder.status();
    let port = |port: u8, guid: &str| {
        json!({
            "port": port, "guid": guid, "state": "Down", "physical": status["nodes"][0]["ports"][0]["physical"],
            "rate": null, "lid": 0, "peer": format!("node2:{port}"),
            "traffic": {
                "pio_packets": 0, "pio_bytes": 0, "sdma_packets": 0, "sdma_bytes": 0,
                "received_packets": 0, "received_bytes": 0, "dropped_packets": 0,
            },
        })
    };
    let left = json!({
        "name": "left", "kind": "adapter", "board": "QLE7342", "guid": "0x0011750000000010",
        "socket": folder.path("a").canonicalize().unwrap(), "attached": false,
        "ports": [port(1, "0x0011750000000010"), port(2, "0x0011750000000011")],
    });
    assert_eq!(status["nodes"][0], left);
    assert!(status["nodes"][1]["socket"].as_str().unwrap().ends_with("/x=y"));
    assert_eq!(status["nodes"][2]["ports"][0]["peer"], Value::Null);

    let table = folder.output("ctl status");
    let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().take(2).collect()).collect();
    assert_eq!(
        (rows.len(), &rows[0][..], &rows[4][..]),
        (7, &["PORT", "GUID"][..], &["node2:2", "0x0011750000000021"][..])
    );
}

#[test]
fn bad_requests_get_an_error_and_the_connection_lives() {
    let folder = Folder::new();
    let _server = folder.serve("--control c --socket a");
    let mut connection = connect(&folder);
    for (request, cause) in [
        (&b"status\n"[..], "A request looks like"),
        (b"\xff\n", "A request looks like"),
        (b"{\"command\":\"stats\"}\n", "expected `status`"),
        (b"{\"command\":\"status\",\"nod\":1}\n", "unknown field `nod`"),
    ] {
        let reply = ask(&mut connection, request);
        assert!(reply["ok"] == false && reply["error"].as_str().unwrap().contains(cause), "{reply}");
    }
    let reply = ask(&mut connection, "\n\u{feff} { \"command\":\t\"status\" }\r\n".as_bytes());
    assert_eq!((&reply["ok"], &reply["result"]["nodes"][0]["name"]), (&json!(true), &json!("node1")));
    assert!(ask(&mut connection, &vec![b' '; 65_537])["error"].as_str().unwrap().contains("at most 65536 bytes"));
}

#[test]
fn clients_past_the_limit_are_told_so() {
    let folder = Folder::new();
    let _server = folder.serve("--control c --socket a");
    let silent: Vec<_> = (0..32).map(|_| connect(&folder)).collect();
    assert!(folder.complaint("ctl --control c status").contains("32 control clients are connected already"));
    drop(silent);
    wait_until("there is room", || folder.command("ctl status --control c").output().unwrap().status.success());
}

#[test]
fn a_second_server_starts_without_the_default_control_socket() {
    let folder = Folder::new();
    let _first = folder.serve("--socket first=a");
    folder.serve("--socket second=b").wait_for_log("give --control PATH");
    assert_eq!(folder.status()["nodes"][0]["name"], "first");
    assert!(folder.complaint("serve --control qibemu/control --socket d").contains("is in use"));
}

#[test]
fn a_default_folder_that_others_can_write_to_is_not_used() {
    let folder = Folder::new();
    fs::create_dir(folder.path("qibemu")).unwrap();
    fs::set_permissions(folder.path("qibemu"), Permissions::from_mode(0o777)).unwrap();
    let server = folder.serve("--socket a");
    server.wait_for_log("only you can write to");
    assert!(folder.complaint("ctl status").contains("only you can write to"));
    assert_eq!(folder.list("qibemu"), [""; 0]);
}

#[test]
fn ctl_says_when_it_finds_no_server() {
    let folder = Folder::new();
    assert!(folder.complaint("ctl status").contains("Start `qibemu serve`"));
    let _server = folder.serve("--socket a");
    assert!(folder.complaint("ctl --control a status").contains("does not speak the control protocol"));
}

//! The server's command line, its clients, its control socket and its cables.

use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use serde_json::json;
use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use super::{Case, Refusal, complaint, timed};
use crate::server::cable::{HELLO, PACKET, PREAMBLE, frame, full_offer, greeting};
use crate::server::client::{BAR0, Client, REGION_WRITE, Refused, body, memfd};
use crate::server::{Folder, Process};
use crate::wait::wait_until;

fn first_warning(server: &Process) -> String {
    server.wait_for_log("WARN");
    server.log()
}

/// What the log says once a client has gone up to a limit, and then past it.
fn client(folder: &Folder, approach: impl FnOnce(&mut Client), exceed: impl FnOnce(&mut Client)) -> Refusal {
    let server = folder.serve("--socket a");
    let mut client = Client::attach(&folder.path("a"));
    approach(&mut client);
    timed(|| {
        exceed(&mut client);
        first_warning(&server)
    })
}

pub const SERVER: &[Case] = &[
    Case {
        input: "257 adapters",
        cause: "at most 256 adapters",
        feed: |it| complaint(it, &format!("serve{}", " --socket a".repeat(257))),
    },
    Case {
        input: "a socket path of 108 bytes",
        cause: "up to 107 bytes",
        feed: |it| complaint(it, &format!("serve --socket {}", "x".repeat(108))),
    },
    Case {
        input: "a name of 65 letters",
        cause: "1 to 64 ASCII letters",
        feed: |it| complaint(it, &format!("serve --socket {}=a", "x".repeat(65))),
    },
    Case {
        input: "a message of 4 GiB",
        cause: "one has from 16 to 1048608",
        feed: |it| client(it, |_| (), |it| it.stream.write_all(&body![0u16, REGION_WRITE, u32::MAX, 0u64]).unwrap()),
    },
    Case {
        input: "a read of 4 GiB",
        cause: "longer than 1 MiB",
        feed: |it| client(it, |_| (), |it| assert_eq!(it.read_region(BAR0, 0, u32::MAX), Err(Refused))),
    },
    Case {
        input: "17 descriptors with a message",
        cause: "more than 16 descriptors",
        feed: |it| {
            let ram = memfd(4096);
            client(it, |_| (), |it| _ = it.stream.send_with_fds(&[&[0u8][..]], &[ram.as_raw_fd(); 17]).unwrap())
        },
    },
    Case {
        input: "65,536 DMA maps",
        cause: "at most 65535 maps",
        feed: |it| {
            let ram = memfd(4096);
            let map = |it: &mut Client, page: u64| it.map(page << 12, 4096, Some(&ram));
            client(it, |it| (1..=65_535).for_each(|page| map(it, page).unwrap()), |it| _ = map(it, 0).unwrap_err())
        },
    },
    Case {
        input: "257 memory files",
        cause: "of 256 files",
        feed: |it| {
            let map = |it: &mut Client, page: u64| it.map(page << 12, 4096, Some(&memfd(4096)));
            client(it, |it| (1..=256).for_each(|page| map(it, page).unwrap()), |it| _ = map(it, 0).unwrap_err())
        },
    },
    Case {
        input: "a sparse file of 65 TiB",
        cause: "at most 70368744177664 bytes in all",
        feed: |it| client(it, |_| (), |it| assert_eq!(it.map(0, 4096, Some(&memfd(65 << 40))), Err(Refused))),
    },
];

/// The reply to a request that has been granted so many times.
fn request(folder: &Folder, granted: usize, request: &impl ToString) -> Refusal {
    let _server = folder.serve("--socket a");
    let mut control = folder.control();
    (0..granted).for_each(|_| assert_eq!(control.ask(request)["ok"], true));
    timed(|| control.ask(request).to_string())
}

fn ctl(folder: &Folder, words: &str) -> Refusal {
    let _server = folder.serve("--socket a");
    complaint(folder, &format!("ctl {words}"))
}

pub const CONTROL: &[Case] = &[
    Case {
        input: "33 control clients",
        cause: "32 control clients are connected already",
        feed: |it| {
            let _server = it.serve("--socket a");
            let _clients = [(); 32].map(|()| it.control());
            complaint(it, "ctl status")
        },
    },
    Case {
        input: "a request of 2 MiB",
        cause: "at most 1048576 bytes",
        feed: |it| request(it, 0, &"[".repeat(2 << 20)),
    },
    Case {
        input: "a read of 2 billion words",
        cause: "at most 32768 words",
        feed: |it| {
            request(it, 0, &json!({ "command": "read", "node": "node1", "registers": vec!["RcvEgrArray"; 70_000] }))
        },
    },
    Case {
        input: "a scenario of 900 kB, by request",
        cause: "at most 256 KiB",
        feed: |it| {
            let text = "#".repeat(900_000);
            request(it, 0, &json!({ "command": "scenario", "action": "load", "file": "f", "text": text }))
        },
    },
    Case {
        input: "257 faults",
        cause: "256 faults are set already",
        feed: |it| request(it, 256, &json!({ "command": "fault", "action": "add", "kind": "drop", "node": "node1" })),
    },
    Case {
        input: "1001 copies of a packet",
        cause: "count is 1 to 1000",
        feed: |it| ctl(it, "send mad --dlid 1 --attribute NodeInfo --count 1001"),
    },
    Case {
        input: "a wait of 61 s",
        cause: "wait is at most",
        feed: |it| ctl(it, "send mad --dlid 1 --attribute NodeInfo --wait 61s"),
    },
    Case {
        input: "a packet of 8,188 bytes",
        cause: "to 8184 bytes before its CRCs",
        feed: |it| ctl(it, &format!("send raw {}", "00".repeat(8188))),
    },
    Case {
        input: "a directed route of 64 hops",
        cause: "at most 63 hops",
        feed: |it| ctl(it, &format!("send mad --attribute NodeInfo --path 0{}", ",1".repeat(64))),
    },
];

/// What the log says of a far end that sends these bytes.
fn peer(folder: &Folder, bytes: &[&[u8]]) -> Refusal {
    let server = folder.serve("--sm none --cable-listen wire --socket a");
    let mut stream = UnixStream::connect(folder.path("wire")).unwrap();
    timed(|| {
        stream.write_all(&bytes.concat()).unwrap();
        first_warning(&server)
    })
}

pub const CABLES: &[Case] = &[
    Case {
        input: "2^20 + 1 GUIDs",
        cause: "more GUIDs than a subnet",
        feed: |it| peer(it, &[PREAMBLE, &frame(HELLO, b"\0\0\0\0\0\0\0\0\0\x10\0\x01")]),
    },
    Case {
        input: "a frame of 8,199 bytes",
        cause: "and 8199 bytes",
        feed: |it| peer(it, &[&greeting(""), b"\x08\0\x20\x07"]),
    },
    Case {
        input: "257 packets on 256 credits",
        cause: "more packets than it had credit for",
        feed: |it| peer(it, &[&greeting(""), &frame(PACKET, &[]).repeat(257)]),
    },
    Case {
        input: "a flood of MADs from one port",
        cause: "agents-busy",
        feed: |it| {
            let _server = it.serve("--sm none --cable-listen wire --socket a");
            let (mut stream, mut control) = (UnixStream::connect(it.path("wire")).unwrap(), it.control());
            stream.write_all(&[greeting(""), full_offer()].concat()).unwrap();
            wait_until("the link trains", || it.port("switch1:2").state == "Init");
            // A frame; VL15 to the permissive LID; a UD send to QP0; Get of PortInfo
            let headers = b"\x08\0\x01\x1c\xf0\x02\xff\xff\0\x48\xff\xff\x64\0\xff\xff";
            let smp = [&headers[..], &[0; 16], b"\x01\x01\x01\x01", &[0; 12], b"\0\x15", &[0; 238]].concat();
            timed(|| {
                let mut drops = String::new();
                wait_until("the agents are overrun", || {
                    stream.write_all(&smp.repeat(4096)).unwrap();
                    drops = control.ask(&json!({ "command": "activity" }))["result"]["drops"].to_string();
                    drops.contains("busy")
                });
                drops
            })
        },
    },
];

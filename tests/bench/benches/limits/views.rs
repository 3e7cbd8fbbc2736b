//! Views whose limits only a long trace reaches. It comes through a pipe, and the time runs from its last record.

use std::io;
use std::process::Stdio;

use qibemu_kit::limits::files::{PHASES, write_parts};
use qibemu_kit::limits::{Case, Refusal, timed};
use qibemu_kit::server::{Folder, Process};

/// 26 edges, since all 13 pins fall and rise.
const PULSE: &str = "{\"ns\":0,\"node\":\"a\",\"kind\":\"pins\",\"levels\":\"0x0\"}\n\
    {\"ns\":0,\"node\":\"a\",\"kind\":\"pins\",\"levels\":\"0xffff\"}\n";

fn view(folder: &Folder, flag: &str, records: (&str, usize)) -> Refusal {
    let ((reader, writer), mut command) = (io::pipe().unwrap(), folder.command(&format!("trace - {flag}")));
    command.stdin(reader).stdout(Stdio::null());
    let mut process = Process::start(command);
    write_parts(writer, &[records]);
    timed(|| {
        process.exit_status();
        process.log()
    })
}

pub const CASES: &[Case] = &[
    Case {
        input: "a timeline of too many phases",
        cause: "100000 chapters",
        feed: |it| view(it, "--perfetto", PHASES),
    },
    Case {
        input: "a VCD of too many edges",
        cause: "10000000 edges",
        feed: |it| view(it, "--vcd", (PULSE, 10_000_000 / 26 + 1)),
    },
];

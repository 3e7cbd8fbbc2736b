//! Topologies, scenarios and traces.

use std::fs::File;
use std::io::{BufWriter, Write};

use super::{Case, Refusal, complaint};
use crate::server::Folder;

/// A text, and how often the file repeats it. Each `#` becomes the number of the copy.
type Part<'a> = (&'a str, usize);

pub fn write_parts(out: impl Write, parts: &[Part]) {
    let mut out = BufWriter::new(out);
    for &(text, copies) in parts {
        let pieces: Vec<_> = text.split('#').collect();
        if let [_] = pieces[..] {
            let run = text.repeat(copies.min(1000));
            (0..copies / 1000).for_each(|_| out.write_all(run.as_bytes()).unwrap());
            out.write_all(text.repeat(copies % 1000).as_bytes()).unwrap();
        } else {
            (0..copies).for_each(|copy| out.write_all(pieces.join(&copy.to_string()).as_bytes()).unwrap());
        }
    }
    out.flush().unwrap();
}

fn refusal_of(folder: &Folder, words: &str, parts: &[Part]) -> Refusal {
    write_parts(File::create(folder.path("file")).unwrap(), parts);
    complaint(folder, words)
}

fn topology(folder: &Folder, parts: &[Part]) -> Refusal {
    refusal_of(folder, "serve --topology file", parts)
}

const VERSION: Part = ("version = 1\n", 1);
const CABLE: &str = "[[cables]]\nfrom = 'n1'\nto = 'n2'\n";

pub const TOPOLOGIES: &[Case] = &[
    Case { input: "an endless topology", cause: "at most 64 MiB", feed: |it| complaint(it, "topology /dev/zero") },
    Case {
        input: "TOML with a million nodes",
        cause: "file:98305: a topology may have at most 49151 nodes",
        feed: |it| topology(it, &[VERSION, ("[[adapters]]\nname = 'n#'\n", 1_000_000)]),
    },
    Case {
        input: "TOML with too many ports",
        cause: "at most 1000000 ports",
        feed: |it| topology(it, &[VERSION, (CABLE, 499_000), ("[[switches]]\nname = 'n#'\nports = 250\n", 4001)]),
    },
    Case {
        input: "TOML that needs too many LIDs",
        cause: "49152 switches and adapter ports need LIDs",
        feed: |it| {
            let cables = ("[[cables]]\nfrom = 'n#'\nto = 'n#'\n", 24_576);
            topology(it, &[VERSION, ("[[adapters]]\nname = 'n#'\nports = 2\n", 24_576), cables])
        },
    },
    Case {
        input: "TOML with too many cables",
        cause: "at most 500000 cables",
        feed: |it| topology(it, &[VERSION, (CABLE, 2_000_000)]),
    },
    Case {
        input: "TOML of 60 MB of tables",
        cause: "tables and lists",
        feed: |it| topology(it, &[VERSION, ("x = [", 1), ("{a=1},", 10_000_000)]),
    },
    Case {
        input: "TOML of 60 MB of numbers",
        cause: "words, signs and blanks",
        feed: |it| topology(it, &[VERSION, ("x = [", 1), ("1,", 30_000_000)]),
    },
    Case { input: "a node with 255 ports", cause: "1 to 254", feed: |it| topology(it, &[("Switch 255 \"s\"\n", 1)]) },
    Case {
        input: "a net file with a million nodes",
        cause: "at most 49151 nodes",
        feed: |it| topology(it, &[("Switch 20 \"n#\"\n", 1_000_000)]),
    },
    Case {
        input: "a net file with too many ports",
        cause: "at most 1000000 ports",
        feed: |it| topology(it, &[("Switch 250 \"n#\"\n", 4001)]),
    },
    Case {
        input: "a net file with too many lines",
        cause: "at most 1000000 port and `do` lines",
        feed: |it| topology(it, &[("Hca 2 \"a\"\n", 1), ("[1]\"a\"[2]\n", 6_000_000)]),
    },
    Case {
        input: "a file that includes itself",
        cause: "more than 16 deep",
        feed: |it| topology(it, &[("include \"file\"\n", 200_000)]),
    },
    Case {
        input: "too many includes",
        cause: "at most 10000 files",
        feed: |it| {
            File::create(it.path("empty")).unwrap();
            topology(it, &[("include \"empty\"\n", 10_001)])
        },
    },
];

pub const SCENARIOS: &[Case] = &[
    Case {
        input: "an endless scenario",
        cause: "at most 256 KiB",
        feed: |it| complaint(it, "serve --socket a --scenario /dev/zero"),
    },
    Case {
        input: "a scenario of 1001 steps",
        cause: "1 to 1000 steps",
        feed: |it| refusal_of(it, "serve --socket a --scenario file", &[VERSION, ("[[step]]\ndelay = '1s'\n", 1001)]),
    },
];

/// Ten seconds apart, so that each is a phase of its own.
pub const PHASES: Part = ("{\"ns\":1#0000000000,\"node\":\"a\",\"kind\":\"reset\"}\n", 100_001);
const NODES: Part = ("{\"ns\":0,\"node\":\"n#\",\"kind\":\"intx\",\"asserted\":true,\"causes\":{}}\n", 4097);

pub const TRACES: &[Case] = &[
    Case { input: "an endless line", cause: "longer than 1048576 bytes", feed: |it| complaint(it, "trace /dev/zero") },
    Case {
        input: "a story of too many phases",
        cause: "at most 100000 chapters",
        feed: |it| refusal_of(it, "trace file --story", &[PHASES]),
    },
    Case {
        input: "a story of too many nodes",
        cause: "at most 4096 nodes",
        feed: |it| refusal_of(it, "trace file --story", &[NODES]),
    },
    Case {
        input: "a VCD of too many signals",
        cause: "at most 4096 signals",
        feed: |it| refusal_of(it, "trace file --vcd", &[NODES]),
    },
];

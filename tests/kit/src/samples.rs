//! Sample input, for tests and as the fuzzers' first corpus. Those of format 1 must never change: users keep such files.

pub const TOPOLOGY_FORMAT_1: &str = include_str!("../samples/format-1.toml");
pub const SCENARIO_FORMAT_1: &str = include_str!("../samples/scenario-1.toml");
pub const TRACE_FORMAT_1: &str = include_str!("../samples/format-1.jsonl");
pub const IBNETDISCOVER: &str = include_str!("../samples/cluster.ibnetdiscover");
/// Dumps of fabrics whose first adapter a guest cannot simply replace, by file name.
pub const CLONES: [(&str, &str); 4] = [
    ("aggregation.txt", include_str!("../samples/clones/aggregation.txt")),
    ("modern.txt", include_str!("../samples/clones/modern.txt")),
    ("one-lane.txt", include_str!("../samples/clones/one-lane.txt")),
    ("port2.txt", include_str!("../samples/clones/port2.txt")),
];
pub const NET_FILE: &str = include_str!("../samples/lab.net");
/// One fabric in the formats of `ibnetdiscover -p -s`, `iblinkinfo`, `iblinkinfo -l -p` and OpenSM's `.lst`.
pub const PORTS: &str = include_str!("../samples/mixed.ports");
pub const LINKINFO: &str = include_str!("../samples/mixed.linkinfo");
pub const LINKINFO_LINES: &str = include_str!("../samples/mixed.linkinfo-l");
pub const LST: &str = include_str!("../samples/mixed.lst");
/// Requests for the control socket. An empty line ends each conversation.
pub const CONTROL_REQUESTS: &str = include_str!("../samples/control.jsonl");
pub const KERNEL_LOG: &str = include_str!("../samples/boot.kmsg");

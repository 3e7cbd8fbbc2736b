//! Topology files, as users hand them over.

mod cases;
mod damage;
mod errors;
mod examples;
mod ibnetdiscover;
mod ibsim;
mod limits;
mod properties;
mod reach;
mod surveys;
mod toml_format;

use std::fs;

use qibemu_kit::samples::{
    IBNETDISCOVER as CLUSTER, LINKINFO, LINKINFO_LINES, LST, NET_FILE as LAB, PORTS, TOPOLOGY_FORMAT_1 as FORMAT_1,
};
use qibemu_topology::{DEFAULT_GUID_BASE, Kind, Topology};

/// The samples of the formats that give each port a line.
const SURVEYS: [&str; 4] = [PORTS, LINKINFO, LINKINFO_LINES, LST];

/// Loads the first of these files. An error shows their names with no folder.
fn load_files(files: &[(&str, &[u8])]) -> Result<Topology, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let loaded = Topology::load(&folder.path().join(files[0].0), DEFAULT_GUID_BASE);
    loaded.map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}

fn try_load(text: impl AsRef<[u8]>) -> Result<Topology, String> {
    load_files(&[("file", text.as_ref())])
}

#[track_caller]
fn load(text: impl AsRef<[u8]>) -> Topology {
    try_load(text).unwrap()
}

#[track_caller]
fn assert_refused(text: &str, start: &str) {
    let error = try_load(text).map(drop).unwrap_err();
    assert!(error.starts_with(start), "{text}\ngave: {error}\nnot:  {start}");
}

/// Each node as `NAME KIND/PORTS GUID`, and then `PORT_GUID=LID` for each port that has an address.
fn nodes(topology: &Topology) -> Vec<String> {
    let describe = |node: &qibemu_topology::Node| {
        let ports = if node.kind == Kind::Switch { &node.ports[..1] } else { &node.ports[1..] };
        let ports: String = ports.iter().map(|p| format!(" {:x}={}", p.guid.0, p.lid.unwrap_or_default().0)).collect();
        format!("{} {:?}/{} {:x}{ports}", node.name, node.kind, node.port_count(), node.guid.0)
    };
    topology.nodes().iter().map(describe).collect()
}

/// Each cable as `END END RATE`, in an order that does not depend on the file's.
fn cables(topology: &Topology) -> Vec<String> {
    let describe = |(a, b)| {
        let mut ends = [a, b].map(|end| topology.port_name(end));
        ends.sort();
        format!("{} {}", ends.join(" "), topology.port(a).rate)
    };
    let mut cables: Vec<_> = topology.cables().map(describe).collect();
    cables.sort();
    cables
}

/// The warnings, from the line number on.
fn warnings(topology: &Topology) -> Vec<String> {
    topology.warnings.iter().map(|warning| warning.split_once("/file:").unwrap().1.to_owned()).collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for clean in [FORMAT_1, CLUSTER, LAB].into_iter().chain(SURVEYS) {
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            format!("\u{feff}{clean}"),
            clean.trim_end().to_owned(),
            clean.replace('\t', "    "),
            clean.replace('\t', ""),
            clean.replace('\n', " \t\n\n  "),
            clean.replace('\n', "\n# Switch 8 \"spare\"\n"),
            clean.replace('\n', " # see \"notes\", lid 77 1xSDR\n"),
            clean.replace('\n', " # had lid 77 1xSDR\n"),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(load(&bytes).nodes(), load(clean).nodes(), "{}", String::from_utf8_lossy(&bytes));
        }
    }
}

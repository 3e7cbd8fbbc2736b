//! A file that holds anything at all, given to each reader of users' files.

use std::fs;

use qibemu_topology::{DEFAULT_GUID_BASE, Topology};
use qibemu_trace::format::Reader;
use qibemu_trace::views::{Perfetto, Story, Waves};
use serde_json::{Value, json};

use crate::Target;
use crate::server::{ControlClient, TestServer};

/// The text of a topology, a scenario or a trace. Either the error names its place, or every output made from it is valid.
pub struct Files {
    /// Only a server can check a scenario. That opens none of the files which the scenario names.
    client: ControlClient,
    server: TestServer,
}

impl Default for Files {
    fn default() -> Self {
        let server = TestServer::start(0);
        fs::write(server.path("part"), "Hca 1 \"included\"\n").unwrap();
        Self { client: server.control(), server }
    }
}

impl Target for Files {
    fn run(&mut self, bytes: &[u8]) {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let includes_from_elsewhere = |line: &str| line.to_lowercase().contains("include") && line.contains('/');
        if !text.split(['\r', '\n']).any(includes_from_elsewhere) {
            self.topology(bytes);
        }
        self.scenario(&text);
        trace(bytes);
    }
}

impl Files {
    /// What is read can be written in each format, and read back with the same cables.
    fn topology(&self, bytes: &[u8]) {
        let path = self.server.path("file");
        let load = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            Topology::load(&path, DEFAULT_GUID_BASE)
        };
        let topology = match load(bytes) {
            Ok(topology) => topology,
            Err(error) => return assert_names_place(&error.to_string(), &self.server.path("").display().to_string()),
        };
        topology.warnings.iter().for_each(|warning| assert_is_plain(warning));
        topology.unreachable_from(&topology.manager_ports(&[]));
        assert_is_plain(&topology.to_dot().replace(['\n', '\t'], ""));
        for text in [topology.to_toml(), topology.to_ibnetdiscover()] {
            let again = load(text.as_bytes()).unwrap_or_else(|error| panic!("{error}, in\n{text}"));
            assert_eq!(cables(&again), cables(&topology), "in\n{text}");
        }
    }

    fn scenario(&mut self, text: &str) {
        match self.client.request(&json!({"command": "scenario", "action": "check", "file": "file", "text": text})) {
            Ok(status) => assert!(status["steps"][0]["line"].as_u64() >= Some(1) && status["running"] == false),
            Err(error) => assert_names_place(&error, "file:"),
        }
    }
}

/// Each record can be written and read back, and each view takes whatever the reader does.
fn trace(bytes: &[u8]) {
    let (mut reader, mut timeline) = (Reader::new(bytes), Vec::new());
    let (mut story, mut waves, mut perfetto) =
        (Story::default(), Waves::default(), Perfetto::new(&mut timeline).unwrap());
    while let Ok(Some(line)) = reader.next_line() {
        assert_is_plain(&line.to_string());
        assert_is_plain(&format!("{line:#}").replace('\n', ""));
        let mut written = Vec::new();
        line.record.write_to(&mut written);
        assert_eq!(Reader::new(&written[..]).next_line().unwrap().unwrap().record, line.record);
        // A view may refuse a trace that is too large for it.
        let _ = (story.add(&line.record), waves.add(&line.record), perfetto.add(&line.record));
    }
    assert_is_plain(&story.to_string().replace('\n', ""));
    perfetto.finish().unwrap();
    serde_json::from_slice::<Value>(&timeline).expect("a timeline is JSON");
    let mut drawn = Vec::new();
    waves.write(&mut drawn).unwrap();
    assert_is_plain(&String::from_utf8(drawn).unwrap().replace('\n', ""));
}

/// Each cable's ends, by node GUID and port number, and its rate.
fn cables(topology: &Topology) -> Vec<String> {
    let describe = |(near, far): (qibemu_topology::PortId, _)| {
        let mut ends = [near, far].map(|end| (topology.node(end.node).guid, end.number));
        ends.sort();
        format!("{ends:?} {}", topology.port(near).rate)
    };
    let mut cables: Vec<_> = topology.cables().map(describe).collect();
    cables.sort();
    cables
}

#[track_caller]
fn assert_names_place(error: &str, place: &str) {
    assert!(error.starts_with(place), "an error names no place: {error}");
    assert_is_plain(error);
}

#[track_caller]
fn assert_is_plain(text: &str) {
    assert!(!text.contains(char::is_control), "this has control characters: {text:?}");
}

//! Cables between two servers.

use std::fs;

use nix::sys::signal::Signal;
use qibemu_control::{CableStatus, ManagerStatus, PortStatus};
use serde_json::{Value, json};

use crate::{assert_refused, new_folder};
use qibemu_kit::server::guest::*;
use qibemu_kit::server::{Folder, Process};
use qibemu_kit::wait::wait_until;

const OTHER_RANGE: &str = "--guid-base 0x0011750001000000";
const SWITCH_AND_STAND_IN: &str = r#"version = 1
adapters = [{ name = "node1" }]
switches = [{ name = "switch1", ports = 4 }]
cables = [{ from = "node1:1", to = "switch1:1" }]
"#;

/// One server's folder, with a topology of each kind.
pub struct Site(pub Folder);

impl Site {
    pub fn new() -> Self {
        let folder = new_folder();
        fs::write(folder.path("switch.toml"), SWITCH_AND_STAND_IN).unwrap();
        fs::write(folder.path("lone.toml"), "version = 1\nadapters = [{ name = \"node1\" }]\n").unwrap();
        Self(folder)
    }

    /// A switch and a stand-in under the built-in manager. The cable takes switch1:2.
    pub fn serve_switch(&self, words: &str) -> Process {
        self.serve(&format!("--topology switch.toml {words}"))
    }

    /// An adapter at the socket `a`, with no switch and no manager.
    pub fn serve_adapter(&self, words: &str) -> Process {
        self.serve(&format!("--topology lone.toml --sm none --socket a {words}"))
    }

    fn serve(&self, words: &str) -> Process {
        let process = Process::start(self.0.command(&format!("serve {words}")));
        wait_until("the server answers", || self.0.command("ctl status").output().unwrap().status.success());
        process
    }

    /// The path of a socket in this folder.
    fn wire(&self) -> String {
        self.0.path("wire").display().to_string()
    }

    pub fn port(&self, name: &str) -> PortStatus {
        self.0.port(name)
    }

    pub fn cable(&self) -> CableStatus {
        self.0.status().cables.remove(0)
    }

    #[track_caller]
    pub fn wait_for_why(&self, text: &str) {
        wait_until(&format!("the status says {text:?}"), || self.cable().why.is_some_and(|why| why.contains(text)));
    }

    fn manager(&self) -> ManagerStatus {
        self.0.status().managers.remove(0)
    }
}

/// The manager with the lower GUID wins, and gives each port a LID of its own.
#[track_caller]
fn wait_for_one_subnet(lower: &Site, higher: &Site) {
    wait_until("one master has made all Active", || {
        let ports = [lower, higher].map(|site| [site.port("node1:1"), site.port("switch1:2")]);
        let mut lids: Vec<_> = ports.as_flattened().iter().map(|port| port.lid).collect();
        lids.sort();
        lids.dedup();
        [lower.manager().state, higher.manager().state] == ["master", "standby"]
            && ports.as_flattened().iter().all(|port| port.state == "Active")
            && lids.len() == 4
    });
    assert_eq!(higher.manager().master, Some(lower.manager().guid));
}

fn adapters() -> ([Site; 2], [Process; 2], [Guest; 2]) {
    let [near, far] = [Site::new(), Site::new()];
    let servers = [
        near.serve_adapter("--cable-listen node1:1=wire"),
        far.serve_adapter(&format!("{OTHER_RANGE} --cable-connect node1={}", near.wire())),
    ];
    wait_until("the sockets appear", || near.0.path("a").exists() && far.0.path("a").exists());
    let pair = active_pair([&near.0.path("a"), &far.0.path("a")]);
    ([near, far], servers, pair)
}

fn payload(number: u32) -> Vec<u8> {
    (0..1024).flat_map(|index| (number << 16 | index).to_le_bytes()).collect()
}

/// Sends 250 large packets, and waits until they have left the ring.
pub fn send_burst(driver: &mut Guest) {
    (0..250).for_each(|number| driver.queue(&payload(number)));
    driver.ring_doorbell();
    wait_until("the burst has left", || driver.ring_is_empty());
}

#[test]
fn two_subnets_become_one_whichever_server_starts_or_dies() {
    let [near, far] = [Site::new(), Site::new()];
    let listen = || near.serve_switch("--cable-listen wire");
    let connect = || far.serve_switch(&format!("{OTHER_RANGE} --cable-connect {}", near.wire()));
    let connector = connect();
    far.wait_for_why("nothing listens there yet");
    let listener = listen();
    wait_for_one_subnet(&near, &far);
    let status: Value = far.0.json("ctl status --json --all");
    let shown = ["port", "role", "path", "connected", "peer", "why"].map(|field| &status["cables"][0][field]);
    assert_eq!(json!(shown), json!(["switch1:2", "connect", near.wire(), true, "switch1:2", null]));
    assert_eq!(status["nodes"].as_array().unwrap().len(), 2);

    drop(listener);
    wait_until("the standby takes over", || far.manager().state == "master");
    far.wait_for_why("nothing listens there yet");
    let table = far.0.output("ctl status");
    assert!(table.contains("switch1:2 is Down: its cable to another server is not connected."), "{table}");
    assert!(table.contains("is not connected: nothing listens there yet"), "{table}");
    let _listener = listen();
    wait_for_one_subnet(&near, &far);

    drop(connector);
    wait_until("the link falls", || near.port("switch1:2").state == "Down");
    let _connector = connect();
    wait_for_one_subnet(&near, &far);
}

#[test]
fn unplugging_either_end_takes_both_down_and_keeps_the_connection() {
    let [near, far] = [Site::new(), Site::new()];
    let _listener = near.serve_switch("--cable-listen wire");
    let _connector = far.serve_switch(&format!("--sm none {OTHER_RANGE} --cable-connect {}", near.wire()));
    let wait_for = |state| wait_until(state, || [&near, &far].map(|it| it.port("switch1:2").state) == [state; 2]);
    for (site, other) in [(&near, &far), (&far, &near)] {
        wait_for("Active");
        site.0.output("ctl link down switch1:2");
        wait_for("Down");
        assert!(site.cable().connected);
        let why = other.port("switch1:2").why.unwrap();
        assert!(why.contains("switch1:2 of the other server is silent"), "{why}");
        site.0.output("ctl link up switch1:2");
    }
    wait_for("Active");
    assert_eq!([&near, &far].map(|site| site.port("switch1:2").counters.unwrap().link_downed), [2, 2]);
}

#[test]
fn a_far_port_is_managed_by_its_guid_when_either_of_two_cables_is_pulled() {
    let [near, far] = [Site::new(), Site::new()];
    let _near = near.serve_switch(&format!("--cable-listen switch1:2=wire --cable-connect switch1:3={}", far.wire()));
    let cables = format!("--cable-connect switch1:2={} --cable-listen switch1:3=wire", near.wire());
    let _far = far.serve_switch(&format!("{OTHER_RANGE} {cables}"));
    for (port, lid) in [(2, 70), (3, 71)] {
        wait_for_one_subnet(&near, &far);
        wait_until("the other is Active", || [&near, &far].iter().all(|it| it.port("switch1:3").state == "Active"));
        near.0.output(&format!("ctl link down switch1:{port}"));
        near.0.output(&format!("ctl sm set-lid 0x0011750001000010 {lid}"));
        assert_eq!(far.port("node1:1").lid.0, lid);
        near.0.output(&format!("ctl link up switch1:{port}"));
    }
}

#[test]
fn packets_cross_both_ways_for_many_windows() {
    let (sites, _servers, [mut a, mut b]) = adapters();
    for round in 0..80 {
        let numbers = 10 * round..10 * round + 10;
        numbers.clone().for_each(|number| a.queue(&payload(number)));
        a.ring_doorbell();
        numbers.for_each(|number| assert_eq!(b.receive(), payload(number)));
    }
    b.send_on_vl15(&payload(7)[..256]);
    assert_eq!(a.receive(), payload(7)[..256]);
    let counts = sites.map(|site| site.cable()).map(|it| [it.sent_packets, it.received_packets, it.dropped_packets]);
    assert_eq!(counts, [[800, 1, 0], [1, 800, 0]]);
}

#[test]
fn a_stuck_far_guest_overflows_its_own_port_and_frees_the_sender() {
    let ([near, far], _servers, [mut a, _b]) = adapters();
    (0..4).for_each(|_| send_burst(&mut a));
    let dropped = || far.0.traffic("node1:1").dropped_packets + near.cable().dropped_packets;
    wait_until("each packet has arrived or been counted", || dropped() == 1000 - (Rings::USUAL.entries - 1));
}

#[test]
fn a_reset_of_one_adapter_is_seen_by_the_other() {
    let (_sites, _servers, mut pair) = adapters();
    pair[1].restart();
    activate(&mut pair);
    pair[0].send_by_pio(&payload(1)[..64]);
    assert_eq!(pair[1].receive(), payload(1)[..64]);
}

#[test]
fn a_hung_server_ends_in_discards_then_a_link_down_and_recovers() {
    let ([near, _far], [_listener, connector], mut pair) = adapters();
    connector.signal(Signal::SIGSTOP);
    (0..2).for_each(|_| send_burst(&mut pair[0]));
    pair[0].wait_for_link(PortState::DOWN);
    assert!(near.cable().dropped_packets >= 500 - 256);
    connector.signal(Signal::SIGCONT);
    wait_until("the far link falls", || pair[1].link_state() < PortState::ACTIVE);
    activate(&mut pair);
    pair[1].send_by_pio(&payload(1)[..64]);
    assert_eq!(pair[0].receive(), payload(1)[..64]);
}

#[test]
fn a_duplicate_guid_is_named_on_both_sides_and_the_advice_works() {
    let [near, far] = [Site::new(), Site::new()];
    let listener = near.serve_switch("--cable-listen wire");
    let connector = far.serve_switch(&format!("--cable-connect {}", near.wire()));
    for (site, server) in [(&near, &listener), (&far, &connector)] {
        site.wait_for_why("both servers have the GUID 0x0011750000000010 (node1)");
        server.wait_for_log(OTHER_RANGE);
        assert_eq!(site.port("switch1:2").state, "Down");
    }
    drop(connector);
    let _connector = far.serve_switch(&format!("{OTHER_RANGE} --cable-connect {}", near.wire()));
    wait_for_one_subnet(&near, &far);
}

#[test]
fn a_server_can_be_cabled_to_itself() {
    let site = Site::new();
    let _server = site.serve_switch("--cable-listen switch1:3=wire --cable-connect switch1:4=wire");
    wait_until("both are Active", || ["switch1:3", "switch1:4"].map(|port| site.port(port).state) == ["Active"; 2]);
}

#[test]
fn a_packet_in_a_loop_through_a_cable_is_dropped_after_255_crossings() {
    let site = Site::new();
    let _server = site.serve_switch("--sm none --cable-listen switch1:3=wire --cable-connect switch1:4=wire");
    wait_until("the cable trains", || ["switch1:3", "switch1:4"].map(|port| site.port(port).state) == ["Init"; 2]);
    for words in [
        "--path 0,1 --attribute SwitchInfo --modify --field linear_top=1",
        "--path 0,1 --attribute LinearForwardingTable --method Set --data ff03",
        "--dlid 1 --slid 2 --attribute NodeInfo --wait 0s",
    ] {
        site.0.output(&format!("ctl send mad --from node1 {words}"));
    }
    wait_until("the packet is dropped", || site.cable().dropped_packets == 1);
    assert_eq!(site.cable().sent_packets, 255);
    wait_until("the switch has counted it", || site.port("switch1:3").counters.unwrap().transmit_discards == 1);
}

#[test]
fn a_cable_with_no_port_takes_one_that_no_other_names() {
    let site = Site::new();
    let server = site.serve("--socket a --cable-listen x --cable-connect switch1:2=y --cable-connect z");
    let cables = site.0.status().cables;
    assert_eq!([0, 1, 2].map(|nth| &cables[nth].port), ["switch1:3", "switch1:2", "switch1:4"]);
    let table = site.0.output("ctl status");
    let rows: Vec<_> = table.lines().filter(|row| row.starts_with("switch1:") && row.contains("0x")).collect();
    assert!(rows.len() == 3 && rows.iter().all(|row| row.contains("another server")), "{table}");
    assert!(!server.log().contains("WARN"), "{}", server.log());
}

#[test]
fn a_cable_that_cannot_be_plugged_is_refused_with_the_cause() {
    let site = Site::new();
    for (words, cause) in [
        ("switch.toml --cable-listen switch1:1=wire", "already cabled to node1:1"),
        ("switch.toml --cable-listen switch1:2=x --cable-connect switch1:2=y", "switch1:2 is given two cables"),
        ("switch.toml --cable-listen switch1:9=wire", "no port 9"),
        ("switch.toml --cable-connect swich1:2=wire", "switch1"),
        ("switch.toml --cable-listen wire --socket wire", "given twice"),
        ("switch.toml --cable-connect wire --socket wire", "given twice"),
        ("switch.toml --cable-connect wire --cable-connect wire", "given twice"),
        ("switch.toml --cable-listen switch1=wire", "name a port from 1 up"),
        ("switch.toml --cable-listen missing/wire", "does not exist"),
        ("switch.toml --cable-connect switch1:2=", "does not end in a file name"),
        ("lone.toml --cable-listen wire", "no switch has a free port"),
    ] {
        assert_refused(&site.0, &format!("serve --topology {words}"), cause);
    }
    assert!(!site.0.path("wire").exists());
}

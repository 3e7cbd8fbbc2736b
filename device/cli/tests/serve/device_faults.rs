//! Faults of links and chips, from the command line to the registers.

use nix::sys::signal::Signal;
use qibemu_control::PortStatus;

use crate::cables::Site;
use crate::{assert_refused, new_folder, start, start_pair};
use qibemu_kit::server::client::{CONFIG, Client};
use qibemu_kit::server::guest::*;
use qibemu_kit::server::{Folder, Process};
use qibemu_kit::wait::wait_until;

const HW_ERR_STATUS: u64 = 0xa0;
const SYMBOL_ERRORS: u64 = 0x1_2188;
const HALT_ERR: u64 = 1 << 49;

/// Two switches, a stand-in, and an adapter at the socket `a`.
fn two_switches() -> (Folder, Process) {
    let topology = r#"adapters = [{ name = "node1" }, { name = "idle" }]
        switches = [{ name = "left", ports = 4 }, { name = "right", ports = 4 }]
        cables = [
            { from = "node1:1", to = "left:1" }, { from = "left:2", to = "right:2" }, { from = "idle:1", to = "right:1" },
        ]"#;
    let folder = new_folder();
    let server = folder.serve_topology(topology, "--sm none --socket a");
    (folder, server)
}

fn pair() -> (Folder, Process, [Guest; 2]) {
    let (folder, server, mut pair) = start_pair();
    pair.iter_mut().for_each(|driver| driver.bus.write(PORT_ERR_CLEAR, !0));
    (folder, server, pair)
}

fn add(folder: &Folder, fault: &str) {
    folder.output(&format!("ctl fault add {fault}"));
}

fn hits(folder: &Folder) -> Vec<u64> {
    folder.faults().iter().map(|fault| fault.hits).collect()
}

fn rate(port: &PortStatus) -> String {
    port.rate.as_deref().unwrap_or("down").into()
}

#[test]
fn faults_on_one_cable_add_up_and_end_one_by_one() {
    let (folder, _server) = two_switches();
    for (words, expected) in [
        ("fault add fewer-lanes --node left:2 --name thin", "1X QDR"),
        ("fault add lower-speed --node right:2 --name slow", "1X DDR"),
        ("fault add lower-speed --node right --speed SDR --name slower", "1X SDR"),
        ("fault add link-down --node left --name cut", "down"),
        ("fault clear thin", "down"),
        ("fault clear cut", "4X SDR"),
        ("fault clear slower", "4X DDR"),
        ("link down left:2", "down"),
        ("fault clear", "down"),
        ("link up left:2", "4X QDR"),
    ] {
        folder.output(&format!("ctl {words}"));
        assert_eq!([rate(&folder.port("left:2")), rate(&folder.port("right:2"))], [expected; 2], "after {words}");
    }
}

#[test]
fn the_status_names_the_fault_as_the_cause() {
    let (folder, _server) = two_switches();
    add(&folder, "link-down --node idle");
    assert_eq!(
        folder.port("right:1").why.unwrap_or_default(),
        "a fault holds its link down; `qibemu ctl fault list` shows it"
    );
}

#[test]
fn link_faults_reach_across_a_cable_to_another_server() {
    let [near, far] = [Site::new(), Site::new()];
    let wire = near.0.path("wire");
    let _servers = [
        near.serve_switch("--sm none --cable-listen wire"),
        far.serve_switch(&format!("--sm none --guid-base 0x0011750001000000 --cable-connect {}", wire.display())),
    ];
    for (words, expected) in [
        ("list", "4X QDR"),
        ("add fewer-lanes --node switch1:2", "1X QDR"),
        ("add lower-speed --node switch1:2", "1X DDR"),
        ("add link-down --node switch1:2", "down"),
        ("clear", "4X QDR"),
    ] {
        near.0.output(&format!("ctl fault {words}"));
        wait_until(&format!("{words} shows"), || [&near, &far].map(|it| rate(&it.port("switch1:2"))) == [expected; 2]);
    }
}

#[test]
fn a_chip_fault_takes_only_its_port_its_packets_and_its_occasions() {
    let (folder, _server, [mut a, mut b]) = pair();
    add(&folder, "send-error --node node1:2");
    add(&folder, "send-error --node node1:1 --vl 15");
    add(&folder, "receive-overflow --node node2 --every 2 --first 2");
    (0..6_u8).for_each(|number| a.queue(&[number; 4]));
    a.ring_doorbell();
    assert_eq!([(); 4].map(|()| b.receive()[0]), [0, 2, 4, 5]);
    assert_eq!(hits(&folder), [0, 0, 2]);
}

#[test]
fn each_fault_raises_its_own_error_and_no_guest_mistake() {
    let (folder, server, mut pair) = pair();
    for (fault, errors) in [
        ("sdma-halt", HALT_ERR | 1 << 44),
        ("sdma-halt --error none", HALT_ERR),
        ("sdma-halt --error generation", HALT_ERR | 1 << 39),
        ("sdma-halt --error unexpected-data", HALT_ERR | 1 << 47),
        ("failed-dma --transfer descriptor", HALT_ERR | 1 << 42),
        ("send-error --error underrun", 1 << 31),
    ] {
        add(&folder, &format!("{fault} --node node1 --first 1"));
        let driver = &mut pair[0];
        driver.bus.write(PORT_ERR_CLEAR, !0);
        driver.queue(b"data");
        driver.ring_doorbell();
        wait_until(fault, || driver.bus.read(PORT_ERR_STATUS) == errors);
        driver.restart();
        activate(&mut pair);
    }
    assert!(!server.log().contains("guest mistake"), "{}", server.log());
}

#[test]
fn parity_errors_and_counters_land_on_the_port_that_is_named() {
    let (folder, _server) = start("--board qle7342 --socket a");
    let mut client = Client::attach(&folder.path("a"));
    for (words, bit) in [("1", 48), ("2 --unit sdma", 28), ("1 --unit send-bus", 13), ("1 --unit pcie", 31)] {
        client.reset();
        add(&folder, &format!("parity-error --node node1:{words}"));
        assert_eq!(client.read(HW_ERR_STATUS), 1 << bit, "{words}");
    }
    add(&folder, "set-counter --node node1 --counter symbol_error --value 40");
    add(&folder, "symbol-errors --node node1:2 --count 2");
    assert_eq!([SYMBOL_ERRORS, SYMBOL_ERRORS + PORT_2].map(|counter| client.read(counter)), [40, 42]);
}

#[test]
fn a_fault_waits_for_the_next_client() {
    let (folder, server, [a, b]) = pair();
    add(&folder, "sdma-stall --node node1 --first 1");
    drop(a);
    server.wait_for_log("node1: the client left");
    let mut pair = [Guest::attach(&folder.path("a")), b];
    activate(&mut pair);
    let [mut a, mut b] = pair;
    a.queue(b"data");
    a.ring_doorbell();
    wait_until("it stalls", || hits(&folder) == [1]);
    assert_eq!((a.ring_is_empty(), b.try_receive()), (false, None));
    folder.output("ctl fault clear");
    assert_eq!(b.receive(), b"data");
}

#[test]
fn an_impossible_fault_is_refused_with_its_cause() {
    let (folder, _server) = two_switches();
    for (fault, cause) in [
        ("sdma-halt --node left", "left has no chip"),
        ("pull-module --node idle", "idle has no chip"),
        ("flap --node left:4", "left has no cable there"),
        ("flap --node left --period 1ms", "a period is 10ms or more"),
        ("flap --node left --period 1s --time 1s", "time is less than its period"),
        ("flap --node left --first 2", "flap takes none of"),
        ("lower-speed --node left --speed fdr", "sdr, ddr"),
        ("symbol-errors --node left --count 0", "count is 1 or more"),
        ("spurious-interrupt --node node1 --vector 32", "from 0 to 31"),
        ("lost-interrupt --node node1:1", "leave out the port"),
        ("failed-dma --node node1 --qp 1", "does not choose among packets"),
        ("send-error --node node1 --direction in", "a direction of its own"),
        ("set-counter --node left --counter Symbols --value 1", "\"Symbols\"; the choices are SymbolErrorCounter, "),
        ("set-counter --node left --counter RxICRCErrCnt --value 1", "unknown counter"),
        ("set-counter --node node1 --counter PortXmitWait --value 1", "has no counter for PortXmitWait"),
    ] {
        assert_refused(&folder, &format!("ctl fault add {fault}"), cause);
    }
    assert_eq!(hits(&folder), [0_u64; 0]);
}

#[test]
fn each_guest_mistake_is_explained_and_a_flood_of_it_is_rate_limited() {
    /// Cleans up, and then rings for a descriptor of zeros.
    fn ring_anew(driver: &mut Guest) {
        [(PORT_SEND_CTRL, SDMA_CLEANUP), (SDMA_TAIL, 1), (PORT_SEND_CTRL, SDMA_ENABLE | SEND_ENABLE)]
            .iter()
            .for_each(|&(at, it)| driver.bus.write(at, it));
    }
    type Act = fn(&mut Guest);
    let cases: [(&str, Act, Act); 5] = [
        ("SendBufAvail to flip", |it| it.bus.write(PORT_SEND_CTRL, 0), |it| it.send_by_pio(b"data")),
        (
            "its generation is 0, but",
            |it| [256, 256 | 0b101 << 16].map(|ring| it.bus.write(SDMA_LEN_GEN, ring))[0],
            ring_anew,
        ),
        ("(SendDmaBase) failed: the 16 bytes at 0x1000", |it| it.bus.write(SDMA_BASE, 0x1000), ring_anew),
        ("Bus Master Enable is clear", |it| it.bus.client.write_region(CONFIG, 4, &[0b010, 0]), ring_anew),
        ("RcvHdrHead0 was set to 512", |_| {}, |it| it.bus.write(RCV_HDR_HEAD, 512)),
    ];
    for (text, prepare, mistake) in cases {
        let (folder, mut server) = start("--socket a");
        let mut driver = Guest::attach(&folder.path("a"));
        prepare(&mut driver);
        (0..1000).for_each(|_| mistake(&mut driver));
        driver.bus.read(SCRATCH);
        server.stop(Signal::SIGTERM);
        let log = server.log();
        let explained = log.lines().filter(|line| line.contains("node1: guest mistake: ") && line.contains(text));
        assert!((1..500).contains(&explained.count()) && log.contains("too many warnings"), "{text}: {log}");
    }
}

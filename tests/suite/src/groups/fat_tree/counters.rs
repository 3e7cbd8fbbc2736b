//! What the diagnostics can ask of a switch's counters beyond the totals. Stand-ins send what is counted.

use super::known::{CABLES, named};
use crate::parse::{Record, rows};
use crate::{Outcome, Shell, Subnet, assert_contains};

/// What perfquery says of the switch's port that faces a node.
fn facing(subnet: &Subnet, node: &str, options: &str) -> Outcome<Record> {
    let (switch, port) = CABLES[&(named(node), 1)];
    Ok(Record::new(&subnet.node(1).sh(&format!("perfquery {options} {} {port}", switch.lid))?))
}

pub(super) fn perfquery_and_ibqueryerrors_give_the_causes_of_errors(subnet: &mut Subnet) -> Outcome {
    subnet.ctl("sm set-mtu --port node16 256")?;
    for words in [
        "raw --from node16 --with-crcs 0002000f000600100400ffff0000001200000000000000000000",
        "packet --qp 9 --from node16 --to node15 --vl 9 --count 2",
        "packet --qp 9 --from node16 --dlid 999 --count 3",
        "packet --qp 9 --from node16 --to node16 --slid 15 --count 4",
        "packet --qp 9 --from node15 --to node16 --size 1024 --count 5",
    ] {
        subnet.ctl(&format!("send {words}"))?;
    }
    subnet.ctl("sm set-mtu --port node16 4096")?;
    let totals = [("PortRcvErrors", "3"), ("PortRcvSwitchRelayErrors", "7"), ("PortXmitDiscards", "5")];
    facing(subnet, "node16", "")?.assert_has(&totals);
    facing(subnet, "node16", "-E")?.assert_has(&[
        ("PortLocalPhysicalErrors", "1"),
        ("PortMalformedPktErrors", "2"),
        ("PortDLIDMappingErrors", "3"),
        ("PortLoopingErrors", "4"),
    ]);
    facing(subnet, "node16", "-D")?.assert_has(&[("PortInactiveDiscards", "0"), ("PortNeighborMTUDiscards", "5")]);

    // It prints the causes of each total under the names of the other's, so only the counts can be compared.
    let text = subnet.node(1).sh("ibqueryerrors --details --clear-errors 2>&1; [ $? = 1 ]")?;
    assert!(!text.contains("ibwarn"), "{text}");
    let [line] = rows(&text, r"^ +GUID 0x\w+ port 4: (\[PortRcvErrors.*)$").into_iter().next().ok_or(text.clone())?;
    assert_eq!(rows::<1>(line, r"== (\d+)").concat(), ["3", "1", "2", "3", "7", "5", "5"], "{text}");
    assert_contains(&subnet.node(1).sh("ibqueryerrors --details")?, "0 ports have errors");
    facing(subnet, "node16", "-E")?.assert_has(&[("PortMalformedPktErrors", "0"), ("PortLoopingErrors", "0")]);
    facing(subnet, "node16", "-D")?.assert_has(&[("PortNeighborMTUDiscards", "0")]);
    Ok(())
}

pub(super) fn perfquery_reads_service_levels_and_samples(subnet: &mut Subnet) -> Outcome {
    // Each has 32 bytes besides its payload.
    subnet.ctl("send packet --qp 9 --from node14 --to node13 --sl 5 --size 96 --count 3")?;
    facing(subnet, "node14", "-S")?.assert_has(&[("RcvDataSL4", "0"), ("RcvDataSL5", "96")]);
    facing(subnet, "node13", "-X --reset_after_read")?.assert_has(&[("XmtDataSL5", "96"), ("XmtDataSL6", "0")]);
    facing(subnet, "node13", "-X")?.assert_has(&[("XmtDataSL5", "0")]);

    let (switch, port) = CABLES[&(named("node13"), 1)];
    let set = format!("--to {} --attribute PortSamplesControl --method Set --field port_select={port}", switch.name);
    let order = "--field tag=0x7322 --field sample_interval=9 --field counter_select_0=4";
    subnet.ctl(&format!("send mad {set} {order}"))?;
    let wanted = [("CounterWidth", "4"), ("Tag", "0x7322"), ("SampleInterval", "9"), ("CounterSelect0", "0x0004")];
    facing(subnet, "node13", "-c")?.assert_has(&wanted);

    let options = "-E -D -c -X -S -T --vlxmitcounters --vlxmitflowctlerrors";
    let (switch, stand_in) = (named("spine1").lid, named("node13").lid);
    let each = format!("perfquery $option {switch} 1 && perfquery $option {stand_in} 1");
    subnet.node(1).sh(&format!("for option in {options}; do {each} || exit; done")).map(drop)
}

//! Error counters that are set to a value, as monitoring tools see them.

use std::collections::BTreeMap;

use qibemu_lab::Node;

use super::{add, number, statistic};
use crate::{Outcome, Shell, Subnet, Test, assert_contains, tests};

/// Each counter that an adapter has, as perfquery and as sysfs name it.
const OF_ADAPTERS: [(&str, &str); 9] = [
    ("SymbolErrorCounter", "symbol_error"),
    ("LinkErrorRecoveryCounter", "link_error_recovery"),
    ("LinkDownedCounter", "link_downed"),
    ("PortRcvErrors", "port_rcv_errors"),
    ("PortRcvRemotePhysicalErrors", "port_rcv_remote_physical_errors"),
    ("PortXmitDiscards", "port_xmit_discards"),
    ("LocalLinkIntegrityErrors", "local_link_integrity_errors"),
    ("ExcessiveBufferOverrunErrors", "excessive_buffer_overrun_errors"),
    ("VL15Dropped", "VL15_dropped"),
];
/// Less QP1Dropped, for which perfquery prints the value of VL15Dropped.
const OF_THE_FABRIC_ONLY: [&str; 4] =
    ["PortRcvSwitchRelayErrors", "PortXmitConstraintErrors", "PortRcvConstraintErrors", "PortXmitWait"];

pub fn tests() -> Vec<Test<Subnet>> {
    tests![an_adapters_counters_take_any_value, a_switchs_and_a_stand_ins_counters_take_any_value]
}

/// The counters that `perfquery` prints with these arguments.
pub fn perfquery(node: &Node, arguments: &str) -> Outcome<BTreeMap<String, u64>> {
    let text = node.sh(&format!("perfquery {arguments}"))?;
    let rows = text.lines().filter_map(|line| line.split_once(":."));
    Ok(rows.filter_map(|(name, value)| Some((name.into(), value.trim_start_matches('.').parse().ok()?))).collect())
}

fn set(subnet: &Subnet, port: &str, counter: &str, value: u64) -> Outcome {
    add(subnet, &format!("set-counter --node {port} --counter {counter} --value {value}"))
}

fn an_adapters_counters_take_any_value(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(1);
    set(subnet, "node1", "RxVCRCErrCnt", 70000)?;
    assert_eq!((statistic(node, "RxVCRCerr")?, number(node, "counters/port_rcv_errors")?), (70000, 65535));

    (1..).zip(OF_ADAPTERS).try_for_each(|(value, (_, file))| set(subnet, "node1", file, value))?;
    let from_afar = perfquery(subnet.node(2), "1 1")?;
    for (value, (name, file)) in (1..).zip(OF_ADAPTERS) {
        assert_eq!((from_afar[name], number(node, &format!("counters/{file}"))?), (value, value), "{name}");
        set(subnet, "node1", name, 0)?;
    }
    subnet.ctl("fault clear").map(drop)
}

fn a_switchs_and_a_stand_ins_counters_take_any_value(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(2);
    let names: Vec<_> = OF_ADAPTERS.map(|(name, _)| name).into_iter().chain(OF_THE_FABRIC_ONLY).collect();
    for (port, address) in [("switch1:3", "4 3"), ("idle", "3 1")] {
        (1..).zip(&names).try_for_each(|(value, name)| set(subnet, port, name, value))?;
        assert_contains(
            &node.sh("ibqueryerrors; [ $? = 1 ]")?,
            "[SymbolErrorCounter == 1] [LinkErrorRecoveryCounter == 2]",
        );
        let [shown, after_reset] =
            [perfquery(node, &format!("--reset_after_read {address}"))?, perfquery(node, address)?];
        (1..).zip(&names).for_each(|(value, &name)| assert_eq!(shown[name], value, "{name} of {port}"));
        OF_ADAPTERS.iter().for_each(|&(name, _)| assert_eq!(after_reset[name], 0, "{name} of {port}"));
    }
    subnet.ctl("fault clear").map(drop)
}

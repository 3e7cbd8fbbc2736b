//! Error counters that are set to a value, as monitoring tools see them.

use qibemu_lab::Node;

use super::{add, statistic};
use crate::groups::ERROR_COUNTERS;
use crate::parse::Record;
use crate::{Outcome, Shell, Subnet, Test, tests};

/// Less QP1Dropped, for which perfquery prints the value of VL15Dropped.
const OF_THE_FABRIC_ONLY: [&str; 4] =
    ["PortRcvSwitchRelayErrors", "PortXmitConstraintErrors", "PortRcvConstraintErrors", "PortXmitWait"];

pub fn tests() -> Vec<Test<Subnet>> {
    tests![an_adapters_counters_take_any_value, a_switchs_and_a_stand_ins_counters_take_any_value]
}

/// The counters that `perfquery` prints with these arguments.
pub fn perfquery(node: &Node, arguments: &str) -> Outcome<Record> {
    Ok(Record::new(&node.sh(&format!("perfquery {arguments}"))?))
}

fn set(subnet: &Subnet, port: &str, counter: &str, value: u64) -> Outcome {
    add(subnet, &format!("set-counter --node {port} --counter {counter} --value {value}"))
}

fn an_adapters_counters_take_any_value(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(1);
    set(subnet, "node1", "RxVCRCErrCnt", 70000)?;
    assert_eq!((statistic(node, "RxVCRCerr")?, node.number("counters/port_rcv_errors")?), (70000, 65535));

    (1..).zip(ERROR_COUNTERS).try_for_each(|(value, (_, file, _))| set(subnet, "node1", file, value))?;
    let from_afar = perfquery(subnet.node(2), "1 1")?;
    for (value, (name, file, _)) in (1..).zip(ERROR_COUNTERS) {
        assert_eq!((from_afar.number(name), node.number(&format!("counters/{file}"))?), (value, value), "{name}");
        set(subnet, "node1", name, 0)?;
    }
    subnet.ctl("fault clear").map(drop)
}

fn a_switchs_and_a_stand_ins_counters_take_any_value(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(2);
    let names: Vec<_> = ERROR_COUNTERS.map(|(name, ..)| name).into_iter().chain(OF_THE_FABRIC_ONLY).collect();
    for (port, address) in [("switch1:3", "4 3"), ("idle", "3 1")] {
        (1..).zip(&names).try_for_each(|(value, name)| set(subnet, port, name, value))?;
        node.assert_prints("ibqueryerrors; [ $? = 1 ]", "[SymbolErrorCounter == 1] [LinkErrorRecoveryCounter == 2]")?;
        let [shown, after_reset] =
            [perfquery(node, &format!("--reset_after_read {address}"))?, perfquery(node, address)?];
        (1..).zip(&names).for_each(|(value, &name)| assert_eq!(shown.number(name), value, "{name} of {port}"));
        ERROR_COUNTERS.iter().for_each(|&(name, ..)| assert_eq!(after_reset.number(name), 0, "{name} of {port}"));
    }
    subnet.ctl("fault clear").map(drop)
}

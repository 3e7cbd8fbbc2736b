//! Each fault of a link or a chip, as the real driver meets it and recovers from it.
//!
//! Link faults strike node2, so node1's link counters have no history.

mod chip;
mod counters;
mod link;

use qibemu_lab::Node;

use crate::{Group, Layout, Machine, Outcome, Shell, Subnet, address, wait_for, wait_for_value};

const TOPOLOGY: &str = r#"version = 1
adapters = [{ name = "node1", lid = 1 }, { name = "node2", lid = 2 }, { name = "idle", lid = 3 }]
switches = [{ name = "switch1", ports = 4, lid = 4 }]
cables = [
    { from = "node1:1", to = "switch1:1" },
    { from = "node2:1", to = "switch1:2" },
    { from = "idle:1", to = "switch1:3" },
]
"#;

pub(super) fn group() -> Group {
    let layout =
        Layout { topology: Some(TOPOLOGY), prepare: mount_ipathfs, ..Layout::of([Machine::NEW, Machine::OLD]) };
    let tests = [counters::tests(), chip::tests(), link::tests()].into_iter().flatten().collect();
    Group::Shared { name: "device_faults", layout, tests }
}

fn mount_ipathfs(subnet: &Subnet) -> Outcome {
    let mount = "mkdir -p /tmp/ipathfs && { [ -e /tmp/ipathfs/0 ] || mount -t ipathfs none /tmp/ipathfs; }";
    subnet.sh_on_each(mount).map(drop)
}

fn add(subnet: &Subnet, fault: &str) -> Outcome {
    subnet.ctl(&format!("fault add {fault}")).map(drop)
}

/// Clears the only fault, which must have hit so often.
fn clear(subnet: &Subnet, expected_hits: u64) -> Outcome {
    assert_eq!(subnet.first_hits()?, expected_hits, "hits");
    subnet.ctl("fault clear").map(drop)
}

/// One of the driver's own statistics, or of the chip's counters for the port, by its name in ipathfs.
fn statistic(node: &Node, name: &str) -> Outcome<u64> {
    let table = node.sh("cd /tmp/ipathfs && paste <(cat driver_stats_names 0/portcounter_names) \
         <(cat driver_stats 0/port1counters | od -An -v -w8 -tu8)")?;
    let row = table.lines().find(|row| row.split_whitespace().any(|word| word == name));
    Ok(row.and_then(|row| row.split_whitespace().last()).ok_or(format!("no {name} in:\n{table}"))?.parse()?)
}

fn assert_data_is_intact(subnet: &Subnet) -> Outcome {
    subnet.check_data("--op write --max-size 20000 --ack-timeout 16").map(drop)
}

/// Sets a fault that stops node1's data, and sees its send ring fill, while SMPs still pass. Then clears the fault, and
/// sees that nothing was lost.
fn holds_data_back(subnet: &Subnet, fault: &str) -> Outcome {
    let (node, peer) = (subnet.node(1), address(2));
    // Datagrams for a closed port are counted with no socket whose buffer could overflow.
    let arrived =
        || Outcome::Ok(subnet.node(2).sh("awk '/^Udp: [0-9]/ { printf $3 }' /proc/net/snmp")?.parse::<u64>()?);
    let (waits, before) = (node.number("diag_counters/dmawait")?, arrived()?);
    // The neighbour must be known before, and stay so.
    node.sh(&format!("ping -c 1 {peer} && ip neigh change {peer} dev ib0 nud permanent"))?;
    add(subnet, fault)?;
    node.sh(&format!("for _ in {{1..200}}; do echo >/dev/udp/{peer}/9; done"))?;
    wait_for("the ring to fill", || Ok((node.number("diag_counters/dmawait")? > waits).then_some(())))?;
    node.assert_prints("smpquery nodedesc 2", "node2")?;
    assert_eq!(arrived()?, before);
    clear(subnet, 1)?;
    wait_for_value("the datagrams that have arrived", before + 200, arrived)?;
    node.sh(&format!("ip neigh del {peer} dev ib0")).map(drop)
}

//! Faults of a link.

use super::{add, assert_data_is_intact, clear, holds_data_back, statistic};
use crate::{Outcome, Shell, Subnet, Test, assert_contains, tests, wait_for_value};

const FULL_RATE: &str = "40 Gb/sec (4X QDR)";
const LINK_DOWNED: &str = "counters/link_downed";

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        symbol_errors_are_counted,
        error_recovery_keeps_the_port_active_and_the_data_whole,
        credit_starvation_holds_data_back,
        a_link_stays_down_until_the_fault_is_cleared,
        a_flap_heals_by_itself,
        a_slower_link_carries_data,
        one_lane_trains_only_once_the_port_allows_it,
        a_pulled_module_disables_the_port_until_it_is_back,
    ]
}

/// Waits until node2's link works at this rate.
fn carries_data_at(subnet: &Subnet, rate: &str) -> Outcome {
    wait_for_value("the link", ["4: ACTIVE", rate].join("\n"), || subnet.node(2).sysfs("state rate"))?;
    subnet.await_ipoib()?;
    assert_data_is_intact(subnet)
}

fn symbol_errors_are_counted(subnet: &mut Subnet) -> Outcome {
    let count = || subnet.node(2).number("counters/symbol_error");
    let before = count()?;
    add(subnet, "symbol-errors --node node2 --count 7 --period 10ms --first 3")?;
    wait_for_value("the hits", 3, || subnet.first_hits())?;
    wait_for_value("symbol_error", before + 21, count)?;
    clear(subnet, 3)
}

fn error_recovery_keeps_the_port_active_and_the_data_whole(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(2);
    let recoveries = || node.number("counters/link_error_recovery");
    let (before, falls) = (recoveries()?, node.number(LINK_DOWNED)?);
    add(subnet, "error-recovery --node switch1:2 --period 200ms --first 5")?;
    assert_data_is_intact(subnet)?;
    wait_for_value("link_error_recovery", before + 5, recoveries)?;
    assert_eq!((node.sysfs("state")?.as_str(), node.number(LINK_DOWNED)?), ("4: ACTIVE", falls));
    assert_eq!(super::counters::perfquery(node, "4 2")?.number("LinkErrorRecoveryCounter"), 5);
    clear(subnet, 5)
}

fn credit_starvation_holds_data_back(subnet: &mut Subnet) -> Outcome {
    let stalls = statistic(subnet.node(1), "TxFlowStall")?;
    holds_data_back(subnet, "credit-starvation --node node1")?;
    assert!(statistic(subnet.node(1), "TxFlowStall")? > stalls);
    Ok(())
}

fn a_link_stays_down_until_the_fault_is_cleared(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(2);
    let falls = node.number(LINK_DOWNED)?;
    add(subnet, "link-down --node node2")?;
    node.await_sysfs("state phys_state", "1: DOWN\n2: Polling")?;
    node.await_sysfs("/sys/class/net/ib0/carrier", "0")?;
    clear(subnet, 1)?;
    carries_data_at(subnet, FULL_RATE)?;
    assert_eq!(node.number(LINK_DOWNED)?, falls + 1);
    Ok(())
}

fn a_flap_heals_by_itself(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(2);
    let carrier_losses = || node.number("/sys/class/net/ib0/carrier_down_count");
    let (falls, losses) = (node.number(LINK_DOWNED)?, carrier_losses()?);
    add(subnet, "flap --node switch1:2 --time 1ms")?;
    wait_for_value("IPoIB to notice", true, || Ok(carrier_losses()? > losses))?;
    carries_data_at(subnet, FULL_RATE)?;
    assert_eq!(node.number(LINK_DOWNED)?, falls + 1);
    clear(subnet, 1)
}

/// At SDR the driver first tries three times for DDR, in a way of its own (`try_7322_autoneg`).
fn a_slower_link_carries_data(subnet: &mut Subnet) -> Outcome {
    for (speed, rate) in [("ddr", "20 Gb/sec (4X DDR)"), ("sdr", "10 Gb/sec (4X SDR)")] {
        add(subnet, &format!("lower-speed --node node2 --speed {speed}"))?;
        carries_data_at(subnet, rate)?;
    }
    clear(subnet, 1)?;
    carries_data_at(subnet, FULL_RATE)
}

/// The driver enables only 4X (`qib_init_7322_variables`).
fn one_lane_trains_only_once_the_port_allows_it(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(2);
    add(subnet, "fewer-lanes --node node2")?;
    node.await_sysfs("state", "1: DOWN")?;
    let why = "a fault leaves its cable no width or speed that both ends have enabled";
    wait_for_value("the reason", why, || Ok(subnet.port_status("node2", 1)?.why.unwrap_or_default()))?;
    clear(subnet, 1)?;
    node.await_sysfs("state", "4: ACTIVE")?;

    node.sh("ibportstate -D 0 1 width 3")?;
    add(subnet, "fewer-lanes --node node2")?;
    carries_data_at(subnet, "10 Gb/sec (1X QDR)")?;
    clear(subnet, 1)?;
    carries_data_at(subnet, FULL_RATE)?;
    node.sh("ibportstate -D 0 1 width 2").map(drop)
}

fn a_pulled_module_disables_the_port_until_it_is_back(subnet: &mut Subnet) -> Outcome {
    // The driver reads the module after each fall of the link, for seconds, and may still be at it.
    subnet.allow_message("IB0:1 QSFP (failed even retrying|retries: )")?;
    let node = subnet.node(2);
    add(subnet, "pull-module --node node2")?;
    node.await_sysfs("state phys_state", "1: DOWN\n3: Disabled")?;
    assert_contains(&node.try_sh("cat /tmp/ipathfs/0/qsfp1")?.stderr, "No such device");
    clear(subnet, 1)?;
    carries_data_at(subnet, FULL_RATE)
}

//! The tests. Most groups pair the two kernels, and send data both ways, so that one boot covers both.

mod big;
mod cables;
mod device_faults;
mod diagnostics;
mod dumps;
mod eight;
mod fat_tree;
mod intx;
mod lifecycle;
mod misuse;
mod modern;
mod parameters;
mod port_state;
mod psm;
mod qle7342;
mod recording;
mod registration;
mod stock;
mod storage;
mod tuning;
mod user_contexts;
mod verbs;
mod wire;

use crate::{Group, Outcome, Subnet, assert_contains};

/// Each error counter that an adapter has: its names in perfquery and in sysfs, and its bit in CounterSelect
/// (InfiniBand 16.1.3.5).
const ERROR_COUNTERS: [(&str, &str, u8); 9] = [
    ("SymbolErrorCounter", "symbol_error", 0),
    ("LinkErrorRecoveryCounter", "link_error_recovery", 1),
    ("LinkDownedCounter", "link_downed", 2),
    ("PortRcvErrors", "port_rcv_errors", 3),
    ("PortRcvRemotePhysicalErrors", "port_rcv_remote_physical_errors", 4),
    ("PortXmitDiscards", "port_xmit_discards", 6),
    ("LocalLinkIntegrityErrors", "local_link_integrity_errors", 9),
    ("ExcessiveBufferOverrunErrors", "excessive_buffer_overrun_errors", 10),
    ("VL15Dropped", "VL15_dropped", 11),
];

/// The length of a MAD's packet, from the LRH to the ICRC.
const MAD_WORDS: u64 = (32 + 256) / 4;

/// Every group, in the order in which they run.
pub fn groups() -> Vec<Group> {
    let mut groups = vec![
        stock::group(),
        big::group(),
        intx::group(),
        parameters::group(),
        tuning::group(),
        fat_tree::group(),
        fat_tree::cold_group(),
        modern::group(),
        dumps::ibdiagnet_group(),
        eight::group(),
        qle7342::group(),
        device_faults::group(),
        port_state::group(),
        cables::group(),
        wire::group(),
        lifecycle::group(),
        misuse::group(),
        registration::group(),
    ];
    groups.extend(storage::groups());
    groups
}

/// Runs one of our checking programs on every guest.
fn holds_on_each(subnet: &Subnet, command: &str) -> Outcome {
    let outputs = subnet.sh_on_each(&format!("exec {command}"))?;
    outputs.iter().for_each(|output| assert_contains(output, "all holds"));
    Ok(())
}

/// A lost interrupt shows only as a run that never ends, and only when no later traffic makes up for it.
fn short_reads(subnet: &Subnet, runs: u32) -> Outcome {
    for run in 1..=runs {
        subnet.perftest("ib_read_bw", 65536, 20).map_err(|error| format!("run {run} of {runs}: {error}"))?;
    }
    Ok(())
}

fn a_few_short_reads_all_finish(subnet: &mut Subnet) -> Outcome {
    short_reads(subnet, 10)
}

fn two_hundred_short_reads_all_finish(subnet: &mut Subnet) -> Outcome {
    short_reads(subnet, 200)
}

fn data_arrives_intact(subnet: &mut Subnet) -> Outcome {
    subnet.check_data("--max-size 1048576").map(drop)
}

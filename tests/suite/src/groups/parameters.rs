//! Module parameters that make the driver use the chip differently.

use super::data_arrives_intact;
use super::lanes::{all_eight_lanes_carry_data, the_arbiter_serves_lanes_by_priority_and_weight};
use super::recording::tshark_and_the_trace_show_a_bring_up_ipoib_and_rc;
use crate::{Group, Layout, Machine, Outcome, Shell, Subnet, assert_contains, tests};

pub(super) fn group() -> Group {
    // The driver raises `rcvhdrcnt` to the least that it allows.
    let small_rings = "ib_qib.krcvqs=2 ib_qib.sdma_descq_cnt=32 ib_qib.rcvhdrcnt=1 \
        ib_qib.ibmtu=4 ib_qib.num_vls=8 ib_qib.max_qps=40";
    let no_sdma = "ib_qib.special_trigger=1 ib_qib.ibmtu=4 ib_qib.num_vls=8 ib_qib.max_qps=40";
    let machines =
        [Machine { kernel_args: no_sdma, ..Machine::NEW }, Machine { kernel_args: small_rings, ..Machine::OLD }];
    let tests = tests![
        data_arrives_intact,
        special_trigger_sends_everything_by_pio,
        ibmtu_sets_the_mtu,
        krcvqs_spreads_queue_pairs_over_two_contexts,
        the_arbiter_serves_lanes_by_priority_and_weight,
        all_eight_lanes_carry_data,
        a_queue_pair_past_max_qps_is_refused_and_leaks_nothing,
        #[Internal]
        tshark_and_the_trace_show_a_bring_up_ipoib_and_rc,
    ];
    Group::Shared { name: "parameters", layout: Layout::of(machines), tests }
}

fn special_trigger_sends_everything_by_pio(subnet: &mut Subnet) -> Outcome {
    let [before, _] = subnet.sent()?;
    subnet.check_data("--op send --max-size 262144 --rounds 2")?;
    let [after, _] = subnet.sent()?;
    assert!(after.pio_bytes - before.pio_bytes >= 1 << 18, "{before:?} to {after:?}");
    assert_eq!(after.sdma_bytes, 0);
    Ok(())
}

fn ibmtu_sets_the_mtu(subnet: &mut Subnet) -> Outcome {
    for node in subnet.nodes() {
        assert_contains(&node.sh("ibv_devinfo | grep active_mtu")?, "2048");
    }
    subnet.check_data("--transport ud").map(drop)
}

fn krcvqs_spreads_queue_pairs_over_two_contexts(subnet: &mut Subnet) -> Outcome {
    let counts = || -> Outcome<Vec<u64>> {
        let lines = subnet.node(2).sh("grep kctx /proc/interrupts")?;
        lines.lines().map(|line| Ok(line.split_whitespace().nth(1).unwrap_or_default().parse()?)).collect()
    };
    let before = counts()?;
    subnet.pair("ibv_srq_pingpong --events --num-qp 16 --iters 200")?;
    let after = counts()?;
    assert!(after.len() == 2 && after[0] > before[0] && after[1] > before[1], "{before:?} to {after:?}");
    // The driver leaves context 0 out of this file.
    assert_contains(&subnet.node(2).sh("cat /sys/kernel/debug/ib_qib/qib0/ctx_stats")?, "\n  2:");
    Ok(())
}

fn a_queue_pair_past_max_qps_is_refused_and_leaks_nothing(subnet: &mut Subnet) -> Outcome {
    super::verbs::check(subnet, "exhaustion")
}

//! Module parameters that make the driver use the chip differently.

use super::data_arrives_intact;
use super::recording::tshark_and_the_trace_show_a_bring_up_ipoib_and_rc;
use super::user_contexts::needs_mapped_queues;
use crate::{Group, Layout, Machine, Outcome, Shell, Subnet, step_timeout, tests};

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
    subnet.each_prints("ibv_devinfo | grep active_mtu", "2048")?;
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
    subnet.node(2).assert_prints("cat /sys/kernel/debug/ib_qib/qib0/ctx_stats", "\n  2:")
}

/// This and the next need `num_vls=8`.
fn all_eight_lanes_carry_data(subnet: &mut Subnet) -> Outcome {
    for node in subnet.nodes() {
        subnet.ctl(&format!("sm set-sl2vl {}:1 0 1 2 3 4 5 6 7", node.name()))?;
        node.await_sysfs("sl2vl/7", "7")?;
    }
    for lane in 0..8 {
        subnet.ctl(&format!("fault add count --node node2 --direction out --opcode rc --vl {lane}"))?;
        subnet.check_data(&format!("--sl {lane} --op write --max-size 5000"))?;
        assert!(subnet.first_hits()? > 0, "nothing went on lane {lane}");
        subnet.ctl("fault clear")?;
    }
    Ok(())
}

/// The order is worked out from InfiniBand 7.6.9.2. Each packet takes one unit of weight.
fn the_arbiter_serves_lanes_by_priority_and_weight(subnet: &mut Subnet) -> Outcome {
    needs_mapped_queues(subnet)?;
    // A lane and its weight. Lane 0 comes first, so that IPoIB's packets cannot move the turn.
    let (high, low) = ("0701 0602", "00ff 0501 0402 0301 0201 0102");
    let set = "send mad --to node2 --wait 60s --method Set --attribute VLArbitrationTable";
    subnet.ctl("send mad --to node2 --wait 60s --attribute PortInfo --modify --field vl_high_limit=255")?;
    for (block, table) in [(0x1_0000, low), (0x3_0000, high)] {
        subnet.ctl(&format!("{set} --modifier {block} --data {}", table.replace(' ', "")))?;
    }
    let node = subnet.node(2);
    node.assert_prints("smpquery -D vlarb 0 1", "WEIGHT: |0xFF|0x1 |0x2 |0x1 |0x1 |0x2 |0x0 |")?;

    subnet.ctl("fault add credit-starvation --node node2")?;
    let sender = node.spawn("exec qibemu-ipathcheck lanes >/tmp/lanes")?;
    let launched = node.until("grep launched /tmp/lanes");
    subnet.ctl("fault clear")?;
    launched?;
    sender.check(step_timeout())?;
    node.assert_prints("cat /tmp/lanes", "arrived: 7 6 6 7 5 4 4 3 2 1 1 5 3 2\n")
}

fn a_queue_pair_past_max_qps_is_refused_and_leaks_nothing(subnet: &mut Subnet) -> Outcome {
    super::verbs::check(subnet, "exhaustion")
}

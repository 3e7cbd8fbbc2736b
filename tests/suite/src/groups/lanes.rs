//! Eight data lanes, and the arbiter that chooses among them. The guests need `num_vls=8`.

use super::user_contexts::needs_mapped_queues;
use crate::{Outcome, Shell, Subnet, assert_contains, step_timeout};

pub(super) fn all_eight_lanes_carry_data(subnet: &mut Subnet) -> Outcome {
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
pub(super) fn the_arbiter_serves_lanes_by_priority_and_weight(subnet: &mut Subnet) -> Outcome {
    needs_mapped_queues(subnet)?;
    // A lane and its weight. Lane 0 comes first, so that IPoIB's packets cannot move the turn.
    let (high, low) = ("0701 0602", "00ff 0501 0402 0301 0201 0102");
    let set = "send mad --to node2 --wait 60s --method Set --attribute VLArbitrationTable";
    subnet.ctl("send mad --to node2 --wait 60s --attribute PortInfo --modify --field vl_high_limit=255")?;
    for (block, table) in [(0x1_0000, low), (0x3_0000, high)] {
        subnet.ctl(&format!("{set} --modifier {block} --data {}", table.replace(' ', "")))?;
    }
    let node = subnet.node(2);
    assert_contains(&node.sh("smpquery -D vlarb 0 1")?, "WEIGHT: |0xFF|0x1 |0x2 |0x1 |0x1 |0x2 |0x0 |");

    subnet.ctl("fault add credit-starvation --node node2")?;
    let sender = node.spawn("exec qibemu-ipathcheck lanes >/tmp/lanes")?;
    let launched = node.until("grep launched /tmp/lanes");
    subnet.ctl("fault clear")?;
    launched?;
    sender.check(step_timeout())?;
    assert_contains(&node.sh("cat /tmp/lanes")?, "arrived: 7 6 6 7 5 4 4 3 2 1 1 5 3 2\n");
    Ok(())
}

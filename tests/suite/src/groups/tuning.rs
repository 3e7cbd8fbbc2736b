//! The module parameters that the other groups leave alone. Each test loads the driver anew, so all are long.

use qibemu_control::Sent;

use super::psm;
use crate::{Group, Layout, Machine, Outcome, Shell, Subnet, Tag, assert_contains, field, tests};

pub(super) fn group() -> Group {
    let tests = tests![
        num_vls_sets_the_lanes,
        singleport_leaves_out_the_second_port,
        krcvq01_no_msi_receives_by_the_general_interrupt,
        rcvhdrentsize_and_rcvhdrsize_shape_the_header_queue,
        cfgctxts_limits_the_contexts,
        psm_runs_in_the_highest_contexts,
        psm_runs_with_a_special_trigger_and_a_small_mtu,
        the_tuning_of_the_link_the_bus_and_the_tables_does_no_harm,
        disable_sma_keeps_the_port_at_init,
    ];
    let layout = Layout { serve_args: &["--board", "qle7342"], ..Layout::of([Machine::NEW, Machine::OLD]) };
    Group::Shared { name: "tuning", layout, tests }.tagged(Tag::Long)
}

fn reload(subnet: &Subnet, parameters: &str) -> Outcome {
    subnet.sh_on_each(&format!("rmmod ib_qib && modprobe ib_qib {parameters}")).map(drop)
}

fn verbs_work_with(subnet: &Subnet, parameters: &str) -> Outcome {
    reload(subnet, parameters)?;
    subnet.await_ipoib()?;
    subnet.check_data("--max-size 300000").map(drop)
}

fn all_works_with(subnet: &mut Subnet, parameters: &str) -> Outcome {
    verbs_work_with(subnet, parameters)?;
    psm::check(subnet, psm::BRIEF).map(drop)
}

fn num_vls_sets_the_lanes(subnet: &mut Subnet) -> Outcome {
    for (count, lanes) in [(1, "VL0"), (4, "VL0-3")] {
        all_works_with(subnet, &format!("num_vls={count}"))?;
        assert_eq!(field(&subnet.node(1).sh("smpquery -D portinfo 0 1")?, "OperVLs")?, lanes);
    }
    Ok(())
}

fn singleport_leaves_out_the_second_port(subnet: &mut Subnet) -> Outcome {
    all_works_with(subnet, "singleport=1")?;
    subnet.each_prints("ibstat", "Number of ports: 1\n")
}

fn krcvq01_no_msi_receives_by_the_general_interrupt(subnet: &mut Subnet) -> Outcome {
    all_works_with(subnet, "krcvq01_no_msi=1 krcvqs=1")?;
    subnet.each_prints("echo $(grep -c kctx /proc/interrupts) of their own", "0 of their own")
}

fn rcvhdrentsize_and_rcvhdrsize_shape_the_header_queue(subnet: &mut Subnet) -> Outcome {
    all_works_with(subnet, "rcvhdrentsize=64")?;
    assert_eq!(subnet.register("node1", "RcvHdrEntSize")?, 64);
    verbs_work_with(subnet, "rcvhdrsize=16")?;
    assert_eq!(subnet.register("node1", "RcvHdrSize")?, 16);
    Ok(())
}

fn cfgctxts_limits_the_contexts(subnet: &mut Subnet) -> Outcome {
    all_works_with(subnet, "cfgctxts=4 krcvqs=1")?;
    subnet.each_prints("cat /sys/class/infiniband/qib0/nctxts", "2\n")
}

/// A KDETH header has four bits for the context, and the queue pair's number holds the fifth.
fn psm_runs_in_the_highest_contexts(subnet: &mut Subnet) -> Outcome {
    subnet.ctl("fault add count --qp 0x656b79")?;
    all_works_with(subnet, "cfgctxts=18 krcvqs=8")?;
    assert!(subnet.first_hits()? > 0);
    subnet.ctl("fault clear").map(drop)
}

fn psm_runs_with_a_special_trigger_and_a_small_mtu(subnet: &mut Subnet) -> Outcome {
    all_works_with(subnet, "ibmtu=4 sdma_descq_cnt=128")?;
    verbs_work_with(subnet, "special_trigger=1")?;
    // The driver now has no send DMA, and still offers it (`qib_7322_get_base_info`).
    assert_contains(&subnet.pair(&format!("PSM_SDMA=0 qibemu-psmcheck {}", psm::BRIEF))?, "all intact");
    Ok(())
}

/// These have no effect that software could show, beyond the registers that they set.
fn the_tuning_of_the_link_the_bus_and_the_tables_does_no_harm(subnet: &mut Subnet) -> Outcome {
    all_works_with(
        subnet,
        "chase=0 long_attenuation=1 txselect=5 compat_ddr_negotiate=0 hol_timeout_ms=100 sdma_fetch_prio=4 \
         pcie_coalesce=1 pcie_caps=0x51 numa_aware=1 qp_table_size=16 lkey_table_size=8",
    )?;
    assert_eq!(subnet.register("node1", "SendDmaPriorityThld_0")?, 4);
    Ok(())
}

fn disable_sma_keeps_the_port_at_init(subnet: &mut Subnet) -> Outcome {
    reload(subnet, "disable_sma=1")?;
    // Each card has two cables to the switch.
    for (node, switch_port) in subnet.nodes().iter().zip([1, 3]) {
        node.await_sysfs("state", "2: INIT")?;
        let sent: Sent = subnet.ctl_json(&format!("send mad --path 0,{switch_port} --attribute NodeInfo"))?;
        assert!(sent.reply.is_none());
        assert_eq!(node.sysfs("state")?, "2: INIT");
        node.sh("echo 0 >/sys/module/ib_qib/parameters/disable_sma")?;
    }
    subnet.await_ipoib()?;
    subnet.check_data("--max-size 300000").map(drop)
}

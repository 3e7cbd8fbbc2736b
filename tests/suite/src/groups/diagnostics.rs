//! What the driver offers to diagnostics: its devices, ipathfs, debugfs, lights and loopback.
//! These tests need no boot of their own.

use qibemu_chip::Leds;

use super::user_contexts::{check, check_queues, needs_mapped_queues};
use crate::{Outcome, PORT, Shell, Subnet, Test, assert_contains, tests, wait_for_value};

pub(super) fn tests() -> Vec<Test<Subnet>> {
    tests![
        the_diagnostic_device_reads_and_writes_registers,
        a_diagnostic_packet_arrives,
        ipathfs_counts_packets_and_interrupts,
        ipathfs_reads_the_cables_module,
        ipathfs_reads_and_writes_the_flash,
        ipathfs_follows_an_adapter_that_goes_and_returns,
        debugfs_lists_queue_pairs,
        the_lights_follow_the_link_unless_overridden,
        in_loopback_a_port_receives_its_own_packets,
    ]
}

fn the_diagnostic_device_reads_and_writes_registers(subnet: &mut Subnet) -> Outcome {
    check(subnet, "registers")
}

fn a_diagnostic_packet_arrives(subnet: &mut Subnet) -> Outcome {
    check_queues(subnet, "diagnostic-packet")
}

/// Runs a script in ipathfs. The mount ends with it, or it would keep the driver loaded.
fn in_ipathfs(node: &impl Shell, script: &str) -> Outcome<String> {
    let mounted = format!("mount -t ipathfs none /mnt && cd /mnt && {{ {script}; }}");
    node.sh(&format!("unshare --mount bash -c {}", shell_words::quote(&mounted)))
}

/// One file has 64-bit values, and another a name for each.
fn counter(node: &impl Shell, [names, values]: [&str; 2], name: &str) -> Outcome<u64> {
    let table = in_ipathfs(node, &format!("paste {names} <(od -An -v -tu8 -w8 {values})"))?;
    let value = table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('\t'));
    Ok(value.ok_or_else(|| format!("no {name} in:\n{table}"))?.trim().parse()?)
}

fn ipathfs_counts_packets_and_interrupts(subnet: &mut Subnet) -> Outcome {
    let read = |node| -> Outcome<[u64; 3]> {
        Ok([
            counter(node, ["0/portcounter_names", "0/port1counters"], "RxPkt")?,
            counter(node, ["0/counter_names", "0/counters"], "Interrupts")?,
            counter(node, ["driver_stats_names", "driver_stats"], "KernIntr")?,
        ])
    };
    let before = subnet.nodes().iter().map(read).collect::<Outcome<Vec<_>>>()?;
    // Each message waits for the one before, and so has an interrupt of its own.
    subnet.pair("ibv_ud_pingpong --events --iters 100")?;
    for (node, before) in subnet.nodes().iter().zip(before) {
        let after = read(node)?;
        assert!((0..3).all(|index| after[index] >= before[index] + 100), "{before:?} to {after:?}");
    }
    Ok(())
}

fn ipathfs_reads_the_cables_module(subnet: &mut Subnet) -> Outcome {
    // Each read takes the driver seconds, so there is only one.
    let module = in_ipathfs(subnet.node(1), "dd if=0/qsfp1 bs=4096 count=1")?;
    ["Vendor:qibemu", "OUI:001175\n", "TECH:1M Cu NoEq\n"].iter().for_each(|it| assert_contains(&module, it));
    Ok(())
}

fn ipathfs_reads_and_writes_the_flash(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(1);
    let guid = in_ipathfs(node, "cat 0/flash >/tmp/flash && xxd -p -s 3 -l 8 /tmp/flash")?;
    assert_eq!(guid.trim(), node.sysfs("../../node_guid")?.replace(':', ""));
    node.sh("cp /tmp/flash /tmp/changed && printf mark | dd of=/tmp/changed bs=1 seek=122 conv=notrunc")?;
    for image in ["/tmp/changed", "/tmp/flash"] {
        in_ipathfs(node, &format!("dd if={image} of=0/flash bs=128 && cat 0/flash | cmp - {image}"))?;
    }
    in_ipathfs(node, "! echo short >0/flash").map(drop)
}

/// One file stays open while its adapter goes.
fn ipathfs_follows_an_adapter_that_goes_and_returns(subnet: &mut Subnet) -> Outcome {
    let tell = |file| format!("echo 0000:01:00.0 >/sys/bus/pci/drivers/ib_qib/{file}");
    let script = format!("{} <0/counter_names && echo * && {} && echo *", tell("unbind"), tell("bind"));
    let listed = in_ipathfs(subnet.node(2), &script)?;
    assert_eq!(listed, "driver_stats driver_stats_names\n0 driver_stats driver_stats_names\n");
    subnet.await_ipoib()
}

fn debugfs_lists_queue_pairs(subnet: &mut Subnet) -> Outcome {
    for node in subnet.nodes() {
        let pairs = node.sh("cat /sys/kernel/debug/ib_qib/qib0/qp_stats")?;
        [" QP0 SMI 3 ", " QP1 GSI 3 ", " UD 3 "].iter().for_each(|it| assert_contains(&pairs, it));
    }
    Ok(())
}

fn the_lights_follow_the_link_unless_overridden(subnet: &mut Subnet) -> Outcome {
    for (value, green, yellow) in [(1, true, false), (2, false, true), (0, true, true)] {
        subnet.node(2).sh(&format!("echo {value} >{PORT}/linkcontrol/led_override"))?;
        wait_for_value("the lights", Some(Leds { green, yellow }), || Ok(subnet.port_status("node2", 1)?.leds))?;
    }
    Ok(())
}

/// Verbs would not do: the driver itself turns round what a port sends to its own LID.
fn in_loopback_a_port_receives_its_own_packets(subnet: &mut Subnet) -> Outcome {
    needs_mapped_queues(subnet)?;
    let node = subnet.node(2);
    node.sh(&format!("echo ibc >{PORT}/linkcontrol/loopback"))?;
    node.await_sysfs("state", "2: INIT")?;
    assert_eq!(subnet.port_status("switch1", 2)?.state, "Down");

    // No manager can reach it. The LID is one that `qib_7322_set_loopback` does not spoil.
    node.sh("ibportstate -D 0 1 lid 0x120 arm && ibportstate -D 0 1 active")?;
    let checked = node.sh("qibemu-ipathcheck pio && qibemu-ipathcheck sdma");
    node.sh(&format!("echo off >{PORT}/linkcontrol/loopback"))?;
    assert_eq!(checked?, "all holds\nall holds\n");
    subnet.await_ipoib()
}

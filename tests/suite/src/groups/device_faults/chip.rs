//! Faults of a chip.

use super::{add, assert_data_is_intact, clear, holds_data_back, mount_ipathfs, statistic};
use crate::{Outcome, Shell, Subnet, Test, address, assert_contains, step_timeout, tests, wait_for_value};

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        the_driver_restarts_a_halted_sdma_engine,
        an_sdma_stall_holds_data_back,
        rc_makes_up_for_both_kinds_of_overflow,
        rc_and_smps_make_up_for_send_errors,
        data_outlasts_a_failed_read_and_a_failed_write,
        a_lost_interrupt_stops_reception_until_it_is_cleared,
        a_spurious_interrupt_is_not_handled,
        a_parity_error_is_fatal_until_the_driver_reloads,
    ]
}

/// Sets a fault that hits once, in the midst of checked traffic, and sees that all arrives intact.
fn data_outlasts(subnet: &Subnet, fault: &str) -> Outcome {
    add(subnet, &format!("{fault} --first 1"))?;
    assert_data_is_intact(subnet)?;
    clear(subnet, 1)
}

/// The same with a fault that hits an RDMA write, which must then be sent again.
fn rc_makes_up_for(subnet: &Subnet, fault: &str) -> Outcome {
    let resends = || subnet.nodes().iter().map(|node| node.number("diag_counters/rc_resends")).sum::<Outcome<u64>>();
    let before = resends()?;
    data_outlasts(subnet, &format!("{fault} --opcode rc-rdma-write-only --skip 10"))?;
    assert!(resends()? > before, "{fault}");
    Ok(())
}

/// How far these statistics of node1 move during `action`.
fn moved<const N: usize>(subnet: &Subnet, names: [&str; N], action: impl FnOnce() -> Outcome) -> Outcome<Vec<u64>> {
    let read = || names.iter().map(|name| statistic(subnet.node(1), name)).collect::<Outcome<Vec<_>>>();
    let before = read()?;
    action()?;
    Ok(read()?.into_iter().zip(before).map(|(after, before)| after - before).collect())
}

/// The driver shows its engine's state. It also unmaps part of the halted packet twice, which an IOMMU notices.
fn allow_an_sdma_halt(subnet: &mut Subnet) -> Outcome {
    subnet.allow_message("qib0: IB0:1 SDMA ")?;
    subnet.allow_report(r"WARNING: .*iommu_dma_unmap_(?s:.*)\bclear_sdma_activelist\b")
}

fn the_driver_restarts_a_halted_sdma_engine(subnet: &mut Subnet) -> Outcome {
    allow_an_sdma_halt(subnet)?;
    rc_makes_up_for(subnet, "sdma-halt --node node1")?;
    subnet.expect_message("SDMA s99_Running 0x0002100000000000 SDmaHalted,SDmaRpyTagErr")?;
    rc_makes_up_for(subnet, "sdma-halt --node node2 --error none")
}

fn an_sdma_stall_holds_data_back(subnet: &mut Subnet) -> Outcome {
    holds_data_back(subnet, "sdma-stall --node node1")
}

fn rc_makes_up_for_both_kinds_of_overflow(subnet: &mut Subnet) -> Outcome {
    for (queue, expected) in [("header", [1, 0]), ("eager", [0, 1])] {
        let fault = format!("receive-overflow --node node1 --queue {queue}");
        assert_eq!(moved(subnet, ["EgrHdrFull", "EgrBufFull"], || rc_makes_up_for(subnet, &fault))?, expected);
    }
    Ok(())
}

fn rc_and_smps_make_up_for_send_errors(subnet: &mut Subnet) -> Outcome {
    let by_sdma = || rc_makes_up_for(subnet, "send-error --node node1");
    assert_eq!(moved(subnet, ["Tx_Errs", "TxInvalLen"], by_sdma)?, [1, 1]);

    // A port has one VL15 buffer, so the second try passes only if the first has given it back.
    let by_pio = || {
        add(subnet, "send-error --node node1 --error too-long --attribute NodeDescription --first 1")?;
        assert_contains(&subnet.node(1).until("smpquery -t 200 nodedesc 2")?, "node2");
        clear(subnet, 1)
    };
    assert_eq!(moved(subnet, ["Tx_Errs", "TxBadLength"], by_pio)?, [1, 1]);
    Ok(())
}

fn data_outlasts_a_failed_read_and_a_failed_write(subnet: &mut Subnet) -> Outcome {
    allow_an_sdma_halt(subnet)?;
    data_outlasts(subnet, "failed-dma --node node1 --transfer send-data --skip 100")?;
    subnet.expect_message("SDmaHalted,SDmaMissingDwErr")?;
    // The driver counts InvalidAddrErr as an error in sending.
    let write = || data_outlasts(subnet, "failed-dma --node node1 --transfer payload --skip 100");
    assert_eq!(moved(subnet, ["Tx_Errs"], write)?, [1]);
    Ok(())
}

fn a_lost_interrupt_stops_reception_until_it_is_cleared(subnet: &mut Subnet) -> Outcome {
    let (node, ping) = (subnet.node(2), |seconds: u32| format!("ping -c 1 -W {seconds} {}", address(1)));
    node.sh(&ping(100))?;
    add(subnet, "lost-interrupt --node node1 --cause receive --first 1")?;
    let patient = node.spawn(&ping(100))?;
    wait_for_value("the hits", 1, || subnet.first_hits())?;
    assert_contains(&node.try_sh(&ping(1))?.stdout, " 0 received");
    assert!(patient.is_running());
    clear(subnet, 1)?;
    assert_contains(&patient.check(step_timeout())?, " 1 received");
    Ok(())
}

fn a_spurious_interrupt_is_not_handled(subnet: &mut Subnet) -> Outcome {
    let last_unhandled = || {
        let irq = "$(ls /sys/class/infiniband/qib0/device/msi_irqs | sort -n | head -1)";
        subnet.node(1).sh(&format!("grep last_unhandled /proc/irq/{irq}/spurious"))
    };
    let before = last_unhandled()?;
    add(subnet, "spurious-interrupt --node node1")?;
    wait_for_value("the kernel to note it", true, || Ok(last_unhandled()? != before))?;
    clear(subnet, 1)?;
    assert_data_is_intact(subnet)
}

fn a_parity_error_is_fatal_until_the_driver_reloads(subnet: &mut Subnet) -> Outcome {
    add(subnet, "parity-error --node node2")?;
    subnet.expect_message("node2: frozen by hardware errors .*MemoryErr")?;
    subnet.expect_message("qib0: MemoryErr hardware error")?;
    subnet.expect_message("qib0: Fatal Hardware Error, no longer usable")?;
    let node = subnet.node(2);
    node.await_sysfs("state phys_state", "1: DOWN\n3: Disabled")?;
    clear(subnet, 1)?;

    node.sh("umount /tmp/ipathfs && rmmod ib_qib")?;
    node.load_driver()?;
    mount_ipathfs(subnet)?;
    subnet.await_ipoib()?;
    assert_data_is_intact(subnet)
}

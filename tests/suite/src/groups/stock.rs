//! Both kernels as they come, with one vCPU each, on one switch under OpenSM.

use super::{a_few_short_reads_all_finish, diagnostics, psm, two_hundred_short_reads_all_finish, user_contexts, verbs};
use crate::{Group, Layout, Machine, Manager, OpenSm, Outcome, Shell, Subnet, Test, address, assert_contains, tests};

pub(super) fn group() -> Group {
    let mut tests =
        tests![both_kernels_see_a_qle7340, opensm_makes_both_ports_active, ipoib_carries_small_and_large_pings];
    tests.extend(standard_programs());
    tests.extend(tests![
        rc_data_arrives_intact_up_to_8_mib,
        uc_data_arrives_intact,
        ud_data_arrives_intact,
        data_arrives_intact_with_a_grh_another_sl_and_a_small_mtu,
        the_checker_finds_one_flipped_byte,
        the_checker_keeps_the_drivers_surplus_inside_its_buffer,
        both_pio_and_sdma_carry_data,
        a_few_short_reads_all_finish,
        the_driver_reloads,
        a_new_qemu_takes_over_the_socket,
        #[Long]
        two_hundred_short_reads_all_finish,
    ]);
    tests.extend([verbs::tests(), user_contexts::tests(), psm::tests(), diagnostics::tests()].into_iter().flatten());
    let layout = Layout { manager: Manager::OpenSm, ..Layout::of([Machine::NEW, Machine::OLD]) };
    Group::Shared { name: "stock", layout, tests }
}

fn both_kernels_see_a_qle7340(subnet: &mut Subnet) -> Outcome {
    for (node, release) in subnet.nodes().iter().zip(["6.12.", "6.1."]) {
        let release = subnet.env().own_kernel.as_ref().map_or(release, |own_kernel| &own_kernel.assembly.release);
        assert!(node.sh("uname -r")?.starts_with(release));
        let ibstat = node.sh("ibstat")?;
        for fact in ["CA type: InfiniPath_QLE7340\n", "Hardware version: 2\n", "Rate: 40\n", "Node GUID: 0x001175"] {
            assert_contains(&ibstat, fact);
        }
    }
    Ok(())
}

fn opensm_makes_both_ports_active(subnet: &mut Subnet) -> Outcome {
    let (node1, node2) = (subnet.node(1), subnet.node(2));
    let manager = node1.sh("ibstat -p")?.trim().replace("0x00", "0x");
    subnet.each_prints("ibstat", "State: Active")?;
    node2.assert_prints("sminfo", &format!("sm guid {manager},"))?;
    assert_ne!(node1.sysfs("lid")?, node2.sysfs("lid")?);
    OpenSm(node1).await_log("SUBNET UP", 1)?;
    OpenSm(node1).check_log()
}

fn ipoib_carries_small_and_large_pings(subnet: &mut Subnet) -> Outcome {
    for (node, size) in subnet.nodes().iter().zip([1, 60001]) {
        let other = address(if node.name() == "node1" { 2 } else { 1 });
        node.assert_prints(&format!("ping -c 5 -i 0.2 -w 60 -s {size} {other}"), " 5 received")?;
    }
    Ok(())
}

fn standard_programs() -> [Test<Subnet>; 8] {
    [
        Test::new("rc_pingpong", |subnet| pingpong(subnet, "ibv_rc_pingpong")),
        Test::new("uc_pingpong", |subnet| pingpong(subnet, "ibv_uc_pingpong")),
        Test::new("ud_pingpong", |subnet| pingpong(subnet, "ibv_ud_pingpong")),
        Test::new("srq_pingpong", |subnet| pingpong(subnet, "ibv_srq_pingpong")),
        Test::new("write_bandwidth", |subnet| subnet.perftest("ib_write_bw", 65536, 1000)),
        Test::new("read_bandwidth", |subnet| subnet.perftest("ib_read_bw", 65536, 1000)),
        Test::new("send_bandwidth", |subnet| subnet.perftest("ib_send_bw", 65536, 1000)),
        Test::new("atomic_bandwidth", |subnet| subnet.perftest("ib_atomic_bw", 8, 1000)),
    ]
}

fn pingpong(subnet: &Subnet, command: &str) -> Outcome {
    assert_contains(&subnet.pair(&format!("{command} --events --iters 200"))?, "200 iters in");
    Ok(())
}

fn operations_in(report: &str) -> Vec<&str> {
    report.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect()
}

fn rc_data_arrives_intact_up_to_8_mib(subnet: &mut Subnet) -> Outcome {
    let report = subnet.check_data("--transport rc --max-size 8388608")?;
    assert_eq!(operations_in(&report), ["send", "send-imm", "write", "write-imm", "read", "atomic"]);
    Ok(())
}

/// UC never resends, so its messages stay well within what the receive ring holds while a busy host stalls the guest.
fn uc_data_arrives_intact(subnet: &mut Subnet) -> Outcome {
    let report = subnet.check_data("--transport uc --max-size 1048576")?;
    assert_eq!(operations_in(&report), ["send", "send-imm", "write", "write-imm"]);
    Ok(())
}

fn ud_data_arrives_intact(subnet: &mut Subnet) -> Outcome {
    assert_eq!(operations_in(&subnet.check_data("--transport ud --rounds 2")?), ["send", "send-imm"]);
    Ok(())
}

fn data_arrives_intact_with_a_grh_another_sl_and_a_small_mtu(subnet: &mut Subnet) -> Outcome {
    subnet.check_data("--gid-index 0 --sl 1 --mtu 256 --max-size 20000 --seed 2")?;
    subnet.check_data("--gid-index 0 --sl 1 --transport ud --seed 3").map(drop)
}

fn the_checker_finds_one_flipped_byte(subnet: &mut Subnet) -> Outcome {
    for (op, offset) in
        [("send", 0), ("send-imm", 13), ("write", 4096), ("write-imm", 255), ("read", 70000), ("atomic", 7)]
    {
        let [server, client] =
            subnet.try_pair(&format!("qibemu-datacheck --max-size 70001 --op {op} --flip {offset}"))?;
        assert_eq!([server.code, client.code], [1, 1], "{op}");
        assert_contains(&(server.stderr + &client.stderr), &format!("the byte at offset {offset} is"));
    }
    Ok(())
}

/// The driver would read four bytes past a buffer of 4096, where an IOMMU's kernel may have no page.
fn the_checker_keeps_the_drivers_surplus_inside_its_buffer(subnet: &mut Subnet) -> Outcome {
    for (offset, verdict) in [(4091, "the byte at offset 4091 is"), (4092, "no message was long enough")] {
        let [server, client] =
            subnet.try_pair(&format!("qibemu-datacheck --surplus 4 --transport ud --op send-imm --flip {offset}"))?;
        assert_contains(&(server.stderr + &client.stderr), verdict);
    }
    Ok(())
}

/// The driver sends subnet management packets by PIO, and the payload of all others by SDMA (`qib_verbs_send`).
fn both_pio_and_sdma_carry_data(subnet: &mut Subnet) -> Outcome {
    let before = subnet.sent()?;
    subnet.node(2).assert_prints("smpquery -D nodeinfo 0,1,1", "0x7322")?;
    subnet.check_data("--op send --max-size 1048576 --rounds 2")?;
    for (before, after) in before.into_iter().zip(subnet.sent()?) {
        assert!(after.pio_bytes - before.pio_bytes >= 256, "{before:?} to {after:?}");
        assert!(after.sdma_bytes - before.sdma_bytes >= 1 << 18, "{before:?} to {after:?}");
    }
    Ok(())
}

fn the_driver_reloads(subnet: &mut Subnet) -> Outcome {
    subnet.node(2).sh("rmmod ib_qib && [ ! -e /sys/class/infiniband/qib0 ]")?;
    subnet.node(2).load_driver()?;
    subnet.await_ipoib()?;
    subnet.check_data("--max-size 100000").map(drop)
}

fn a_new_qemu_takes_over_the_socket(subnet: &mut Subnet) -> Outcome {
    let guid = subnet.node(2).sh("ibstat -p")?;
    subnet.replace_last_node()?;
    assert_eq!(subnet.node(2).sh("ibstat -p")?, guid);
    subnet.check_data("--max-size 100000").map(drop)
}

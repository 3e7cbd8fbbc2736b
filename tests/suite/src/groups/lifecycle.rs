//! All that can happen to node3 while it has traffic, and to its adapter. node1 and node2 must never notice.

use std::fs;

use qibemu_chip::Traffic;
use qibemu_lab::qemu_args::adapter_id;
use qibemu_lab::{Attach, Monitor, Node};
use serde_json::json;

use crate::{
    BackgroundTraffic, Group, Layout, Machine, Outcome, Shell, Subnet, Tag, address, assert_contains, step_timeout,
    tests, wait_for, wait_for_value,
};

const VICTIM: usize = 3;
const FUNCTION: &str = "0000:01:00.0";
/// Linux and QEMU both end bus mastering a moment before they reset a device. A whole burst may come in between, and
/// reach the log's rate limit.
const DMA_BEFORE_A_RESET: &str =
    "node3: (guest mistake: DMA .* while Bus Master Enable is clear|too many warnings|[0-9]+ warnings were left out)";

pub(super) fn group() -> Group {
    let tests = tests![
        a_message_is_allowed_until_the_test_ends_and_no_longer,
        a_paused_guest_holds_up_nobody_and_resumes_its_transfer,
        a_flood_of_data_and_mads_stops_nobody,
        the_driver_is_unbound_for_a_bus_reset,
        the_machine_is_reset,
        #[Long]
        the_driver_is_unloaded_and_loaded,
        #[Long]
        the_bus_is_reset_under_the_driver,
        #[Long]
        the_function_is_removed_and_found_again,
        #[Long]
        the_adapter_is_unplugged_and_plugged_in,
        #[Long]
        the_guest_reboots,
        #[Long]
        the_guest_starts_another_kernel,
        #[Long]
        qemu_is_killed_and_another_takes_the_socket,
    ];
    Group::Shared { name: "lifecycle", layout: Layout::of([Machine::NEW, Machine::OLD, Machine::NEW]), tests }
        .tagged(Tag::Internal)
}

/// Runs `disruption` while node1 and node2 exchange checked data, and node1 pings node3 whether it answers or not.
/// Afterwards node3 must have its old LID, and move checked data.
fn others_survive(subnet: &mut Subnet, disruption: impl FnOnce(&mut Subnet, &BackgroundTraffic) -> Outcome) -> Outcome {
    let (lid, before) = (subnet.node(VICTIM).sysfs("lid")?, traffic(subnet)?.sdma_packets);
    let ping = format!("echo $$ >/tmp/ping; exec ping -q -i 0.02 -s 16000 {}", address(VICTIM));
    subnet.node(1).spawn(&ping)?.detach();
    let others = BackgroundTraffic::start(subnet, 1, 2)?;
    wait_for("node3 to answer", || Ok((traffic(subnet)?.sdma_packets > before + 50).then_some(())))?;

    disruption(subnet, &others)?;
    subnet.await_ipoib()?;
    subnet.node(1).sh("kill $(</tmp/ping)")?;
    others.finish(subnet)?;
    assert_eq!(subnet.node(VICTIM).sysfs("lid")?, lid);
    BackgroundTraffic::start(subnet, 1, VICTIM)?.abandon(subnet)
}

/// The same, with RC transfers of node3's own under way too. They keep its driver from being removed.
fn others_survive_with_rc(subnet: &mut Subnet, disruption: impl FnOnce(&mut Subnet) -> Outcome) -> Outcome {
    others_survive(subnet, |subnet, _| {
        let interrupted = BackgroundTraffic::start(subnet, 1, VICTIM)?;
        disruption(subnet)?;
        interrupted.abandon(subnet)
    })
}

fn traffic(subnet: &Subnet) -> Outcome<Traffic> {
    subnet.traffic("node3", 1)
}

fn await_absence(subnet: &Subnet, others: &BackgroundTraffic) -> Outcome {
    wait_for_value("node3's port", "Down", || Ok(subnet.port_status("node3", 1)?.state))?;
    others.await_progress(subnet)
}

/// A restart judges the logs in the middle of a test, just before it provokes what the test has allowed.
fn a_message_is_allowed_until_the_test_ends_and_no_longer(subnet: &mut Subnet) -> Outcome {
    let warn = |subnet: &Subnet| subnet.node(VICTIM).sh("! busybox mount -t tmpfs -o provoked none /tmp");
    subnet.allow_message("provoked")?;
    subnet.check_health()?;
    warn(subnet)?;
    subnet.end_test()?;
    warn(subnet)?;
    assert_contains(&subnet.check_health().err().ok_or("it is still allowed")?.to_string(), "provoked");
    subnet.allow_message("provoked")
}

fn a_paused_guest_holds_up_nobody_and_resumes_its_transfer(subnet: &mut Subnet) -> Outcome {
    others_survive(subnet, |subnet, others| {
        let (mut monitor, dropped) = (subnet.node(VICTIM).monitor()?, traffic(subnet)?.dropped_packets);
        // Its timers must outlast the pause.
        let checker = "qibemu-datacheck --ack-timeout 21 --timeout 600 --op write --max-size 2000000 --rounds 2";
        let (server, received) = (subnet.node(1).spawn(checker)?, traffic(subnet)?.received_bytes);
        let client = subnet.node(VICTIM).spawn(&format!("{checker} {}", address(1)))?;
        wait_for("the transfer", || Ok((traffic(subnet)?.received_bytes > received + (1 << 20)).then_some(())))?;

        monitor.execute("stop", json!({}))?;
        assert!(client.is_running());
        let flood = format!("while :; do head -c 8M /dev/zero >/dev/udp/{}/9; done", address(VICTIM));
        let flood = subnet.node(1).spawn(&flood)?;
        wait_for("its queue to overflow", || Ok((traffic(subnet)?.dropped_packets > dropped).then_some(())))?;
        others.await_progress(subnet)?;
        flood.kill()?;

        monitor.execute("cont", json!({}))?;
        assert_contains(&client.check(step_timeout())?, "all intact");
        Ok(server.check(step_timeout()).map(drop)?)
    })
}

fn a_flood_of_data_and_mads_stops_nobody(subnet: &mut Subnet) -> Outcome {
    others_survive(subnet, |subnet, others| {
        let (node, mads) = (subnet.node(VICTIM), traffic(subnet)?.pio_packets);
        let data = node.spawn(&format!("while :; do head -c 8M /dev/zero >/dev/udp/{}/9; done", address(1)))?;
        let requests = node.spawn("exec qibemu-madflood")?;
        // Of all these, only SMPs go by PIO.
        wait_for("the flood", || Ok((traffic(subnet)?.pio_packets > mads + 1000).then_some(())))?;
        others.await_progress(subnet)?;
        assert_eq!(subnet.node(2).sh("saquery -t 20000 NR")?.matches("NodeRecord dump").count(), 4);
        subnet.ctl("sm set-pkeys node2 0xffff 0x8001")?;
        assert_eq!(subnet.node(2).sysfs("pkeys/1")?, "0x8001");
        assert!(data.is_running() && requests.is_running());
        data.kill()?;
        Ok(requests.kill().map(drop)?)
    })
}

fn the_driver_is_unloaded_and_loaded(subnet: &mut Subnet) -> Outcome {
    others_survive(subnet, |subnet, others| {
        subnet.node(VICTIM).sh("rmmod ib_qib")?;
        await_absence(subnet, others)?;
        Ok(subnet.node(VICTIM).load_driver()?)
    })
}

/// The chip has no function-level reset.
fn reset_bus(subnet: &Subnet) -> Outcome {
    let reset = format!("cd /sys/bus/pci/devices/{FUNCTION} && cat reset_method && echo 1 >reset");
    assert_eq!(subnet.node(VICTIM).sh(&reset)?, "bus\n");
    Ok(())
}

fn reset_machine(_: &Node, monitor: &mut Monitor) -> qibemu_lab::Result<()> {
    monitor.execute("system_reset", json!({})).map(drop)
}

fn the_driver_is_unbound_for_a_bus_reset(subnet: &mut Subnet) -> Outcome {
    others_survive(subnet, |subnet, others| {
        let tell = |file| subnet.node(VICTIM).sh(&format!("echo {FUNCTION} >/sys/bus/pci/drivers/ib_qib/{file}"));
        tell("unbind")?;
        await_absence(subnet, others)?;
        reset_bus(subnet)?;
        tell("bind").map(drop)
    })
}

/// The driver is not told of it, and waits for ever for what it had given to the chip. Only a new boot ends that.
fn the_bus_is_reset_under_the_driver(subnet: &mut Subnet) -> Outcome {
    subnet.allow_message(DMA_BEFORE_A_RESET)?;
    others_survive(subnet, |subnet, others| {
        let interrupted = BackgroundTraffic::start(subnet, 1, VICTIM)?;
        reset_bus(subnet)?;
        await_absence(subnet, others)?;
        subnet.restart(VICTIM, reset_machine)?;
        interrupted.abandon(subnet)
    })
}

fn the_function_is_removed_and_found_again(subnet: &mut Subnet) -> Outcome {
    others_survive(subnet, |subnet, others| {
        let node = subnet.node(VICTIM);
        assert_eq!(node.sh(&format!("echo 1 >/sys/bus/pci/devices/{FUNCTION}/remove && lspci -d 1077:"))?, "");
        await_absence(subnet, others)?;
        node.sh("echo 1 >/sys/bus/pci/rescan").map(drop)
    })
}

/// QEMU 11.1 does not survive the unplugging, so it is another that gets the adapter while it runs.
fn the_adapter_is_unplugged_and_plugged_in(subnet: &mut Subnet) -> Outcome {
    others_survive(subnet, |subnet, others| {
        subnet.check_health()?;
        subnet.node(VICTIM).monitor()?.execute("device_del", json!({ "id": adapter_id(1) }))?;
        wait_for_value("a client", Some(false), || Ok(subnet.status()?.nodes[VICTIM - 1].attached))?;
        match subnet.node(VICTIM).check("lspci -d 1077:", step_timeout()) {
            Ok(functions) => assert_eq!(functions, ""),
            Err(death) => assert_contains(&death.to_string(), "memory_region_del_subregion: Assertion"),
        }
        await_absence(subnet, others)?;
        subnet.replace_last_node_unchecked(Attach::HotPlug)
    })
}

fn the_machine_is_reset(subnet: &mut Subnet) -> Outcome {
    subnet.allow_message(DMA_BEFORE_A_RESET)?;
    others_survive_with_rc(subnet, |subnet| subnet.restart(VICTIM, reset_machine))
}

fn the_guest_reboots(subnet: &mut Subnet) -> Outcome {
    let reboot = |node: &Node, _: &mut Monitor| node.spawn("busybox reboot -f").map(|job| job.detach());
    others_survive_with_rc(subnet, |subnet| subnet.restart(VICTIM, reboot))
}

/// No reset comes between the two kernels, so the second finds the chip as the first has left it.
fn the_guest_starts_another_kernel(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(VICTIM);
    node.put("/tmp/kernel", &fs::read(&node.guest.parts.kernel)?, 0o644)?;
    node.put("/tmp/initrd", &fs::read(&node.guest.parts.initramfs)?, 0o644)?;
    // The kernel is an ELF file, which gets Linux's boot parameters only on request.
    node.sh(r#"kexec -c --load /tmp/kernel --args-linux --initrd /tmp/initrd --append "$(</proc/cmdline) second""#)?;
    let start = |node: &Node, _: &mut Monitor| node.spawn("kexec --exec --no-ifdown").map(|job| job.detach());
    others_survive_with_rc(subnet, |subnet| subnet.restart(VICTIM, start))?;
    subnet.node(VICTIM).sh("grep -w second /proc/cmdline").map(drop)
}

fn qemu_is_killed_and_another_takes_the_socket(subnet: &mut Subnet) -> Outcome {
    others_survive_with_rc(subnet, Subnet::replace_last_node)
}

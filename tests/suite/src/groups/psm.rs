//! The PSM library, with its default settings, between two guests. These tests need no boot of their own.

use qibemu_lab::{Addition, Cache};

use super::user_contexts::needs_mapped_queues;
use crate::{
    Outcome, Shell, Stream, Subnet, Test, Unfit, address, assert_contains, patience, tests, wait_for, wait_for_value,
};

/// Enough for a message to be cut into several windows of expected buffers.
pub(super) const BRIEF: &str = "--size 300000";

pub(super) fn tests() -> Vec<Test<Subnet>> {
    tests![
        psm_messages_of_up_to_16_mib_arrive_intact_by_every_path,
        the_psm_checker_finds_one_flipped_byte,
        psm_makes_up_for_lost_packets,
        psm_and_verbs_share_the_port_and_outlive_a_killed_job;
        long: psm_makes_up_for_lost_packets_at_16_mib
    ]
}

fn install(subnet: &mut Subnet) -> Outcome {
    needs_mapped_queues(subnet)?;
    // The driver wants a CPU for each context.
    subnet.allow_message("no cpus avail for affinity")?;
    let archive = Cache::from_env()?.addition(Addition::Psm);
    let archive = archive.map_err(|error| Unfit(format!("it needs the PSM library: {error}")))?;
    subnet.on_each(|_, node| node.unpack(&archive)).map(drop)
}

/// Runs the checker with these options, and returns its report.
pub(super) fn check(subnet: &mut Subnet, options: &str) -> Outcome<String> {
    install(subnet)?;
    let report = subnet.pair(&format!("qibemu-psmcheck {options}"))?;
    assert_contains(&report, "all intact");
    Ok(report)
}

fn count(subnet: &Subnet, node: &str, name: &str) -> Outcome<u64> {
    Ok(serde_json::from_value(subnet.port_status(node, 1)?["traffic"]["kdeth"][name].take())?)
}

fn psm_messages_of_up_to_16_mib_arrive_intact_by_every_path(subnet: &mut Subnet) -> Outcome {
    // No packet holds more than 4096 bytes, and the largest message can only go by send DMA into expected buffers.
    const LEAST: [(&str, u64); 5] = [
        ("pio_packets", 15),
        ("eager_packets", 15),
        ("sdma_packets", 4096),
        ("expected_packets", 4096),
        ("suppressed_headers", 2048),
    ];
    let counts = |subnet: &Subnet| {
        let all = ["node1", "node2"].into_iter().flat_map(|node| LEAST.map(|(name, _)| count(subnet, node, name)));
        all.collect::<Outcome<Vec<_>>>()
    };
    let before = counts(subnet)?;
    assert_contains(&check(subnet, "")?, "of 0 to 16777216 bytes");
    for ((before, after), (name, least)) in before.into_iter().zip(counts(subnet)?).zip(LEAST.repeat(2)) {
        assert!(after - before >= least, "{name} went from {before} to {after}");
    }
    Ok(())
}

fn the_psm_checker_finds_one_flipped_byte(subnet: &mut Subnet) -> Outcome {
    install(subnet)?;
    let [server, client] = subnet.try_pair("qibemu-psmcheck --size 70001 --flip 3")?;
    assert_eq!([server.code, client.code], [1, 1]);
    assert_contains(&(server.stderr + &client.stderr), "the byte at offset 3 is");
    Ok(())
}

fn check_with_loss(subnet: &mut Subnet, options: &str) -> Outcome {
    // Linux gives PSM this queue pair.
    subnet.ctl("fault add drop --qp 0x656b78 --rate 0.01")?;
    let (report, losses) = (check(subnet, options), subnet.first_hits());
    subnet.ctl("fault clear")?;
    report?;
    assert!(losses? >= 10);
    Ok(())
}

fn psm_makes_up_for_lost_packets(subnet: &mut Subnet) -> Outcome {
    check_with_loss(subnet, "--size 2097152")
}

fn psm_makes_up_for_lost_packets_at_16_mib(subnet: &mut Subnet) -> Outcome {
    check_with_loss(subnet, "--rounds 3")
}

fn psm_and_verbs_share_the_port_and_outlive_a_killed_job(subnet: &mut Subnet) -> Outcome {
    install(subnet)?;
    let free_contexts = |subnet: &Subnet| -> Outcome<Vec<u32>> {
        subnet.nodes().iter().map(|node| Ok(node.sysfs("../../nfreectxts")?.parse()?)).collect()
    };
    let (free, received) = (free_contexts(subnet)?, count(subnet, "node1", "expected_packets")?);
    let verbs = Stream::start(subnet, 1, 2)?;

    let endless = "exec qibemu-psmcheck --bandwidth --size 4194304 --rounds 1000000 --tcp-port 18600";
    let (receiver, sender) =
        (subnet.node(1).spawn(endless)?, subnet.node(2).spawn(&format!("{endless} {}", address(1)))?);
    wait_for("PSM's stream", || Ok((count(subnet, "node1", "expected_packets")? > received + 3000).then_some(())))?;
    verbs.await_progress(subnet)?;
    assert_eq!(free_contexts(subnet)?, [free[0] - 1, free[1] - 1]);

    // The receiver goes first, so that packets are on their way to the pages that it had pinned.
    receiver.kill()?;
    wait_for_value("the free contexts", vec![free[0], free[1] - 1], || free_contexts(subnet))?;
    sender.kill()?;
    wait_for_value("the free contexts", free, || free_contexts(subnet))?;
    subnet.on_each(|_, node| node.check("rm -f /dev/shm/psm_shm.*", patience()))?;

    check(subnet, BRIEF)?;
    verbs.finish(subnet).map(drop)
}

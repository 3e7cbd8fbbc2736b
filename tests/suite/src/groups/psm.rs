//! The PSM library, with its default settings, between two guests. These tests need no boot of their own.

use qibemu_chip::KdethTraffic;
use qibemu_lab::{Addition, Cache};

use super::user_contexts::needs_mapped_queues;
use crate::{
    BackgroundTraffic, Outcome, Shell, Skip, Subnet, Test, address, assert_contains, tests, wait_for, wait_for_value,
};

/// Enough for a message to be cut into several windows of expected buffers.
pub(super) const BRIEF: &str = "--size 300000";

pub(super) fn tests() -> Vec<Test<Subnet>> {
    tests![
        psm_messages_of_up_to_16_mib_arrive_intact_by_every_path,
        the_psm_checker_finds_one_flipped_byte,
        psm_makes_up_for_lost_packets,
        psm_and_verbs_share_the_port_and_outlive_a_killed_job,
        #[Long]
        psm_makes_up_for_lost_packets_at_16_mib,
    ]
}

fn install(subnet: &mut Subnet) -> Outcome {
    needs_mapped_queues(subnet)?;
    // The driver wants a CPU for each context.
    subnet.allow_message("no cpus avail for affinity")?;
    let archive = Cache::from_env()?.addition(Addition::Psm);
    let archive = archive.map_err(|error| Skip(format!("it needs the PSM library: {error}")))?;
    subnet.on_each(|_, node| node.unpack(&archive)).map(drop)
}

/// Runs the checker with these options, and returns its report.
pub(super) fn check(subnet: &mut Subnet, options: &str) -> Outcome<String> {
    install(subnet)?;
    let report = subnet.pair(&format!("qibemu-psmcheck {options}"))?;
    assert_contains(&report, "all intact");
    Ok(report)
}

fn kdeth(subnet: &Subnet, node: &str) -> Outcome<KdethTraffic> {
    Ok(subnet.traffic(node, 1)?.kdeth)
}

fn psm_messages_of_up_to_16_mib_arrive_intact_by_every_path(subnet: &mut Subnet) -> Outcome {
    let counts = |subnet: &Subnet| Outcome::Ok([kdeth(subnet, "node1")?, kdeth(subnet, "node2")?]);
    let before = counts(subnet)?;
    assert_contains(&check(subnet, "")?, "of 0 to 16777216 bytes");
    for (before, after) in before.into_iter().zip(counts(subnet)?) {
        let rose = |count: fn(KdethTraffic) -> u64, least| {
            assert!(count(after) - count(before) >= least, "one must rise by {least}: {before:?} to {after:?}");
        };
        rose(|it| it.pio_packets, 15);
        rose(|it| it.eager_packets, 15);
        // No packet holds more than 4096 bytes, and the largest message can only go by send DMA into expected buffers.
        rose(|it| it.sdma_packets, 4096);
        rose(|it| it.expected_packets, 4096);
        rose(|it| it.suppressed_headers, 2048);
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
    let free_contexts =
        || subnet.nodes().iter().map(|node| node.number("../../nfreectxts")).collect::<Outcome<Vec<_>>>();
    let (free, received) = (free_contexts()?, kdeth(subnet, "node1")?.expected_packets);
    let verbs = BackgroundTraffic::start(subnet, 1, 2)?;

    let endless = "exec qibemu-psmcheck --bandwidth --size 4194304 --rounds 1000000 --tcp-port 18600";
    let (receiver, sender) =
        (subnet.node(1).spawn(endless)?, subnet.node(2).spawn(&format!("{endless} {}", address(1)))?);
    wait_for("PSM's stream", || Ok((kdeth(subnet, "node1")?.expected_packets > received + 3000).then_some(())))?;
    verbs.await_progress(subnet)?;
    assert_eq!(free_contexts()?, [free[0] - 1, free[1] - 1]);

    // The receiver goes first, so that packets are on their way to the pages that it had pinned.
    receiver.kill()?;
    wait_for_value("the free contexts", vec![free[0], free[1] - 1], free_contexts)?;
    sender.kill()?;
    wait_for_value("the free contexts", free, free_contexts)?;
    subnet.sh_on_each("rm -f /dev/shm/psm_shm.*")?;

    check(subnet, BRIEF)?;
    verbs.finish(subnet).map(drop)
}

//! Several vCPUs, and RAM above 4 GiB.

use qibemu_lab::qemu_args::MemorySize;

use super::{data_arrives_intact, two_hundred_short_reads_all_finish};
use crate::{Group, Layout, Machine, Outcome, Subnet, address, patience, tests};

pub(super) fn group() -> Group {
    // On q35, all but 2 GiB of this lies above 4 GiB, and Linux allocates from there first.
    let memory = MemorySize::mib(5 << 10);
    // Behind an IOMMU it gives out the addresses below 4 GiB first, unless told otherwise.
    let kernel_args = "trace_event=dma:dma_alloc iommu.forcedac=1";
    let machines =
        [Machine { cpus: 4, memory, kernel_args, ..Machine::NEW }, Machine { cpus: 2, memory, ..Machine::OLD }];
    let tests = tests![
        every_vcpu_can_send,
        dma_reaches_above_4_gib,
        data_arrives_intact;
        long: two_hundred_short_reads_all_finish
    ];
    Group::Shared { name: "big", layout: Layout::of(machines), tests }
}

fn every_vcpu_can_send(subnet: &mut Subnet) -> Outcome {
    assert_eq!(subnet.on_each(|_, node| node.check("nproc", patience()))?, ["4\n", "2\n"]);
    let checkers = |server: &str| {
        format!(
            "for cpu in 0 1 2 3; do \
               taskset -c $((cpu % $(nproc))) qibemu-datacheck --tcp-port $((19000 + cpu)) --seed $cpu \
                 --max-size 200000 --op send --op read {server} & pids+=($!); \
             done; for pid in ${{pids[@]}}; do wait $pid || exit; done"
        )
    };
    let servers = subnet.node(1).spawn(&checkers(""))?;
    let report = subnet.node(2).check(&checkers(&address(1)), patience())?;
    assert_eq!(report.matches("all intact").count(), 8, "{report}");
    Ok(servers.check(patience()).map(drop)?)
}

/// The kernel's own trace shows the addresses: `dma_alloc` for rings, `dma_map_page` for the payload that SDMA reads.
/// Later kernels call that event `dma_map_phys`.
fn dma_reaches_above_4_gib(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(1);
    let in_tracefs = |script: &str| node.check(&format!("cd /tmp/tracefs && {script}"), patience());
    let trace_has_high =
        |event| in_tracefs(&format!("grep -Ec '{event}: 0000:01:00.0 .*dma_addr=[0-9a-f]{{9,}} ' trace"));
    node.check("mkdir /tmp/tracefs && mount -t tracefs none /tmp/tracefs", patience())?;
    trace_has_high("dma_alloc")?;
    in_tracefs("echo 1 >events/dma/dma_map_p*/enable")?;
    subnet.check_data("--op write --max-size 100000")?;
    in_tracefs("echo 0 >events/enable")?;
    Ok(trace_has_high("dma_map_(page|phys)").map(drop)?)
}

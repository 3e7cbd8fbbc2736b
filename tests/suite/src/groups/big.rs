//! Several vCPUs, and RAM above 4 GiB.

use qibemu_lab::log_folder;
use qibemu_lab::qemu_args::MemorySize;

use super::{data_arrives_intact, two_hundred_short_reads_all_finish};
use crate::parse::rows;
use crate::{Group, Layout, Machine, Outcome, Shell, Subnet, address, step_timeout, tests};

pub(super) fn group() -> Group {
    // On q35, all but 2 GiB of this lies above 4 GiB, and Linux allocates from there first.
    let memory = MemorySize::mib(5 << 10);
    // Behind an IOMMU it gives out the addresses below 4 GiB first, unless told otherwise.
    let kernel_args = "iommu.forcedac=1";
    let machines =
        [Machine { cpus: 4, memory, kernel_args, ..Machine::NEW }, Machine { cpus: 2, memory, ..Machine::OLD }];
    let tests = tests![
        every_vcpu_can_send,
        dma_reaches_above_4_gib,
        data_arrives_intact,
        #[Long]
        two_hundred_short_reads_all_finish,
    ];
    Group::Shared { name: "big", layout: Layout::of(machines), tests }
}

fn every_vcpu_can_send(subnet: &mut Subnet) -> Outcome {
    assert_eq!(subnet.sh_on_each("nproc")?, ["4\n", "2\n"]);
    let checkers = |server: &str| {
        format!(
            "for cpu in 0 1 2 3; do \
               taskset -c $((cpu % $(nproc))) qibemu-datacheck --tcp-port $((19000 + cpu)) --seed $cpu \
                 --max-size 200000 --op send --op read {server} & pids+=($!); \
             done; for pid in ${{pids[@]}}; do wait $pid || exit; done"
        )
    };
    let servers = subnet.node(1).spawn(&checkers(""))?;
    let report = subnet.node(2).sh(&checkers(&address(1)))?;
    assert_eq!(report.matches("all intact").count(), 8, "{report}");
    Ok(servers.check(step_timeout()).map(drop)?)
}

/// The data shows that the DMA was right, and the server's trace where it went. Linux 6.1 cannot trace its mappings.
fn dma_reaches_above_4_gib(subnet: &mut Subnet) -> Outcome {
    let file = subnet.env().log_dir.join("dma.trace");
    log_folder::create(&file)?;
    subnet.server().ctl(&["trace", "start", "--kind", "dma", "--node", "node1", &file.to_string_lossy()])?;
    subnet.check_data("--op write --max-size 100000")?;
    subnet.ctl("trace stop")?;
    let trace = std::fs::read_to_string(file)?;
    let high = rows::<1>(&trace, r#""purpose":"([a-z-]+)","address":"0x[0-9a-f]{9,}""#);
    for purpose in ["descriptor", "send-data", "header-queue", "eager-buffer"] {
        assert!(high.contains(&[purpose]), "no {purpose} lay above 4 GiB");
    }
    Ok(())
}

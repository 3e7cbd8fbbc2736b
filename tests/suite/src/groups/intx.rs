//! Kernels booted with `pci=nomsi`, where every interrupt comes over one shared line. They are cabled back
//! to back, with no switch, and node1 runs OpenSM.

use super::{a_few_short_reads_all_finish, data_arrives_intact, two_hundred_short_reads_all_finish};
use crate::{Group, Layout, Machine, Manager, Outcome, Shell, Subnet, assert_contains, tests};

pub(super) fn group() -> Group {
    // With no MSI, Linux leaves AER to the firmware. The driver of 6.1 still asks for it.
    let old = Machine { excused: &[": Unable to enable pcie error reporting: -5"], ..Machine::OLD };
    let machines = [Machine::NEW, old].map(|machine| Machine { kernel_args: "pci=nomsi", ..machine });
    let tests = tests![
        interrupts_come_through_the_io_apic,
        each_adapter_is_the_others_neighbour,
        data_arrives_intact,
        a_few_short_reads_all_finish,
        #[Long]
        two_hundred_short_reads_all_finish,
    ];
    let topology = Some(include_str!("../../topologies/back-to-back.toml"));
    Group::Shared { name: "intx", layout: Layout { topology, manager: Manager::OpenSm, ..Layout::of(machines) }, tests }
}

fn interrupts_come_through_the_io_apic(subnet: &mut Subnet) -> Outcome {
    for node in subnet.nodes() {
        let lines = node.sh("grep ib_qib /proc/interrupts")?;
        assert_eq!(lines.lines().count(), 1, "{lines}");
        assert_contains(&lines, "IO-APIC");
        assert_ne!(lines.split_whitespace().nth(1), Some("0"), "{lines}");
    }
    Ok(())
}

fn each_adapter_is_the_others_neighbour(subnet: &mut Subnet) -> Outcome {
    subnet.node(1).assert_prints("smpquery -D nodedesc 0,1", "HCA node2")?;
    subnet.node(2).assert_prints("smpquery -D nodedesc 0,1", "HCA node1")
}

//! The contexts that programs open through `/dev/ipath`. These tests need no boot of their own.

use crate::{Outcome, Skip, Subnet, Test, tests};

pub(super) fn tests() -> Vec<Test<Subnet>> {
    tests![
        user_contexts_are_taken_and_given_back,
        two_files_share_a_user_context,
        a_user_context_pins_and_releases_pages,
        a_user_context_sends_by_pio_and_wakes_for_packets,
        a_user_context_sends_by_sdma,
        a_user_context_cannot_forge_a_packet,
    ]
}

/// For a test whose program reads a context's queues.
pub(super) fn needs_mapped_queues(subnet: &Subnet) -> Outcome {
    if subnet.env().has_iommu() {
        return Err(Skip("it needs a user context's queues, which ib_qib maps wrongly behind an IOMMU".into()).into());
    }
    Ok(())
}

pub(super) fn check(subnet: &mut Subnet, name: &str) -> Outcome {
    // The diagnostic device serves only a program that has done this.
    subnet.allow_message("write to Revision, which is read-only")?;
    super::holds_on_each(subnet, &format!("qibemu-ipathcheck {name}"))
}

fn user_contexts_are_taken_and_given_back(subnet: &mut Subnet) -> Outcome {
    // The driver wants a CPU for each context.
    subnet.allow_message("no cpus avail for affinity")?;
    check(subnet, "contexts")
}

fn two_files_share_a_user_context(subnet: &mut Subnet) -> Outcome {
    subnet.allow_message("no cpus avail for affinity")?;
    check(subnet, "sharing")
}

fn a_user_context_pins_and_releases_pages(subnet: &mut Subnet) -> Outcome {
    check(subnet, "pinning")
}

fn a_user_context_sends_by_pio_and_wakes_for_packets(subnet: &mut Subnet) -> Outcome {
    needs_mapped_queues(subnet)?;
    check(subnet, "pio")
}

fn a_user_context_sends_by_sdma(subnet: &mut Subnet) -> Outcome {
    needs_mapped_queues(subnet)?;
    check(subnet, "sdma")
}

fn a_user_context_cannot_forge_a_packet(subnet: &mut Subnet) -> Outcome {
    needs_mapped_queues(subnet)?;
    let before = subnet.register("node1", "TxHeadersErrCnt_0")?;
    check(subnet, "forgery")?;
    // Six by PIO and two by send DMA. The one on lane 15 is stopped before its headers are looked at.
    assert_eq!(subnet.register("node1", "TxHeadersErrCnt_0")? - before, 8);
    Ok(())
}

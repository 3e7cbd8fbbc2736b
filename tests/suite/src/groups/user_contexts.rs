//! The contexts that programs open through `/dev/ipath`. These tests need no boot of their own.

use crate::{Outcome, Skip, Subnet, Test};

pub(super) fn tests() -> Vec<Test<Subnet>> {
    vec![
        Test::new("user_contexts_are_taken_and_given_back", |subnet| check_many(subnet, "contexts")),
        Test::new("two_files_share_a_user_context", |subnet| check_many(subnet, "sharing")),
        Test::new("a_user_context_pins_and_releases_pages", |subnet| check(subnet, "pinning")),
        Test::new("a_user_context_sends_by_pio_and_wakes_for_packets", |subnet| check_queues(subnet, "pio")),
        Test::new("a_user_context_sends_by_sdma", |subnet| check_queues(subnet, "sdma")),
        Test::new("a_user_context_cannot_forge_a_packet", check_forgery),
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

/// For a check that opens several contexts. The driver wants a CPU for each.
fn check_many(subnet: &mut Subnet, name: &str) -> Outcome {
    subnet.allow_message("no cpus avail for affinity")?;
    check(subnet, name)
}

pub(super) fn check_queues(subnet: &mut Subnet, name: &str) -> Outcome {
    needs_mapped_queues(subnet)?;
    check(subnet, name)
}

fn check_forgery(subnet: &mut Subnet) -> Outcome {
    needs_mapped_queues(subnet)?;
    let before = subnet.register("node1", "TxHeadersErrCnt_0")?;
    check(subnet, "forgery")?;
    // Six by PIO and two by send DMA. The one on lane 15 is stopped before its headers are looked at.
    assert_eq!(subnet.register("node1", "TxHeadersErrCnt_0")? - before, 8);
    Ok(())
}

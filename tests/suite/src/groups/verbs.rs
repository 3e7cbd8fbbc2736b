//! Queue pairs and their rings, for programs and for kernel code. They need no boot of their own.

use qibemu_lab::Module;

use crate::{Outcome, Shell, Subnet, Test};

pub(super) fn tests() -> Vec<Test<Subnet>> {
    vec![
        Test::new("queue_pairs_of_each_type_go_through_their_states", |subnet| check(subnet, "states")),
        Test::new("verbs_refuse_what_is_too_large_or_in_use", |subnet| check(subnet, "refusals")),
        Test::new("queues_hold_what_they_promise_across_their_ends", check_rings),
        Test::new("kernel_queue_pairs_keep_the_same_rules", check_in_the_kernel),
    ]
}

pub(super) fn check(subnet: &Subnet, name: &str) -> Outcome {
    super::holds_on_each(subnet, &format!("qibemu-qpcheck {name}"))
}

fn check_rings(subnet: &mut Subnet) -> Outcome {
    ["send", "receive", "shared", "completion"].iter().try_for_each(|ring| check(subnet, &format!("{ring}-queue")))?;
    subnet.allow_message("CQ is full!")
}

fn check_in_the_kernel(subnet: &mut Subnet) -> Outcome {
    for number in 1..=subnet.nodes().len() {
        let file = subnet.put_module(number, &Module::KERNEL_QP)?;
        subnet.node(number).sh(&format!("insmod {file} && rmmod kernelqp || ! dmesg | grep kernelqp:"))?;
    }
    Ok(())
}

//! Traffic between the two guests that must pass, or must fail.

use qibemu_lab::{Node, Output};

use super::port::SECOND;
use crate::{Outcome, Shell, Subnet, address, assert_contains, step_timeout};

/// A short run in each direction, with messages of several packets.
const BRIEF: &str = "--op send --op read --max-size 9000";

/// The address of the second port's interface, `ib1`, in the guest with this number.
pub fn second_address(number: usize) -> String {
    qibemu_lab::address(number, 2)
}

impl Subnet {
    /// As [`Self::await_ipoib`], for the second ports. They have no IPv6, which would chatter.
    pub(crate) fn await_second_ipoib(&self) -> Outcome {
        self.on_each(|number, node| {
            let (own, state) = (second_address(number), format!("{}/state", SECOND[0].folder()));
            // Both interfaces hear each ARP request, and only the one with the address may answer.
            let script = format!(
                "[[ $(<{state}) = *ACTIVE ]] && echo 1 >/proc/sys/net/ipv6/conf/ib1/disable_ipv6 &&
                echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore &&
                ip -batch - <<<$'address replace {own}/24 broadcast + dev ib1\\nlink set ib1 up\\nneigh flush dev ib1'"
            );
            node.wait_until(&script, step_timeout())
        })?;
        self.node(2).until(&format!("ping -c 1 -W 1 {}", second_address(1)))?;
        Ok(())
    }

    /// Runs the checker with these options on node1 and on node2, and returns how each ended.
    pub(super) fn try_checker(&self, options: [&str; 2], meeting_address: &str) -> Outcome<[Output; 2]> {
        let server = self.node(1).spawn(&format!("exec qibemu-datacheck {}", options[0]))?;
        let client = self.node(2).try_sh(&format!("exec qibemu-datacheck {} {meeting_address}", options[1]))?;
        Ok([server.wait(step_timeout())?, client])
    }

    /// A little checked data must pass between the second ports, with these options at both ends.
    pub(super) fn second_ports_talk(&self, options: &str) -> Outcome {
        assert_intact(&self.try_checker([&format!("--port 2 {BRIEF} {options}"); 2], &address(1))?);
        Ok(())
    }

    /// With these options at both ends, the second ports must connect, and then get nothing through.
    pub(super) fn second_ports_cannot_talk(&self, options: &str) -> Outcome {
        let ends = self.try_checker([&format!("--port 2 {BRIEF} --ack-timeout 15 {options}"); 2], &address(1))?;
        assert_contains(&ends[1].stderr, "send 1, of 0 bytes: it ended with \"transport retry counter exceeded\"");
        Ok(())
    }
}

#[track_caller]
pub fn assert_intact(ends: &[Output; 2]) {
    assert!(ends.iter().all(|end| end.success() && end.stdout.contains("all intact")), "{ends:#?}");
}

/// One of infiniband-diags must get an answer. Returns what it prints.
pub fn answer(node: &Node, tool: &str, arguments: &str) -> Outcome<String> {
    node.sh(&format!("exec {tool} --timeout 10000 {arguments}"))
}

/// One of infiniband-diags must get no answer.
pub fn no_answer(node: &Node, tool: &str, arguments: &str) -> Outcome {
    let output = node.try_sh(&format!("exec {tool} --timeout 150 {arguments}"))?;
    assert!(!output.success(), "`{tool} {arguments}` on {} was answered:\n{}", node.name(), output.stdout);
    assert_contains(&output.stderr, "_do_madrpc failed");
    Ok(())
}

//! IPoIB in both of its modes, with both versions of IP.

use crate::{Outcome, Shell, Subnet, address, assert_contains};

/// Each guest finds the other afresh, pings it with unfragmented packets as large as `mtu`, and checks the answers.
fn ping_both_ways(subnet: &Subnet, mtu: u32) -> Outcome {
    let script = |own| format!("ip address replace fd00::{own}/64 dev ib0 nodad && ip neigh flush dev ib0");
    subnet.on_each(|own, node| node.check(&script(own), crate::step_timeout()))?;
    for (own, other) in [(1, 2), (2, 1)] {
        for (target, headers) in [(address(other), 28), (format!("fd00::{other}"), 48)] {
            let ping = format!("ping -M do -p 5aa5c3 -s {} {target}", mtu - headers);
            subnet.node(own).until(&format!("{ping} -c 1 -W 1"))?;
            let text = subnet.node(own).sh(&format!("{ping} -c 5 -i 0.05 -w 60"))?;
            assert_contains(&text, " 5 received");
            assert!(!text.contains("wrong data"), "{text}");
        }
    }
    Ok(())
}

fn connected_queue_pairs(subnet: &Subnet) -> Outcome<usize> {
    Ok(subnet.node(1).sh("rdma resource show qp")?.matches("type RC state RTS").count())
}

pub(super) fn ipoib_datagram_mode_carries_ipv4_and_ipv6(subnet: &mut Subnet) -> Outcome {
    assert_eq!(subnet.node(1).sysfs("/sys/class/net/ib0/mode")?, "datagram");
    ping_both_ways(subnet, subnet.node(1).sysfs("/sys/class/net/ib0/mtu")?.parse()?)?;
    assert_eq!(connected_queue_pairs(subnet)?, 0);
    // The group of all IPv6 nodes holds node2, whose link-local address comes from its GUID.
    subnet.node(1).until("ping -c 1 -W 1 -L ff02::1%ib0 | grep 'from fe80::211:7500:0:20'").map(drop)
}

pub(super) fn ipoib_connected_mode_carries_ipv4_and_ipv6(subnet: &mut Subnet) -> Outcome {
    // IPoIB says both on any adapter.
    subnet.allow_message("ib0: (enabling connected mode|mtu > [0-9]+) will cause multicast packet drops")?;
    let set = |mode: &str, mtu: &str| {
        let script =
            format!("ip link set ib0 down && echo {mode} >/sys/class/net/ib0/mode && ip link set ib0 mtu {mtu} up");
        subnet.nodes().iter().try_for_each(|node| node.sh(&script).map(drop))
    };
    let usual_mtu = subnet.node(1).sysfs("/sys/class/net/ib0/mtu")?;
    set("connected", "65520")?;
    ping_both_ways(subnet, 65520)?;
    assert!(connected_queue_pairs(subnet)? >= 1);
    set("datagram", &usual_mtu)?;
    subnet.await_ipoib()
}

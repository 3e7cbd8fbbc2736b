//! P_Key tables.

use super::port::{Port, SECOND};
use super::watch::Watch;
use crate::{Outcome, Shell, Subnet, Test, field, step_timeout, tests, wait_for_value};

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        a_partition_carries_traffic_for_its_members_only,
        two_limited_members_cannot_talk,
        a_change_to_the_default_key_alone_leaves_the_cache_stale,
    ]
}

/// Gives ports the default key and, at index 1, this one.
fn set_second_key(subnet: &Subnet, watch: &mut Watch, ports: &[Port], key: &str) -> Outcome {
    subnet.ctl_each(ports, &format!("sm set-pkeys PORT 0xffff {key}"))?;
    watch.both(ports, "pkeys/1", key).event(ports, "PKEY_CHANGE").check()
}

fn restore_keys(subnet: &Subnet, watch: &mut Watch) -> Outcome {
    subnet.ctl_each(&SECOND, "sm set-pkeys PORT 0xffff")?;
    watch.event(&SECOND, "PKEY_CHANGE").finish()
}

fn a_partition_carries_traffic_for_its_members_only(subnet: &mut Subnet) -> Outcome {
    const PING: &str = "ping -c 1 -W 1 -s 3000 10.73.24.1";
    subnet.allow_message("child: P_Key 0x8123 is not found")?;
    let mut watch = Watch::start(subnet)?;
    set_second_key(subnet, &mut watch, &SECOND, "0x8123")?;
    subnet.second_ports_talk("--pkey-index 1")?;
    subnet.on_each(|number, node| {
        let add = "ip link add link ib1 name child up type ipoib pkey 0x8123";
        node.check(&format!("{add} && ip address add 10.73.24.{number}/24 dev child"), step_timeout())
    })?;
    subnet.node(2).until(PING)?;

    set_second_key(subnet, &mut watch, &SECOND[..1], "0x8456")?;
    subnet.second_ports_cannot_talk("--pkey-index 1")?;
    assert!(!subnet.node(2).try_sh(PING)?.success(), "a ping reached a port outside the partition");

    set_second_key(subnet, &mut watch, &SECOND[..1], "0x8123")?;
    subnet.node(2).until(PING)?;
    subnet.sh_on_each("ip link delete child")?;
    restore_keys(subnet, &mut watch)
}

fn two_limited_members_cannot_talk(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    set_second_key(subnet, &mut watch, &SECOND, "0x0123")?;
    let [receiver, sender] = SECOND;
    let counts = || -> Outcome<[u64; 5]> {
        let [received, sent] = [receiver.numbers(subnet, "diag_counters")?, sender.numbers(subnet, "diag_counters")?];
        let violations = field(&receiver.port_info(subnet)?, "PkeyViolations")?.parse()?;
        Ok([sent["rc_timeouts"], sent["rc_resends"], received["pkt_drops"], violations, receiver.traps(subnet, 257)?])
    };
    // At first the switch keeps such packets from the receiver.
    let before = counts()?;
    subnet.second_ports_cannot_talk("--pkey-index 1")?;
    assert_eq!(counts()?[3..], before[3..]);

    subnet.ctl_each(&SECOND, "sm set-enforcement --port PORT in")?;
    subnet.await_next_trap_slot()?;
    let before = counts()?;
    subnet.second_ports_cannot_talk("--pkey-index 1")?;
    wait_for_value("the rise of timeouts, resends, drops, violations and traps", [true; 5], || {
        counts().map(|now| std::array::from_fn::<_, 5, _>(|index| now[index] > before[index]))
    })?;
    subnet.ctl_each(&SECOND, "sm set-enforcement --port PORT both")?;

    set_second_key(subnet, &mut watch, &SECOND[..1], "0x8123")?;
    subnet.second_ports_talk("--pkey-index 1")?;
    restore_keys(subnet, &mut watch)
}

/// The driver raises its event only when the chip's keys change, and never gives the chip this one (`add_pkey`).
fn a_change_to_the_default_key_alone_leaves_the_cache_stale(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    subnet.ctl_each(&SECOND, "sm set-pkeys PORT 0x7fff")?;
    watch.sysfs(&SECOND, "pkeys/0", "0x7fff").check()?;
    subnet.second_ports_cannot_talk("")?;

    subnet.ctl_each(&SECOND, "sm reregister PORT")?;
    watch.event(&SECOND, "CLIENT_REREGISTER").check()?;

    subnet.ctl_each(&SECOND, "sm set-pkeys PORT 0x7fff 0x8123")?;
    watch
        .cache(&SECOND, "pkeys/0", "0x7fff")
        .both(&SECOND, "pkeys/1", "0x8123")
        .event(&SECOND, "PKEY_CHANGE")
        .check()?;
    restore_keys(subnet, &mut watch)?;
    subnet.second_ports_talk("")
}

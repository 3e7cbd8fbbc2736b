//! LIDs and GIDs. The kernel reads a port's GIDs again only on ClientReregister.

use super::port::{ALL, Port, SECOND, in_groups};
use super::traffic::{answer, no_answer};
use super::watch::Watch;
use crate::{Outcome, Shell, Subnet, Test, address, assert_contains, field, step_timeout, tests};

const DEFAULT_PREFIX: u64 = 0xfe80 << 48;
const PREFIX: u64 = 0xfec0_0000_0000_7322;

/// For the second ports. Each can start a range of four.
const LIDS: [u16; 2] = [0x120, 0x240];

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        a_new_lid_takes_over_from_the_old,
        an_lmc_gives_a_port_more_lids,
        the_sa_is_found_at_a_new_sm_lid,
        a_new_prefix_reaches_the_cache,
        a_new_prefix_with_no_reregister_leaves_the_cache_stale,
        a_port_that_was_down_learns_a_new_prefix,
        an_alias_guid_reaches_the_cache,
        an_alias_guid_with_no_reregister_leaves_the_cache_stale,
    ]
}

/// Gives the second ports these LIDs, and returns those that they had.
pub fn move_lids(subnet: &Subnet, watch: &mut Watch, lids: [u16; 2]) -> Outcome<[u16; 2]> {
    let old = [SECOND[0].lid(subnet)?, SECOND[1].lid(subnet)?];
    for (port, lid) in SECOND.into_iter().zip(lids) {
        subnet.ctl(&format!("sm set-lid {port} {lid}"))?;
        watch.sysfs(&[port], "lid", &format!("{lid:#x}")).event(&[port], "LID_CHANGE");
    }
    watch.check()?;
    Ok(old)
}

fn assert_answers_at(subnet: &Subnet, port: Port, lid: u16) -> Outcome {
    let node_info = answer(port.other_guest(subnet), "smpquery", &format!("nodeinfo {lid}"))?;
    assert_eq!(field(&node_info, "PortGuid")?, format!("{:#018x}", port.guid(subnet)?));
    Ok(())
}

fn a_new_lid_takes_over_from_the_old(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    let old = move_lids(subnet, &mut watch, LIDS)?;
    for (index, port) in SECOND.into_iter().enumerate() {
        assert_answers_at(subnet, port, LIDS[index])?;
        no_answer(port.other_guest(subnet), "smpquery", &format!("nodeinfo {}", old[index]))?;
    }
    subnet.second_ports_talk("")?;
    subnet.await_second_ipoib()?;
    move_lids(subnet, &mut watch, old)?;
    watch.finish()
}

fn an_lmc_gives_a_port_more_lids(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    let old = move_lids(subnet, &mut watch, LIDS)?;
    subnet.ctl_each(&SECOND, "sm set-lmc --port PORT 2")?;
    watch.both(&SECOND, "lid_mask_count", "2").event(&SECOND, "LID_CHANGE").check()?;
    subnet.second_ports_talk("--path-bits 3")?;
    assert_answers_at(subnet, SECOND[0], LIDS[0] + 1)?;
    no_answer(subnet.node(2), "smpquery", &format!("nodeinfo {}", LIDS[0] + 4))?;

    subnet.ctl_each(&SECOND, "sm set-lmc --port PORT 0")?;
    watch.both(&SECOND, "lid_mask_count", "0").event(&SECOND, "LID_CHANGE").check()?;
    no_answer(subnet.node(2), "smpquery", &format!("nodeinfo {}", LIDS[0] + 1))?;
    move_lids(subnet, &mut watch, old)?;
    watch.finish()
}

fn the_sa_is_found_at_a_new_sm_lid(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    let old = watch.original(SECOND[0], "sm_lid");
    subnet.ctl("sm set-lid switch1:0 0x360")?;
    watch.sysfs(&ALL, "sm_lid", "0x360").event(&ALL, "SM_CHANGE").check()?;
    for node in subnet.nodes() {
        assert_contains(&answer(node, "sminfo", "")?, &format!("sm lid {} ", 0x360));
    }
    no_answer(subnet.node(1), "sminfo", &old)?;

    // For each connection, rdma_cm has the kernel ask the SA for a path.
    let server = subnet.node(1).spawn("exec rping -s -V -C 3")?;
    subnet.node(2).until(&format!("rping -c -v -V -C 3 -a {} | grep rdma-ping-2", address(1)))?;
    server.check(step_timeout())?;

    subnet.ctl(&format!("sm set-lid switch1:0 {old}"))?;
    watch.event(&ALL, "SM_CHANGE").finish()
}

/// Expects what follows a ClientReregister under this prefix: every GID has it, the unused ones too.
fn expect_prefix(watch: &mut Watch, prefix: u64) {
    watch.cache(&ALL, "subnet_prefix", &format!("{prefix:#018x}")).event(&ALL, "CLIENT_REREGISTER");
    for (port, index) in ALL.into_iter().flat_map(|port| (0..5).map(move |index| (port, index))) {
        let name = format!("gids/{index}");
        let gid = watch.original(port, &name).replace(&in_groups(DEFAULT_PREFIX), &in_groups(prefix));
        watch.both(&[port], &name, &gid);
    }
}

fn restore_prefix(subnet: &Subnet, watch: &mut Watch) -> Outcome {
    subnet.ctl(&format!("sm set-prefix {DEFAULT_PREFIX:#x}"))?;
    watch.event(&ALL, "CLIENT_REREGISTER").finish()
}

fn a_new_prefix_reaches_the_cache(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    subnet.ctl(&format!("sm set-prefix {PREFIX:#x}"))?;
    expect_prefix(&mut watch, PREFIX);
    watch.check()?;
    subnet.until_on_each("[[ $(</sys/class/net/ib0/address) = ??:??:??:??:fe:c0:00:00:00:00:73:22:* ]]")?;
    subnet.await_ipoib()?;
    subnet.second_ports_talk("--gid-index 0")?;
    restore_prefix(subnet, &mut watch)
}

fn a_new_prefix_with_no_reregister_leaves_the_cache_stale(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    subnet.ctl(&format!("sm set-prefix {PREFIX:#x} --no-reregister"))?;
    for port in SECOND {
        assert_eq!(field(&port.port_info(subnet)?, "GidPrefix")?, format!("{PREFIX:#018x}"));
    }
    // The driver sends from the new GID, and the peer was told the old one.
    subnet.second_ports_cannot_talk("--gid-index 0")?;
    subnet.second_ports_talk("")?;
    watch.check()?;

    subnet.ctl("sm reregister")?;
    expect_prefix(&mut watch, PREFIX);
    watch.check()?;
    subnet.await_ipoib()?;
    subnet.second_ports_talk("--gid-index 0")?;
    restore_prefix(subnet, &mut watch)
}

fn a_port_that_was_down_learns_a_new_prefix(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    subnet.ctl_each(&SECOND, "link down PORT")?;
    watch.unplugged(&SECOND).check()?;
    subnet.ctl(&format!("sm set-prefix {PREFIX:#x}"))?;
    subnet.ctl_each(&SECOND, "link up PORT")?;
    watch.sysfs(&SECOND, "state", "4: ACTIVE").sysfs(&SECOND, "phys_state", "5: LinkUp");
    watch.cache(&SECOND, "state", "4").event(&SECOND, "PORT_ACTIVE");
    expect_prefix(&mut watch, PREFIX);
    watch.check()?;
    subnet.second_ports_talk("--gid-index 0")?;
    restore_prefix(subnet, &mut watch)
}

fn alias(port: Port) -> u64 {
    0x0011_75aa_0000_0000 + port.node as u64
}

/// Gives each second port its alias, with these further words for `ctl`.
fn set_aliases(subnet: &Subnet, options: &str) -> Outcome {
    SECOND
        .iter()
        .try_for_each(|&port| subnet.ctl(&format!("sm set-guids {port} {:#x} {options}", alias(port))).map(drop))
}

/// Sees the aliases arrive with a ClientReregister, uses them, and takes them away.
fn use_and_remove_aliases(subnet: &Subnet, watch: &mut Watch) -> Outcome {
    for port in SECOND {
        watch.both(&[port], "gids/1", &format!("{}:{}", in_groups(DEFAULT_PREFIX), in_groups(alias(port))));
    }
    watch.event(&SECOND, "CLIENT_REREGISTER").check()?;
    subnet.second_ports_talk("--gid-index 1")?;
    subnet.ctl_each(&SECOND, "sm set-guids PORT")?;
    watch.event(&SECOND, "CLIENT_REREGISTER").finish()
}

fn an_alias_guid_reaches_the_cache(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    set_aliases(subnet, "")?;
    use_and_remove_aliases(subnet, &mut watch)
}

fn an_alias_guid_with_no_reregister_leaves_the_cache_stale(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    set_aliases(subnet, "--no-reregister")?;
    subnet.second_ports_cannot_talk("--gid-index 1")?;
    watch.check()?;
    subnet.ctl_each(&SECOND, "sm reregister PORT")?;
    use_and_remove_aliases(subnet, &mut watch)
}

//! A port's state, and the settings that the kernel does not cache: the MTU and the M_Key.

use super::port::SECOND;
use super::traffic::{answer, no_answer, second_address};
use super::watch::Watch;
use crate::{Outcome, Shell, Subnet, Test, address, assert_contains, field, tests, wait_for_value};

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        the_cached_state_follows_down_and_active_but_not_init_or_armed,
        client_reregister_makes_ipoib_join_again,
        a_smaller_mtu_limits_new_connections,
        an_m_key_shuts_out_all_but_its_holders,
    ]
}

fn the_cached_state_follows_down_and_active_but_not_init_or_armed(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    let lids = [SECOND[0].lid(subnet)?, SECOND[1].lid(subnet)?];
    let each_lid = || SECOND.into_iter().zip(lids).map(|(port, lid)| (port.other_guest(subnet), lid));

    subnet.ctl_each(&SECOND, "link down PORT")?;
    watch.unplugged(&SECOND).check()?;
    each_lid().try_for_each(|(guest, lid)| no_answer(guest, "smpquery", &format!("nodeinfo {lid}")))?;

    // Short of Active, subnet management passes and data does not. A performance query is data.
    subnet.ctl_each(&SECOND, "sm set-state PORT init")?;
    subnet.ctl_each(&SECOND, "link up PORT")?;
    watch.sysfs(&SECOND, "phys_state", "5: LinkUp");
    for (held, in_sysfs, in_port_info) in [("init", "2: INIT", "Initialize"), ("armed", "3: ARMED", "Armed")] {
        subnet.ctl_each(&SECOND, &format!("sm set-state PORT {held}"))?;
        watch.sysfs(&SECOND, "state", in_sysfs).check()?;
        for (guest, lid) in each_lid() {
            let port_info = guest.until(&format!("smpquery portinfo {lid} 2"))?;
            assert_eq!(field(&port_info, "LinkState")?, in_port_info);
            no_answer(guest, "perfquery", &format!("{lid} 2"))?;
        }
    }

    subnet.ctl_each(&SECOND, "sm set-state PORT active")?;
    watch.event(&SECOND, "PORT_ACTIVE").finish()?;
    each_lid().try_for_each(|(guest, lid)| answer(guest, "perfquery", &format!("{lid} 2")).map(drop))?;
    subnet.second_ports_talk("")
}

fn client_reregister_makes_ipoib_join_again(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    for port in SECOND {
        subnet
            .ctl(&format!("fault add count --node {port} --direction out --attribute MCMemberRecord --method Set"))?;
        subnet.ctl(&format!("sm reregister {port}"))?;
        watch.event(&[port], "CLIENT_REREGISTER").check()?;
        wait_for_value("a join", true, || Ok(subnet.first_hits()? > 0))?;
        subnet.ctl("fault clear")?;
    }
    // This forgets the neighbours, and finding them again takes the broadcast group.
    watch.finish()
}

fn a_smaller_mtu_limits_new_connections(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    subnet.ctl_each(&SECOND, "sm set-mtu --port PORT 2048")?;
    watch.check()?;
    for node in subnet.nodes() {
        let mtus = node.sh("ibv_devinfo | grep -o 'active_mtu.*'")?;
        assert_eq!(mtus, "active_mtu:\t\t4096 (5)\nactive_mtu:\t\t2048 (4)\n");
    }
    subnet.second_ports_talk("")?;
    for end in subnet.try_checker(["--port 2 --mtu 4096"; 2], &address(1))? {
        assert_contains(&end.stderr, "the port's MTU is 2048");
    }

    subnet.ctl_each(&SECOND, "sm set-mtu --port PORT 4096")?;
    subnet.second_ports_talk("--mtu 4096")?;
    watch.finish()
}

fn an_m_key_shuts_out_all_but_its_holders(subnet: &mut Subnet) -> Outcome {
    const KEY: &str = "0x00000000c0ffee11";
    let mut watch = Watch::start(subnet)?;
    subnet.await_next_trap_slot()?;
    subnet.ctl_each(&SECOND, &format!("sm set-mkey --port PORT {KEY} --protection 2"))?;
    for port in SECOND {
        let (guest, lid, traps) = (port.other_guest(subnet), port.lid(subnet)?, port.traps(subnet, 256)?);
        no_answer(guest, "smpquery", &format!("portinfo {lid} 2"))?;
        let port_info = answer(guest, "smpquery", &format!("--m_key {KEY} --show_keys portinfo {lid} 2"))?;
        assert_eq!([field(&port_info, "Mkey")?, field(&port_info, "ProtectBits")?], [KEY, "2"]);
        assert_ne!(field(&port_info, "MkeyViolations")?, "0");
        wait_for_value("a trap 256", true, || Ok(port.traps(subnet, 256)? > traps))?;
    }
    watch.check()?;
    subnet.node(2).until(&format!("ping -c 1 -W 1 {}", second_address(1)))?;

    subnet.ctl_each(&SECOND, "sm set-mkey --port PORT 0")?;
    for port in SECOND {
        answer(port.other_guest(subnet), "smpquery", &format!("portinfo {} 2", port.lid(subnet)?))?;
    }
    watch.finish()
}

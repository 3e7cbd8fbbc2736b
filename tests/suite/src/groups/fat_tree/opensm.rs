//! OpenSM on node1: its routing engines, and handover to and from the built-in manager.

use super::known::{Known, layout, named};
use super::routes::{Tables, assert_traffic_follows};
use crate::{Layout, Manager, OpenSm, Outcome, Shell, Subnet, TestEnv, assert_contains, wait_for, wait_for_value};

/// The usual errors and information, and a dump of the tables that it has worked out.
const DUMP_TABLES: &str = "-D 0x43";

/// Waits until the built-in manager is in this state, and both guests look to `master`.
pub(super) fn await_master(subnet: &Subnet, master: &Known, built_in: &str) -> Outcome {
    wait_for_value("the built-in manager", built_in, || Ok(subnet.status()?.managers[0].state.clone()))?;
    for node in subnet.nodes() {
        node.await_sysfs("sm_lid", &format!("{:#x}", master.lid))?;
        node.until(&format!("sminfo | grep 'sm guid {:#x},.*SMINFO_MASTER'", master.guid))?;
    }
    Ok(())
}

/// OpenSM falls back on minhop when an engine refuses a subnet, and then names that here.
fn assert_routes(subnet: &Subnet, opensm: &OpenSm, engine: &str) -> Outcome<Tables> {
    let log = opensm.await_log("SUBNET UP", 1)?;
    let engines = crate::parse::rows(&log, r"(\w+) tables configured on all switches");
    assert!(!engines.is_empty() && engines.iter().all(|used| *used == [engine]), "{log}");
    subnet.await_ipoib()?;
    let dump = format!("{}/opensm-lfts.dump", OpenSm::FOLDER);
    let meant = Tables::parse(&opensm.0.until(&format!("[ $(grep -c 'lids dumped' {dump}) = 6 ] && cat {dump}"))?);
    assert_eq!(Tables::read(subnet)?, meant);
    meant.assert_short_and_spread();
    assert_traffic_follows(subnet, &meant)?;
    opensm.check_log()?;
    Ok(meant)
}

/// OpenSM wins by its lower GUID, routes, and is ended by `signal`, whereupon the built-in manager takes over again.
fn take_over_and_route(subnet: &Subnet, engine: &str, options: &str, signal: &str) -> Outcome<Tables> {
    let opensm = OpenSm::start(subnet.node(1), &format!("{DUMP_TABLES} --routing_engine {engine} {options}"))?;
    await_master(subnet, named("node1"), "standby")?;
    let tables = assert_routes(subnet, &opensm, engine)?;
    opensm.stop(signal)?;
    await_built_in(subnet)?;
    Ok(tables)
}

/// The built-in manager is master, has kept the guests' LIDs, and has them back in its multicast groups.
pub(super) fn await_built_in(subnet: &Subnet) -> Outcome {
    await_master(subnet, named("spine1"), "master")?;
    wait_for("the sweep to end", || Ok(subnet.status()?.managers[0].idle.then_some(())))?;
    assert_eq!([subnet.node(1).sysfs("lid")?, subnet.node(2).sysfs("lid")?], ["0x1", "0x2"]);
    subnet.await_ipoib()
}

pub(super) fn opensm_routes_with_minhop(subnet: &mut Subnet) -> Outcome {
    take_over_and_route(subnet, "minhop", "", "TERM").map(drop)
}

pub(super) fn opensm_routes_with_updn(subnet: &mut Subnet) -> Outcome {
    take_over_and_route(subnet, "updn", "", "TERM").map(drop)
}

pub(super) fn opensm_routes_with_ftree(subnet: &mut Subnet) -> Outcome {
    take_over_and_route(subnet, "ftree", "", "KILL").map(drop)
}

/// The engines may all choose the built-in manager's route between the guests. These tables cannot.
pub(super) fn opensm_routes_by_a_file(subnet: &mut Subnet) -> Outcome {
    let route = |tables: &Tables| tables.route(named("node2"), named("node1"));
    let usual = Tables::read(subnet)?;
    // Each leaf sends to the other spine: its ports 5 and 6 change places with 7 and 8.
    let swap = r#"/^Unicast/ { leaf = /leaf/ } leaf && /^0x/ && $2 > 4 && !/spine/ { $2 = sprintf("%03d", ($2 - 3) % 4 + 5) } 1"#;
    subnet.node(1).sh(&format!(
        "for lid in {{17..22}}; do ibroute $lid; done | grep -E '^(Unicast|0x)' | awk '{swap}' >/tmp/lfts"
    ))?;
    let swapped = take_over_and_route(subnet, "file", "--lfts_file /tmp/lfts", "TERM")?;
    assert_ne!(route(&swapped)[2].0, route(&usual)[2].0);
    // The built-in manager has put its own tables back.
    assert_eq!(Tables::read(subnet)?, usual);
    Ok(())
}

pub(super) fn opensm_and_the_built_in_manager_hand_over_by_priority(subnet: &mut Subnet) -> Outcome {
    let opensm = OpenSm::start(subnet.node(1), "--priority 5")?;
    await_master(subnet, named("node1"), "standby")?;
    opensm.await_log("SUBNET UP", 1)?;

    subnet.ctl("sm set-priority 9")?;
    await_built_in(subnet)?;
    assert_contains(&subnet.node(2).until("sminfo 1 | grep STANDBY")?, "priority 5 state 2");
    subnet.check_data("--op send --max-size 20000")?;

    subnet.ctl("sm set-priority 0")?;
    await_master(subnet, named("node1"), "standby")?;
    opensm.await_log("SUBNET UP", 2)?;
    subnet.await_ipoib()?;
    subnet.check_data("--op send --max-size 20000")?;
    opensm.check_log()?;
    opensm.stop("TERM")?;
    await_built_in(subnet)
}

pub(super) fn opensm_alone_routes_with_each_engine(env: &mut TestEnv) -> Outcome {
    for engine in ["minhop", "updn", "ftree"] {
        let layout = Layout { manager: Manager::OpenSm, ..layout() };
        let mut subnet = Subnet::start(env, layout.plan(env)?, &layout.machines, "with no manager")?;
        subnet.nodes().iter().try_for_each(|node| node.await_sysfs("state", "2: INIT"))?;
        let opensm = OpenSm::start(subnet.node(1), &format!("{DUMP_TABLES} --routing_engine {engine}"))?;
        assert_routes(&subnet, &opensm, engine)?;
        subnet.check_health()?;
    }
    Ok(())
}

//! Two servers with a guest each, joined through a real sshd and `ssh -L`.

use std::ffi::OsString;

use qibemu_lab::{Cache, Server, Signal, Tunnel};
use serde_json::Value;

use crate::{Group, Machine, Outcome, Rig, Shell, Subnet, tests, wait_for_value};

pub fn group() -> Group {
    Group::Separate { name: "cables", tests: tests![rc_traffic_crosses_ssh_and_outlasts_its_death] }
}

fn rc_traffic_crosses_ssh_and_outlasts_its_death(rig: &mut Rig) -> Outcome {
    let mut tunnel = Tunnel::start(&Cache::from_env()?, &rig.log_dir)?;
    tunnel.start_ssh()?;
    let serve = |name, args: &[OsString]| Server::start(&rig.qibemu, 1, args, &rig.log_dir.join(name));
    let own_range = ["--guid-base", "0x0011750001000000"].map(OsString::from);
    let servers = vec![
        serve("near", &["--cable-connect".into(), tunnel.entrance().into()])?,
        serve("far", &[["--cable-listen".into(), tunnel.exit().into()], own_range].concat())?,
    ];
    let mut subnet = Subnet::attach(rig, servers, &[Machine::NEW, Machine::OLD])?;
    carries_checked_traffic(&subnet)?;
    subnet.perftest("ib_write_bw", 65536, 200)?;
    subnet.check_health()?;

    tunnel.kill_ssh();
    is_split(&subnet)?;
    tunnel.start_ssh()?;
    carries_checked_traffic(&subnet)?;
    subnet.check_health()?;

    tunnel.signal_ssh(Signal::SIGSTOP);
    subnet.expect_message("the far end was silent")?;
    subnet.allow_message("did not finish its greeting|has a cable already")?;
    is_split(&subnet)?;
    tunnel.signal_ssh(Signal::SIGCONT);
    carries_checked_traffic(&subnet)?;
    subnet.check_health()
}

/// The value at this place in the status of each server.
fn on_both(subnet: &Subnet, pointer: &str) -> Outcome<Vec<Value>> {
    subnet.servers().iter().map(|server| Ok(server.status()?.pointer(pointer).ok_or(pointer)?.clone())).collect()
}

fn carries_checked_traffic(subnet: &Subnet) -> Outcome {
    wait_for_value("the managers", ["master", "standby"], || on_both(subnet, "/managers/0/state"))?;
    subnet.await_ipoib()?;
    let before = on_both(subnet, "/cables/0/received_packets")?;
    subnet.check_data("--max-size 262144")?;
    for (before, after) in before.iter().zip(on_both(subnet, "/cables/0/received_packets")?) {
        assert!(after.as_u64() > before.as_u64().map(|count| count + 100), "from {before} to {after} packets");
    }
    Ok(())
}

/// Each half goes on as a subnet of its own.
fn is_split(subnet: &Subnet) -> Outcome {
    wait_for_value("the cable's ends", [false; 2], || on_both(subnet, "/cables/0/connected"))?;
    wait_for_value("the managers", ["master"; 2], || on_both(subnet, "/managers/0/state"))?;
    for node in subnet.nodes() {
        node.until("[[ $(ibhosts | wc -l) = 1 && $(ibswitches | wc -l) = 1 ]]")?;
    }
    Ok(())
}

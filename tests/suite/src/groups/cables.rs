//! Two servers with a guest each, joined through a real sshd and `ssh -L`.

use std::path::PathBuf;

use qibemu_control::Status;
use qibemu_lab::{Cache, ServerPlan, Signal, Tunnel};

use crate::{Group, Layout, Machine, Outcome, Subnet, TestEnv, tests, wait_for_value};

pub fn group() -> Group {
    Group::Separate { name: "cables", tests: tests![rc_traffic_crosses_ssh_and_outlasts_its_death] }
}

fn rc_traffic_crosses_ssh_and_outlasts_its_death(env: &mut TestEnv) -> Outcome {
    let mut tunnel = Tunnel::start(&Cache::from_env()?, &env.log_dir)?;
    tunnel.start_ssh()?;
    let server = |args: &[&str], socket: PathBuf| {
        let mut server = ServerPlan::new(&env.qibemu, args);
        server.args.push(socket.into());
        server
    };
    let layout = Layout::of([Machine::NEW, Machine::OLD]);
    let mut plan = layout.plan(env)?;
    plan.servers = vec![
        server(&["--cable-connect"], tunnel.entrance()),
        server(&["--guid-base", "0x0011750001000000", "--cable-listen"], tunnel.exit()),
    ];
    plan.guests[1].adapters = vec![1];
    let mut subnet = Subnet::start(env, plan, &layout.machines, "with cables")?;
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

/// A part of each server's status.
fn on_both<T>(subnet: &Subnet, part: impl Fn(Status) -> T) -> Outcome<Vec<T>> {
    subnet.lab.servers().iter().map(|server| Ok(part(server.status()?))).collect()
}

fn manager_states(subnet: &Subnet) -> Outcome<Vec<String>> {
    on_both(subnet, |status| status.managers[0].state.clone())
}

fn carries_checked_traffic(subnet: &Subnet) -> Outcome {
    wait_for_value("the managers", ["master", "standby"], || manager_states(subnet))?;
    subnet.await_ipoib()?;
    let received = || on_both(subnet, |status| status.cables[0].received_packets);
    let before = received()?;
    subnet.check_data("--max-size 262144")?;
    for (before, after) in before.iter().zip(received()?) {
        assert!(after > before + 100, "from {before} to {after} packets");
    }
    Ok(())
}

/// Each half goes on as a subnet of its own.
fn is_split(subnet: &Subnet) -> Outcome {
    wait_for_value("the cable's ends", [false; 2], || on_both(subnet, |status| status.cables[0].connected))?;
    wait_for_value("the managers", ["master"; 2], || manager_states(subnet))?;
    subnet.until_on_each("[[ $(ibhosts | wc -l) = 1 && $(ibswitches | wc -l) = 1 ]]")
}

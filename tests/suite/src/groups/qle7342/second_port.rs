//! Each port of a QLE7342 has its own state, cable, send DMA engine and counters.

use std::thread;

use super::port::{ALL, FIRST, Port, SECOND};
use super::traffic::{assert_intact, second_address};
use super::watch::Watch;
use crate::{Outcome, Shell, Subnet, Test, address, step_timeout, tests, wait_for_value};

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        checked_data_goes_through_the_second_ports_engine_and_counters,
        both_ports_carry_data_at_once_and_across,
        one_port_reaches_the_other_through_the_switch,
        the_second_port_works_on_while_the_first_is_changed_and_unplugged,
    ]
}

/// What a port has sent, in bytes: by send DMA as the server counts it, and in all as its guest does.
fn sent(subnet: &Subnet, port: Port) -> Outcome<[u64; 2]> {
    let by_dma = subnet.traffic(port.guest(subnet).name(), port.number)?.sdma_bytes;
    Ok([by_dma, 4 * port.counter(subnet, "port_xmit_data")?])
}

fn checked_data_goes_through_the_second_ports_engine_and_counters(subnet: &mut Subnet) -> Outcome {
    const LARGEST: u64 = 1 << 20;
    let before = ALL.iter().map(|&port| sent(subnet, port)).collect::<Outcome<Vec<_>>>()?;
    subnet.check_data(&format!("--port 2 --max-size {LARGEST}"))?;
    for (port, before) in ALL.into_iter().zip(before) {
        for (now, before) in sent(subnet, port)?.into_iter().zip(before) {
            assert_eq!(now - before > LARGEST, port.number == 2, "{port} sent {} bytes", now - before);
        }
    }
    subnet.check_data("--port 2 --transport ud").map(drop)
}

fn both_ports_carry_data_at_once_and_across(subnet: &mut Subnet) -> Outcome {
    let subnet = &*subnet;
    let run = |ports: [u8; 2]| {
        let options = ports.map(|port| format!("--port {port} --tcp-port 1860{} --op write --op read", ports[0]));
        let client = format!("{} --max-size 1048576", options[1]);
        subnet.try_checker([&options[0], &client], &address(1)).map_err(|error| error.to_string())
    };
    let ends = thread::scope(|scope| {
        let other = scope.spawn(|| run([1, 2]));
        [run([2, 1]), other.join().expect("it does not panic")]
    });
    for pair in ends {
        assert_intact(&pair?);
    }
    Ok(())
}

fn one_port_reaches_the_other_through_the_switch(subnet: &mut Subnet) -> Outcome {
    let (node, [before, _]) = (subnet.node(1), sent(subnet, SECOND[0])?);
    let server = node.spawn("exec qibemu-datacheck --port 1")?;
    let client = node.try_sh("exec qibemu-datacheck --port 2 --op write --max-size 65536 127.0.0.1")?;
    assert_intact(&[server.wait(step_timeout())?, client]);
    assert!(sent(subnet, SECOND[0])?[0] > before + 65536);
    Ok(())
}

fn the_second_port_works_on_while_the_first_is_changed_and_unplugged(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    subnet.ctl_each(&FIRST, "sm set-pkeys PORT 0xffff 0x8123")?;
    subnet.ctl_each(&FIRST, "sm set-guids PORT")?;
    watch.both(&FIRST, "pkeys/1", "0x8123").event(&FIRST, "PKEY_CHANGE").event(&FIRST, "CLIENT_REREGISTER").check()?;
    subnet.ctl_each(&FIRST, "sm set-pkeys PORT 0xffff")?;
    watch.both(&FIRST, "pkeys/1", "0x0000").event(&FIRST, "PKEY_CHANGE").check()?;

    // Losing its link halts a port's send DMA, and the driver then disarms that port's buffers.
    let falls = || ALL.iter().map(|port| port.counter(subnet, "link_downed")).collect::<Outcome<Vec<_>>>();
    let (before, moved) = (falls()?, sent(subnet, SECOND[1])?[0]);
    let options = "--port 2 --op write --max-size 1048576 --rounds 2";
    let server = subnet.node(1).spawn(&format!("exec qibemu-datacheck {options}"))?;
    let client = subnet.node(2).spawn(&format!("exec qibemu-datacheck {options} {}", second_address(1)))?;
    wait_for_value("data to flow", true, || Ok(sent(subnet, SECOND[1])?[0] > moved + 4096))?;
    subnet.ctl_each(&FIRST, "link down PORT")?;
    assert_intact(&[server.wait(step_timeout())?, client.wait(step_timeout())?]);
    watch.unplugged(&FIRST).check()?;
    for (port, status) in
        [(FIRST[0], "Initted Present IB_configured"), (SECOND[0], "Initted Present IB_link_up IB_configured")]
    {
        assert_eq!(port.sysfs(subnet, "linkcontrol/status_str")?, status);
    }

    subnet.ctl_each(&FIRST, "link up PORT")?;
    watch.event(&FIRST, "PORT_ACTIVE").finish()?;
    let wanted: Vec<_> = ALL.iter().zip(before).map(|(port, count)| count + u64::from(port.number == 1)).collect();
    assert_eq!(falls()?, wanted, "link_downed");
    Ok(())
}

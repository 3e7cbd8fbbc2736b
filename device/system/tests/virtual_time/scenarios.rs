//! When the steps of a scenario are done.

use std::iter;
use std::time::Duration;

use qibemu_control::{ScenarioFile, ScenarioRequest};
use qibemu_kit::driver::Bus;
use qibemu_kit::driver::registers::SCRATCH;
use qibemu_kit::simulation::Simulation;
use qibemu_mad::Lid;

use crate::ms;

fn states(simulation: &Simulation) -> Vec<String> {
    simulation.scenario(&ScenarioRequest::Status {}).unwrap().steps.into_iter().map(|step| step.state).collect()
}

/// A subnet whose manager has finished, with no driver on either chip.
fn settled() -> Simulation {
    let simulation = Simulation::new();
    simulation.run_for(Duration::from_secs(10));
    simulation
}

#[test]
fn times_count_from_the_start_and_delays_from_the_step_before() {
    let simulation = settled();
    simulation.play("steps = [{ at = '1h', do = 'link down node3' }, { delay = '20ms', do = 'link up node3' }]");
    let is_plugged_after = |span| {
        simulation.run_for(span);
        simulation.system.network.subnet().links().is_plugged(simulation.port("node3"))
    };
    assert_eq!([ms(3_599_999), ms(1), ms(19), ms(1)].map(is_plugged_after), [true, false, false, true]);
}

#[test]
fn steps_follow_states_hits_and_each_other() {
    let simulation = settled();
    simulation.play(
        "steps = [
          { at = '10ms', do = 'link down node3' },
          { do = 'link up node3' },
          { at = '0s', on = { port = 'node3', state = 'down' } },
          { on = { port = 'node3', state = 'active' }, do = 'sm set-lid node3 40' },
          { name = 'seen', do = 'fault add count --qp 9' },
          { on = { fault = 'seen', hits = 3 }, do = 'fault clear seen' },
          { after = 'seen', do = 'send packet --dlid 40 --qp 9 --count 2' },
          { delay = '1m', do = 'send packet --dlid 40 --qp 9' },
        ]",
    );
    simulation.run_for(ms(9));
    assert_eq!(states(&simulation), ["waiting"; 8]);
    simulation.run_for(Duration::from_secs(59));
    assert_eq!(states(&simulation), ["done", "done", "done", "done", "done", "waiting", "done", "waiting"]);
    assert_eq!(simulation.system.network.subnet().port_report(simulation.port("node3")).unwrap().lid, Lid(40));

    let another = ScenarioFile { file: "another".into(), text: "version = 1\nsteps = [{ delay = '1s' }]".into() };
    assert!(simulation.scenario(&ScenarioRequest::Load(another)).is_err_and(|cause| cause.contains("still running")));
    simulation.run_for(Duration::from_secs(10));
    assert!(simulation.system.faults.table().faults().is_empty());
    assert_eq!(states(&simulation), ["done"; 8]);
}

#[test]
fn a_request_to_the_manager_waits_for_its_election() {
    let simulation = Simulation::new();
    simulation.play("steps = [{ do = 'sm set-lid switch1 9' }]");
    simulation.run_for(Duration::from_secs(10));
    assert_eq!(states(&simulation), ["done"]);
    assert_eq!(simulation.system.network.subnet().port_report(simulation.port("switch1")).unwrap().lid, Lid(9));
}

#[test]
fn a_mad_that_nobody_answers_is_waited_for_two_seconds() {
    let simulation = settled();
    simulation.play("steps = [{ do = 'fault add drop' }, { do = 'send mad --attribute NodeInfo --to node3' }]");
    simulation.run_for(ms(1999));
    assert_eq!(states(&simulation), ["done", "running"]);
    simulation.run_for(ms(6));
    assert_eq!(states(&simulation), ["done"; 2]);
}

#[test]
fn a_step_that_a_write_sets_off_is_done_before_the_next_access() {
    let simulation = Simulation::new();
    let [mut a, mut b] = simulation.boot();
    let on = "on = { node = 'node1', register = 'scratch', value = 0x77, count = 2 }";
    simulation.play(&format!("[[step]]\n{on}\ndo = 'fault add drop --first 1'"));
    for (number, value) in (1..).zip([0x77, 0x78, 0x77, 0x77]) {
        a.bus.write(SCRATCH, value);
        a.send_by_pio(&[number; 8]);
    }
    assert_eq!(Vec::from_iter(iter::from_fn(|| Some(b.try_receive()?[0]))), [1, 2, 4]);
}

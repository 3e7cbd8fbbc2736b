//! Saving at any step, and restoring into a new system, changes nothing that follows.

use std::time::Duration;

use proptest::array::uniform2;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use qibemu_kit::driver::registers::{INT_CLEAR, INT_MASK};
use qibemu_kit::driver::{Bus, Driver};
use qibemu_kit::fabric::managed::request;
use qibemu_kit::simulation::Simulation;
use qibemu_mad::link::PortState;
use qibemu_mad::sa::{JoinState, McMemberRecord, NodeRecord, SaMad};
use qibemu_mad::{Datagram, Gid, Lid, Method, PKey};
use qibemu_system::Task;
use qibemu_trace::format::Record;

use crate::{Guest, TX_FLOW_STALL_CNT, payload, send, traffic};

const GROUP: Gid = Gid(0xff12_0001 << 96 | 7);
/// The LID after that of the broadcast group.
const GROUP_LID: Lid = Lid(0xc001);
/// Marks the packets that are sent to the group.
const TO_GROUP: u32 = 0xffff;

/// No step follows one that is polled for: a restore brings the next poll forward, as any wake-up may.
const SCENARIO: &str = "steps = [
  { name = 'data', do = 'fault add count --qp 2' },
  { do = 'fault add drop --qp 2 --rate 0.02' },
  { do = 'fault add delay --qp 2 --rate 0.05 --time 30ms' },
  { do = 'fault add reorder --qp 2 --rate 0.05 --by 3' },
  { do = 'fault add delay --vl 15 --every 3 --time 4ms' },
  { do = 'fault add lost-interrupt --node node2 --rate 0.3' },
  { do = 'fault add receive-overflow --node node1 --qp 2 --rate 0.05' },
  { do = 'fault add symbol-errors --node switch1:1 --period 30ms --rate 0.5' },
  { on = { fault = 'data', hits = 300 }, name = 'stall', do = 'fault add sdma-stall --node node1' },
  { delay = '20ms', do = 'fault clear stall' },
  { on = { node = 'node2', register = 'SendDmaTail_0', count = 5 }, name = 'starve', do = 'fault add credit-starvation --node node2' },
  { delay = '30ms', do = 'fault clear starve' },
  { at = '200ms', do = 'link down node3' },
  { delay = '60ms', do = 'link up node3' },
  { at = '350ms', do = 'sm set-lid node3 40' },
  { at = '400ms', do = 'send mad --to node1 --attribute PortCounters --wait 50ms' },
  { at = '600ms', do = 'fault add flap --node node2 --time 30ms --period 400ms' },
]";

/// What each guest does, and how much time then passes.
#[derive(Clone, Debug)]
struct Step {
    actions: [Action; 2],
    receives: [usize; 2],
    micros: u64,
    /// Whether to restore after the guests' turn, when tasks are due, and after the time has passed.
    restores: [bool; 2],
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Nothing,
    Send(u32),
    SendToGroup,
    Join,
    /// It never acknowledges the table, so the administrator repeats it.
    AskForNodes,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let action = prop_oneof![
        12 => Just(Action::Nothing),
        4 => (1..10_u32).prop_map(Action::Send),
        1 => (60..150_u32).prop_map(Action::Send),
        3 => Just(Action::SendToGroup),
        3 => Just(Action::Join),
        1 => Just(Action::AskForNodes),
    ];
    let step = (uniform2(action), uniform2(0..16_usize), 0..8000_u64, uniform2(prop::bool::weighted(0.06)));
    vec(step.prop_map(|(actions, receives, micros, restores)| Step { actions, receives, micros, restores }), 250)
}

struct Outcome {
    trace: Vec<Record>,
    received: Vec<Vec<u8>>,
    simulation: Simulation,
}

fn run(seed: u32, steps: &[Step], may_restore: bool) -> Outcome {
    let mut simulation = Simulation::new();
    simulation.play(&format!("seed = {seed}\n{SCENARIO}"));
    let mut drivers = simulation.load_drivers().map(|mut driver| {
        driver.enable_receive_interrupt();
        driver.bus.write(INT_MASK, u64::MAX);
        driver.on(())
    });
    let mut received = Vec::new();
    let restore_if =
        |wanted, simulation: Simulation| if wanted && may_restore { simulation.into_restored() } else { simulation };
    for step in steps {
        let (lids, mut indexes) = (drivers.each_ref().map(|driver| driver.lid), 0..);
        drivers = drivers.map(|driver: Driver<()>| {
            let index = indexes.next().unwrap();
            let mut guest = driver.on(simulation.bus(index));
            guest.bus.write(INT_CLEAR, u64::MAX);
            received.extend((0..step.receives[index]).map_while(|_| guest.try_receive()));
            if guest.link_state() == PortState::ACTIVE {
                act(&mut guest, step.actions[index], lids[1 - index]);
            }
            guest.on(())
        });
        simulation = restore_if(step.restores[0], simulation);
        simulation.run_for(Duration::from_micros(step.micros));
        simulation = restore_if(step.restores[1], simulation);
    }
    // A task notes when it last ran, and a restore runs them all.
    for task in [Task::Adapter(0), Task::Adapter(1), Task::Subnet] {
        simulation.system.run(simulation.now(), task);
    }
    Outcome { trace: simulation.trace(), received, simulation }
}

fn act(guest: &mut Guest, action: Action, peer: Lid) {
    match action {
        Action::Send(count) if guest.ring_room() >= count.into() => {
            guest.dlid = peer;
            send(guest, 0..count);
        }
        Action::SendToGroup if guest.can_send_by_pio() => {
            guest.dlid = GROUP_LID;
            guest.send_by_pio(&payload(TO_GROUP));
        }
        Action::Join => {
            let own = Gid::new(Gid::DEFAULT_PREFIX, guest.bus.adapter.identity.guid);
            let member = McMemberRecord::default().with_mgid(GROUP).with_port_gid(own).with_join_state(JoinState(1));
            // With all the components that create a group.
            ask_administrator(guest, request(Method::SET, &member.with_qkey(1).with_pkey(PKey::DEFAULT), 0x1_30c7));
        }
        Action::AskForNodes => ask_administrator(guest, request(Method::GET_TABLE, &NodeRecord::default(), 0)),
        _ => {}
    }
}

fn ask_administrator(guest: &mut Guest, mad: SaMad) {
    if guest.can_send_by_pio() {
        let manager = guest.agent.as_ref().unwrap().port_info().sm_lid();
        // The administrator ignores what looks like a repeat of a request that it is still answering.
        let mad = mad.with_transaction(traffic(guest).pio_packets);
        guest.launch(&Datagram::new(guest.lid, manager, mad.into()).to_packet());
    }
}

/// Without all this, a run would show little.
fn assert_eventful(Outcome { received, simulation, .. }: &Outcome) {
    assert!(received.contains(&payload(TO_GROUP)), "no packet reached the group");
    assert_ne!(simulation.bus(0).read(TX_FLOW_STALL_CNT), 0, "the sender met no back pressure");
    simulation.system.faults.table().faults().iter().for_each(|it| assert_ne!(it.hits(), 0, "{}", it.fault));
    for step in simulation.player.status(&simulation.system.network.topology).steps {
        assert_eq!(step.state, "done", "{}: {:?}", step.command, step.error);
    }
}

#[test]
fn restoring_into_a_new_system_at_any_step_changes_nothing_that_follows() {
    let rng_seed = RngSeed::Fixed(7322);
    let config = Config { cases: 3, rng_seed, failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    let check = |(seed, steps): (u32, Vec<Step>)| {
        let [undisturbed, restored] = [false, true].map(|may_restore| run(seed, &steps, may_restore));
        let difference = undisturbed.trace.iter().zip(&restored.trace).find(|(one, other)| one != other);
        assert_eq!((difference, undisturbed.trace.len()), (None, restored.trace.len()));
        assert!(undisturbed.received == restored.received, "the guests got other data");
        assert!(undisturbed.simulation.save() == restored.simulation.save(), "the final states differ");
        assert_eventful(&undisturbed);
        Ok(())
    };
    TestRunner::new(config).run(&(any::<u32>(), steps()), check).unwrap_or_else(|_| panic!("see the panic above"));
}

#[test]
fn a_system_that_has_run_on_goes_back_and_keeps_nothing_of_what_followed() {
    let simulation = Simulation::new();
    let [mut a, _b] = simulation.boot();
    let saved = simulation.save();
    simulation.play(SCENARIO);
    simulation.run_for(Duration::from_millis(250));
    // The receiver takes none of them, and so stops the sender.
    send(&mut a, 0..200);
    simulation.run_for(Duration::from_millis(1));
    assert!(!a.ring_is_empty());

    simulation.restore(&saved).unwrap();
    assert!(simulation.save() == saved);
    a.send_by_pio(b"data");
    assert!(a.can_send_by_pio(), "the sender is still stopped");
}

//! Three guests that send anything at all into a subnet, and answer its managers with anything.

mod invariants;
pub(crate) mod packets;

use std::task::Waker;
use std::time::Duration;

use qibemu_faults::Table;
use qibemu_kit::fabric::manual::{LEFT, RIGHT};
use qibemu_kit::fabric::{Rig, managed, manual};
use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::{Guid, Lid, PKey, Vl};
use qibemu_manager::Request;
use serde_json::{Value, json};

use self::invariants::{Checker, GUESTS};
use crate::Target;
use crate::input::Input;

/// Packets, MADs, cables, wire faults, requests and time, with no manager, one or two. `invariants.rs` checks it.
#[derive(Default)]
pub struct Subnet;

impl Target for Subnet {
    fn run(&mut self, bytes: &[u8]) {
        let input = &mut Input::new(bytes);
        let mut checker = Checker::new(match input.below(3) {
            0 => {
                let mut rig = manual::active();
                rig.group(LEFT, &[1, 2, 7]);
                rig.group(RIGHT, &[2, 7, 17]);
                rig
            }
            count => Rig::with_agents(managed::TOPOLOGY, &GUESTS, &["left:0", "idle"][..count], false),
        });
        let mut faults = Table::new(0, Waker::noop().clone());
        checker.wait(Duration::from_secs(1));
        while !input.is_empty() {
            act(input, &mut checker, &mut faults);
        }
        checker.rig.subnet.set_faults(checker.rig.now, Vec::new());
        checker.wait(Duration::ZERO);
        checker.check_counts();
    }
}

fn act(input: &mut Input, checker: &mut Checker, faults: &mut Table) {
    let guest = input.below(GUESTS.len());
    match input.below(32) {
        0..20 => checker.send(guest, packets::any(input, guest)),
        20..23 => {
            if let Some(heard) = checker.guests[guest].heard {
                checker.send(guest, packets::reply(input, &heard));
            }
        }
        23 | 24 => {
            let lie = (input.pick(&[0x15, 0x15, 0x11, 0x12, 0x14, 0x16, 0x20]), 92 + input.below(64), input.any());
            checker.guests[guest].lies.push(lie);
        }
        25 => checker.guests[guest].is_silent = input.any(),
        26 => checker.rig.set_cable(input.pick(&["a", "b", "c", "idle:1", "left:8"]), !input.one_in(3)),
        27 | 28 => checker.wait(Duration::from_millis(1 << input.below(16))),
        29 | 30 => {
            let managers: Vec<_> = checker.rig.subnet.managers().map(|(port, _)| port).collect();
            if let Some(&port) = managers.get(guest % 2).or(managers.first()) {
                let Rig { subnet, now, .. } = &mut checker.rig;
                // Any answer will do.
                let _ = subnet.manager_mut(port).expect("it is listed").request(*now, request(input));
            }
        }
        _ => {
            let fault = wire_fault(input);
            checker.has_had_faults = true;
            checker.has_had_copies |= fault["kind"] == "duplicate";
            if input.one_in(4) || faults.faults().len() == 4 {
                faults.clear(None).expect("no name was given");
            }
            let fault = serde_json::from_value(fault).expect("the fault is well formed");
            faults.add(fault, &checker.rig.topology).expect("the fault is valid");
            checker.rig.subnet.set_faults(checker.rig.now, faults.wire_faults());
        }
    }
    checker.settle();
}

fn request(input: &mut Input) -> Request {
    let port = Guid(input.pick(&[0xa0, 0xb0, 0xc0, 0xd0, 0x1000, 0x1100]));
    let (some, small, reregister) = (input.any::<bool>().then_some(port), input.below(17) as u8, input.any());
    let list =
        |input: &mut Input| (0..input.pick(&[0, 1, 2, 8, 33])).map(|it| it + input.mostly(1) / 2).collect::<Vec<_>>();
    match input.below(15) {
        0 => Request::SetLid { port, lid: Lid(input.number() as u16) },
        1 => Request::SetLmc { port: some, lmc: small },
        2 => Request::SetPKeys { port, keys: list(input).iter().map(|&key| PKey(!key as u16)).collect() },
        3 => Request::SetMtu { port: some, mtu: Mtu(small % 5 + 1) },
        4 => Request::SetGuids { port, aliases: list(input).into_iter().map(Guid).collect(), reregister },
        5 => Request::SetState { port, state: input.pick(&[PortState::INIT, PortState::ARMED, PortState::ACTIVE]) },
        6 => Request::SetPrefix { prefix: input.number(), reregister },
        7 => Request::SetMKey { port: some, key: input.number(), protection: small % 4, lease_seconds: small.into() },
        8 => Request::SetSmSl { port: some, sl: small },
        9 => Request::SetSubnetTimeout { port: some, exponent: small * 2 },
        10 => Request::SetSlToVl { port, lanes: list(input).iter().map(|&lane| Vl(lane as u8)).collect() },
        11 => Request::SetVlHighLimit { port, limit: input.any() },
        12 => Request::Reregister { port: some },
        13 => Request::SetPriority { priority: small },
        14 => {
            let enforcement = qibemu_manager::Enforcement { inbound: input.any(), outbound: input.any() };
            Request::SetEnforcement { port: some, enforcement }
        }
        _ => Request::Sweep,
    }
}

fn wire_fault(input: &mut Input) -> Value {
    let mut fault = match input.below(6) {
        0 => json!({"kind": "delay", "time": input.pick(&["1ms", "300ms", "3s"])}),
        1 => json!({"kind": "truncate", "fix-length": input.any::<bool>()}),
        2 => json!({"kind": "wrong-lid", "to": input.pick(&[1, 2, 10, 0xc000]), "source": input.any::<bool>()}),
        _ => json!({"kind": input.pick(&["drop", "duplicate", "reorder", "corrupt", "wrong-pkey", "wrong-qkey"])}),
    };
    fault["every"] = input.within(1..6).into();
    fault["node"] = input.pick(&["a", "c", "left", "right", "idle"]).into();
    fault
}

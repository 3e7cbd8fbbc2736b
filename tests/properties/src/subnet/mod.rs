//! Three guests that send anything at all into a subnet, and answer its managers as they please.

pub(crate) mod packets;
#[path = "../../../../device/fabric/tests/fabric/rig/mod.rs"]
#[allow(dead_code, reason = "the fabric's own tests use the rest")]
mod rig;
mod watch;

use std::task::Waker;
use std::time::Duration;

use qibemu_faults::Table;
use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::{Guid, Lid, PKey, Vl};
use qibemu_manager::Command;
use serde_json::{Value, json};

use self::rig::manual::{LEFT, RIGHT};
use self::rig::{Rig, managed, manual};
use self::watch::{GUESTS, Watch};
use crate::Target;
use crate::input::Input;

/// Packets, MADs, cables, wire faults, orders and time, with no manager, one or two. `watch.rs` has the invariants.
#[derive(Default)]
pub struct Subnet;

impl Target for Subnet {
    fn run(&mut self, bytes: &[u8]) {
        let input = &mut Input::new(bytes);
        let mut watch = Watch::new(match input.below(3) {
            0 => {
                let mut rig = manual::active();
                rig.group(LEFT, &[1, 2, 7]);
                rig.group(RIGHT, &[2, 7, 17]);
                rig
            }
            count => Rig::with_agents(managed::TOPOLOGY, &GUESTS, &["left:0", "idle"][..count], false),
        });
        let mut faults = Table::new(0, Waker::noop().clone());
        watch.wait(Duration::from_secs(1));
        while !input.is_empty() {
            act(input, &mut watch, &mut faults);
        }
        watch.rig.subnet.set_faults(watch.rig.now, &[]);
        watch.wait(Duration::ZERO);
        watch.check_accounts();
    }
}

fn act(input: &mut Input, watch: &mut Watch, faults: &mut Table) {
    let guest = input.below(GUESTS.len());
    match input.below(32) {
        0..20 => watch.send(guest, packets::any(input, guest)),
        20..23 => {
            if let Some(heard) = watch.guests[guest].heard {
                watch.send(guest, packets::reply(input, &heard));
            }
        }
        23 | 24 => {
            let lie = (input.pick(&[0x15, 0x15, 0x11, 0x12, 0x14, 0x16, 0x20]), 92 + input.below(64), input.any());
            watch.guests[guest].lies.push(lie);
        }
        25 => watch.guests[guest].is_silent = input.any(),
        26 => watch.rig.set_cable(input.pick(&["a", "b", "c", "idle:1", "left:8"]), !input.one_in(3)),
        27 | 28 => watch.wait(Duration::from_millis(1 << input.below(15))),
        29 | 30 => {
            let managers: Vec<_> = watch.rig.subnet.managers().map(|(port, _)| port).collect();
            if let Some(&port) = managers.get(guest % 2).or(managers.first()) {
                let Rig { subnet, now, .. } = &mut watch.rig;
                // Any answer will do.
                let _ = subnet.manager_mut(port).expect("it is listed").command(*now, order(input));
            }
        }
        _ => {
            let fault = wire_fault(input);
            watch.has_had_faults = true;
            watch.has_had_copies |= fault["kind"] == "duplicate";
            if input.one_in(4) || faults.faults().len() == 4 {
                faults.clear(None).expect("no name was given");
            }
            let fault = serde_json::from_value(fault).expect("the fault is well formed");
            faults.add(fault, &watch.rig.topology).expect("the fault is sound");
            watch.rig.subnet.set_faults(watch.rig.now, faults.faults());
        }
    }
    watch.settle();
}

fn order(input: &mut Input) -> Command {
    let port = Guid(input.pick(&[0xa0, 0xb0, 0xc0, 0xd0, 0x1000, 0x1100]));
    let (some, small, reregister) = (input.any::<bool>().then_some(port), input.below(17) as u8, input.any());
    let list =
        |input: &mut Input| (0..input.pick(&[0, 1, 2, 8, 33])).map(|it| it + input.mostly(1) / 2).collect::<Vec<_>>();
    match input.below(15) {
        0 => Command::SetLid { port, lid: Lid(input.number() as u16) },
        1 => Command::SetLmc { port: some, lmc: small },
        2 => Command::SetPKeys { port, keys: list(input).iter().map(|&key| PKey(!key as u16)).collect() },
        3 => Command::SetMtu { port: some, mtu: Mtu(small % 5 + 1) },
        4 => Command::SetGuids { port, aliases: list(input).into_iter().map(Guid).collect(), reregister },
        5 => Command::SetState { port, state: input.pick(&[PortState::INIT, PortState::ARMED, PortState::ACTIVE]) },
        6 => Command::SetPrefix { prefix: input.number(), reregister },
        7 => Command::SetMKey { port: some, key: input.number(), protection: small % 4, lease_seconds: small.into() },
        8 => Command::SetSmSl { port: some, sl: small },
        9 => Command::SetSubnetTimeout { port: some, exponent: small * 2 },
        10 => Command::SetSlToVl { port, lanes: list(input).iter().map(|&lane| Vl(lane as u8)).collect() },
        11 => Command::SetVlHighLimit { port, limit: input.any() },
        12 => Command::Reregister { port: some },
        13 => Command::SetPriority { priority: small },
        _ => Command::Sweep,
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

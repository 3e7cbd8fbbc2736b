//! Looks into the chips without their noticing: `ctl read`, and what `qibemu top` shows.

use qibemu_control::{Activity, AdapterActivity, Reading, Readings, Refusal};
use qibemu_regs::{Location, Reg};
use qibemu_system::Network;
use qibemu_trace::format::Hex;
use qibemu_trace::names::{self, Named};

use super::snapshot::Snapshot;
use super::status;
use crate::remote::CableSocket;
use crate::runtime::{Bus, Runtime};

/// More than the largest array has.
const MAX_WORDS: usize = 32_768;

pub(super) fn read(network: &Network<Bus>, node: &str, registers: &[String]) -> Result<Readings, Refusal> {
    let id = network.topology.find_node(node)?;
    let adapter = network.adapter(id).ok_or_else(|| format!("{node} has no chip: it is a switch or a stand-in"))?;
    let mut locations: Vec<Location> = Vec::new();
    for text in registers {
        locations.extend(names::find_name_or_offset(text)?.into_iter().flat_map(Named::locations));
        if locations.len() > MAX_WORDS {
            return Err(format!("one request reads at most {MAX_WORDS} words").into());
        }
    }
    let values: Vec<_> = adapter.inspect(|chip| locations.iter().map(|it| chip.peek(it.offset())).collect());
    let reading = |(at, value): (&Location, u64)| Reading {
        register: at.to_string(),
        offset: Hex(at.offset()),
        value: Hex(value),
    };
    Ok(Readings { registers: locations.iter().zip(values).map(reading).collect() })
}

pub(super) fn activity(runtime: &Runtime, cables: &[CableSocket]) -> Activity {
    let network = &runtime.system.network;
    let snapshot = Snapshot::take(runtime, cables);
    let ports: Vec<_> = network.adapters.iter().map(|it| status::node(&snapshot, it.id).ports).collect();
    drop(snapshot);
    let adapters = network.adapters.iter().zip(ports).map(|(adapter, ports)| {
        let (interrupts, rings) = adapter.inspect(|chip| (chip.peek(Reg::InterruptCnt.info().offset), chip.rings()));
        AdapterActivity { name: adapter.name.clone(), ports, interrupts, rings }
    });
    runtime.recordings.journal.activity(adapters.collect())
}

//! Looks into the chips without their noticing: `ctl read`, and what `qibemu top` shows.

use qibemu_chip::Ring;
use qibemu_trace::names::{self, Named};
use qibemu_trace::format::Hex;
use qibemu_regs::{Location, Reg};
use serde::{Deserialize, Serialize};

use super::moment::Moment;
use super::{PortStatus, Refusal, status};
use crate::network::Network;

/// More than the largest array has.
const MAX_WORDS: usize = 32_768;

/// Registers' values, all from one moment.
#[derive(Serialize, Deserialize)]
pub struct Readings {
    /// In the order in which they were asked for.
    pub registers: Vec<Reading>,
}

/// One 64-bit word.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    /// Its name.
    pub register: String,
    /// Its offset in BAR0.
    pub offset: Hex,
    /// Its value.
    pub value: Hex,
}

/// What the adapters are doing.
#[derive(Default, Serialize, Deserialize)]
pub struct Activity {
    /// The time since the server started.
    pub seconds: f64,
    /// In the order of their sockets.
    pub adapters: Vec<AdapterActivity>,
    /// Since the server started.
    pub drops: Vec<Drops>,
    /// The latest, oldest first.
    pub events: Vec<News>,
}

/// What one adapter is doing.
#[derive(Serialize, Deserialize)]
pub struct AdapterActivity {
    /// Its name.
    pub name: String,
    /// Its ports, as in its status.
    pub ports: Vec<PortStatus>,
    /// The interrupts since its last reset.
    pub interrupts: u64,
    /// The rings that are in use.
    pub rings: Vec<Ring>,
}

/// The packets that one node has dropped for one reason.
#[derive(Serialize, Deserialize)]
pub struct Drops {
    /// The node.
    pub node: String,
    /// As in a trace.
    pub stage: String,
    /// As in a trace.
    pub reason: String,
    /// How many.
    pub packets: u64,
}

/// Something that happened.
#[derive(Serialize, Deserialize)]
pub struct News {
    /// When, since the server started.
    pub seconds: f64,
    /// Where.
    pub node: String,
    /// What, in words for people.
    pub text: String,
}

pub(super) fn read(network: &Network, node: &str, registers: &[String]) -> Result<Readings, Refusal> {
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

pub(super) fn activity(network: &Network) -> Activity {
    let (journal, name) = (&network.recordings.journal, |node| network.topology.node(node).name.clone());
    let ports: Vec<_> = Moment::inspect(network, |moment| {
        network.adapters.iter().map(|it| status::node(moment, it.id).ports).collect()
    });
    let adapters = network.adapters.iter().zip(ports).map(|(adapter, ports)| {
        let (interrupts, rings) = adapter.inspect(|chip| (chip.peek(Reg::InterruptCnt.info().offset), chip.rings()));
        AdapterActivity { name: adapter.name.clone(), ports, interrupts, rings }
    });
    let pages = journal.pages();
    let drops = pages.drops.into_iter().map(|((node, stage, reason), packets)| Drops {
        node: name(node),
        stage: stage.into(),
        reason: reason.into(),
        packets,
    });
    let events =
        pages.news.into_iter().map(|(age, node, text)| News { seconds: age.as_secs_f64(), node: name(node), text });
    Activity {
        seconds: journal.age().as_secs_f64(),
        adapters: adapters.collect(),
        drops: drops.collect(),
        events: events.collect(),
    }
}

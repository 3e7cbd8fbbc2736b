//! Timed samples of a port's traffic (16.1.3.2). A node takes one at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use qibemu_mad::pma::{PortSamplesControl, PortSamplesResult};
use qibemu_mad::{PortNumber, Time};
use serde::{Deserialize, Serialize};

use crate::counters::{Counter, CounterSet, saturated};

/// Ten transfers on a lane at SDR.
const TICK: Duration = Duration::from_nanos(4);
/// What CounterSelect 1, 2 and so on count. These are the mandatory quantities.
const QUANTITIES: [Counter; 5] = [
    Counter::TransmitWords,
    Counter::ReceiveWords,
    Counter::TransmitPackets,
    Counter::ReceivePackets,
    Counter::TransmitWait,
];
/// The code for counters of 32 bits.
const WIDTH_32: u8 = 4;
/// The first five counters can count the mandatory quantities, and there are no others.
const COUNTER_MASKS: u32 = 0o11111_00000;

/// The values of SampleStatus.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Stage {
    #[default]
    Done = 0,
    Waiting = 1,
    Running = 2,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Sample {
    order: PortSamplesControl,
    ports: Vec<PortNumber>,
    stage: Stage,
    /// The counters at the start while it runs, and then how far they have risen.
    counts: [u64; 5],
}

/// The latest sample of any number of nodes, on one schedule. The caller numbers the nodes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Samples {
    latest: BTreeMap<usize, Sample>,
    schedule: BTreeSet<(Time, usize)>,
}

impl Samples {
    pub fn deadline(&self) -> Option<Time> {
        self.schedule.first().map(|&(due, _)| due)
    }

    /// Starts and ends the samples that are due. `counters_of` gives a node's counters, by port number.
    pub fn advance<'a>(&mut self, now: Time, counters_of: impl Fn(usize) -> &'a [CounterSet]) {
        while let Some(&(due, node)) = self.schedule.first().filter(|(due, _)| *due <= now) {
            self.schedule.remove(&(due, node));
            let sample = self.latest.entry(node).or_default();
            let counts = sample.read(counters_of(node));
            if sample.stage == Stage::Waiting {
                (sample.stage, sample.counts) = (Stage::Running, counts);
                self.schedule.insert((now + TICK * sample.order.sample_interval(), node));
            } else {
                sample.stage = Stage::Done;
                sample.counts = std::array::from_fn(|index| counts[index].saturating_sub(sample.counts[index]));
            }
        }
    }

    /// An order is ignored while another is under way. The tag in the answer tells its sender so.
    pub(super) fn order(&mut self, now: Time, node: usize, order: PortSamplesControl, ports: Vec<PortNumber>) {
        let sample = self.latest.entry(node).or_default();
        if sample.stage == Stage::Done {
            *sample = Sample { order, ports, stage: Stage::Waiting, counts: [0; 5] };
            self.schedule.insert((now + TICK * order.sample_start(), node));
        }
    }

    /// The latest order, with its status and what the counters can do.
    pub(super) fn control(&self, node: usize) -> PortSamplesControl {
        let Sample { order, stage, .. } = self.latest.get(&node).cloned().unwrap_or_default();
        order
            .with_sample_status(stage as u8)
            .with_counter_width(WIDTH_32)
            .with_counter_masks(COUNTER_MASKS)
            .with_sample_mechanisms(0)
            .with_vendor_mask(0)
    }

    pub(super) fn result(&self, node: usize) -> PortSamplesResult {
        let Sample { order, stage, counts, .. } = self.latest.get(&node).cloned().unwrap_or_default();
        let counts = counts.map(|count| if stage == Stage::Done { saturated(count, u32::MAX) } else { 0 });
        PortSamplesResult::default()
            .with_tag(order.tag())
            .with_sample_status(stage as u8)
            .with_counter_0(counts[0])
            .with_counter_1(counts[1])
            .with_counter_2(counts[2])
            .with_counter_3(counts[3])
            .with_counter_4(counts[4])
    }
}

impl Sample {
    /// The selected counters, summed over its ports. One that selects no known quantity stays at 0.
    fn read(&self, counters: &[CounterSet]) -> [u64; 5] {
        let order = &self.order;
        let selects = [
            order.counter_select_0(),
            order.counter_select_1(),
            order.counter_select_2(),
            order.counter_select_3(),
            order.counter_select_4(),
        ];
        let sum = |&counter: &Counter| self.ports.iter().map(|port| counters[usize::from(port.0)].get(counter)).sum();
        selects.map(|select| QUANTITIES.get(usize::from(select).wrapping_sub(1)).map_or(0, sum))
    }
}

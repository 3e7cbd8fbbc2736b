//! The performance agent's timed samples.
//!
//! Linux does not pack `struct ib_pma_portsamplescontrol`, so its fields from SampleStart on lie four bytes later than
//! the specification's. These tests use the driver's places, which `ctl` and `perfquery` show under other names.

use std::thread;
use std::time::{Duration, Instant};

use super::card::{Card, Fields, numbers, on_each_card};
use crate::groups::MAD_WORDS;
use crate::{Outcome, Subnet, Test, tests};

const TICK: Duration = Duration::from_nanos(4);
const START_TICKS: u32 = 25;
const TAG: u64 = 0x7322;
const DONE: u64 = 0;
const RUNNING: u64 = 2;

/// Packets received, words received, packets sent, words sent, and the wait for credit: not the attribute's order.
const SELECTS: [u64; 5] = [4, 2, 3, 1, 5];

const PACKETS: u64 = 10;
const PACKET_WORDS: u64 = (32 + 1000) / 4;

pub fn tests() -> Vec<Test<Subnet>> {
    tests![a_sample_counts_what_passes_in_its_interval]
}

fn order(card: &Card, tag: u64, interval: u32) -> Outcome<Fields> {
    let selects = SELECTS.map(|select| format!("{select:04x}")).concat();
    let data = format!("{}{START_TICKS:08x}{interval:08x}{tag:04x}{selects}", "00".repeat(32));
    card.ask(&format!("--attribute PortSamplesControl --method Set --data {data} --field port_select=2"))
}

fn send_packets(card: &Card) -> Outcome {
    card.ctl(&format!("send packet --to NODE:2 --qp 0x7777 --size 1000 --count {PACKETS}")).map(drop)
}

/// Runs one sample to its end. False if the host was too slow to fit the traffic in.
fn take_sample(card: &Card, interval: u32) -> Outcome<bool> {
    let start = Instant::now();
    let accepted = order(card, TAG, interval)?;
    send_packets(card)?;
    let refused = order(card, TAG + 1, interval)?;
    let fitted = start.elapsed() < TICK * interval;
    thread::sleep(TICK * interval);
    if fitted {
        for reply in [accepted, refused] {
            assert_eq!([&reply["counter_select_1"], &reply["sample_status"]], [TAG, RUNNING]);
        }
    }
    Ok(fitted)
}

fn a_sample_counts_what_passes_in_its_interval(subnet: &mut Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        let control = || card.sh("perfquery --Port 2 --smplctl");
        assert_eq!(numbers(&control()?, ["SampleInterval", "Tag", "CounterSelect1"])?, [0; 3]);
        send_packets(card)?;
        let mut interval: u32 = 250_000_000;
        while !take_sample(card, interval)? {
            interval = interval.checked_mul(2).ok_or("no interval was long enough")?;
        }
        send_packets(card)?;

        let text = control()?;
        let expected = [START_TICKS.into(), (interval >> 16).into(), (interval & 0xffff).into(), TAG];
        assert_eq!(numbers(&text, ["SampleInterval", "Tag", "CounterSelect0", "CounterSelect1"])?, expected);
        let selects = ["CounterSelect2", "CounterSelect3", "CounterSelect4", "CounterSelect5", "CounterSelect6"];
        assert_eq!(numbers(&text, selects)?, SELECTS);

        // The refused order and the replies to both fall within the interval.
        let counts = [PACKETS + 1, PACKETS * PACKET_WORDS + MAD_WORDS, 2, 2 * MAD_WORDS, 0];
        let narrow = card.ask("--attribute PortSamplesResult")?;
        let wide = card.ask("--attribute PortSamplesResultExtended")?;
        assert_eq!([&narrow["tag"], &narrow["sample_status"], &wide["tag"]], [TAG, DONE, TAG]);
        for (index, count) in counts.into_iter().enumerate() {
            let name = format!("counter_{index}");
            assert_eq!((&narrow[&name], &wide[&name]), (&count.into(), &format!("{count:#x}").into()), "{name}");
        }
        Ok(())
    })
}

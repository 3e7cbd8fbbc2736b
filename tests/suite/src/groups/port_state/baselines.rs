//! The `z_` fields. The chip's counters are never cleared: a reset notes their values, and later readings subtract those.

use super::card::{Card, on_each_card};
use super::datagrams::multicast_both_ways;
use super::tally::tally_each_card;
use crate::groups::{ERROR_COUNTERS, MAD_WORDS};
use crate::{Outcome, Subnet, Test, tests, wait_for_value};

/// In the order of their bits in PortCountersExtended, each with what one MAD and its reply add to it.
const TRAFFIC: [(&str, u64); 8] = [
    ("port_xmit_data", MAD_WORDS),
    ("port_rcv_data", MAD_WORDS),
    ("port_xmit_packets", 1),
    ("port_rcv_packets", 1),
    ("unicast_xmit_packets", 1),
    ("unicast_rcv_packets", 1),
    ("multicast_xmit_packets", 0),
    ("multicast_rcv_packets", 0),
];

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        each_error_counter_is_reset_alone_and_counts_on,
        each_traffic_counter_is_reset_alone_and_counts_on,
        a_link_that_comes_up_forgets_its_symbol_errors,
    ]
}

fn reset(card: &Card, attribute: &str, select: u16) -> Outcome {
    let fields = format!("--field port_select=2 --field counter_select={select}");
    card.ask(&format!("--attribute {attribute} --method Set {fields}")).map(drop)
}

fn read<T, const N: usize>(card: &Card, counters: [(&str, T); N]) -> Outcome<[u64; N]> {
    let counts = card.counts()?;
    Ok(counters.map(|(name, _)| counts[&format!("2/{name}")]))
}

fn set_in_the_chip(card: &Card, values: [u64; 9]) -> Outcome {
    for ((_, name, _), value) in ERROR_COUNTERS.into_iter().zip(values) {
        card.fault(&format!("set-counter --node NODE:2 --counter {name} --value {value}"))?.clear()?;
    }
    Ok(())
}

fn each_error_counter_is_reset_alone_and_counts_on(subnet: &mut Subnet) -> Outcome {
    const BASE: u64 = 100;
    const RISES: [u64; 9] = [1, 2, 3, 4, 5, 6, 7, 8, 9];
    let errors = ERROR_COUNTERS.map(|(_, name, bit)| (name, bit));
    on_each_card(subnet, |card| {
        set_in_the_chip(card, [BASE; 9])?;
        reset(card, "PortCounters", 0xfff)?;
        set_in_the_chip(card, RISES.map(|rise| BASE + rise))?;
        let mut expected = RISES;
        assert_eq!(read(card, errors)?, expected);
        for (index, (name, bit)) in errors.into_iter().enumerate() {
            reset(card, "PortCounters", 1 << bit)?;
            expected[index] = 0;
            assert_eq!(read(card, errors)?, expected, "after the reset of {name}");
        }
        set_in_the_chip(card, [BASE + 10; 9])?;
        assert_eq!(read(card, errors)?, RISES.map(|rise| 10 - rise));
        reset(card, "PortCounters", 0xfff)
    })
}

fn each_traffic_counter_is_reset_alone_and_counts_on(subnet: &mut Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        multicast_both_ways(card, || Ok(()))?;
        let mut expected = read(card, TRAFFIC)?;
        assert!(!expected.contains(&0), "{expected:?}");
        // PortCounters has the first four too, and shares their baselines.
        let extended = (0..8).map(|index| ("PortCountersExtended", index, index));
        for (attribute, bit, index) in extended.chain((0..4).map(|index| ("PortCounters", 12 + index, index))) {
            reset(card, attribute, 1 << bit)?;
            expected.iter_mut().zip(TRAFFIC).for_each(|(count, (_, exchange))| *count += exchange);
            // The Set arrives before the baseline is taken, and its reply leaves after.
            let (name, exchange) = TRAFFIC[index];
            expected[index] = if name.contains("xmit") { exchange } else { 0 };
            assert_eq!(read(card, TRAFFIC)?, expected, "after the reset of {name} in {attribute}");
        }
        multicast_both_ways(card, || Ok(()))?;
        assert_eq!(read(card, TRAFFIC)?[6..], [1, 1]);
        Ok(())
    })
}

fn a_link_that_comes_up_forgets_its_symbol_errors(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        card.fault("symbol-errors --node NODE:2 --count 7")?.clear()?;
        tally.expect(&[("2/symbol_error", 7)])?;
        card.ctl("link down NODE:2")?;
        card.until("[[ $(<2/state) = *DOWN ]]")?;
        card.ctl("link up NODE:2")?;
        card.until("[[ $(<2/state) = *ACTIVE ]]")?;
        wait_for_value("the symbol errors", 0, || card.read("2/counters/symbol_error"))?;
        card.await_silence()
    })
}

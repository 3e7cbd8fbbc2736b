//! Follows every counter of a card's two ports through a test.
//!
//! A test says how far each step raises which. The other error and diagnostic counters must stand still.

use super::card::{Card, on_each_card};
use crate::parse::{Counts, counts};
use crate::{Outcome, Subnet, wait_for};

pub struct Tally<'card> {
    card: &'card Card<'card>,
    at_start: Counts,
    rises: Counts,
}

/// Runs a test on all cards in parallel, each with a tally that starts with the test.
pub fn tally_each_card(subnet: &Subnet, test: impl Fn(&Card, &mut Tally) -> Outcome + Sync) -> Outcome {
    on_each_card(subnet, |card| test(card, &mut card.tally()?))
}

impl Card<'_> {
    /// The files of `counters` and `diag_counters`, by such keys as `1/rc_acks`.
    pub fn counts(&self) -> Outcome<Counts> {
        let text = self.sh("exec grep '' ?/counters/* ?/diag_counters/*")?;
        counts(&text.replace("diag_counters/", "").replace("counters/", ""))
    }

    pub fn tally(&self) -> Outcome<Tally<'_>> {
        Ok(Tally { card: self, at_start: self.counts()?, rises: Counts::new() })
    }
}

impl Tally<'_> {
    /// Waits until these have risen by exactly so much since the last call.
    pub fn expect(&mut self, rises: &[(&str, u64)]) -> Outcome {
        for &(name, rise) in rises {
            assert!(self.at_start.contains_key(name), "there is no counter {name}");
            *self.rises.entry(name.into()).or_default() += rise;
        }
        let mut seen = Counts::new();
        let wanted = |name: &String| self.rises.get(name).copied().unwrap_or(0);
        let reached = wait_for("the counters to rise", || {
            seen = self.card.counts()?;
            seen.iter_mut().for_each(|(name, count)| *count = count.wrapping_sub(self.at_start[name]));
            seen.retain(|name, rise| self.rises.contains_key(name) || (*rise != 0 && !is_loose(name)));
            if seen.iter().any(|(name, rise)| *rise > wanted(name)) {
                return Err("a counter rose too far".into());
            }
            Ok((seen == self.rises).then_some(()))
        });
        reached.map_err(|error| format!("{error}: expected {:?}, saw {seen:?}", self.rises).into())
    }
}

/// Traffic counts only for a test that names it. Any ACK may overtake its request's send DMA interrupt.
fn is_loose(name: &str) -> bool {
    ["_packets", "_data", "rc_delayed_comp"].iter().any(|end| name.ends_with(end))
}

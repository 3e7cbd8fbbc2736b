//! The pins and the interrupt lines as a value change dump, for PulseView, sigrok and GTKWave.
//!
//! Every signal is one bit wide, since sigrok reads no others.

use std::collections::BTreeMap;
use std::io::{self, Write};

use qibemu_regs::layout::Pins;
use vcd::{TimescaleUnit, Writer};

use super::story::TooLarge;
use crate::format::{Record, What};

/// A dump names its signals first, so all changes wait in memory.
const MAX_CHANGES: usize = 10_000_000;
const MAX_SIGNALS: usize = 4096;
/// The signal with a pulse at the end of each gap in the trace.
const LOST: &str = "records_lost";

/// Takes records, and then writes the dump.
#[derive(Default)]
pub struct Waves {
    /// By name, an index into `levels`.
    signals: BTreeMap<String, usize>,
    /// Each signal's first level and its latest.
    levels: Vec<[bool; 2]>,
    /// The microsecond, the signal and its level.
    changes: Vec<(u64, usize, bool)>,
    /// The microsecond of the last change.
    now: u64,
    lost: u64,
}

impl Waves {
    pub fn add(&mut self, Record { ns, node, what, .. }: &Record) -> Result<(), TooLarge> {
        let plain = |it: char| if it.is_ascii_alphanumeric() { it } else { '_' };
        let node: Option<String> = node.as_ref().map(|node| node.chars().take(64).map(plain).collect());
        match (what, node) {
            (What::Pins { levels }, Some(node)) => {
                self.advance(*ns);
                for pin in Pins::FIELDS {
                    self.set(format!("{node}_{}", pin.name), true, pin.extract(levels.0) == 1);
                }
            }
            (What::Intx { asserted, .. }, Some(node)) => {
                self.advance(*ns);
                self.set(format!("{node}_INTx"), false, *asserted);
            }
            (What::Msix { vector, .. }, Some(node)) => self.pulse(*ns, &format!("{node}_MSIX{vector}")),
            (What::Lost { count, .. }, _) => {
                self.lost = self.lost.saturating_add(*count);
                self.pulse(*ns, LOST);
            }
            _ => {}
        }
        match (self.changes.len() > MAX_CHANGES, self.levels.len() > MAX_SIGNALS) {
            (true, _) => Err(TooLarge { limit: MAX_CHANGES, what: "edges" }),
            (_, true) => Err(TooLarge { limit: MAX_SIGNALS, what: "signals" }),
            _ => Ok(()),
        }
    }

    /// Whether no record had anything to draw.
    pub fn is_empty(&self) -> bool {
        self.signals.keys().all(|name| name == LOST)
    }

    /// An event with no duration is drawn as the shortest pulse.
    fn pulse(&mut self, ns: u64, name: &str) {
        for level in [true, false] {
            self.advance(ns);
            self.set(name.into(), false, level);
        }
    }

    /// Each record gets a microsecond of its own, or a decoder could not tell their order.
    fn advance(&mut self, ns: u64) {
        self.now = (ns / 1000).max(self.now + 1);
    }

    fn set(&mut self, name: String, initial: bool, level: bool) {
        let signal = *self.signals.entry(name).or_insert_with(|| {
            self.levels.push([initial; 2]);
            self.levels.len() - 1
        });
        if std::mem::replace(&mut self.levels[signal][1], level) != level {
            self.changes.push((self.now, signal, level));
        }
    }

    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut dump = Writer::new(out);
        if self.lost > 0 {
            dump.comment(&format!("The trace lacks {} records. {LOST} has a pulse after each gap.", self.lost))?;
        }
        dump.timescale(1, TimescaleUnit::US)?;
        dump.add_module("qibemu")?;
        let mut codes = BTreeMap::new();
        for (name, &signal) in &self.signals {
            codes.insert(signal, dump.add_wire(1, name)?);
        }
        dump.upscope()?;
        dump.enddefinitions()?;
        let initial = self.levels.iter().enumerate().map(|(signal, [first, _])| (0, signal, *first));
        let mut written = None;
        for (time, signal, level) in initial.chain(self.changes.iter().copied()) {
            if written.replace(time) != Some(time) {
                dump.timestamp(time)?;
            }
            dump.change_scalar(codes[&signal], level)?;
        }
        // A reader shows a level only up to the last time.
        dump.timestamp(self.now + 1)?;
        dump.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dump_holds_ten_million_edges() {
        let mut waves = Waves { changes: vec![(0, 0, false); 9_999_999], ..Waves::default() };
        let mut intx = |asserted| {
            let what = What::Intx { asserted, causes: Default::default() };
            waves.add(&Record { ns: 0, node: Some("a".into()), port: None, what }).map_err(|error| error.to_string())
        };
        assert_eq!(intx(true), Ok(()));
        assert!(intx(false).unwrap_err().contains("at most 10000000 edges"));
    }
}

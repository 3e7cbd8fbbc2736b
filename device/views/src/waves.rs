//! The pins and the interrupt lines as a value change dump, for PulseView, sigrok and GTKWave.
//!
//! Every signal is one bit wide, since sigrok reads no others.

use std::collections::BTreeMap;
use std::io::{self, Write};

use qibemu_events::trace::{Record, What};
use qibemu_regs::layout::Pins;
use vcd::{TimescaleUnit, Writer};

use crate::TooLarge;

/// A dump names its signals first, so all changes wait in memory.
const MAX_CHANGES: usize = 10_000_000;
const MAX_SIGNALS: usize = 4096;

/// Takes records, and then writes the dump.
#[derive(Default)]
pub struct Waves {
    /// By name, a place in `levels`.
    signals: BTreeMap<String, usize>,
    /// Each signal's first level and its latest.
    levels: Vec<[bool; 2]>,
    /// The microsecond, the signal and its level.
    changes: Vec<(u64, usize, bool)>,
    /// The microsecond of the last change.
    now: u64,
}

impl Waves {
    /// Takes the next record.
    pub fn add(&mut self, Record { ns, node, what, .. }: &Record) -> Result<(), TooLarge> {
        let Some(node) = node else { return Ok(()) };
        let is_plain = |it: char| it.is_ascii_alphanumeric();
        let node: String = node.chars().take(64).map(|it| if is_plain(it) { it } else { '_' }).collect();
        match what {
            What::Pins { levels } => {
                self.tick(*ns);
                for pin in Pins::FIELDS {
                    self.set(format!("{node}_{}", pin.name), true, pin.extract(levels.0) == 1);
                }
            }
            What::Intx { asserted, .. } => {
                self.tick(*ns);
                self.set(format!("{node}_INTx"), false, *asserted);
            }
            // A message has no length, so it is drawn as the shortest pulse.
            What::Msix { vector, .. } => {
                for level in [true, false] {
                    self.tick(*ns);
                    self.set(format!("{node}_MSIX{vector}"), false, level);
                }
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
        self.levels.is_empty()
    }

    /// Each record gets a microsecond of its own, or a decoder could not tell their order.
    fn tick(&mut self, ns: u64) {
        self.now = (ns / 1000).max(self.now + 1);
    }

    fn set(&mut self, name: String, at_rest: bool, level: bool) {
        let signal = *self.signals.entry(name).or_insert_with(|| {
            self.levels.push([at_rest; 2]);
            self.levels.len() - 1
        });
        if std::mem::replace(&mut self.levels[signal][1], level) != level {
            self.changes.push((self.now, signal, level));
        }
    }

    /// Writes the dump.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut dump = Writer::new(out);
        dump.timescale(1, TimescaleUnit::US)?;
        dump.add_module("qibemu")?;
        let mut codes = BTreeMap::new();
        for (name, &signal) in &self.signals {
            codes.insert(signal, dump.add_wire(1, name)?);
        }
        dump.upscope()?;
        dump.enddefinitions()?;
        let at_rest = self.levels.iter().enumerate().map(|(signal, [first, _])| (0, signal, *first));
        let mut written = None;
        for (time, signal, level) in at_rest.chain(self.changes.iter().copied()) {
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

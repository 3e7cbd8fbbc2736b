//! Chooses the data lane that sends next, by the two weighted tables of InfiniBand 7.6.9.2.
//!
//! Each table is served round robin, and an entry keeps the turn until it has used its weight or its lane has
//! nothing to send. The low table is served when the high one has nothing, or has sent `HighPriorityLimit` in a row.

use qibemu_mad::Vl;
use qibemu_regs::layout::VlWeight;
use qibemu_regs::{Location, Port, Reg};
use serde::{Deserialize, Serialize};

use crate::registers::RegisterFile;

const WEIGHT_BYTES: usize = 64;
const LIMIT_BYTES: usize = 4096;
const NO_LIMIT: u8 = 255;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Arbiter {
    high: Turn,
    low: Turn,
    /// What the high table has sent since the low one last had its turn.
    high_bytes: usize,
}

/// Whether a lane ever gets a turn.
pub(super) fn serves(regs: &RegisterFile, port: Port, lane: Vl) -> bool {
    let tables = [Reg::HighPriority, Reg::LowPriority].into_iter();
    let mut entries = tables.flat_map(|table| (0..table.info().words).map(move |index| table.of(port).at(index)));
    entries.any(|at| VlWeight(regs[at]).vl() == lane.0 && VlWeight(regs[at]).weight() != 0)
}

impl Arbiter {
    /// `next_bytes` gives the size of the oldest packet that waits on a lane.
    pub fn choose(&mut self, regs: &RegisterFile, port: Port, next_bytes: impl Fn(Vl) -> Option<usize>) -> Option<Vl> {
        let (high, low) = (Reg::HighPriority.of(port), Reg::LowPriority.of(port));
        let limit = regs[Reg::HighPriorityLimit.of(port)].to_le_bytes()[0];
        if limit != NO_LIMIT && self.high_bytes > usize::from(limit) * LIMIT_BYTES {
            self.high_bytes = 0;
            if let Some((lane, _)) = self.low.take(regs, low, &next_bytes) {
                return Some(lane);
            }
        }
        if let Some((lane, bytes)) = self.high.take(regs, high, &next_bytes) {
            self.high_bytes = self.high_bytes.saturating_add(bytes);
            return Some(lane);
        }
        self.high_bytes = 0;
        self.low.take(regs, low, &next_bytes).map(|(lane, _)| lane)
    }
}

/// The entry of a table that has the turn.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Turn {
    entry: u16,
    used_weight: usize,
}

impl Turn {
    /// A table with nothing to send keeps its position.
    fn take(
        &mut self,
        regs: &RegisterFile,
        table: Location,
        next_bytes: impl Fn(Vl) -> Option<usize>,
    ) -> Option<(Vl, usize)> {
        let entries = table.reg().info().words;
        let later = (1..=entries).map(|step| Self { entry: (self.entry + step) % entries, used_weight: 0 });
        let (turn, lane, bytes) = [*self].into_iter().chain(later).find_map(|turn| {
            let entry = VlWeight(regs[table.at(turn.entry)]);
            let bytes = next_bytes(Vl(entry.vl())).filter(|_| turn.used_weight < entry.weight().into())?;
            Some((turn, Vl(entry.vl()), bytes))
        })?;
        *self = Self { used_weight: turn.used_weight + bytes.div_ceil(WEIGHT_BYTES), ..turn };
        Some((lane, bytes))
    }
}

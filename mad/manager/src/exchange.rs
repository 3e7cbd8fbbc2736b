//! The manager's SMPs that have no answer yet: their queue, their retries and their timeouts.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use qibemu_mad::Time;
use serde::{Deserialize, Serialize};

use crate::smp::{SmpKind, SmpRequest};
use crate::view::PortKey;

/// The requests that may be under way and not yet overdue. VL15 has no flow control.
const WINDOW: usize = 256;
/// The waits after a request is first sent, 8 s in all. After the first it is overdue, and nothing waits for it.
const WAITS: [Duration; 6] = [ms(250), ms(750), ms(1000), ms(2000), ms(2000), ms(2000)];
/// A slow guest carries out each copy of a Set, so one is repeated only after this many waits.
const WAITS_BEFORE_SECOND_SET: usize = 3;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Entry {
    /// Its transaction and the end of its present wait, once it has been sent.
    sent: Option<(u64, Time)>,
    waits_over: usize,
    copies: u8,
    /// It was asked for again after it had been sent, so the answer may be too old.
    again: bool,
}

/// A request to put on the wire.
pub struct Attempt {
    pub request: SmpRequest,
    pub transaction: u64,
    /// How many copies have gone before.
    pub earlier: u8,
}

/// Holds each request at most once, so no flood of traps makes it grow past the size of the subnet.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Exchange {
    entries: BTreeMap<SmpRequest, Entry>,
    unsent: VecDeque<SmpRequest>,
    repeats: VecDeque<u64>,
    by_transaction: BTreeMap<u64, SmpRequest>,
    timers: BTreeSet<(Time, u64)>,
    transactions: u64,
    in_window: usize,
    /// Of those that are not overdue: the ones that a sweep waits for, and the ones that an answer to a join does.
    holding_sweep: usize,
    holding_joins: usize,
}

impl Exchange {
    pub fn ask(&mut self, at: PortKey, kind: SmpKind) {
        let request = SmpRequest { at, kind };
        if let Some(entry) = self.entries.get_mut(&request) {
            entry.again = entry.sent.is_some();
        } else {
            self.entries.insert(request, Entry::default());
            self.unsent.push_back(request);
            self.holding_sweep += usize::from(kind.holds_sweep());
            self.holding_joins += usize::from(kind.holds_joins());
        }
    }

    /// Asks, unless the same request is still open.
    pub fn poll(&mut self, at: PortKey, kind: SmpKind) {
        if !self.entries.contains_key(&SmpRequest { at, kind }) {
            self.ask(at, kind);
        }
    }

    pub fn next_attempt(&mut self, now: Time) -> Option<Attempt> {
        while let Some(transaction) = self.repeats.pop_front() {
            let Some(&request) = self.by_transaction.get(&transaction) else { continue };
            let entry = self.entries.get_mut(&request)?;
            entry.copies += 1;
            return Some(Attempt { request, transaction, earlier: entry.copies - 1 });
        }
        while self.in_window < WINDOW {
            let request = self.unsent.pop_front()?;
            let Some(entry) = self.entries.get_mut(&request).filter(|entry| entry.sent.is_none()) else { continue };
            self.transactions += 1;
            let (transaction, due) = (self.transactions, now + WAITS[0]);
            (entry.sent, entry.copies) = (Some((transaction, due)), 1);
            self.by_transaction.insert(transaction, request);
            self.timers.insert((due, transaction));
            self.in_window += 1;
            return Some(Attempt { request, transaction, earlier: 0 });
        }
        None
    }

    pub fn request_of(&self, transaction: u64) -> Option<SmpRequest> {
        self.by_transaction.get(&transaction).copied()
    }

    pub fn answered(&mut self, request: SmpRequest) {
        let again = self.entries.get(&request).is_some_and(|entry| entry.again);
        self.abandon(request);
        if again {
            self.ask(request.at, request.kind);
        }
    }

    pub fn abandon_port(&mut self, at: PortKey) {
        let requests: Vec<_> = self.open_at(at).map(|kind| SmpRequest { at, kind }).collect();
        requests.into_iter().for_each(|request| self.abandon(request));
    }

    /// Transactions go on counting, so that a late answer matches no new request.
    pub fn abandon_all(&mut self) {
        *self = Self { transactions: self.transactions, ..Self::default() };
    }

    /// Runs the timers up to the next request whose last wait has ended, and abandons that.
    pub fn next_lost(&mut self, now: Time) -> Option<SmpRequest> {
        while let Some(&(_, transaction)) = self.timers.first().filter(|(due, _)| *due <= now) {
            let request = self.by_transaction[&transaction];
            let entry = self.entries.get_mut(&request)?;
            let Some(&wait) = WAITS.get(entry.waits_over + 1) else {
                self.abandon(request);
                return Some(request);
            };
            entry.waits_over += 1;
            entry.sent = Some((transaction, now + wait));
            let waits_over = entry.waits_over;
            self.timers.pop_first();
            self.timers.insert((now + wait, transaction));
            if waits_over == 1 {
                self.in_window -= 1;
                self.release(request.kind);
            }
            if !request.kind.is_set() || waits_over >= WAITS_BEFORE_SECOND_SET {
                self.repeats.push_back(transaction);
            }
        }
        None
    }

    pub fn deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Whether a sweep may take its next step.
    pub fn is_settled(&self) -> bool {
        self.holding_sweep == 0
    }

    pub fn has_multicast_under_way(&self) -> bool {
        self.holding_joins > 0
    }

    /// Whether an answer that tells of this port's own settings is still to come.
    pub fn is_busy(&self, at: PortKey) -> bool {
        self.open_at(at).any(SmpKind::concerns_port)
    }

    pub fn is_open(&self, request: SmpRequest) -> bool {
        self.entries.contains_key(&request)
    }

    pub fn open(&self) -> impl Iterator<Item = SmpRequest> {
        self.entries.keys().copied()
    }

    fn open_at(&self, at: PortKey) -> impl Iterator<Item = SmpKind> {
        let from_there = self.entries.range(SmpRequest { at, kind: SmpKind::FIRST }..).map(|(request, _)| request);
        from_there.take_while(move |request| request.at == at).map(|request| request.kind)
    }

    pub fn abandon(&mut self, request: SmpRequest) {
        let Some(entry) = self.entries.remove(&request) else { return };
        if let Some((transaction, due)) = entry.sent {
            self.by_transaction.remove(&transaction);
            self.timers.remove(&(due, transaction));
            self.in_window -= usize::from(entry.waits_over == 0);
        }
        if entry.waits_over == 0 {
            self.release(request.kind);
        }
    }

    fn release(&mut self, kind: SmpKind) {
        self.holding_sweep -= usize::from(kind.holds_sweep());
        self.holding_joins -= usize::from(kind.holds_joins());
    }
}

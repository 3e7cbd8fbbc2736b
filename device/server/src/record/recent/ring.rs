//! The latest items of one sort, and the excerpt of a trace that such rings add up to.

use std::collections::VecDeque;
use std::fmt::Display;

use qibemu_control::HostTime;
use qibemu_trace::format::What;

use crate::record::trace::Entry;

/// It takes its memory at the start, and then lets the oldest item go for each new one.
#[derive(Clone)]
pub(super) struct Ring<T> {
    items: VecDeque<(HostTime, T)>,
    size: usize,
    pushed_out: u64,
}

impl<T> Ring<T> {
    pub fn new(size: usize) -> Self {
        Self { items: VecDeque::with_capacity(size), size, pushed_out: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, at: HostTime, item: T) {
        if self.items.len() == self.size {
            self.items.pop_front();
            self.pushed_out += 1;
        }
        self.items.push_back((at, item));
    }

    /// Adds the items, after a record of how many `of` their sort have gone.
    pub fn add_to(&self, excerpt: &mut Excerpt, of: impl Display, entry: impl Fn(&T) -> Entry) {
        if let Some(&(at, _)) = self.items.front().filter(|_| self.pushed_out > 0) {
            let what = What::Lost { count: self.pushed_out, of: Some(format!("earlier {of}")) };
            excerpt.0.push((at, Entry { node: None, port: None, what }));
        }
        excerpt.0.extend(self.items.iter().map(|(at, item)| (*at, entry(item))));
    }
}

/// Records with their times, in no order yet.
#[derive(Default)]
pub(crate) struct Excerpt(Vec<(HostTime, Entry)>);

impl Excerpt {
    /// How many records it holds, and how many it says are missing.
    pub fn counts(&self) -> (u64, u64) {
        self.0.iter().fold((0, 0), |(held, lost), (_, entry)| match entry.what {
            What::Lost { count, .. } => (held, count.saturating_add(lost)),
            _ => (held + 1, lost),
        })
    }

    pub(in crate::record) fn in_order(mut self) -> Vec<(HostTime, Entry)> {
        // A packet may be received with the very time at which it was sent.
        self.0.sort_by_key(|(at, entry)| (*at, matches!(entry.what, What::Receive { .. })));
        self.0
    }
}

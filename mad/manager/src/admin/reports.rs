//! The Reports on their way to one queue pair. Each is sent again until it is answered, a few times at most.

use std::collections::VecDeque;
use std::time::Duration;

use qibemu_mad::sa::{Components, ReportedNotice, SaMad};
use qibemu_mad::{Datagram, Method, Time};
use serde::{Deserialize, Serialize};

use super::query::reply;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RETRIES: u8 = 4;
/// The Reports that may await their answers. srp_daemon has 10 receive buffers.
const WINDOW: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Report {
    transaction: u64,
    notice: ReportedNotice,
    copies: u8,
    /// Set from when a copy is sent until its answer is overdue.
    answer_due: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reports {
    /// The addresses of every Report.
    envelope: Datagram,
    /// Only the first [`WINDOW`] have been sent.
    queue: VecDeque<Report>,
}

impl Reports {
    pub fn to_sender_of(request: &Datagram) -> Self {
        Self { envelope: reply(request, SaMad::default()), queue: VecDeque::new() }
    }

    /// A subscriber that renews its subscription may have another P_Key or service level by now.
    pub fn readdress(&mut self, request: &Datagram) {
        self.envelope = Self::to_sender_of(request).envelope;
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn push(&mut self, transaction: u64, notice: ReportedNotice) {
        self.queue.push_back(Report { transaction, notice, copies: 0, answer_due: None });
    }

    pub fn acknowledge(&mut self, transaction: u64) {
        let index = self.queue.iter().take(WINDOW).position(|report| report.transaction == transaction);
        index.and_then(|index| self.queue.remove(index));
    }

    pub fn poll_transmit(&mut self, now: Time) -> Option<Datagram> {
        let report = self.queue.iter_mut().take(WINDOW).find(|report| report.answer_due.is_none())?;
        report.copies += 1;
        report.answer_due = Some(now + ANSWER_TIMEOUT);
        let mut datagram = self.envelope;
        let mad = SaMad::request(Method::REPORT, &report.notice, Components(0));
        datagram.mad = mad.with_transaction(report.transaction).into();
        Some(datagram)
    }

    pub fn advance(&mut self, now: Time) {
        for index in (0..self.queue.len().min(WINDOW)).rev() {
            let report = &mut self.queue[index];
            if report.answer_due.take_if(|due| now >= *due).is_some() && report.copies > MAX_RETRIES {
                self.queue.remove(index);
            }
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.queue.iter().take(WINDOW).filter_map(|report| report.answer_due).min()
    }
}

//! A port's traffic counters, and the timed sample of them that the performance agent offers.

use std::time::Duration;

use qibemu_mad::{Packet, Time};
use qibemu_regs::{Port, Reg};
use serde::{Deserialize, Serialize};

use crate::step::Step;

const TICK_NANOSECONDS: u64 = 4;

const SAMPLE_COUNTERS: [Reg; 5] =
    [Reg::PsRcvDataCount, Reg::PsRcvPktsCount, Reg::PsXmitDataCount, Reg::PsXmitPktsCount, Reg::PsXmitWaitCount];

/// Each phase but the last has the time at which it ends.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Sample {
    Waiting(Time),
    Running(Time),
    Done,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Counters {
    port: Port,
    sample: Sample,
}

impl Counters {
    pub fn new(port: Port) -> Self {
        Self { port, sample: Sample::Done }
    }

    #[inline]
    pub fn sent(&mut self, step: &mut Step, packet: &Packet) {
        self.advance(step);
        self.count(step, Reg::TxDataPktCnt, Reg::PsXmitPktsCount, 1);
        self.count(step, Reg::TxDwordCnt, Reg::PsXmitDataCount, packet.words());
    }

    #[inline]
    pub fn received(&mut self, step: &mut Step, packet: &Packet) {
        self.advance(step);
        self.count(step, Reg::RxDataPktCnt, Reg::PsRcvPktsCount, 1);
        self.count(step, Reg::RxDwordCnt, Reg::PsRcvDataCount, packet.words());
    }

    pub fn waited_for_credit(&mut self, step: &mut Step, wait: Duration) {
        step.count(Reg::TxFlowStallCnt.of(self.port), 1);
        let ticks = wait.as_nanos() / u128::from(TICK_NANOSECONDS);
        self.advance(step);
        self.sample(step, Reg::PsXmitWaitCount, ticks.try_into().unwrap_or(usize::MAX));
    }

    /// Follows a write to `PSStart`.
    pub fn start_sample(&mut self, step: &mut Step) {
        for counter in SAMPLE_COUNTERS {
            step.regs[counter.of(self.port)] = 0;
        }
        self.enter(step, Sample::Waiting(step.now + self.ticks(step, Reg::PsStart)));
        self.advance(step);
    }

    pub fn deadline(&self) -> Option<Time> {
        match self.sample {
            Sample::Waiting(until) | Sample::Running(until) => Some(until),
            Sample::Done => None,
        }
    }

    /// Called before counting too, so that a late timer does not move the sample's start or end.
    #[inline]
    pub fn advance(&mut self, step: &mut Step) {
        if self.deadline().is_some_and(|until| until <= step.now) {
            self.end_phases(step);
        }
    }

    #[cold]
    fn end_phases(&mut self, step: &mut Step) {
        if let Sample::Waiting(until) = self.sample
            && until <= step.now
        {
            self.enter(step, Sample::Running(until + self.ticks(step, Reg::PsInterval)));
        }
        if matches!(self.sample, Sample::Running(until) if until <= step.now) {
            self.enter(step, Sample::Done);
        }
    }

    fn enter(&mut self, step: &mut Step, sample: Sample) {
        self.sample = sample;
        step.regs[Reg::PsStat.of(self.port)] = match sample {
            Sample::Done => 0,
            Sample::Waiting(_) => 1,
            Sample::Running(_) => 2,
        };
    }

    /// The time that a register's low 32 bits give in ticks.
    fn ticks(&self, step: &Step, reg: Reg) -> Duration {
        Duration::from_nanos((step.regs[reg.of(self.port)] & u64::from(u32::MAX)) * TICK_NANOSECONDS)
    }

    #[inline(always)]
    fn count(&self, step: &mut Step, total: Reg, sampled: Reg, amount: usize) {
        step.count(total.of(self.port), amount);
        self.sample(step, sampled, amount);
    }

    /// Sample counters have 32 bits, and stop at the top rather than wrap.
    #[inline(always)]
    fn sample(&self, step: &mut Step, counter: Reg, amount: usize) {
        if let Sample::Running(_) = self.sample {
            let room = u64::from(u32::MAX).saturating_sub(step.regs[counter.of(self.port)]);
            step.count(counter.of(self.port), amount.min(room.try_into().unwrap_or(usize::MAX)));
        }
    }
}

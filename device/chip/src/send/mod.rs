//! The send path of one port.
//!
//! ```text
//! stores --> send buffers (pio.rs) --------+--> launch queue (arbiter.rs) --> checks.rs --> the link
//! doorbell --> descriptor ring (sdma.rs) --+
//! ```
//!
//! A packet stays in its buffer or ring until the link pulls it, which is how credits work.
//! Only while the arbiter is on does send DMA fetch ahead, so that there are packets to choose among.

mod arbiter;
mod checks;
mod launched;
mod pio;
mod sdma;
mod spacing;

use std::collections::VecDeque;

use qibemu_mad::Vl;
use qibemu_mad::link::PortState;
use qibemu_regs::format::Pbc;
use qibemu_regs::layout::{Control, PortSendCtrl, TxeStatus};
use qibemu_regs::{Port, Reg, SendBuffer};
use qibemu_trace::{Event, SendDrop};
use serde::{Deserialize, Serialize};

use self::arbiter::Arbiter;
use self::launched::Launched;
pub(crate) use self::pio::SendBuffers;
use self::sdma::Sdma;
pub(crate) use self::spacing::Spacing;
use crate::fault::{Fault, Occasion};
use crate::registers::RegisterFile;
use crate::step::Step;

/// The virtual lanes on which the link can take a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    All,
    /// Only VL15, as when the data lanes have no credit.
    Management,
}

/// A packet in the launch queue.
#[derive(Clone, Serialize, Deserialize)]
enum Queued {
    InBuffer(SendBuffer, Pbc),
    Fetched(Launched),
}

impl Queued {
    fn pbc(&self) -> Pbc {
        match *self {
            Self::InBuffer(_, pbc) | Self::Fetched(Launched { pbc, .. }) => pbc,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sender {
    port: Port,
    /// Oldest first.
    queue: VecDeque<Queued>,
    arbiter: Arbiter,
    pub sdma: Sdma,
    /// The packets that never left.
    pub dropped: u64,
}

impl Sender {
    pub fn new(port: Port) -> Self {
        Self { port, queue: VecDeque::new(), arbiter: Arbiter::default(), sdma: Sdma::new(port), dropped: 0 }
    }

    pub fn launch(&mut self, step: &mut Step, buffers: &mut SendBuffers, buffer: SendBuffer, pbc: Pbc) {
        self.queue.push_back(Queued::InBuffer(buffer, pbc));
        self.drain_if_asked(step, buffers);
    }

    /// Takes a disarmed buffer out of the queue, if it is there.
    pub fn withdraw(&mut self, step: &mut Step, buffers: &mut SendBuffers, buffer: SendBuffer) {
        let position = self.queue.iter().position(|it| matches!(*it, Queued::InBuffer(queued, _) if queued == buffer));
        if let Some(launched) = position.and_then(|position| self.dequeue(step, buffers, position)) {
            self.discard(step, &launched, SendDrop::Disarmed);
        }
    }

    /// Follows a write to the port's `SendCtrl`, which held `before`.
    pub fn control_written(&mut self, step: &mut Step, buffers: &mut SendBuffers, before: PortSendCtrl) {
        self.sdma.control_written(step, before);
        self.drain_if_asked(step, buffers);
    }

    #[inline]
    pub fn has_output(&self, regs: &RegisterFile, lanes: Lanes) -> bool {
        let may_leave = |pbc: Pbc| {
            pbc.vl15()
                || lanes == Lanes::All && (!self.arbitrates(regs) || arbiter::serves(regs, self.port, Vl(pbc.vl())))
        };
        (self.queue.iter().map(Queued::pbc).any(may_leave) || lanes == Lanes::All && self.can_fetch(regs))
            && PortSendCtrl(regs[Reg::PortSendCtrl.of(self.port)]).enabled()
            && !Control(regs[Reg::Control]).frozen()
    }

    /// The next packet. `None` if it was dropped, or only fetched ahead. Call it only while [`Self::has_output`] holds.
    #[inline]
    pub fn pull(&mut self, step: &mut Step, buffers: &mut SendBuffers, state: PortState) -> Option<Launched> {
        let launched = self.next_packet(step, buffers)?;
        if let Err(reason) = checks::check(step.regs, self.port, state, &launched) {
            self.discard(step, &launched, reason);
        } else if let Some(Fault::SendError(error)) = step.strike(Occasion::Sending(self.port, &launched.packet)) {
            checks::record_injected(step, self.port, launched.source, error);
            self.report_drop(step, &launched, SendDrop::Injected);
        } else {
            return Some(launched);
        }
        None
    }

    /// VL15 overtakes the data lanes. With no arbiter, send buffers go in launch order, and before send DMA.
    #[inline]
    fn next_packet(&mut self, step: &mut Step, buffers: &mut SendBuffers) -> Option<Launched> {
        let position = if let Some(management) = self.queue.iter().position(|it| it.pbc().vl15()) {
            management
        } else if !self.arbitrates(step.regs) {
            if self.queue.is_empty() {
                return self.sdma.fetch_packet(step);
            }
            0
        } else if self.can_fetch(step.regs) {
            self.queue.extend(self.sdma.fetch_packet(step).map(Queued::Fetched));
            self.drain_if_asked(step, buffers);
            return None;
        } else {
            let oldest = |lane: Vl| self.queue.iter().position(|it| it.pbc().vl() == lane.0);
            let bytes = |lane| Some(usize::from(self.queue[oldest(lane)?].pbc().words()) * 4);
            oldest(self.arbiter.choose(step.regs, self.port, bytes)?)?
        };
        self.dequeue(step, buffers, position)
    }

    fn arbitrates(&self, regs: &RegisterFile) -> bool {
        PortSendCtrl(regs[Reg::PortSendCtrl.of(self.port)]).vl_arbitration()
    }

    /// Send DMA fetches ahead one packet for each send buffer that the driver gave it, and at least one.
    #[inline]
    fn can_fetch(&self, regs: &RegisterFile) -> bool {
        let mask = Reg::SendDmaBufMask;
        let given = || -> usize {
            (0..mask.info().words).map(|word| regs[mask.of(self.port).at(word)].count_ones() as usize).sum()
        };
        let fetched = || self.queue.iter().filter(|it| matches!(it, Queued::Fetched(_))).count();
        self.sdma.has_work(regs) && (self.queue.is_empty() || fetched() < given().max(1))
    }

    fn dequeue(&mut self, step: &mut Step, buffers: &mut SendBuffers, position: usize) -> Option<Launched> {
        let entry = self.queue.remove(position)?;
        self.update_status(step);
        Some(match entry {
            Queued::InBuffer(buffer, _) => buffers.take(step, buffer),
            Queued::Fetched(launched) => launched,
        })
    }

    fn drain_if_asked(&mut self, step: &mut Step, buffers: &mut SendBuffers) {
        while checks::is_draining(step.regs, self.port)
            && let Some(launched) = self.dequeue(step, buffers, 0)
        {
            self.discard(step, &launched, SendDrop::Drained);
        }
        self.update_status(step);
    }

    fn discard(&mut self, step: &mut Step, launched: &Launched, reason: SendDrop) {
        checks::record(step, self.port, launched.source, reason);
        self.report_drop(step, launched, reason);
    }

    fn report_drop(&mut self, step: &mut Step, launched: &Launched, reason: SendDrop) {
        self.dropped += 1;
        step.report(Event::Dropped { port: self.port, reason: reason.into(), packet: &launched.packet });
    }

    fn update_status(&self, step: &mut Step) {
        let mut status = TxeStatus(Reg::TxeStatus.info().reset);
        for pbc in self.queue.iter().map(Queued::pbc) {
            if pbc.vl15() {
                status.set_vl15_empty(false);
            } else {
                status.set_data_lanes_empty(status.data_lanes_empty() & !(1 << pbc.vl()));
            }
        }
        step.regs[Reg::TxeStatus.of(self.port)] = status.0;
    }
}

//! The send path of one port.
//!
//! ```text
//! stores --> send buffers (pio.rs) --> launch queues --+--> checks.rs --> the link
//! doorbell --> descriptor ring (sdma.rs) --------------+
//! ```
//!
//! Nothing is pushed: a packet stays in its buffer or ring until the link pulls it, which is how credits work.

mod assembly;
mod checks;
mod pio;
mod sdma;

use std::collections::VecDeque;

use qibemu_events::{Event, SendDrop, SendPath};
use qibemu_mad::Packet;
use qibemu_mad::link::PortState;
use qibemu_regs::format::Pbc;
use qibemu_regs::layout::{Control, PortSendCtrl, TxeStatus};
use qibemu_regs::{Port, Reg, SendBuffer};

pub(crate) use self::pio::SendBuffers;
use self::sdma::Sdma;
use crate::registers::RegisterFile;
use crate::step::Step;
use crate::{Fault, Occasion};

/// The virtual lanes on which the link can take a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    /// Any.
    All,
    /// Only VL15, as when the data lanes have no credit.
    Management,
}

/// A packet as a driver hands it over.
pub(crate) struct Launched {
    pub pbc: Pbc,
    pub packet: Packet,
    pub source: Source,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Pio(SendBuffer),
    Sdma,
}

impl Launched {
    /// Splits what a send buffer holds: a whole PBC at `start`, and then the packet.
    fn new(image: Vec<u8>, start: usize, source: Source) -> Self {
        Self { pbc: pbc_of(&image[start..]), packet: Packet::from_buffer(image, start + Pbc::SIZE), source }
    }

    pub fn path(&self) -> SendPath {
        match self.source {
            Source::Pio(_) => SendPath::Pio,
            Source::Sdma => SendPath::Sdma,
        }
    }
}

/// The PBC at the start of a send buffer's contents, or 0 if they are shorter.
fn pbc_of(image: &[u8]) -> Pbc {
    Pbc(image.first_chunk().copied().map_or(0, u64::from_le_bytes))
}

pub(crate) struct Sender {
    port: Port,
    /// Launched send buffers, oldest first.
    queue: VecDeque<(SendBuffer, Pbc)>,
    pub sdma: Sdma,
    /// The packets that never left.
    pub dropped: u64,
}

impl Sender {
    pub fn new(port: Port) -> Self {
        Self { port, queue: VecDeque::new(), sdma: Sdma::new(port), dropped: 0 }
    }

    pub fn launch(&mut self, step: &mut Step, buffers: &mut SendBuffers, buffer: SendBuffer, pbc: Pbc) {
        self.queue.push_back((buffer, pbc));
        self.drain_if_asked(step, buffers);
    }

    /// Takes a disarmed buffer out of the queue, if it is there.
    pub fn withdraw(&mut self, step: &mut Step, buffers: &mut SendBuffers, buffer: SendBuffer) {
        let position = self.queue.iter().position(|&(queued, _)| queued == buffer);
        if let Some(launched) = position.and_then(|position| self.dequeue(step, buffers, position)) {
            self.discard(step, &launched, SendDrop::Disarmed);
        }
    }

    /// Follows a write to the port's `SendCtrl`, which held `before`.
    pub fn control_written(&mut self, step: &mut Step, buffers: &mut SendBuffers, before: PortSendCtrl) {
        self.sdma.control_written(step, before);
        self.drain_if_asked(step, buffers);
    }

    pub fn has_output(&self, regs: &RegisterFile, lanes: Lanes) -> bool {
        (self.next_in_queue(lanes).is_some() || lanes == Lanes::All && self.sdma.has_work(regs))
            && PortSendCtrl(regs[Reg::PortSendCtrl.of(self.port)]).enabled()
            && !Control(regs[Reg::Control]).frozen()
    }

    /// Takes one packet and returns it if it passes the checks. Send buffers go before send DMA.
    pub fn pull(
        &mut self,
        step: &mut Step,
        buffers: &mut SendBuffers,
        state: PortState,
        lanes: Lanes,
    ) -> Option<Launched> {
        if !self.has_output(step.regs, lanes) {
            return None;
        }
        let launched = match self.next_in_queue(lanes) {
            Some(position) => self.dequeue(step, buffers, position),
            None => self.sdma.fetch_packet(step),
        }?;
        if let Err(reason) = checks::check(step.regs, self.port, state, &launched) {
            self.discard(step, &launched, reason);
        } else if let Some(Fault::SendError(error)) = step.strike(Occasion::Sending(self.port, &launched.packet)) {
            checks::record_injected(step, self.port, launched.source, error);
            self.lose(step, &launched, SendDrop::Injected);
        } else {
            return Some(launched);
        }
        None
    }

    /// VL15 overtakes the data lanes, which keep their launch order.
    fn next_in_queue(&self, lanes: Lanes) -> Option<usize> {
        let data = (lanes == Lanes::All && !self.queue.is_empty()).then_some(0);
        self.queue.iter().position(|(_, pbc)| pbc.vl15()).or(data)
    }

    fn dequeue(&mut self, step: &mut Step, buffers: &mut SendBuffers, position: usize) -> Option<Launched> {
        let (buffer, _) = self.queue.remove(position)?;
        self.show_queue(step);
        Some(buffers.take(step, buffer))
    }

    fn drain_if_asked(&mut self, step: &mut Step, buffers: &mut SendBuffers) {
        while checks::is_draining(step.regs, self.port)
            && let Some(launched) = self.dequeue(step, buffers, 0)
        {
            self.discard(step, &launched, SendDrop::Drained);
        }
        self.show_queue(step);
    }

    fn discard(&mut self, step: &mut Step, launched: &Launched, reason: SendDrop) {
        checks::record(step, self.port, launched.source, reason);
        self.lose(step, launched, reason);
    }

    fn lose(&mut self, step: &mut Step, launched: &Launched, reason: SendDrop) {
        self.dropped += 1;
        step.report(Event::Dropped { port: self.port, reason: reason.into(), packet: &launched.packet });
    }

    fn show_queue(&self, step: &mut Step) {
        let mut status = TxeStatus(Reg::TxeStatus.info().reset);
        for (_, pbc) in &self.queue {
            if pbc.vl15() {
                status.set_vl15_empty(false);
            } else {
                status.set_data_lanes_empty(status.data_lanes_empty() & !(1 << pbc.vl()));
            }
        }
        step.regs[Reg::TxeStatus.of(self.port)] = status.0;
    }
}

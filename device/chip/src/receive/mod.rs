//! The receive path: a packet is checked and steered to a context (`checks.rs`), whose queues take it (`context.rs`).
//! A packet for a user context may name a buffer of its own instead (`expected.rs`).

mod checks;
mod context;
mod expected;

use qibemu_mad::link::PortState;
use qibemu_mad::{Packet, Time};
use qibemu_regs::layout::{DeviceErrors, PortRcvCtrl, RcvCtrl};
use qibemu_regs::{Context, Port, Reg};
use qibemu_trace::{Event, Mistake, Passage, ReceiveDrop};
use serde::{Deserialize, Serialize};

pub(crate) use self::context::Delivery;
use self::context::Queues;
pub(crate) use self::expected::flow_written;
use crate::board::Board;
use crate::fault::Occasion;
use crate::registers::RegisterFile;
use crate::ring::Ring;
use crate::step::Step;

/// What to do with a data packet that its context has no room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    /// Refuse it, as a link with no credit would. The caller offers it again later.
    Wait,
    /// Lose it, with the chip's errors and counters.
    Overflow,
}

/// The packet was not taken, and nothing has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NoRoom;

/// The receive contexts, which the ports share.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Receiver(Vec<Queues>);

impl Default for Receiver {
    fn default() -> Self {
        Self(Context::all().map(Queues::new).collect())
    }
}

impl Receiver {
    /// Returns `None` unless the packet was delivered whole.
    #[inline]
    pub fn receive(
        &mut self,
        step: &mut Step,
        port: Port,
        state: PortState,
        packet: &Packet,
        when_full: WhenFull,
    ) -> Result<Option<Delivery>, NoRoom> {
        let outcome = match checks::admit(step.regs, port, state, packet) {
            Ok(admitted) => {
                let queues = &mut self.0[admitted.context.index()];
                // A program that stops reading must not hold up the kernel's packets, unless the driver allows that.
                let holds = || RcvCtrl(step.regs[Reg::RcvCtrl]).hold_when_full() & 1 << admitted.context.number() != 0;
                let may_wait = !packet.is_management() && (admitted.kdeth.is_none() || holds());
                if when_full == WhenFull::Wait && may_wait && queues.is_nearly_full(step) {
                    return Err(NoRoom);
                }
                let fault = step.strike(Occasion::Receiving(port, packet));
                queues.deliver(step, packet, &admitted, fault).map(|delivery| (admitted.context, delivery))
            }
            Err(reason) => Err(reason),
        };
        match outcome {
            Ok((context, _)) => step.report_packet(port, Passage::Received(context), packet),
            Err(reason) => {
                checks::record(step, port, reason);
                if packet.is_management() && matches!(reason, ReceiveDrop::HeaderQueueFull | ReceiveDrop::EagerFull) {
                    step.count(Reg::RxVl15DroppedPktCnt.of(port), 1);
                }
                step.report(Event::Dropped { port, reason: reason.into(), packet });
            }
        }
        Ok(outcome.ok().map(|(_, delivery)| delivery))
    }

    pub fn queues(&mut self, context: Context) -> &mut Queues {
        &mut self.0[context.index()]
    }

    /// Follows a write to `RcvCtrl`.
    pub fn control_written(&mut self, step: &mut Step) {
        let halvings = RcvCtrl(step.regs[Reg::RcvCtrl]).context_config().min(2);
        step.regs[Reg::RcvEgrCnt] = Reg::RcvEgrCnt.info().reset >> halvings;
        self.0.iter_mut().for_each(|queues| queues.consider_interrupt(step));
    }

    /// Follows a write to a port's `RcvCtrl`, which held `before`.
    pub fn port_control_written(&mut self, step: &mut Step, port: Port, before: PortRcvCtrl) {
        let enabled = Port::ALL.map(|port| PortRcvCtrl(step.regs[Reg::PortRcvCtrl.of(port)]).contexts());
        let rose = enabled[port.index()] & !before.contexts();
        let fell = before.contexts() & !enabled[port.index()];
        let those_in = |mask: u32| Context::all().filter(move |context| mask & 1 << context.number() != 0);
        those_in(fell).for_each(|context| self.queues(context).stop(step));
        for context in those_in(rose) {
            self.queues(context).restart(step);
            if step.board.has(Port::Two) && enabled[0] & enabled[1] & 1 << context.number() != 0 {
                step.raise_device_error(DeviceErrors::CONTEXT_SHARED);
                step.mistake(Mistake::ContextShared(context));
            }
        }
    }

    pub fn rings(&self, regs: &RegisterFile, board: Board) -> impl Iterator<Item = Ring> {
        let of_port = |&port: &Port| PortRcvCtrl(regs[Reg::PortRcvCtrl.of(port)]).contexts();
        let enabled = board.ports().iter().map(of_port).fold(0, |all, some| all | some);
        let in_use = self.0.iter().enumerate().filter(move |(number, _)| enabled & 1 << number != 0);
        in_use.flat_map(move |(_, queues)| queues.rings(regs)).flatten()
    }

    pub fn deadline(&self) -> Option<Time> {
        self.0.iter().filter_map(|queues| queues.interrupt_at).min()
    }

    pub fn advance(&mut self, step: &mut Step) {
        self.0.iter_mut().for_each(|queues| queues.advance(step));
    }
}

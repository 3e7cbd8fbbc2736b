//! The chip's functional blocks, with the state that no register shows.

use std::collections::BTreeSet;

use qibemu_regs::{Port, Reg};
use qibemu_trace::Event;
use serde::{Deserialize, Serialize};

use crate::board::{Identity, Wiring};
use crate::fault::Injection;
use crate::interrupts;
use crate::port::PortEngines;
use crate::receive::Receiver;
use crate::registers::RegisterFile;
use crate::send::{SendBuffers, Spacing};
use crate::step::Step;

/// They reach the registers, the host and all else that they share through a [`Step`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Engines {
    pub wiring: Wiring,
    pub buffers: SendBuffers,
    pub spacing: Spacing,
    pub receiver: Receiver,
    pub ports: [PortEngines; 2],
    /// What has been reported as not modelled: the register at this offset, or its field that starts at this bit.
    pub noticed: BTreeSet<(u64, Option<u8>)>,
}

impl Engines {
    pub fn new(identity: Identity, regs: &mut RegisterFile) -> Self {
        let mut wiring = Wiring::new(identity);
        wiring.strap(regs);
        Self {
            wiring,
            buffers: SendBuffers::default(),
            spacing: Spacing::default(),
            receiver: Receiver::default(),
            ports: Port::ALL.map(PortEngines::new),
            noticed: BTreeSet::new(),
        }
    }

    /// Resets all but configuration space and the board.
    pub fn reset(&mut self, step: &mut Step) {
        step.report(Event::Reset);
        step.regs.reset();
        step.interrupts.reset();
        self.wiring.strap(step.regs);
        self.buffers = SendBuffers::default();
        self.spacing = Spacing::default();
        self.receiver = Receiver::default();
        self.ports.iter_mut().for_each(|port| port.reset(step));
    }

    pub fn inject(&mut self, step: &mut Step, injection: Injection) {
        match injection {
            Injection::ParityError(unit, port) => step.regs[Reg::HwErrStatus] |= unit.parity_error(port).0,
            Injection::SpuriousInterrupt(vector) => interrupts::send_spurious(step, vector),
            Injection::RepeatInterrupts => step.interrupts.acknowledge(step.regs, 0),
            Injection::ResumeSdma(port) => self.ports[port.index()].sender.sdma.stalled = false,
            Injection::ErrorRecovery(port) => self.ports[port.index()].link.recover(step),
            Injection::SymbolErrors(port, count) => step.count(Reg::SymbolErrCnt.of(port), count as usize),
            Injection::SetCounter(counter, value) => step.regs[counter] = value,
            Injection::PullModule(port) => self.wiring.seat_module(step.regs, port, false),
            Injection::InsertModule(port) => self.wiring.seat_module(step.regs, port, true),
        }
    }
}

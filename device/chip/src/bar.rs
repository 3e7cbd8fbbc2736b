//! Accesses to BAR0: cut into words, stored by the register table's rules, and handed to the engine concerned.

use std::ops::Range;

use qibemu_regs::layout::{AhbAccess, AhbTransaction, Control, DeviceErrors, IbcCtrlA};
use qibemu_regs::layout::{PortRcvCtrl, PortSendCtrl, SendCtrl, SendDmaLenGen};
use qibemu_regs::{BAR0_SIZE, Context, Fidelity, Location, Port, Reg, SendBuffer, Target};
use qibemu_trace::{Direction, Event, Mistake};

use crate::defect::{Defect, STUCK_BIT};
use crate::engines::Engines;
use crate::registers::Store;
use crate::send::SendBuffers;
use crate::step::Step;
use crate::{interrupts, receive, serdes};

const WORD_BYTES: usize = 8;

/// The part of an access that falls in one 64-bit word.
struct Piece {
    offset: u64,
    /// Its bytes within the access.
    data: Range<usize>,
    /// Its bytes within the word.
    word: Range<usize>,
}

/// Cuts an access at word boundaries. Whatever lies past the BAR is one last piece.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = Piece> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let offset = offset.saturating_add(done as u64);
        let first = usize::from(offset.to_le_bytes()[0]) % WORD_BYTES;
        let size = if offset < BAR0_SIZE { (WORD_BYTES - first).min(length - done) } else { length - done };
        done += size;
        (size != 0).then_some(Piece { offset, data: done - size..done, word: first..first + size })
    })
}

impl Piece {
    /// `bytes` at this piece's position in an otherwise zero word.
    fn place(&self, bytes: &[u8]) -> u64 {
        let mut word = [0; WORD_BYTES];
        word[self.word.clone()].copy_from_slice(&bytes[..self.word.len()]);
        u64::from_le_bytes(word)
    }
}

impl Engines {
    pub fn read_bar(&mut self, step: &mut Step, offset: u64, data: &mut [u8]) {
        data.fill(0);
        self.spacing.read();
        for piece in pieces(offset, data.len()) {
            let (direction, offset, bytes) = (Direction::Read, piece.offset, &mut data[piece.data.clone()]);
            let Some(target) = Target::at(offset) else {
                step.mistake(Mistake::NoRegister { direction, offset });
                continue;
            };
            // Send buffers are write-only, and read 0.
            if let Target::Register(location) = target {
                if let (Reg::PsStat, Some(port)) = (location.reg(), location.port()) {
                    self.ports[port.index()].counters.advance(step);
                }
                bytes.copy_from_slice(&step.regs[location].to_le_bytes()[piece.word.clone()]);
                self.notice_use(step, location);
                if let (Reg::IbcStatusA, Some(port)) = (location.reg(), location.port()) {
                    self.ports[port.index()].link.status_read(step.now);
                }
            }
            step.report(Event::Access { direction, target, offset, size: bytes.len(), value: piece.place(bytes) });
        }
    }

    pub fn write_bar(&mut self, step: &mut Step, offset: u64, data: &[u8]) {
        for piece in pieces(offset, data.len()) {
            let (direction, offset, bytes) = (Direction::Write, piece.offset, &data[piece.data.clone()]);
            let Some(target) = Target::at(offset) else {
                step.mistake(Mistake::NoRegister { direction, offset });
                continue;
            };
            let store = Store { value: piece.place(bytes), covered: piece.place(&[0xff; WORD_BYTES]) };
            step.report(Event::Access { direction, target, offset, size: bytes.len(), value: store.value });
            self.spacing.written(step, target, store.covered);
            match target {
                Target::Register(location) => self.write_register(step, location, store),
                Target::SendBuffer(buffer, offset) => {
                    if let Some(pbc) = self.buffers.store(step, buffer, offset, bytes) {
                        self.ports[pbc.port().index()].sender.launch(step, &mut self.buffers, buffer, pbc);
                    }
                }
            }
        }
    }

    fn write_register(&mut self, step: &mut Step, location: Location, store: Store) {
        let stuck = if step.has(Defect::StuckDataBit) { STUCK_BIT & store.covered } else { 0 };
        let (before, store) = (step.regs[location], Store { value: store.value | stuck, ..store });
        match step.regs.store(location, store) {
            Ok(()) => {}
            // PSM writes this read-only register as a delay, so it is no mistake.
            Err(_) if location.reg() == Reg::RcvEgrIndexTail => return,
            Err(mistake) => return step.mistake(mistake),
        }
        self.notice_change(step, location, before);
        match (location.port(), location.context()) {
            // Linux also writes the registers of a port that the board lacks. They only keep their values.
            (Some(port), _) if !step.board.has(port) => {}
            (Some(port), _) => self.port_register_written(step, port, location.reg(), before),
            _ if location.reg() == Reg::RcvTidFlowTable => receive::flow_written(step, location, before, store),
            (_, Some(context)) => self.context_register_written(step, context, location.reg(), before),
            _ => self.device_register_written(step, location.reg(), before, store),
        }
    }

    fn device_register_written(&mut self, step: &mut Step, reg: Reg, before: u64, store: Store) {
        match reg {
            Reg::Control if Control(store.value).reset() => {
                self.reset(step);
                step.raise_device_error(DeviceErrors::RESET_NEGATED);
            }
            // The copy of SendBufAvail in memory lacks the buffers that were disarmed during the freeze.
            Reg::Control if Control(before).frozen() => SendBuffers::update_shadow(step),
            Reg::IntClear => step.interrupts.acknowledge(step.regs, store.value),
            Reg::HwDiagCtrl => interrupts::force_hardware_errors(step),
            Reg::ExtCtrl | Reg::GpioOut => self.wiring.update_pins(step.regs),
            Reg::RcvCtrl => self.receiver.control_written(step),
            Reg::SendCtrl => self.send_control_written(step, SendCtrl(before)),
            // A driver that writes in halves puts the data first, and then the half with the command.
            Reg::AhbTransaction if AhbTransaction(store.covered).write() => {
                let port = serdes::selected_port(AhbAccess(step.regs[Reg::AhbAccess]));
                let selected = port.map(|port| &mut self.ports[port.index()].serdes);
                step.regs[reg] = serdes::transact(selected, AhbTransaction(step.regs[reg])).0;
            }
            _ => {}
        }
    }

    fn port_register_written(&mut self, step: &mut Step, port: Port, reg: Reg, before: u64) {
        let engines = &mut self.ports[port.index()];
        match reg {
            Reg::IbcCtrlA => engines.link.control_written(step, IbcCtrlA(before)),
            Reg::IbcCtrlB => engines.link.train_in_loopback(step),
            Reg::PortSendCtrl => engines.sender.control_written(step, &mut self.buffers, PortSendCtrl(before)),
            Reg::SendDmaLenGen => engines.sender.sdma.ring_written(step, SendDmaLenGen(before)),
            Reg::PortRcvCtrl => self.receiver.port_control_written(step, port, PortRcvCtrl(before)),
            Reg::PsStart => engines.counters.start_sample(step),
            // The doorbell, SendDmaTail, needs no code: a tail that differs from the head is the work to do.
            _ => {}
        }
    }

    fn context_register_written(&mut self, step: &mut Step, context: Context, reg: Reg, before: u64) {
        match reg {
            Reg::RcvHdrHead => self.receiver.queues(context).head_written(step, before),
            Reg::RcvEgrIndexHead => self.receiver.queues(context).eager_head_written(step, before),
            _ => {}
        }
    }

    fn send_control_written(&mut self, step: &mut Step, before: SendCtrl) {
        let control = SendCtrl(step.regs[Reg::SendCtrl]);
        step.regs[Reg::SendCtrl] &= !SendCtrl::DISARM.0;
        if let Some(buffer) = SendBuffer::new(control.disarm_buffer()).filter(|_| control.disarm()) {
            self.buffers.disarm(step, buffer);
            self.ports.iter_mut().for_each(|port| port.sender.withdraw(step, &mut self.buffers, buffer));
        }
        if !before.shadow_enabled() {
            SendBuffers::update_shadow(step);
        }
    }

    /// Reports the guest's first use of a register that is not fully modelled.
    fn notice_use(&mut self, step: &mut Step, location: Location) {
        let fidelity = location.reg().info().fidelity;
        if fidelity != Fidelity::Modelled && self.noticed.insert((location.reg().info().offset, None)) {
            step.report(Event::NotModelled { location, field: None, fidelity });
        }
    }

    /// Likewise for each field that a write has changed.
    /// A write that changes no bit does not count as a use, since drivers clear whole tables at probe.
    fn notice_change(&mut self, step: &mut Step, location: Location, before: u64) {
        let changed = before ^ step.regs[location];
        if changed == 0 {
            return;
        }
        self.notice_use(step, location);
        for field in location.reg().info().fields {
            let unmodelled = field.fidelity != Fidelity::Modelled && changed & field.mask() != 0;
            if unmodelled && self.noticed.insert((location.reg().info().offset, Some(field.lsb))) {
                step.report(Event::NotModelled { location, field: Some(field), fidelity: field.fidelity });
            }
        }
    }
}

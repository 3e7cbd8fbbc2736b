//! The chip's public interface.

use std::time::Duration;

use qibemu_mad::link::{Change, End, Offer, Widths};
use qibemu_mad::{Packet, Time};
use qibemu_regs::layout::{ExtStatus, Pins};
use qibemu_regs::{Port, Reg, Target};
use qibemu_trace::Event;
use serde::{Deserialize, Serialize};

use crate::board::Identity;
use crate::defect::Defect;
use crate::engines::Engines;
use crate::fault::Injection;
use crate::host::Host;
use crate::interrupt_state::{InterruptState, bits, vector_of};
use crate::interrupts;
use crate::pci::ConfigSpace;
use crate::port::PortEngines;
use crate::receive::{NoRoom, WhenFull};
use crate::registers::RegisterFile;
use crate::ring::Ring;
use crate::send::Lanes;
use crate::status::PortStatus;
use crate::step::Step;

/// One adapter: the chip on its board. No input makes a call panic or do unbounded work.
#[derive(Clone, Serialize, Deserialize)]
pub struct Chip {
    identity: Identity,
    regs: Box<RegisterFile>,
    pci: ConfigSpace,
    interrupts: InterruptState,
    engines: Engines,
}

impl Chip {
    /// An adapter that has just been powered on.
    pub fn new(identity: Identity) -> Self {
        let mut regs = RegisterFile::at_reset();
        let engines = Engines::new(identity, &mut regs);
        let pci = ConfigSpace::at_reset(identity.defect);
        Self { identity, regs, pci, interrupts: InterruptState::default(), engines }
    }

    /// A PCI reset. The EEPROM's contents, pulled modules and the ports' [`Traffic`](crate::Traffic) survive it.
    pub fn reset(&mut self, now: Time, host: &mut dyn Host) {
        self.pci = ConfigSpace::at_reset(self.identity.defect);
        self.step(now, host, Engines::reset);
    }

    pub fn read_config(&self, offset: u64, data: &mut [u8]) {
        self.pci.read(offset, data);
    }

    pub fn write_config(&mut self, now: Time, host: &mut dyn Host, offset: u64, data: &[u8]) {
        self.step(now, host, |_, step| {
            step.report(Event::ConfigWrite { offset, data });
            step.pci.write(offset, data);
        });
    }

    pub fn read_bar(&mut self, now: Time, host: &mut dyn Host, offset: u64, data: &mut [u8]) {
        self.step(now, host, |engines, step| engines.read_bar(step, offset, data));
    }

    pub fn write_bar(&mut self, now: Time, host: &mut dyn Host, offset: u64, data: &[u8]) {
        self.step(now, host, |engines, step| engines.write_bar(step, offset, data));
    }

    /// The 64-bit register that holds `offset`, or 0 if none does. Unlike a read, it has no side effect.
    pub fn peek(&self, offset: u64) -> u64 {
        match Target::at(offset) {
            Some(Target::Register(location)) => self.regs[location],
            _ => 0,
        }
    }

    /// When [`Self::advance`] next has something to do.
    pub fn deadline(&self) -> Option<Time> {
        self.engines.ports.iter().filter_map(PortEngines::deadline).chain(self.engines.receiver.deadline()).min()
    }

    /// Runs the timers that are due.
    pub fn advance(&mut self, now: Time, host: &mut dyn Host) {
        self.step(now, host, |engines, step| {
            engines.ports.iter_mut().for_each(|port| port.advance(step));
            engines.receiver.advance(step);
        });
    }

    pub fn link_end(&self, port: Port) -> End {
        match self.port(port).link.end(&self.regs) {
            _ if !self.identity.board.has(port) => End::Silent,
            End::Training(offer) if self.identity.defect == Some(Defect::DeadLane) => {
                End::Training(offer.and(Offer { widths: Widths::X1, ..offer }))
            }
            end => end,
        }
    }

    /// Tells a port that its link has trained, or is lost.
    pub fn link_changed(&mut self, now: Time, host: &mut dyn Host, port: Port, change: Change) {
        if self.identity.board.has(port) {
            self.step(now, host, |engines, step| engines.ports[port.index()].link.cable_changed(step, change));
        }
    }

    /// Whether [`Self::transmit`] has work to do. With the link down, that work is to drop packets.
    #[inline]
    pub fn has_output(&self, port: Port, lanes: Lanes) -> bool {
        let PortEngines { link, sender, .. } = self.port(port);
        self.identity.board.has(port) && sender.has_output(&self.regs, lanes) && !link.is_recovering()
    }

    /// Pulls a port's next packet. `None` while [`Self::has_output`] still holds means: call again.
    pub fn transmit(&mut self, now: Time, host: &mut dyn Host, port: Port, lanes: Lanes) -> Option<Packet> {
        if !self.has_output(port, lanes) {
            return None;
        }
        self.step(now, host, |Engines { ports, buffers, receiver, .. }, step| {
            let port = &mut ports[port.index()];
            let packet = port.transmit(step, buffers)?;
            if !port.link.control(step.regs).loopback() {
                return Some(packet);
            }
            // With `Overflow`, no packet is refused.
            let _ = port.receive(step, receiver, &packet, WhenFull::Overflow);
            None
        })
    }

    /// Tells a port that its data lanes have been without credit for `wait`, which its counters show.
    pub fn waited_for_credit(&mut self, now: Time, host: &mut dyn Host, port: Port, wait: Duration) {
        self.step(now, host, |engines, step| engines.ports[port.index()].counters.waited_for_credit(step, wait));
    }

    /// Offers a port a packet from its cable. A VL15 packet is never refused.
    pub fn receive(
        &mut self,
        now: Time,
        host: &mut dyn Host,
        port: Port,
        packet: &Packet,
        when_full: WhenFull,
    ) -> Result<(), NoRoom> {
        self.step(now, host, |engines, step| {
            engines.ports[port.index()].receive(step, &mut engines.receiver, packet, when_full)
        })
    }

    pub fn inject(&mut self, now: Time, host: &mut dyn Host, injection: Injection) {
        self.step(now, host, |engines, step| engines.inject(step, injection));
    }

    /// Signals the interrupts that are pending once more, to a host that has lost them. The chip does not notice.
    pub fn replay_interrupts(&self, host: &mut dyn Host) {
        bits(self.interrupts.announced).for_each(|bit| host.signal_msix(vector_of(&self.regs, bit)));
        host.set_intx(self.interrupts.intx);
    }

    pub fn port_status(&self, port: Port) -> PortStatus {
        self.port(port).status(&self.regs, self.identity.guid)
    }

    /// The rings that a driver has set up.
    pub fn rings(&self) -> Vec<Ring> {
        let Self { identity: Identity { board, .. }, regs, engines, .. } = self;
        let sending = board.ports().iter().filter_map(|&port| self.port(port).sender.sdma.ring_status(regs));
        sending.chain(engines.receiver.rings(regs, *board)).collect()
    }

    fn port(&self, port: Port) -> &PortEngines {
        &self.engines.ports[port.index()]
    }

    /// Every change goes through here, so that the interrupts are derived from the new state in one place.
    #[inline(always)]
    fn step<T>(&mut self, now: Time, host: &mut dyn Host, act: impl FnOnce(&mut Engines, &mut Step) -> T) -> T {
        let Self { identity, regs, pci, interrupts, engines } = self;
        let (Identity { board, defect, .. }, is_watched) = (*identity, host.is_watching());
        let mut step = Step { now, board, defect, regs, pci, interrupts, host, is_watched };
        let pins = |regs: &RegisterFile| ExtStatus(regs[Reg::ExtStatus]).pins();
        let pins_before = pins(step.regs);
        let result = act(engines, &mut step);
        if pins(step.regs) != pins_before {
            step.report(Event::Pins(Pins(pins(step.regs).into())));
        }
        let send_buffer_available = engines.buffers.wants_interrupt(step.regs);
        interrupts::settle(&mut step, send_buffer_available);
        result
    }
}

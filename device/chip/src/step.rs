//! The state that all engines share during one call into the chip.

use qibemu_mad::{Packet, Time};
use qibemu_regs::layout::{DeviceErrors, HwDiagCtrl, Interrupts, PortErrors};
use qibemu_regs::{Location, Port, Reg};
use qibemu_trace::{Direction, DmaPurpose, Event, Mistake, Passage};

use crate::board::Board;
use crate::defect::Defect;
use crate::fault::{Fault, Occasion};
use crate::host::{DmaError, Host};
use crate::interrupt_state::InterruptState;
use crate::pci::ConfigSpace;
use crate::registers::RegisterFile;

/// Whether a transfer failed by the guest's mistake or by a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DmaErrorCause {
    Guest,
    Injected,
}

/// One call into the chip: its time, its host, and the state that every engine may change. `Chip::step` makes one,
/// lends it to the engines, and then derives the interrupts from what they have left in the registers.
pub(crate) struct Step<'a> {
    pub now: Time,
    pub board: Board,
    pub defect: Option<Defect>,
    pub regs: &'a mut RegisterFile,
    pub pci: &'a mut ConfigSpace,
    pub interrupts: &'a mut InterruptState,
    pub host: &'a mut dyn Host,
    /// What [`Host::is_watching`] said.
    pub is_watched: bool,
}

impl Step<'_> {
    pub fn has(&self, defect: Defect) -> bool {
        self.defect == Some(defect)
    }

    #[inline(always)]
    pub fn report(&mut self, event: Event<'_>) {
        if self.is_watched || !event.is_routine() {
            self.host.report(&event);
        }
    }

    #[inline(always)]
    pub fn report_packet(&mut self, port: Port, passage: Passage, packet: &Packet) {
        self.host.note_packet(self.now, port, passage, packet);
        if self.is_watched {
            self.host.report(&passage.event(port, packet));
        }
    }

    #[inline]
    pub fn strike(&mut self, occasion: Occasion<'_>) -> Option<Fault> {
        if self.is_watched { self.host.strike(occasion) } else { None }
    }

    #[cold]
    pub fn mistake(&mut self, mistake: Mistake) {
        self.report(Event::Mistake(mistake));
    }

    pub fn raise(&mut self, causes: Interrupts) {
        self.interrupts.latch(self.regs, causes);
    }

    pub fn raise_device_error(&mut self, errors: DeviceErrors) {
        self.regs[Reg::ErrStatus] |= errors.0;
    }

    pub fn raise_port_error(&mut self, port: Port, errors: PortErrors) {
        self.regs[Reg::PortErrStatus.of(port)] |= errors.0;
    }

    #[inline]
    pub fn count(&mut self, counter: impl Into<Location>, amount: usize) {
        if !HwDiagCtrl(self.regs[Reg::HwDiagCtrl]).counters_disabled() {
            let count = &mut self.regs[counter];
            *count = count.wrapping_add(amount as u64);
        }
    }

    /// The caller decides which error a failed read raises.
    #[inline(always)]
    pub fn dma_read(&mut self, purpose: DmaPurpose, address: u64, data: &mut [u8]) -> Result<(), DmaErrorCause> {
        self.dma(Direction::Read, purpose, address, data.len(), |host| host.dma_read(address, data))
    }

    /// On a real bus a write to nowhere is lost with no error. Here it raises `InvalidAddrErr`, so a driver can tell.
    #[inline(always)]
    pub fn dma_write(&mut self, purpose: DmaPurpose, address: u64, data: &[u8]) -> Result<(), DmaErrorCause> {
        self.dma(Direction::Write, purpose, address, data.len(), |host| host.dma_write(address, data))
            .inspect_err(|_| self.raise_device_error(DeviceErrors::INVALID_ADDRESS))
    }

    /// A write that tells the driver of progress. If it fails, the error is raised and the engine goes on.
    #[inline]
    pub fn dma_notify(&mut self, purpose: DmaPurpose, address: u64, data: &[u8]) {
        let _ = self.dma_write(purpose, address, data);
    }

    #[inline(always)]
    fn dma(
        &mut self,
        direction: Direction,
        purpose: DmaPurpose,
        address: u64,
        length: usize,
        transfer: impl FnOnce(&mut dyn Host) -> Result<(), DmaError>,
    ) -> Result<(), DmaErrorCause> {
        if !self.pci.is_bus_master() {
            self.mistake(Mistake::BusMasterOff { direction, purpose, address });
            return Err(DmaErrorCause::Guest);
        }
        self.report(Event::Dma { direction, purpose, address, length });
        if self.strike(Occasion::Dma(purpose)).is_some() {
            self.pci.note_master_abort();
            return Err(DmaErrorCause::Injected);
        }
        transfer(self.host).map_err(|DmaError| {
            self.pci.note_master_abort();
            self.mistake(Mistake::StrayDma { direction, purpose, address, length });
            DmaErrorCause::Guest
        })
    }
}

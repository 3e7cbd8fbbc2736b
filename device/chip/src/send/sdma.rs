//! Send DMA: a ring of descriptors in guest memory, whose pieces join into what a send buffer would hold.
//!
//! The driver's state machine neither polls nor times out, so it needs each of these responses
//! (`__qib_sdma_process_event`):
//!
//! | The driver | The engine |
//! |---|---|
//! | raises `SDmaHalt`, at probe or when the link goes down | stops, and raises `SDmaHaltErr` |
//! | posts a bad descriptor | stops, and raises that error with `SDmaHaltErr`; the `SDmaHalt` that follows raises nothing |
//! | raises `SDmaCleanup` | returns to descriptor 0, and raises `SDmaCleanupDone` |
//! | sets `SDmaEnable` and clears `SDmaHalt` | runs until head meets tail, and raises `SDmaIdleInt` a while later |

use std::time::Duration;

use qibemu_mad::Time;
use qibemu_regs::format::Descriptor;
use qibemu_regs::layout::{Interrupts, Low16, PortErrors, PortSendCtrl, SendDmaHead, SendDmaLenGen, SendDmaStatus};
use qibemu_regs::{Port, Reg};
use qibemu_trace::{DmaPurpose, Mistake, SdmaMistake};
use serde::{Deserialize, Serialize};

use super::launched::{Assembly, Launched};
use crate::defect::Defect;
use crate::fault::{Fault, Occasion, SdmaError};
use crate::registers::RegisterFile;
use crate::ring::{Ring, wrap};
use crate::step::{DmaErrorCause, Step};

/// The unit of `SendDmaReloadCnt`. A guess: it lets a burst of doorbells share one interrupt.
const IDLE_TICK: Duration = Duration::from_micros(1);
/// Bounds one call's work, since a packet may have any number of empty pieces.
const DESCRIPTORS_PER_CALL: usize = 64;
const GENERATIONS: u8 = 4;

/// Why the engine halts.
enum Halt {
    Mistake(SdmaMistake),
    Injected(SdmaError),
}

impl Halt {
    fn unreadable(mistake: SdmaMistake, cause: DmaErrorCause) -> Self {
        if cause == DmaErrorCause::Injected { Self::Injected(error_of(mistake)) } else { Self::Mistake(mistake) }
    }
}

impl From<SdmaMistake> for Halt {
    fn from(mistake: SdmaMistake) -> Self {
        Self::Mistake(mistake)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sdma {
    port: Port,
    generation: u8,
    /// The packet whose last descriptor has not come yet.
    assembly: Option<Assembly>,
    halted_by_error: bool,
    pub stalled: bool,
    descriptors_since_progress: u16,
    pub idle_at: Option<Time>,
}

impl Sdma {
    pub fn new(port: Port) -> Self {
        Self {
            port,
            generation: 0,
            assembly: None,
            halted_by_error: false,
            stalled: false,
            descriptors_since_progress: 0,
            idle_at: None,
        }
    }

    /// Follows a write to the port's `SendCtrl`, which held `before`.
    pub fn control_written(&mut self, step: &mut Step, before: PortSendCtrl) {
        let control = self.control(step.regs);
        let rose = PortSendCtrl(control.0 & !before.0);
        if rose.sdma_halt() && !self.halted_by_error {
            step.raise_port_error(self.port, PortErrors::SDMA_HALTED);
        }
        if rose.sdma_cleanup() {
            self.rewind(step);
            step.raise(Interrupts::SDMA_CLEANUP_DONE_0.of(self.port));
        }
        if rose.sdma_cleanup() || before.sdma_enabled() && !control.sdma_enabled() {
            self.halted_by_error = false;
        }
        self.update_status(step);
    }

    /// Follows a write to `SendDmaLenGen`, which held `before`. It rewinds, since Linux does no cleanup when it reloads.
    pub fn ring_written(&mut self, step: &mut Step, before: SendDmaLenGen) {
        let ring = self.ring(step.regs);
        if ring.check_generation() && !before.check_generation() {
            self.generation = ring.generation();
        }
        self.rewind(step);
    }

    #[inline]
    pub fn has_work(&self, regs: &RegisterFile) -> bool {
        self.head(regs) != self.tail(regs) && self.is_running(regs) && !self.stalled
    }

    /// Works through descriptors until one ends a packet.
    pub fn fetch_packet(&mut self, step: &mut Step) -> Option<Launched> {
        for _ in 0..DESCRIPTORS_PER_CALL {
            if !self.has_work(step.regs) {
                break;
            }
            match self.run_descriptor(step) {
                Ok(Some(launched)) => return Some(launched),
                Ok(None) => {}
                Err(halt) => self.halt(step, halt),
            }
        }
        None
    }

    pub fn ring_status(&self, regs: &RegisterFile) -> Option<Ring> {
        let [head, tail, size] = [self.head(regs), self.tail(regs), self.ring(regs).descriptors()].map(u64::from);
        Ring::new(format!("send DMA {}", self.port), head, tail, size)
    }

    pub fn advance(&mut self, step: &mut Step) {
        if self.idle_at.take_if(|at| *at <= step.now).is_some() {
            self.interrupt(step, Interrupts::SDMA_IDLE_0);
        }
    }

    fn run_descriptor(&mut self, step: &mut Step) -> Result<Option<Launched>, Halt> {
        let descriptor = self.read_descriptor(step)?;
        let assembly = self.read_piece(step, descriptor)?;
        let mut launched = None;
        if descriptor.control.last() {
            let (buffer_size, whole) = (assembly.size, assembly.finish()?);
            match step.strike(Occasion::Fetched(self.port, &whole.packet)) {
                Some(Fault::SdmaHalt(error)) => return Err(Halt::Injected(error)),
                Some(Fault::SdmaStall) => {
                    self.stall(&whole, descriptor, buffer_size);
                    return Ok(None);
                }
                _ => launched = Some(whole),
            }
        } else {
            self.assembly = Some(assembly);
        }
        self.retire(step, descriptor);
        Ok(launched)
    }

    /// Stops short of a packet's last descriptor, which is read again when the engine goes on.
    #[cold]
    fn stall(&mut self, whole: &Launched, last: Descriptor, buffer_size: usize) {
        let filled = usize::from(last.control.buffer_offset()) * 4;
        self.assembly = (!last.control.first()).then(|| Assembly::reopen(whole, filled, buffer_size));
        self.stalled = true;
    }

    fn read_descriptor(&self, step: &mut Step) -> Result<Descriptor, Halt> {
        let (ring, tail) = (self.ring(step.regs), self.tail(step.regs));
        if tail >= ring.descriptors() {
            return Err(SdmaMistake::TailOutsideRing { tail, length: ring.descriptors() }.into());
        }
        let within = u64::from(self.head(step.regs)) * Descriptor::SIZE as u64;
        let address = step.regs[Reg::SendDmaBase.of(self.port)].wrapping_add(within);
        let mut bytes = [0; Descriptor::SIZE];
        step.dma_read(DmaPurpose::Descriptor, address, &mut bytes)
            .map_err(|cause| Halt::unreadable(SdmaMistake::RingUnreadable, cause))?;

        let descriptor = Descriptor::from_bytes(bytes);
        let found = descriptor.control.generation();
        if ring.check_generation() && found != self.generation {
            return Err(SdmaMistake::Generation { found, expected: self.generation }.into());
        }
        Ok(descriptor)
    }

    /// Adds a descriptor's piece to the packet that is being put together.
    fn read_piece(&mut self, step: &mut Step, descriptor: Descriptor) -> Result<Assembly, Halt> {
        let control = descriptor.control;
        let (offset, length) = (usize::from(control.buffer_offset()) * 4, usize::from(control.words()) * 4);
        let mut assembly = match (self.assembly.take(), control.first()) {
            (Some(assembly), false) => assembly,
            (None, true) => Assembly::new(control),
            _ => return Err(SdmaMistake::FirstDescriptor.into()),
        };
        let end = offset + length;
        if !descriptor.address().is_multiple_of(4) {
            return Err(SdmaMistake::Misaligned(descriptor.address()).into());
        } else if end > assembly.size {
            return Err(SdmaMistake::PastBufferEnd { end, size: assembly.size }.into());
        } else if offset != assembly.filled() {
            return Err(SdmaMistake::NotContiguous { offset, filled: assembly.filled() }.into());
        }
        if length != 0 {
            step.dma_read(DmaPurpose::SendData, descriptor.address(), assembly.extend(length))
                .map_err(|cause| Halt::unreadable(SdmaMistake::DataUnreadable, cause))?;
        }
        Ok(assembly)
    }

    /// Moves the head past a descriptor. The head reaches memory before the interrupt does.
    fn retire(&mut self, step: &mut Step, descriptor: Descriptor) {
        let head = wrap(self.head(step.regs) + 1, self.ring(step.regs).descriptors());
        if head == 0 {
            self.generation = (self.generation + 1) % GENERATIONS;
        }
        self.set_head(step, head);
        step.count(Reg::TxSdmaDescCnt.of(self.port), 1);
        if descriptor.control.head_to_host() {
            let address = step.regs[Reg::SendDmaHeadAddr.of(self.port)];
            step.dma_notify(DmaPurpose::SendHead, address, &u64::from(head).to_le_bytes());
        }

        if descriptor.control.interrupt() {
            self.interrupt(step, Interrupts::SDMA_0);
        }
        self.descriptors_since_progress = self.descriptors_since_progress.saturating_add(1);
        if (1..=self.descriptors_since_progress).contains(&self.low_16(step.regs, Reg::SendDmaDescCnt)) {
            self.descriptors_since_progress = 0;
            self.interrupt(step, Interrupts::SDMA_PROGRESS_0);
        }
        let idle_ticks = self.low_16(step.regs, Reg::SendDmaReloadCnt);
        let drained = head == self.tail(step.regs);
        self.idle_at = (drained && idle_ticks != 0).then(|| step.now + IDLE_TICK * idle_ticks.into());
    }

    #[cold]
    fn halt(&mut self, step: &mut Step, halt: Halt) {
        let error = match halt {
            Halt::Mistake(mistake) => {
                step.mistake(Mistake::Sdma { port: self.port, index: self.head(step.regs), mistake });
                error_of(mistake)
            }
            Halt::Injected(error) => error,
        };
        self.halted_by_error = true;
        self.assembly = None;
        self.update_status(step);
        step.raise_port_error(self.port, error.bits() | PortErrors::SDMA_HALTED);
    }

    fn rewind(&mut self, step: &mut Step) {
        self.set_head(step, 0);
        self.assembly = None;
        self.stalled = step.has(Defect::HungDmaEngine);
        self.descriptors_since_progress = 0;
        self.idle_at = None;
    }

    fn interrupt(&self, step: &mut Step, cause_of_port_one: Interrupts) {
        if self.control(step.regs).sdma_interrupts() {
            step.raise(cause_of_port_one.of(self.port));
        }
    }

    fn update_status(&self, step: &mut Step) {
        let mut status = SendDmaStatus(Reg::SendDmaStatus.info().reset);
        status.set_halted(self.halted_by_error || self.control(step.regs).sdma_halt());
        step.regs[Reg::SendDmaStatus.of(self.port)] = status.0;
    }

    fn is_running(&self, regs: &RegisterFile) -> bool {
        let control = self.control(regs);
        control.sdma_enabled() && !control.sdma_halt() && !self.halted_by_error
    }

    fn control(&self, regs: &RegisterFile) -> PortSendCtrl {
        PortSendCtrl(regs[Reg::PortSendCtrl.of(self.port)])
    }

    fn ring(&self, regs: &RegisterFile) -> SendDmaLenGen {
        SendDmaLenGen(regs[Reg::SendDmaLenGen.of(self.port)])
    }

    fn low_16(&self, regs: &RegisterFile, reg: Reg) -> u16 {
        Low16(regs[reg.of(self.port)]).value()
    }

    fn tail(&self, regs: &RegisterFile) -> u16 {
        self.low_16(regs, Reg::SendDmaTail)
    }

    fn head(&self, regs: &RegisterFile) -> u16 {
        SendDmaHead(regs[Reg::SendDmaHead.of(self.port)]).done()
    }

    fn set_head(&self, step: &mut Step, index: u16) {
        let mut head = SendDmaHead::default();
        head.set_done(index);
        head.set_fetched(index);
        step.regs[Reg::SendDmaHead.of(self.port)] = head.0;
    }
}

fn error_of(mistake: SdmaMistake) -> SdmaError {
    match mistake {
        SdmaMistake::TailOutsideRing { .. } => SdmaError::Tail,
        SdmaMistake::RingUnreadable => SdmaError::Base,
        SdmaMistake::Generation { .. } => SdmaError::Generation,
        SdmaMistake::FirstDescriptor => SdmaError::FirstDescriptor,
        SdmaMistake::Misaligned(_) => SdmaError::Misaligned,
        SdmaMistake::PastBufferEnd { .. } => SdmaError::OutOfBounds,
        SdmaMistake::WrongTotal { found, expected } if found > expected => SdmaError::UnexpectedData,
        SdmaMistake::WrongTotal { .. } | SdmaMistake::NotContiguous { .. } | SdmaMistake::DataUnreadable => {
            SdmaError::MissingData
        }
    }
}

//! The machine that an adapter is plugged into, as its chip sees it.

use std::{fmt, mem};

use log::Level;
use qibemu_chip::{DmaError, Host, Occasion, Vector};
use qibemu_mad::Packet;
use qibemu_regs::Port;
use qibemu_trace::{Event, FabricDrop, IncidentKind, Mistake};

use crate::faults::ChipFaults;
use crate::interrupts::Interrupts;
use crate::logging::NodeLog;
use crate::memory::{Fault, Memory};
use crate::recording::Tracer;

pub(crate) struct Guest {
    pub memory: Memory,
    pub interrupts: Interrupts,
    pub log: NodeLog,
    tracer: Tracer,
    pub faults: ChipFaults,
    pub attached: bool,
    explained_unshared: bool,
}

impl Guest {
    /// An empty slot, which a client can attach to.
    pub fn new(name: String, tracer: Tracer) -> Self {
        Self {
            memory: Memory::default(),
            interrupts: Interrupts::default(),
            log: NodeLog::new(name),
            tracer,
            faults: ChipFaults::default(),
            attached: false,
            explained_unshared: false,
        }
    }

    /// Empties the slot, and returns what the client has left behind. Faults stay, and so does the log's ration.
    pub fn vacate(&mut self) -> (Memory, Interrupts) {
        (self.attached, self.explained_unshared) = (false, false);
        (mem::take(&mut self.memory), mem::take(&mut self.interrupts))
    }

    /// Says, once for each client, that its RAM is out of reach.
    pub fn explain_unshared(&mut self, evidence: fmt::Arguments<'_>) {
        if !mem::replace(&mut self.explained_unshared, true) {
            log::error!(
                target: "qibemu",
                "{}: guest RAM is not shared ({evidence}), so the adapter cannot reach it. Start QEMU with the \
                 arguments that `qibemu qemu-args --socket PATH` prints: they make the RAM a memory-backend-memfd \
                 with share=on",
                self.log.name
            );
        }
    }

    /// Tells of a packet that was on its way to the chip when the link fell.
    pub fn report_link_loss(&mut self, port: Port, packet: &Packet) {
        self.report(&Event::Dropped { port, reason: FabricDrop::LinkDown.into(), packet });
    }

    #[cold]
    fn fault(&mut self, address: u64, fault: Fault) -> DmaError {
        if self.memory.drop_if_damaged() {
            let why = "its file has shrunk, or its file system is full. All the client's DMA maps are withdrawn";
            self.log.write(Level::Error, &format_args!("DMA to {address:#x} found no memory: {why}"));
        } else if fault == Fault::Unshared {
            self.explain_unshared(format_args!("DMA to {address:#x} hit memory that came without a file"));
        }
        DmaError
    }
}

impl Host for Guest {
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.memory.read(address, data).map_err(|fault| self.fault(address, fault))
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.memory.write(address, data).map_err(|fault| self.fault(address, fault))
    }

    fn signal_msix(&mut self, vector: Vector) {
        self.interrupts.signal_msix(vector);
    }

    fn set_intx(&mut self, asserted: bool) {
        self.interrupts.set_intx(asserted);
    }

    fn is_watching(&self) -> bool {
        self.tracer.is_on() || !self.faults.is_empty() || log::max_level() >= Level::Trace
    }

    fn strike(&mut self, occasion: Occasion<'_>) -> Option<qibemu_chip::Fault> {
        let (fault, id) = self.faults.strike(occasion)?;
        self.log.write(Level::Debug, &format_args!("fault {id} strikes"));
        self.tracer.note(&format_args!("fault {id} strikes"));
        Some(fault)
    }

    fn report(&mut self, event: &Event<'_>) {
        self.tracer.event(event);
        match event {
            // With RAM that is not shared, every DMA fails, and the guest is not to blame.
            Event::Mistake(_) if self.explained_unshared => self.log.write(Level::Debug, event),
            Event::Mistake(Mistake::StrayDma { .. }) => self.log.incident(IncidentKind::StrayDma, event),
            Event::Mistake(_) => self.log.incident(IncidentKind::Mistake, event),
            _ => self.log.write(event.level(), event),
        }
    }
}

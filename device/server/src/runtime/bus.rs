//! The PCI bus that a chip sits on: guest memory and interrupts, as a vfio-user client provides them.

use std::fmt::Display;
use std::mem;
use std::sync::Arc;

use log::Level;
use qibemu_chip::{DmaError, Host, Vector};
use qibemu_mad::{Packet, Time};
use qibemu_regs::Port;
use qibemu_system::{AdapterHost, Direction};
use qibemu_topology::NodeId;
use qibemu_trace::{Event, IncidentKind, Mistake, Passage};

use super::batching::Batching;
use super::clock::Lag;
use crate::process::logging::NodeLog;
use crate::record::{RecentPackets, Recordings};
use crate::vfio::interrupts::Interrupts;
use crate::vfio::memory::{AccessError, Memory};

pub(crate) struct Bus {
    pub memory: Memory,
    pub interrupts: Interrupts,
    pub log: NodeLog,
    node: NodeId,
    recordings: Arc<Recordings>,
    pub recent_packets: Option<RecentPackets>,
    /// It gives each of those its time, with no look at the clock.
    pub(super) lag: Lag,
    pub(super) batching: Batching,
    pub attached: bool,
    explained_unshared: bool,
}

impl Bus {
    pub fn new(node: NodeId, name: String, recordings: Arc<Recordings>, lag: Lag) -> Self {
        Self {
            memory: Memory::default(),
            interrupts: Interrupts::default(),
            log: NodeLog::new(name),
            node,
            recent_packets: recordings.new_packet_rings(),
            lag,
            recordings,
            batching: Batching::default(),
            attached: false,
            explained_unshared: false,
        }
    }

    /// Forgets the client, and returns what it has left behind. The log's rate limit stays.
    pub fn vacate(&mut self) -> (Memory, Interrupts) {
        (self.attached, self.explained_unshared) = (false, false);
        (mem::take(&mut self.memory), self.interrupts.vacate())
    }

    /// Says, once for each client, that its RAM is out of reach.
    pub fn explain_unshared(&mut self, evidence: impl Display) {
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

    #[cold]
    fn explain(&mut self, address: u64, error: AccessError) -> DmaError {
        if self.memory.drop_if_damaged() {
            let why = "its file has shrunk, or its file system is full. All the client's DMA maps are withdrawn";
            self.log.write(Level::Error, &format_args!("DMA to {address:#x} found no memory: {why}"));
        } else if error == AccessError::Unshared {
            self.explain_unshared(format_args!("DMA to {address:#x} hit memory that came without a file"));
        }
        DmaError
    }
}

impl Host for Bus {
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.memory.read(address, data).map_err(|error| self.explain(address, error))
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.memory.write(address, data).map_err(|error| self.explain(address, error))
    }

    fn signal_msix(&mut self, vector: Vector) {
        self.interrupts.signal_msix(vector);
    }

    fn set_intx(&mut self, asserted: bool) {
        self.interrupts.set_intx(asserted);
    }

    fn is_watching(&self) -> bool {
        self.recordings.trace.is_on() || log::max_level() >= Level::Trace
    }

    fn report(&mut self, event: &Event<'_>) {
        self.recordings.event(self.node, event);
        match event {
            // With RAM that is not shared, every DMA fails, and the guest is not to blame.
            Event::Mistake(_) if self.explained_unshared => self.log.write(Level::Debug, event),
            Event::Mistake(Mistake::StrayDma { .. }) => self.log.incident(IncidentKind::StrayDma, event),
            Event::Mistake(_) => self.log.incident(IncidentKind::Mistake, event),
            _ => self.log.write(event.level(), event),
        }
    }

    #[inline]
    fn note_packet(&mut self, now: Time, port: Port, passage: Passage, packet: &Packet) {
        if let Some(recent) = &mut self.recent_packets {
            recent.add(self.lag.host_time(now), port, passage, packet);
        }
    }
}

impl AdapterHost for Bus {
    #[inline]
    fn is_polling(&self) -> bool {
        self.batching.is_polling()
    }

    #[inline]
    fn count_packet(&mut self, direction: Direction) {
        self.batching.count_packet(direction);
    }

    fn note_receiver(&mut self, node: NodeId) {
        self.batching.last_receiver = Some(node);
    }

    #[inline]
    fn flush_interrupts(&mut self) {
        self.interrupts.send_due();
    }
}

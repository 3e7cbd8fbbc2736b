//! One receive context: a header queue, a ring of eager buffers, and the interrupt that announces them.
//!
//! ```text
//! header queue entry:  | unused | LRH, GRH, BTH, extended headers | RHF |      eager buffer:  | payload, pad |
//! ```
//!
//! The payload is written first and the RHF last, since the driver polls the RHF's sequence number (`qib_kreceive`).
//! Each ring keeps one slot unused, to tell full from empty.

use std::time::Duration;

use qibemu_mad::{Opcode, Packet, Time};
use qibemu_regs::format::{FlowPsn, Kdeth, Rhf, TidEntry};
use qibemu_regs::layout::{Interrupts, Low16, PortRcvCtrl, RcvAvailTimeOut, RcvCtrl, RcvHdrHead};
use qibemu_regs::{Context, Location, Port, Reg};
use qibemu_trace::{DmaPurpose, Mistake, ReceiveDrop};
use serde::{Deserialize, Serialize};

use super::checks::Admitted;
use super::expected::{self, Placement};
use crate::fault::{Fault, Queue};
use crate::registers::RegisterFile;
use crate::ring::{Ring, wrap};
use crate::step::Step;

/// The unit of `RcvAvailTimeOut`. A guess, by which Linux's longest wait is about the time of 16 emulated packets.
const TIMEOUT_TICK: Duration = Duration::from_micros(1);
/// A shorter timeout interrupts at once: waking for a timer would take longer than the wait.
const SHORTEST_TIMER: Duration = Duration::from_micros(10);
/// The entries at the start of the eager array, which belong to contexts 0 and 1.
const KERNEL_EAGER_ENTRIES: u16 = 2048;
/// Of the slots that a driver provides, one in this many is reserved for VL15 packets, which cannot wait for room.
const SLOTS_PER_VL15_SLOT: u64 = 256;

/// How a packet reached memory.
#[derive(Clone, Copy)]
pub(crate) enum Delivery {
    InfiniBand,
    Eager,
    Expected { has_entry: bool },
}

/// The geometry that all header queues share. Its head and tail count 4-byte words.
#[derive(Clone, Copy)]
struct HeaderQueue {
    entry_words: u16,
    entries: u32,
}

impl HeaderQueue {
    /// `None` unless an RHF can describe an entry, and the head register can reach each one.
    #[inline]
    fn from_registers(regs: &RegisterFile) -> Option<Self> {
        let entry_words = u16::try_from(regs[Reg::RcvHdrEntSize]).ok().filter(|words| (2..=2048).contains(words))?;
        let entries = u32::try_from(regs[Reg::RcvHdrCnt]).ok().filter(|&entries| entries != 0)?;
        entries.checked_mul(entry_words.into()).map(|_| Self { entry_words, entries })
    }

    fn words(self) -> u64 {
        u64::from(self.entries) * u64::from(self.entry_words)
    }

    /// The entry that holds a word. The usual sizes need no division.
    #[inline]
    fn entry(self, word: u64) -> u64 {
        let size = u64::from(self.entry_words);
        if size.is_power_of_two() { word >> size.trailing_zeros() } else { word / size }
    }
}

/// A context's part of the eager array.
#[derive(Clone, Copy)]
struct EagerRing {
    first: u16,
    entries: u16,
}

/// The slots that can be filled before the tail of a ring runs into its head.
#[inline]
fn free_slots(head: u64, tail: u64, slots: u64) -> u64 {
    let (head, tail) = (wrap(head, slots), wrap(tail, slots));
    head + (if head > tail { 0 } else { slots }) - tail - 1
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Queues {
    context: Context,
    sequence: u8,
    pub interrupt_at: Option<Time>,
}

impl Queues {
    pub fn new(context: Context) -> Self {
        Self { context, sequence: 1, interrupt_at: None }
    }

    /// Follows the context being enabled. The eager head stays: iPXE sets it first, to say that it has no buffer yet.
    pub fn restart(&mut self, step: &mut Step) {
        *self = Self::new(self.context);
        step.regs[self.reg(Reg::RcvHdrHead)] &= !RcvHdrHead::HEAD.0;
        for index in [Reg::RcvHdrTail, Reg::RcvEgrIndexTail] {
            step.regs[self.reg(index)] = 0;
        }
    }

    /// Follows the context being disabled.
    pub fn stop(&self, step: &mut Step) {
        step.regs[self.reg(Reg::RcvEgrIndexHead)] = 0;
    }

    /// Follows a write to `RcvHdrHead`, which held `before`. A head that is not the start of an entry is ignored.
    pub fn head_written(&mut self, step: &mut Step, before: u64) {
        let head = u64::from(self.head(step.regs).head());
        if let Some(queue) = HeaderQueue::from_registers(step.regs)
            && (head >= queue.words() || !head.is_multiple_of(queue.entry_words.into()))
        {
            let (location, entry_words) = (self.reg(Reg::RcvHdrHead), queue.entry_words);
            step.regs[location] = before;
            step.mistake(Mistake::HeadOutsideRing { location, value: head, entry_words, limit: queue.words() });
        }
        // The driver does not poll, so entries that arrived while it was reading need an interrupt now.
        self.consider_interrupt(step);
    }

    /// Follows a write to `RcvEgrIndexHead`, which held `before`.
    pub fn eager_head_written(&mut self, step: &mut Step, before: u64) {
        let (head, entries) = (self.eager_head(step.regs), self.eager_ring(step.regs).entries.into());
        if head >= entries && head != 0 {
            let location = self.reg(Reg::RcvEgrIndexHead);
            step.regs[location] = before;
            step.mistake(Mistake::EagerHeadOutsideRing { location, value: head, limit: entries });
        }
    }

    #[inline]
    pub fn is_nearly_full(&self, step: &Step) -> bool {
        let Some(queue) = HeaderQueue::from_registers(step.regs) else { return false };
        let ring = self.eager_ring(step.regs);
        let (entries, buffers) = (self.free_entries(step.regs, queue), self.free_eager_buffers(step.regs, ring));
        // Linux fills the whole eager ring, but iPXE keeps only 2 or 4 buffers in it. Each is free or awaits reading.
        let provided = (buffers + u64::from(queue.entries) - entries).min(ring.entries.into());
        let is_low = |free: u64, slots: u64| slots != 0 && free <= slots / SLOTS_PER_VL15_SLOT;
        is_low(entries, queue.entries.into()) || is_low(buffers, provided)
    }

    /// Queues a packet. Where only the payload is lost, the headers still get an entry, flagged with the reason.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        step: &mut Step,
        packet: &Packet,
        admitted: &Admitted,
        fault: Option<Fault>,
    ) -> Result<Delivery, ReceiveDrop> {
        let (headers, payload) = packet.bytes().split_at(admitted.header_bytes);
        let queue = HeaderQueue::from_registers(step.regs).ok_or(ReceiveDrop::HeaderTooLarge)?;
        let spare_bytes = (usize::from(queue.entry_words) * 4).checked_sub(headers.len() + Rhf::SIZE);
        let header_offset =
            spare_bytes.and_then(|bytes| u16::try_from(bytes / 4).ok()).ok_or(ReceiveDrop::HeaderTooLarge)?;
        if self.free_entries(step.regs, queue) == 0 || fault == Some(Fault::ReceiveOverflow(Queue::Header)) {
            step.count(self.reg(Reg::RxOverflowCnt), 1);
            return Err(ReceiveDrop::HeaderQueueFull);
        }

        let mut rhf = Rhf::default();
        rhf.set_words(packet.words().try_into().unwrap_or(u16::MAX));
        rhf.set_receive_type(match admitted.kdeth.map(|kdeth| kdeth.tid()) {
            None => Rhf::TYPE_INFINIBAND,
            Some(Kdeth::EAGER) => Rhf::TYPE_EAGER,
            Some(_) => Rhf::TYPE_EXPECTED,
        });
        rhf.set_header_offset(header_offset);
        rhf.set_sequence(self.sequence);
        // An entry names the tail even if it takes no buffer: iPXE follows the ring by it (`qib7322_complete_recv`).
        let ring = self.eager_ring(step.regs);
        if rhf.receive_type() != Rhf::TYPE_EXPECTED {
            rhf.set_eager_index(wrap(Low16(step.regs[self.reg(Reg::RcvEgrIndexTail)]).value(), ring.entries.max(1)));
        }
        let bth = packet.bth().unwrap_or_default();
        // Linux counts a datagram's immediate data as payload, and copies it from a buffer (`qib_ud_rcv`).
        let has_immediate = bth.opcode() == Opcode::UD_SEND_ONLY_IMMEDIATE;
        let Placement { outcome, has_entry } = match (admitted.damage, admitted.kdeth) {
            (Some(damage), _) => Placement::with_entry(Err(damage)),
            (_, Some(kdeth)) if kdeth.tid() != Kdeth::EAGER => {
                expected::place(step, self.context, kdeth, FlowPsn(bth.psn().into()), payload)
            }
            _ if payload.is_empty() && !has_immediate => Placement::with_entry(Ok(())),
            _ => Placement::with_entry(self.store_payload(step, ring, &mut rhf, payload, fault)),
        };
        if has_entry {
            rhf |= outcome.err().map(error_flag).unwrap_or_default();
            self.store_entry(step, queue, headers, rhf)?;
            if admitted.kdeth.is_some_and(|kdeth| kdeth.urgent()) {
                step.raise(Interrupts::RECEIVE_URGENT.of_context(self.context));
            }
        }
        outcome.map(|()| match rhf.receive_type() {
            Rhf::TYPE_INFINIBAND => Delivery::InfiniBand,
            Rhf::TYPE_EAGER => Delivery::Eager,
            _ => Delivery::Expected { has_entry },
        })
    }

    /// Raises `RcvAvail` once enough entries wait, or starts the timer if any do.
    pub fn consider_interrupt(&mut self, step: &mut Step) {
        let Some(waiting) = self.entries_to_announce(step.regs) else {
            self.interrupt_at = None;
            return;
        };
        let timeout = TIMEOUT_TICK * RcvAvailTimeOut(step.regs[self.reg(Reg::RcvAvailTimeOut)]).reload().into();
        if waiting >= self.head(step.regs).packets().into() || timeout < SHORTEST_TIMER {
            self.interrupt(step);
        } else {
            self.interrupt_at.get_or_insert(step.now + timeout);
        }
    }

    pub fn rings(&self, regs: &RegisterFile) -> [Option<Ring>; 2] {
        let headers = HeaderQueue::from_registers(regs).and_then(|queue| {
            let ends = [self.head(regs).head().into(), regs[self.reg(Reg::RcvHdrTail)]];
            let [head, tail] = ends.map(|word| queue.entry(word));
            Ring::new(format!("headers {}", self.context), head, tail, queue.entries.into())
        });
        let (tail, size) = (regs[self.reg(Reg::RcvEgrIndexTail)], self.eager_ring(regs).entries.into());
        [headers, Ring::new(format!("eager {}", self.context), self.eager_head(regs), tail, size)]
    }

    pub fn advance(&mut self, step: &mut Step) {
        if self.interrupt_at.is_some_and(|at| at <= step.now) {
            self.interrupt(step);
        }
    }

    fn interrupt(&mut self, step: &mut Step) {
        self.interrupt_at = None;
        step.raise(Interrupts::RECEIVE_AVAILABLE.of_context(self.context));
    }

    /// The entries that wait, if there are any and the driver has enabled the interrupt.
    fn entries_to_announce(&self, regs: &RegisterFile) -> Option<u64> {
        let enabled = RcvCtrl(regs[Reg::RcvCtrl]).interrupt_enabled() & 1 << self.context.number() != 0;
        let queue = HeaderQueue::from_registers(regs).filter(|_| enabled && self.head(regs).packets() != 0)?;
        Some(u64::from(queue.entries) - 1 - self.free_entries(regs, queue)).filter(|&waiting| waiting != 0)
    }

    /// Puts the payload in the eager buffer that `rhf` names, and notes there whether the tail has moved on.
    #[inline]
    fn store_payload(
        &self,
        step: &mut Step,
        ring: EagerRing,
        rhf: &mut Rhf,
        payload: &[u8],
        fault: Option<Fault>,
    ) -> Result<(), ReceiveDrop> {
        if self.free_eager_buffers(step.regs, ring) == 0 || fault == Some(Fault::ReceiveOverflow(Queue::Eager)) {
            step.count(self.reg(Reg::RxOverflowCnt), 1);
            return Err(ReceiveDrop::EagerFull);
        }
        let index = rhf.eager_index();
        let buffer = TidEntry(step.regs[Location::from(Reg::RcvEgrArray).at(ring.first + index)]);
        let outcome = match buffer.size() {
            // This uses the entry up. iPXE empties the one that an error has named, and fills only those after it.
            None => Err(ReceiveDrop::NoEagerBuffer),
            Some(size) if payload.len() > size => return Err(ReceiveDrop::PayloadTooLarge),
            Some(_) if payload.is_empty() => Ok(()),
            Some(_) => {
                step.dma_write(DmaPurpose::EagerBuffer, buffer.address(), payload)
                    .map_err(|_| ReceiveDrop::DmaFailed)?;
                Ok(())
            }
        };
        rhf.set_uses_eager_buffer(true);
        step.regs[self.reg(Reg::RcvEgrIndexTail)] = wrap(index + 1, ring.entries).into();
        outcome
    }

    fn store_entry(
        &mut self,
        step: &mut Step,
        queue: HeaderQueue,
        headers: &[u8],
        rhf: Rhf,
    ) -> Result<(), ReceiveDrop> {
        // The queue may have had another geometry when the tail last moved.
        let tail = wrap(step.regs[self.reg(Reg::RcvHdrTail)], queue.words());
        let tail = queue.entry(tail) * u64::from(queue.entry_words);
        let start = self.address(step.regs, Reg::RcvHdrAddr).wrapping_add((tail + u64::from(rhf.header_offset())) * 4);
        let rhf_address = start.wrapping_add(headers.len() as u64);
        step.dma_write(DmaPurpose::HeaderQueue, start, headers).map_err(|_| ReceiveDrop::DmaFailed)?;
        step.dma_write(DmaPurpose::HeaderQueue, rhf_address, &rhf.0.to_le_bytes())
            .map_err(|_| ReceiveDrop::DmaFailed)?;

        let tail = wrap(tail + u64::from(queue.entry_words), queue.words());
        step.regs[self.reg(Reg::RcvHdrTail)] = tail;
        self.sequence = self.sequence % Rhf::LAST_SEQUENCE + 1;
        if RcvCtrl(step.regs[Reg::RcvCtrl]).tail_updates() {
            let address = self.address(step.regs, Reg::RcvHdrTailAddr);
            step.dma_notify(DmaPurpose::HeaderTail, address, &tail.to_le_bytes()[..4]);
        }
        self.consider_interrupt(step);
        Ok(())
    }

    /// Context 0 has context 1's entries too, unless port 2's receiver is on. Linux expects them wherever it uses one
    /// port (`qib_7322_init_ctxt`). iPXE never does, and turns on both receivers even on a board with one port.
    #[inline]
    fn eager_ring(&self, regs: &RegisterFile) -> EagerRing {
        let number = u16::from(self.context.number());
        let (first, entries) = if number >= 2 {
            let entries = Low16(regs[Reg::RcvEgrCnt]).value();
            ((number - 2).saturating_mul(entries).saturating_add(KERNEL_EAGER_ENTRIES), entries)
        } else if PortRcvCtrl(regs[Reg::PortRcvCtrl.of(Port::Two)]).enabled() {
            (number * KERNEL_EAGER_ENTRIES / 2, KERNEL_EAGER_ENTRIES / 2)
        } else {
            (0, if number == 0 { KERNEL_EAGER_ENTRIES } else { 0 })
        };
        // `ContextCfg` leaves the higher contexts without a share.
        EagerRing { first, entries: if first < Reg::RcvEgrArray.info().words { entries } else { 0 } }
    }

    #[inline]
    fn free_entries(&self, regs: &RegisterFile, queue: HeaderQueue) -> u64 {
        let (head, tail) = (self.head(regs).head().into(), regs[self.reg(Reg::RcvHdrTail)]);
        free_slots(queue.entry(head), queue.entry(tail), queue.entries.into())
    }

    fn free_eager_buffers(&self, regs: &RegisterFile, ring: EagerRing) -> u64 {
        free_slots(self.eager_head(regs), regs[self.reg(Reg::RcvEgrIndexTail)], ring.entries.max(1).into())
    }

    fn head(&self, regs: &RegisterFile) -> RcvHdrHead {
        RcvHdrHead(regs[self.reg(Reg::RcvHdrHead)])
    }

    fn eager_head(&self, regs: &RegisterFile) -> u64 {
        Low16(regs[self.reg(Reg::RcvEgrIndexHead)]).value().into()
    }

    fn address(&self, regs: &RegisterFile, reg: Reg) -> u64 {
        regs[self.reg(reg)] & !0b11
    }

    fn reg(&self, reg: Reg) -> Location {
        reg.of_context(self.context)
    }
}

/// The RHF flag of an entry whose payload is missing.
fn error_flag(reason: ReceiveDrop) -> Rhf {
    match reason {
        ReceiveDrop::BadVcrc => Rhf::VCRC_ERROR,
        ReceiveDrop::BadIcrc => Rhf::ICRC_ERROR,
        ReceiveDrop::ShorterThanLrh | ReceiveDrop::LongerThanLrh => Rhf::LENGTH_ERROR,
        ReceiveDrop::PayloadTooLarge => Rhf::MTU_ERROR,
        ReceiveDrop::Kdeth => Rhf::KDETH_ERROR,
        ReceiveDrop::FlowGeneration => Rhf::FLOW_GENERATION_ERROR,
        ReceiveDrop::FlowSequence => Rhf::FLOW_SEQUENCE_ERROR,
        _ => Rhf::TID_ERROR,
    }
}

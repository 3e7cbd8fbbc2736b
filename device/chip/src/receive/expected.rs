//! Expected receives: a KDETH packet names a buffer that a program has pinned, and its payload goes straight there.
//!
//! ```text
//! KDETH: context, TID, offset  -->  RcvTIDArray: a page of the program  <--  payload
//! PSN:   flow, generation, sequence  ==  RcvTIDFlowTable
//! ```
//!
//! A flow lets the chip itself see that nothing is missing, so most packets need no entry in the header queue. After
//! a gap PSM starts a new generation, which keeps out the packets that are still on their way
//! (`ips_protoexp_handle_tf_seqerr`).

use qibemu_regs::format::{FlowPsn, Kdeth, TidEntry};
use qibemu_regs::layout::{RcvCtrl, TidFlow};
use qibemu_regs::{Context, Location, Reg};
use qibemu_trace::{DmaPurpose, ReceiveDrop};

use crate::registers::Store;
use crate::step::Step;

pub(super) struct Placement {
    pub outcome: Result<(), ReceiveDrop>,
    /// Whether its headers go into the queue.
    pub has_entry: bool,
}

impl Placement {
    pub fn with_entry(outcome: Result<(), ReceiveDrop>) -> Self {
        Self { outcome, has_entry: true }
    }
}

pub(super) fn place(step: &mut Step, context: Context, kdeth: Kdeth, psn: FlowPsn, payload: &[u8]) -> Placement {
    let entry = Reg::RcvTidFlowTable.of_context(context).at(psn.flow());
    let mut flow = TidFlow(step.regs[entry]);
    if !(RcvCtrl(step.regs[Reg::RcvCtrl]).tid_flows() && flow.valid()) {
        return Placement::with_entry(store(step, context, kdeth, payload));
    }

    // Only the first mismatch gets an entry. That is a guess from the names of the Keep bits, and is enough for PSM.
    let placement = if psn.generation() != flow.generation() {
        let has_entry = !flow.generation_mismatch() || flow.keep_on_generation_error();
        flow.set_generation_mismatch(true);
        Placement { outcome: Err(ReceiveDrop::FlowGeneration), has_entry }
    } else if psn.sequence() != flow.sequence() || flow.sequence_mismatch() {
        let has_entry = !flow.sequence_mismatch() || flow.keep_after_sequence_error();
        flow.set_sequence_mismatch(true);
        Placement { outcome: Err(ReceiveDrop::FlowSequence), has_entry }
    } else if let Err(reason) = store(step, context, kdeth, payload) {
        Placement::with_entry(Err(reason))
    } else {
        // The field cuts off the carry.
        flow.set_sequence(flow.sequence() + 1);
        Placement { outcome: Ok(()), has_entry: !(kdeth.suppress_header() && flow.suppress_headers()) }
    };
    step.regs[entry] = flow.0;
    placement
}

fn store(step: &mut Step, context: Context, kdeth: Kdeth, payload: &[u8]) -> Result<(), ReceiveDrop> {
    if payload.is_empty() {
        return Ok(());
    } else if kdeth.tid() >= Reg::RcvTidArray.info().words {
        return Err(ReceiveDrop::NoExpectedBuffer);
    }
    let buffer = TidEntry(step.regs[Reg::RcvTidArray.of_context(context).at(kdeth.tid())]);
    let offset = kdeth.offset() * 4;
    if usize::from(offset) + payload.len() > buffer.size().ok_or(ReceiveDrop::NoExpectedBuffer)? {
        return Err(ReceiveDrop::PayloadTooLarge);
    }
    let address = buffer.address() + u64::from(offset);
    step.dma_write(DmaPurpose::ExpectedBuffer, address, payload).map_err(|_| ReceiveDrop::DmaFailed)
}

/// Follows a store to a flow's entry, which held `before`. Software can clear the mismatch bits, and not set them.
pub(crate) fn flow_written(step: &mut Step, entry: Location, before: u64, store: Store) {
    let mismatches = (TidFlow::SEQUENCE_MISMATCH | TidFlow::GENERATION_MISMATCH).0;
    step.regs[entry] = step.regs[entry] & !mismatches | before & mismatches & !store.value;
}

//! Adds, lists and clears faults.

use std::sync::Arc;

use qibemu_faults::Armed;
use qibemu_mad::Time;
use qibemu_system::{AdapterHost, System};

use crate::error::Refusal;
use crate::reply::{FaultList, FaultStatus};
use crate::request::FaultRequest;

/// Answers with the faults that the request added, found or cleared.
pub fn fault(system: &System<impl AdapterHost>, now: Time, request: FaultRequest) -> Result<FaultList, Refusal> {
    let System { network, faults, .. } = system;
    let concerned = match request {
        FaultRequest::Add(fault) => vec![faults.add(network, now, *fault)?],
        FaultRequest::List { .. } => faults.table().faults().to_vec(),
        FaultRequest::Clear { fault } => faults.clear(network, now, fault.as_deref())?,
    };
    let status = |it: &Arc<Armed>| {
        // In this order, so that there are never more hits than matches.
        let (hits, matched) = (it.hits(), it.matched());
        FaultStatus { id: it.id, fault: it.fault.clone(), matched, hits }
    };
    Ok(FaultList { seed: faults.table().seed, faults: concerned.iter().map(status).collect() })
}

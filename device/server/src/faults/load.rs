//! Reads a scenario, and checks all of it against this server before any of it runs.

use std::collections::HashSet;

use qibemu_control::scenario::{Event, Scenario, Step};
use qibemu_faults::Error;

use super::order::Order;
use crate::control::{FaultRequest, Refusal, Request, ScenarioFile};
use crate::network::Network;

pub(super) fn load(network: &Network, ScenarioFile { file, text }: &ScenarioFile) -> Result<Scenario, Error> {
    let scenario = Scenario::parse(file, text, &network.topology)?;
    let table = network.faults.table.lock().faults().to_vec();
    let mut set: HashSet<_> = table.iter().filter_map(|it| Some(it.fault.name.as_ref()?.to_lowercase())).collect();
    let added = scenario.steps.iter().filter_map(|step| Some(added_name(step)?.to_lowercase()));
    let mut known: Vec<_> = added.chain(set.clone()).chain(table.iter().map(|it| it.id.to_string())).collect();
    known.sort();
    known.dedup();
    for (index, step) in scenario.steps.iter().enumerate() {
        let checked = check_step(network, step).and_then(|()| check_names(step, &known, &mut set));
        checked.map_err(|cause| scenario.blame(index, &cause.to_string()))?;
    }
    Ok(scenario)
}

fn added_name(step: &Step) -> Option<&String> {
    match &step.command {
        Some(Request::Fault(FaultRequest::Add(fault))) => fault.name.as_ref(),
        _ => None,
    }
}

fn check_step(network: &Network, step: &Step) -> Result<(), Refusal> {
    let name = |node| &network.topology.node(node).name;
    match step.event {
        Some(Event::Write { node, .. }) if network.adapter(node).is_none() => {
            Err(format!("{} has no socket, so no guest writes its registers", name(node)).into())
        }
        Some(Event::State { port, .. }) if super::watch::sight(network, port).is_none() => {
            Err(format!("{} is no port of this server", network.topology.port_name(port)).into())
        }
        _ => step.command.as_ref().map_or(Ok(()), |order| order.check(network)),
    }
}

/// Each fault that a step names must be `known`. `set` follows the names in use, in the order of the file.
fn check_names(step: &Step, known: &[String], set: &mut HashSet<String>) -> Result<(), Refusal> {
    let find = |name: &String| match known.iter().find(|known| **known == name.to_lowercase()) {
        Some(known) => Ok(known),
        None if known.is_empty() => Err(format!("unknown fault {name:?}; give the step that adds it that name")),
        None => Err(format!("unknown fault {name:?}; the choices are {}", known.join(", "))),
    };
    if let Some(Event::Hits { fault, .. }) = &step.event {
        find(fault)?;
    }
    match &step.command {
        Some(Request::Fault(FaultRequest::Clear { fault: Some(name) })) => _ = set.remove(find(name)?),
        Some(Request::Fault(FaultRequest::Clear { fault: None })) => set.clear(),
        _ => {}
    }
    match added_name(step) {
        Some(name) if !set.insert(name.to_lowercase()) => {
            Err(format!("a fault is called {name:?} already: clear it first").into())
        }
        _ => Ok(()),
    }
}

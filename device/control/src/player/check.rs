//! Reads a scenario, and checks all of it against a system before any of it runs.

use std::collections::HashSet;

use qibemu_system::{AdapterHost, Faults, Network, System};

use super::watch;
use crate::error::Refusal;
use crate::execute::{self, SendJob, SmJob};
use crate::request::{FaultRequest, Request, ScenarioFile};
use crate::scenario::{Event, Scenario, Step};

type CheckRecording<'a> = &'a dyn Fn(&Request) -> Result<(), Refusal>;

pub(super) fn load(
    System { network, faults, .. }: &System<impl AdapterHost>,
    ScenarioFile { file, text }: &ScenarioFile,
    check_recording: CheckRecording<'_>,
) -> Result<Scenario, Refusal> {
    let scenario = Scenario::parse(file, text, &network.topology)?;
    let table = faults.table().faults().to_vec();
    let mut set: HashSet<_> = table.iter().filter_map(|it| Some(it.fault.name.as_ref()?.to_lowercase())).collect();
    let added = scenario.steps.iter().filter_map(|step| Some(added_name(step)?.to_lowercase()));
    let mut known: Vec<_> = added.chain(set.clone()).chain(table.iter().map(|it| it.id.to_string())).collect();
    known.sort();
    known.dedup();
    for (index, step) in scenario.steps.iter().enumerate() {
        let checked = check_step(network, step, check_recording).and_then(|()| check_names(step, &known, &mut set));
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

fn check_step(
    network: &Network<impl AdapterHost>,
    step: &Step,
    check_recording: CheckRecording<'_>,
) -> Result<(), Refusal> {
    let name = |node| &network.topology.node(node).name;
    match step.event {
        Some(Event::Write { node, .. }) if network.adapter(node).is_none() => {
            Err(format!("{} has no socket, so no guest writes its registers", name(node)).into())
        }
        Some(Event::State { port, .. }) if watch::snapshot(network, port).is_none() => {
            Err(format!("{} is no port of this server", network.topology.port_name(port)).into())
        }
        _ => match &step.command {
            Some(Request::Fault(FaultRequest::Add(fault))) => Ok(Faults::check(network, fault)?),
            Some(Request::Link(request)) => execute::cable_of(&network.topology, request).map(drop),
            Some(Request::Sm(request)) => SmJob::check(network, request.clone()),
            Some(Request::Send(request)) => SendJob::check(network, request),
            Some(request @ (Request::Capture(_) | Request::Trace(_))) => check_recording(request),
            _ => Ok(()),
        },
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

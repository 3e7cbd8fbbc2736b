//! What a scenario's step can do: all that `qibemu ctl` can change.

use std::time::Duration;

use qibemu_mad::smp::SmState;

use super::send;
use crate::control::{CaptureRequest, FaultRequest, Refusal, Request, TraceRequest, commands, recording};
use crate::network::Network;
use crate::recording::Recordings;

/// How long an order to the subnet manager waits for it to finish its first look at the subnet.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) trait Order {
    fn check(&self, network: &Network) -> Result<(), Refusal>;
    fn is_slow(&self) -> bool;
    fn carry_out(self, network: &Network) -> Result<(), Refusal>;
}

impl Order for Request {
    /// Refuses what could never be done, and changes nothing.
    fn check(&self, network: &Network) -> Result<(), Refusal> {
        match self {
            Self::Fault(FaultRequest::Add(fault)) => super::check(network, fault),
            Self::Capture(CaptureRequest::Start(spec)) => Ok(Recordings::check(network, Some(spec), None)?),
            Self::Trace(TraceRequest::Start(spec)) => Ok(Recordings::check(network, None, Some(spec))?),
            Self::Link(request) => commands::cable_of(network, request).map(drop),
            Self::Sm(request) => commands::check_order(network, request.clone()),
            Self::Send(request) => send::check(network, request).map(drop),
            _ => Ok(()),
        }
    }

    /// Whether it waits for the subnet or for a file, and so needs a thread of its own.
    fn is_slow(&self) -> bool {
        !matches!(self, Self::Fault(_) | Self::Link(_))
    }

    /// What `qibemu ctl` would print goes to the log.
    fn carry_out(self, network: &Network) -> Result<(), Refusal> {
        match self {
            Self::Fault(request @ FaultRequest::List { .. }) => {
                for it in super::obey(network, request)?.faults {
                    log::info!(target: "qibemu", "fault {} has hit {} of {}: {}", it.id, it.hits, it.matched, it.fault);
                }
            }
            Self::Fault(request) => _ = super::obey(network, request)?,
            Self::Link(request) => _ = commands::link(network, &request)?,
            Self::Capture(request) => _ = recording::capture(network, &request)?,
            Self::Trace(request) => _ = recording::trace(network, &request)?,
            Self::Sm(request) => {
                network.subnet.wait_for(crate::clock::now() + ELECTION_TIMEOUT, |subnet| {
                    subnet.managers().all(|(_, it)| it.status().state != SmState::DISCOVERING).then_some(())
                });
                commands::manage(network, request)?;
            }
            Self::Send(request) => {
                let sent = send::send(network, &request)?;
                let reply = sent.reply.as_ref().and_then(|reply| reply.text.lines().next());
                if sent.waited {
                    log::info!(target: "qibemu", "the reply to {}: {}", sent.from, reply.unwrap_or("none came"));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

//! Carries out the request of one step. What `qibemu ctl` would print goes to the log.

use std::time::Duration;

use qibemu_mad::Time;
use qibemu_mad::smp::SmState;
use qibemu_system::{AdapterHost, System};
use serde::{Deserialize, Serialize};

use crate::error::Refusal;
use crate::execute::{self, SendJob, SmJob};
use crate::request::{FaultRequest, Request, SmRequest};

/// How long a request to the subnet manager waits for it to finish its first look at the subnet.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// A step that waits for the subnet.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Job {
    AwaitElection {
        #[serde(with = "qibemu_faults::as_json")]
        request: SmRequest,
        deadline: Time,
    },
    Sm(SmJob),
    Send(Box<SendJob>),
}

/// Whether [`Job::start`] finishes a request.
pub(super) fn is_immediate(request: &Request) -> bool {
    matches!(request, Request::Fault(_) | Request::Link(_))
}

impl Job {
    /// `None` if the request is done.
    pub fn start(system: &System<impl AdapterHost>, now: Time, request: Request) -> Result<Option<Self>, Refusal> {
        match request {
            Request::Fault(request @ FaultRequest::List { .. }) => {
                for it in execute::fault(system, now, request)?.faults {
                    log::info!(target: "qibemu", "fault {} has hit {} of {}: {}", it.id, it.hits, it.matched, it.fault);
                }
            }
            Request::Fault(request) => _ = execute::fault(system, now, request)?,
            Request::Link(request) => _ = execute::link(&system.network, now, &request)?,
            Request::Sm(request) => return Ok(Some(Self::AwaitElection { request, deadline: now + ELECTION_TIMEOUT })),
            Request::Send(request) => {
                return Ok(Some(Self::Send(SendJob::start(&system.network, now, *request)?.into())));
            }
            _ => return Err("a step cannot do that".into()),
        }
        Ok(None)
    }

    /// True once it is done.
    pub fn poll(&mut self, System { network, .. }: &System<impl AdapterHost>, now: Time) -> Result<bool, Refusal> {
        match self {
            Self::AwaitElection { request, deadline } => {
                let is_over = network.subnet().managers().all(|(_, it)| it.status().state != SmState::DISCOVERING);
                if is_over || now >= *deadline {
                    *self = Self::Sm(SmJob::start(network, now, request.clone())?);
                }
                Ok(false)
            }
            Self::Sm(job) => Ok(job.poll(network, now)?.is_some()),
            Self::Send(job) => {
                let Some(sent) = job.poll(network, now)? else { return Ok(false) };
                let reply = sent.reply.as_ref().and_then(|reply| reply.text.lines().next());
                if sent.waited {
                    log::info!(target: "qibemu", "the reply to {}: {}", sent.from, reply.unwrap_or("none came"));
                }
                Ok(true)
            }
        }
    }
}

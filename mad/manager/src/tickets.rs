//! Requests that are under way, and how they ended.

use std::collections::BTreeMap;
use std::time::Duration;

use qibemu_mad::{Guid, Time};
use serde::{Deserialize, Serialize};

use crate::error::PortError;
use crate::exchange::Exchange;
use crate::request::{RequestError, Ticket};
use crate::view::View;

/// How long a port may take to come back, when a request has brought its link down.
const RETURN_WAIT: Duration = Duration::from_secs(30);
/// The outcomes that are kept for callers who may never come for them.
const MAX_OUTCOMES: usize = 1024;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Scope {
    /// `None` is every port.
    port: Option<Guid>,
    /// The port was in the subnet when the request came, and is waited for until then.
    expected_by: Option<Time>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tickets {
    issued: u64,
    open: BTreeMap<Ticket, Scope>,
    outcomes: BTreeMap<Ticket, Result<(), RequestError>>,
}

impl Tickets {
    pub fn open(&mut self, now: Time, port: Option<Guid>, is_present: bool) -> Ticket {
        self.issued += 1;
        self.open.insert(Ticket(self.issued), Scope { port, expected_by: is_present.then(|| now + RETURN_WAIT) });
        Ticket(self.issued)
    }

    /// Ends the requests that a sweep has finished with.
    pub fn review(&mut self, now: Time, view: &View, exchange: &Exchange) {
        self.close_each(|_, scope| {
            let is_busy = match scope.port.map(|port| (port, view.by_guid.get(&port))) {
                None => exchange.open().any(|request| request.kind.concerns_port()),
                Some((_, Some(&at))) => view[at].peer.into_iter().chain([at]).any(|end| exchange.is_busy(end)),
                Some((port, None)) => match scope.expected_by {
                    Some(by) => return (by <= now).then_some(Err(RequestError::Absent(port))),
                    None => false,
                },
            };
            (!is_busy).then_some(Ok(()))
        });
    }

    /// Fails the requests for a port, for the one that it faces, and for all ports.
    pub fn fail(&mut self, port: Guid, facing: Option<Guid>, error: PortError) {
        let is_hit = |meant: Guid| meant == port || Some(meant) == facing;
        let error = || Err(RequestError::Failed { port, cause: error.to_string() });
        self.close_each(|_, scope| scope.port.is_none_or(is_hit).then(error));
    }

    pub fn fail_all(&mut self, error: &RequestError) {
        self.close_each(|_, _| Some(Err(error.clone())));
    }

    pub fn succeed(&mut self, ticket: Ticket) {
        self.close_each(|open, _| (open == ticket).then_some(Ok(())));
    }

    pub fn take(&mut self, ticket: Ticket) -> Option<Result<(), RequestError>> {
        self.outcomes.remove(&ticket)
    }

    fn close_each(&mut self, outcome: impl Fn(Ticket, Scope) -> Option<Result<(), RequestError>>) {
        self.open.retain(|&ticket, &mut scope| {
            let Some(outcome) = outcome(ticket, scope) else { return true };
            self.outcomes.insert(ticket, outcome);
            false
        });
        while self.outcomes.len() > MAX_OUTCOMES {
            self.outcomes.pop_first();
        }
    }
}

//! What has gone wrong in a server, counted. Its JSON is the reply to the control request `incidents`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum IncidentKind {
    /// The server could not do its job: a panic, a failed recording or scenario, guest RAM not shared.
    Failure,
    /// A guest had its chip read or write memory that is not mapped for it.
    StrayDma,
    /// A guest broke any other rule of the chip.
    Mistake,
    /// Anything else that the server warns of.
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    /// Its position among the incidents of all kinds, counting from 1.
    pub number: u64,
    pub kind: IncidentKind,
    /// The message in the server's log. It starts with the node's name if there is one, as in `node1: guest mistake: `.
    pub text: String,
}

/// Every incident is counted, whatever the log's level or rate limit. Only the latest of each kind keep their text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incidents {
    /// How many there have been since the server started. A kind with none is left out.
    pub counts: BTreeMap<IncidentKind, u64>,
    /// Those with a number above the request's `after`, oldest first.
    pub latest: Vec<Incident>,
}

impl Incidents {
    /// The number of the last incident, which is the `after` of a request for only what is new.
    pub fn total(&self) -> u64 {
        self.counts.values().sum()
    }
}

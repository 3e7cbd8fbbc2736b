//! Requests to the server, and its replies.

use std::collections::BTreeMap;

use qibemu_chip::Traffic;
use qibemu_control::{FaultRequest, PortStatus, Status};
use serde::de::DeserializeOwned;

use super::Subnet;
use crate::Outcome;

impl Subnet {
    /// Runs `qibemu ctl` with these words, such as `link down node1`, and returns what it prints.
    pub fn ctl(&self, words: &str) -> Outcome<String> {
        Ok(self.server().ctl(&words.split_whitespace().collect::<Vec<_>>())?)
    }

    /// Runs `qibemu ctl` with these words and `--json`, and returns the reply.
    pub fn ctl_json<T: DeserializeOwned>(&self, words: &str) -> Outcome<T> {
        Ok(serde_json::from_str(&self.ctl(&format!("{words} --json"))?)?)
    }

    /// The status of the whole subnet, switches and stand-ins included.
    pub fn status(&self) -> Outcome<Status> {
        Ok(self.server().status()?)
    }

    pub fn register(&self, node: &str, name: &str) -> Outcome<u64> {
        Ok(self.server().request(|client| client.read(node, &[name]))?.registers[0].value.0)
    }

    /// The hits of each fault that is set, by its number.
    pub fn hits(&self) -> Outcome<BTreeMap<u64, u64>> {
        let list = self.server().request(|client| client.fault(FaultRequest::List {}))?;
        Ok(list.faults.iter().map(|fault| (fault.id, fault.hits)).collect())
    }

    /// The hits of the oldest fault, which is nearly always the only one.
    pub fn first_hits(&self) -> Outcome<u64> {
        Ok(self.hits()?.into_values().next().ok_or("no fault is set")?)
    }

    pub fn port_status(&self, node: &str, port: u8) -> Outcome<PortStatus> {
        let ports = self.status()?.nodes.into_iter().filter(|it| it.name == node).flat_map(|it| it.ports);
        let found = (1..).zip(ports).find_map(|(number, status)| (number == port).then_some(status));
        Ok(found.ok_or_else(|| format!("the status has no {node}:{port}"))?)
    }

    /// What an adapter's port has carried, by the model's own count.
    pub fn traffic(&self, node: &str, port: u8) -> Outcome<Traffic> {
        Ok(self.port_status(node, port)?.traffic.ok_or_else(|| format!("{node} is no adapter"))?)
    }
}

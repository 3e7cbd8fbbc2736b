//! Short ways to ask the server and the guests, and to wait for an answer.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use qibemu_chip::Traffic;
use qibemu_control::{FaultList, FaultRequest, PortStatus, Readings, Request, Status};
use qibemu_lab::Node;
use serde::de::DeserializeOwned;

use crate::{Outcome, PORT, Subnet, step_timeout};

/// Calls `look` until it finds something, and fails after [`step_timeout`], saying `what` never came.
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Outcome<Option<T>>) -> Outcome<T> {
    let start = Instant::now();
    while start.elapsed() < step_timeout() {
        if let Some(found) = look()? {
            return Ok(found);
        }
        thread::sleep(Duration::from_millis(100));
    }
    Err(format!("waited {:?} for {what}", step_timeout()).into())
}

/// Calls `look` until it gives `wanted`, and fails after [`step_timeout`] with what it gave last.
pub fn wait_for_value<T: PartialEq<W> + std::fmt::Debug, W: std::fmt::Debug>(
    what: &str,
    wanted: W,
    mut look: impl FnMut() -> Outcome<T>,
) -> Outcome {
    let mut last = None;
    let found = wait_for(&format!("{what} to be {wanted:?}"), || Ok((*last.insert(look()?) == wanted).then_some(())));
    found.map_err(|error| format!("{error}; the last value was {last:?}").into())
}

/// The value in a diagnostic's line such as `Lid:......7`.
pub fn field<'text>(output: &'text str, name: &str) -> Outcome<&'text str> {
    let rest = |line: &'text str| line.trim().strip_prefix(name).filter(|rest| rest.starts_with([':', '.']));
    let value = output.lines().find_map(rest).ok_or_else(|| format!("no {name} in:\n{output}"))?;
    Ok(value.trim_start_matches([':', '.', '\t']))
}

/// What tests ask of a guest. Each call has [`step_timeout`].
pub trait Shell {
    /// Runs a bash script that must exit with 0, and returns its standard output.
    fn sh(&self, script: &str) -> Outcome<String>;

    /// Runs a bash script until it exits with 0, and returns that run's standard output.
    fn until(&self, script: &str) -> Outcome<String>;

    /// A file's text, less the newline. A relative path starts at [`PORT`]: `lid`, `../2/state`, `../../node_guid`.
    fn sysfs(&self, path: &str) -> Outcome<String> {
        Ok(self.sh(&format!("cd {PORT} && cat {path}"))?.trim_end().into())
    }

    /// Waits until [`Self::sysfs`] gives `wanted`.
    fn await_sysfs(&self, path: &str, wanted: &str) -> Outcome {
        wait_for_value(path, wanted, || self.sysfs(path))
    }
}

impl Shell for Node {
    fn sh(&self, script: &str) -> Outcome<String> {
        Ok(self.check(script, step_timeout())?)
    }

    fn until(&self, script: &str) -> Outcome<String> {
        Ok(self.wait_until(script, step_timeout())?)
    }
}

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

    /// The value of one of an adapter's registers.
    pub fn register(&self, node: &str, name: &str) -> Outcome<u64> {
        let read: Readings =
            self.server().request(&Request::Read { node: node.into(), registers: vec![name.into()] })?;
        Ok(read.registers[0].value.0)
    }

    /// The hits of each fault that is set, by its number.
    pub fn hits(&self) -> Outcome<BTreeMap<u64, u64>> {
        let list: FaultList = self.server().request(&Request::Fault(FaultRequest::List { json: true }))?;
        Ok(list.faults.iter().map(|fault| (fault.id, fault.hits)).collect())
    }

    /// The hits of the oldest fault, which is nearly always the only one.
    pub fn first_hits(&self) -> Outcome<u64> {
        Ok(self.hits()?.into_values().next().ok_or("no fault is set")?)
    }

    /// One port's part of [`Self::status`].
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

//! Short ways to ask the server and the guests, and to wait for an answer.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use qibemu_lab::Node;
use serde_json::Value;

use crate::{Outcome, PORT, Subnet, patience};

/// Looks again and again until `look` finds something, and fails after [`patience`], saying `what` never came.
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Outcome<Option<T>>) -> Outcome<T> {
    let start = Instant::now();
    while start.elapsed() < patience() {
        if let Some(found) = look()? {
            return Ok(found);
        }
        thread::sleep(Duration::from_millis(100));
    }
    Err(format!("waited {:?} in vain for {what}", patience()).into())
}

/// Looks again and again until `look` gives `wanted`, and fails after [`patience`] with what it gave last.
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

/// What tests ask of a guest. Each call has [`patience`].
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
        Ok(self.check(script, patience())?)
    }

    fn until(&self, script: &str) -> Outcome<String> {
        Ok(self.wait_until(script, patience())?)
    }
}

impl Subnet {
    /// Runs `qibemu ctl` with these words, such as `link down node1`, and returns what it prints.
    pub fn ctl(&self, words: &str) -> Outcome<String> {
        Ok(self.server().ctl(&words.split_whitespace().collect::<Vec<_>>())?)
    }

    /// The status of the whole subnet, switches and stand-ins included.
    pub fn status(&self) -> Outcome<Value> {
        Ok(serde_json::from_str(&self.ctl("status --json --all")?)?)
    }

    /// The value of one of an adapter's registers.
    pub fn register(&self, node: &str, name: &str) -> Outcome<u64> {
        let reply: Value = serde_json::from_str(&self.ctl(&format!("read --json {node} {name}"))?)?;
        let hex = reply["registers"][0]["value"].as_str().ok_or_else(|| format!("no value in {reply}"))?;
        Ok(u64::from_str_radix(hex.trim_start_matches("0x"), 16)?)
    }

    /// The hits of each fault that is set, by its number.
    pub fn hits(&self) -> Outcome<BTreeMap<u64, u64>> {
        let list: Value = serde_json::from_str(&self.ctl("fault list --json")?)?;
        let entry = |fault: &Value| fault["id"].as_u64().zip(fault["hits"].as_u64());
        let hits = list["faults"].as_array().and_then(|faults| faults.iter().map(entry).collect());
        Ok(hits.ok_or_else(|| format!("this is no list of faults: {list}"))?)
    }

    /// The hits of the oldest fault, which is nearly always the only one.
    pub fn first_hits(&self) -> Outcome<u64> {
        Ok(self.hits()?.into_values().next().ok_or("no fault is set")?)
    }

    /// One port's part of [`Self::status`].
    pub fn port_status(&self, node: &str, port: u8) -> Outcome<Value> {
        let status = self.status()?;
        let find = |list: &Value, key: &str, value: Value| list.as_array()?.iter().find(|it| it[key] == value).cloned();
        let found = find(&status["nodes"], "name", node.into()).and_then(|it| find(&it["ports"], "port", port.into()));
        Ok(found.ok_or_else(|| format!("the status has no {node}:{port}:\n{status}"))?)
    }
}

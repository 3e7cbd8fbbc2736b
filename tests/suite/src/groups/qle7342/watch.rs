//! Follows all four ports through a test: their sysfs files, the kernel's cache of them, and their verbs events.
//!
//! A test says what each step changes. All else must stay as it was, so every step also shows that the other port was
//! left alone, that no further event came, and that a cache which the kernel does not refresh is still stale.

use std::collections::{BTreeMap, BTreeSet};

use super::port::{ALL, Port};
use super::{DEVICE, EVENTS};
use crate::{Outcome, Subnet, wait_for};

const WATCHED: &str = "state phys_state lid lid_mask_count sm_lid sm_sl cap_mask pkeys/* gids/*";

/// Values by such keys as `node1:2 sysfs lid`, `node1:2 cache pkeys/0` and `node1:2 event PORT_ERR`, which is a count.
type Facts = BTreeMap<String, String>;

pub struct Watch<'subnet> {
    subnet: &'subnet Subnet,
    at_start: Facts,
    expected: Facts,
}

impl<'subnet> Watch<'subnet> {
    /// Starts from Active ports whose caches agree with sysfs.
    pub fn start(subnet: &'subnet Subnet) -> Outcome<Self> {
        let at_start = look(subnet)?;
        let mut watch = Self { subnet, expected: at_start.clone(), at_start };
        for port in ALL {
            let tables =
                (0..4).map(|index| format!("pkeys/{index}")).chain((0..5).map(|index| format!("gids/{index}")));
            for name in tables.chain(["lid_mask_count".into()]) {
                watch.cache(&[port], &name, &watch.original(port, &name));
            }
        }
        watch.sysfs(&ALL, "state", "4: ACTIVE").cache(&ALL, "state", "4");
        watch.cache(&ALL, "subnet_prefix", "0xfe80000000000000").check()?;
        Ok(watch)
    }

    /// What a sysfs file held at the start.
    pub fn original(&self, port: Port, name: &str) -> String {
        self.at_start[&format!("{port} sysfs {name}")].clone()
    }

    /// Expects this in a file of each port's folder.
    pub fn sysfs(&mut self, ports: &[Port], name: &str, value: &str) -> &mut Self {
        self.expected.extend(ports.iter().map(|port| (format!("{port} sysfs {name}"), value.into())));
        self
    }

    /// Expects this from the module.
    pub fn cache(&mut self, ports: &[Port], name: &str, value: &str) -> &mut Self {
        self.expected.extend(ports.iter().map(|port| (format!("{port} cache {name}"), value.into())));
        self
    }

    /// Expects this in sysfs and from the module.
    pub fn both(&mut self, ports: &[Port], name: &str, value: &str) -> &mut Self {
        self.sysfs(ports, name, value).cache(ports, name, value)
    }

    /// Expects one more of this event on each port. The name is `ibv_asyncwatch`'s, less `IBV_EVENT_`.
    pub fn event(&mut self, ports: &[Port], name: &str) -> &mut Self {
        for port in ports {
            count_event(&mut self.expected, port, name);
        }
        self
    }

    /// Expects all that follows when these ports lose their cables.
    pub fn unplugged(&mut self, ports: &[Port]) -> &mut Self {
        self.sysfs(ports, "state", "1: DOWN").sysfs(ports, "phys_state", "2: Polling");
        self.cache(ports, "state", "1").event(ports, "PORT_ERR")
    }

    /// Waits until the guests show exactly what is expected.
    pub fn check(&mut self) -> Outcome {
        let mut seen = Facts::new();
        let settled = wait_for("the ports to follow", || {
            seen = look(self.subnet)?;
            Ok((seen == self.expected).then_some(()))
        });
        settled.map_err(|error| format!("{error}:\n{}", differences(&self.expected, &seen)).into())
    }

    /// Waits until all is as at the start, but for the events that were expected, and IPoIB works on every port.
    pub fn finish(&mut self) -> Outcome {
        self.expected.extend(self.at_start.clone().into_iter().filter(|(key, _)| !key.contains(" event ")));
        self.check()?;
        self.subnet.await_ipoib()?;
        self.subnet.await_second_ipoib()
    }
}

fn look(subnet: &Subnet) -> Outcome<Facts> {
    let files = WATCHED.replace(' ', ",");
    let script = format!("cd {DEVICE}/ports && exec grep '' {EVENTS} /proc/portcache */{{{files}}}");
    let mut facts = Facts::new();
    for (node, text) in (1..).zip(subnet.sh_on_each(&script)?) {
        for (file, line) in text.lines().filter_map(|line| line.split_once(':')) {
            let words: Vec<_> = line.split_whitespace().collect();
            match (file, &words[..], file.split_once('/')) {
                (EVENTS, ["event_type", name, _, "port", port], _) => {
                    count_event(&mut facts, format!("node{node}:{port}"), name.trim_start_matches("IBV_EVENT_"));
                }
                (EVENTS, ["qib0:", ..], _) => {}
                ("/proc/portcache", ["qib0", port, name, value], _) => {
                    facts.insert(format!("node{node}:{port} cache {name}"), (*value).into());
                }
                (_, _, Some((port @ ("1" | "2"), name))) => {
                    facts.insert(format!("node{node}:{port} sysfs {name}"), line.into());
                }
                _ => return Err(format!("node{node}'s {file} has the strange line {line:?}").into()),
            }
        }
    }
    Ok(facts)
}

fn count_event(facts: &mut Facts, port: impl std::fmt::Display, name: &str) {
    let count = facts.entry(format!("{port} event {name}")).or_default();
    *count = (count.parse().unwrap_or(0) + 1_u32).to_string();
}

/// A line for each key on which the two disagree.
pub fn differences(expected: &Facts, seen: &Facts) -> String {
    let keys: BTreeSet<_> = expected.keys().chain(seen.keys()).collect();
    let show = |facts: &Facts, key| facts.get(key).map_or("nothing".into(), |value| format!("{value:?}"));
    let differing = keys.into_iter().filter(|key| expected.get(*key) != seen.get(*key));
    let lines = differing.map(|key| format!("{key} is {}, not {}", show(seen, key), show(expected, key)));
    lines.collect::<Vec<_>>().join("\n")
}

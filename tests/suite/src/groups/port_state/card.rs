//! One guest's adapter, and the ways to reach it from inside and from outside.

use std::collections::BTreeMap;

use qibemu_control::{PortStatus, Sent};
use qibemu_lab::{Job, Node, Signal, in_parallel};
use serde_json::Value;

use crate::parse::number;
use crate::{Outcome, Shell, Subnet, assert_contains, field, step_timeout, wait_for_value};

const PORTS: &str = "/sys/class/infiniband/qib0/ports";

/// The fields of a MAD's attribute, by name.
pub type Fields = BTreeMap<String, Value>;

pub struct Card<'subnet> {
    subnet: &'subnet Subnet,
    pub guest: &'subnet Node,
}

/// Runs a test on all cards in parallel.
pub fn on_each_card(subnet: &Subnet, test: impl Fn(&Card) -> Outcome + Sync) -> Outcome {
    let run = |_, guest| test(&Card { subnet, guest }).map_err(|error| format!("on {}: {error}", guest.name()));
    Ok(in_parallel(subnet.nodes(), run).map(drop)?)
}

impl Card<'_> {
    /// Runs a script in the folder that holds the ports' folders, `1` and `2`.
    pub fn sh(&self, script: &str) -> Outcome<String> {
        self.guest.sh(&format!("cd {PORTS} && {script}"))
    }

    pub fn until(&self, script: &str) -> Outcome<String> {
        self.guest.until(&format!("cd {PORTS} && {script}"))
    }

    /// The number in a file such as `2/sm_sl`.
    pub fn read(&self, path: &str) -> Outcome<u64> {
        Ok(number(&self.sh(&format!("echo $(<{path})"))?))
    }

    /// Runs `qibemu ctl`, with this card's name in the place of `NODE`.
    pub fn ctl(&self, words: &str) -> Outcome<String> {
        self.subnet.ctl(&words.replace("NODE", self.guest.name()))
    }

    pub fn status(&self, port: u8) -> Outcome<PortStatus> {
        self.subnet.port_status(self.guest.name(), port)
    }

    /// Fields of port 2's PortInfo, as its own guest gets them with this M_Key. Nothing crosses the cable.
    pub fn port_info<const N: usize>(&self, mkey: u64, names: [&str; N]) -> Outcome<[u64; N]> {
        numbers(&self.sh(&format!("smpquery --Port 2 --Direct --m_key {mkey:#x} --show_keys portinfo 0 2"))?, names)
    }

    /// Sends port 2 a MAD, and returns the fields of its reply.
    pub fn ask(&self, words: &str) -> Outcome<Fields> {
        let words = format!("send mad --to NODE:2 --wait 60s {words}").replace("NODE", self.guest.name());
        let reply = self.subnet.ctl_json::<Sent>(&words)?.reply.ok_or_else(|| format!("no reply to `{words}`"))?;
        assert_eq!(reply.status, Some(0), "{}", reply.text);
        Ok(reply.fields)
    }

    /// Sends port 2 a MAD, and waits for no reply.
    pub fn tell(&self, words: &str) -> Outcome {
        self.ctl(&format!("send mad --to NODE:2 --wait 0 {words}")).map(drop)
    }

    pub fn fault(&self, words: &str) -> Outcome<Fault<'_>> {
        Ok(Fault { card: self, id: number(&self.ctl(&format!("fault add {words}"))?) })
    }

    /// Runs `qibemu-post`, whose requests must succeed.
    pub fn post(&self, words: &str) -> Outcome {
        Ok(self.start_post(words)?.check(step_timeout()).map(drop)?)
    }

    pub fn start_post(&self, words: &str) -> Outcome<Job<'_>> {
        Ok(self.guest.spawn(&format!("exec qibemu-post {words}"))?)
    }

    /// Keeps the queue pairs of `qibemu-post` until `meanwhile` returns, for packets that no completion waits for.
    pub fn post_and_stay(&self, words: &str, meanwhile: impl FnOnce() -> Outcome) -> Outcome {
        let job = self.start_post(&format!("--stay {words}"))?;
        meanwhile()?;
        job.signal(Signal::SIGTERM)?;
        Ok(job.check(step_timeout()).map(drop)?)
    }

    /// The kernel asks the SA a question one second after most port events, so a shorter silence proves nothing.
    pub fn await_silence(&self) -> Outcome {
        let count = "$(cat ?/counters/port_xmit_packets)";
        self.until(&format!("before={count} && sleep 1.5 && [[ {count} = \"$before\" ]]")).map(drop)
    }
}

#[must_use = "a test clears its faults"]
pub struct Fault<'card> {
    card: &'card Card<'card>,
    id: u64,
}

impl Fault<'_> {
    pub fn hits(&self) -> Outcome<u64> {
        let hits = self.card.subnet.hits()?;
        Ok(*hits.get(&self.id).ok_or_else(|| format!("no fault {} among {hits:?}", self.id))?)
    }

    pub fn await_hits(&self, hits: u64) -> Outcome {
        wait_for_value("the fault's hits", hits, || self.hits())
    }

    pub fn clear(self) -> Outcome {
        self.card.ctl(&format!("fault clear {}", self.id)).map(drop)
    }
}

/// A run of `qibemu-post` must fail with this completion status.
pub fn ends_with(job: Job<'_>, status: &str) -> Outcome {
    assert_contains(&job.wait(step_timeout())?.stderr, &format!("ended with \"{status}\""));
    Ok(())
}

/// These fields of a diagnostic's output.
pub fn numbers<const N: usize>(output: &str, names: [&str; N]) -> Outcome<[u64; N]> {
    let found = names.iter().map(|name| field(output, name).map(number)).collect::<Outcome<Vec<_>>>()?;
    Ok(found.try_into().expect("there is one for each name"))
}

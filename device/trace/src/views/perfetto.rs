//! A timeline in the JSON that Perfetto and Chrome's tracing read: a process for each node, a track for each topic.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::{Value, json};

use super::story::{MAX_DETAIL_CHARS, Story};
use super::topic::Topic;
use crate::format::{Kind, Record, What};

/// Writes each record as it comes, and the chapters at the end.
pub struct Perfetto<W> {
    out: W,
    story: Story,
    /// A node's process ID is its index here, plus 1.
    nodes: Vec<String>,
    tracks: BTreeSet<(usize, u8)>,
}

impl<W: Write> Perfetto<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":[{}"#, name(0, 0, "process_name", "qibemu"))?;
        Ok(Self { out, story: Story::default(), nodes: Vec::new(), tracks: BTreeSet::new() })
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        self.story.add(record).map_err(io::Error::other)?;
        let Record { ns, node, what, .. } = record;
        let node = match (what, node) {
            (What::Lost { count, .. }, _) => return self.mark_all_tracks(record, &json!({ "lost": count })),
            (What::Fault { .. } | What::Restore, None) => return self.mark_all_tracks(record, &json!({})),
            (_, None) => return Ok(()),
            (_, Some(node)) => node,
        };
        let kind = <&str>::from(Kind::from(what));
        let (track, label) = match what {
            What::Read(access) | What::Write(access) => {
                (Track("Other accesses", 100), format!("{kind} {}", access.register))
            }
            What::Msix { .. } | What::Intx { .. } => (Track("Interrupts taken", 101), what.to_string()),
            What::Dma { purpose, .. } => (Track("DMA", 102), purpose.to_string()),
            What::Link { .. } => (Track("Notes", 103), what.to_string()),
            What::Fault { .. } => (Track("Faults", 104), what.to_string()),
            What::Kernel { text, .. } => (Track("Kernel messages", 105), text.clone()),
            What::Command { .. } => (Track("Commands", 106), what.to_string()),
            _ => (Track("Notes", 103), kind.into()),
        };
        let (pid, tid) = self.ids(node, Topic::of(what).map_or(track, Track::from))?;
        let (ts, args) = (micros(*ns), json!({ "text": what.to_string(), "port": record.port }));
        self.emit(&json!({ "ph": "i", "s": "t", "pid": pid, "tid": tid, "ts": ts, "name": label, "args": args }))?;
        let What::Command { action, id, text, code } = what else { return Ok(()) };
        // Commands overlap freely, which only asynchronous spans may.
        let (phase, args) = if action == "start" { ("b", json!({})) } else { ("e", json!({ "code": code })) };
        self.emit(&json!({
            "ph": phase, "cat": kind, "id2": { "local": id.to_string() },
            "pid": pid, "tid": tid, "ts": ts, "name": text, "args": args,
        }))
    }

    /// For a record that may concern any node.
    fn mark_all_tracks(&mut self, record: &Record, args: &Value) -> io::Result<()> {
        let (ts, name) = (micros(record.ns), record.what.to_string());
        self.emit(&json!({ "ph": "i", "s": "g", "pid": 0, "tid": 0, "ts": ts, "name": name, "args": args }))
    }

    /// Adds the chapters, and ends the file.
    pub fn finish(mut self) -> io::Result<()> {
        for (node, story) in std::mem::take(&mut self.story.nodes) {
            for chapter in story.chapters.iter().filter(|chapter| chapter.to_ns > chapter.from_ns) {
                let (pid, tid) = self.ids(&node, Track::from(chapter.topic))?;
                self.emit(&json!({
                    "ph": "X", "pid": pid, "tid": tid, "name": <&str>::from(chapter.topic),
                    "ts": micros(chapter.from_ns), "dur": micros(chapter.to_ns - chapter.from_ns),
                    "args": { "accesses": chapter.accesses, "details": chapter.details() },
                }))?;
            }
        }
        writeln!(self.out, "\n]}}")?;
        self.out.flush()
    }

    /// The numbers of a process and a track, which get their names when they are first used.
    fn ids(&mut self, node: &str, Track(title, tid): Track) -> io::Result<(usize, u8)> {
        let node: String = node.chars().take(MAX_DETAIL_CHARS).collect();
        let pid = 1 + self.nodes.iter().position(|known| *known == node).unwrap_or(self.nodes.len());
        if pid > self.nodes.len() {
            self.emit(&name(pid, 0, "process_name", &node))?;
            self.nodes.push(node);
        }
        if self.tracks.insert((pid, tid)) {
            self.emit(&name(pid, tid, "thread_name", title))?;
        }
        Ok((pid, tid))
    }

    fn emit(&mut self, event: &Value) -> io::Result<()> {
        write!(self.out, ",\n{event}")
    }
}

/// A title and a thread ID. Those of the topics come first.
struct Track(&'static str, u8);

impl From<Topic> for Track {
    fn from(topic: Topic) -> Self {
        Self(topic.into(), topic as u8 + 1)
    }
}

fn name(pid: usize, tid: u8, what: &str, name: &str) -> Value {
    json!({ "ph": "M", "pid": pid, "tid": tid, "name": what, "args": { "name": name } })
}

fn micros(ns: u64) -> f64 {
    ns as f64 / 1000.0
}

//! Scenarios: commands of `qibemu ctl`, each at a time or on an event.

mod document;
mod event;
mod request;
mod value;

use std::time::Duration;

use qibemu_faults::values::{Span, number};
use qibemu_faults::{Error, check_name};
use qibemu_topology::Topology;
use qibemu_trace::names::letters;

use self::document::{Document, Entry, Place, Table};
pub(crate) use self::event::Event;
use crate::request::{FaultRequest, Request, ScenarioFile};

/// The version of the format. Files of every earlier one must stay readable.
const VERSION: u64 = 1;
const MAX_STEPS: usize = 1000;
const STEP_KEYS: [&str; 6] = ["do", "name", "at", "after", "on", "delay"];

#[derive(Debug)]
pub struct Scenario {
    /// What its messages call it.
    pub file: String,
    /// The seed that it asks for.
    pub seed: Option<u64>,
    /// In the order of the file.
    pub steps: Vec<Step>,
}

/// It waits for its `start`, then for its `event`, then for its `delay`, and then does its `command`.
#[derive(Debug)]
pub struct Step {
    /// The line on which it begins.
    pub line: usize,
    pub name: Option<String>,
    pub start: Start,
    pub event: Option<Event>,
    pub delay: Duration,
    /// `None` for a step that only waits.
    pub command: Option<Request>,
    /// The command as a command line, for people to read.
    pub words: String,
    /// For [`Scenario::blame`].
    places: Vec<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// This long after the scenario began.
    At(Duration),
    /// When the step with this index, which is an earlier one, is done.
    After(usize),
}

impl Scenario {
    /// Reads a scenario. An error starts with `file` and the line.
    pub fn parse(file: &str, text: &str, topology: &Topology) -> Result<Self, Error> {
        if text.len() > ScenarioFile::MAX_BYTES {
            return Err(Error(format!("{file}: a scenario may have at most {} KiB", ScenarioFile::MAX_BYTES >> 10)));
        }
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let document = Document::new(file, &text);
        let mut root = document.root()?;
        // A newer file may hold keys that are unknown here, so its version is checked first.
        let missing = || root.error(format!("the format version is missing; put `version = {VERSION}` first"));
        let version = root.clone().take("version")?.ok_or_else(missing)?;
        match version.parse(number) {
            Ok(1..=VERSION) => root.allow(&["version", "seed", "step", "steps"])?,
            Ok(newer @ 1..) => {
                return Err(version.error(format!(
                    "this file has format version {newer}, but this qibemu reads only up to version {VERSION}; upgrade qibemu"
                )));
            }
            _ => return Err(version.error(format!("that is no format version; write `version = {VERSION}`"))),
        }
        let seed = root.take("seed")?.map(|seed| seed.parse(number)).transpose()?;
        let tables = root.take_either(["step", "steps"])?.map(Entry::tables).transpose()?.unwrap_or_default();
        if tables.is_empty() || tables.len() > MAX_STEPS {
            return Err(root.error(format!("a scenario has 1 to {MAX_STEPS} steps, each under [[step]]")));
        }
        let (mut steps, grammar) = (Vec::new(), request::grammar());
        for table in tables {
            steps.push(Step::read(table, &steps, &grammar, topology)?);
        }
        Ok(Self { file: file.to_owned(), seed, steps })
    }

    /// An error in the step with this index, on the line of the key that the message is about, if that can be told.
    pub fn blame(&self, index: usize, message: &str) -> Error {
        let step = &self.steps[index];
        let is_meant = |Place { key, value, .. }: &&Place| {
            let node = value.split(':').next().unwrap_or_default();
            let first_words = || message.split([' ', ':']).take(2);
            message.contains(&format!("{node:?}")) || first_words().any(|word| word == key || word == node)
        };
        let place = step.places.iter().find(is_meant).or(step.places.iter().find(|place| place.key == "do"));
        document::error(&self.file, place.map_or(step.line, |place| place.line), message)
    }
}

impl Step {
    fn read(mut table: Table, earlier: &[Self], grammar: &clap::Command, topology: &Topology) -> Result<Self, Error> {
        let places = table.places();
        let time = |entry: Option<Entry>| entry.map(|it| it.parse(str::parse::<Span>).map(|time| time.0)).transpose();
        let named = |name: &str| earlier.iter().position(|it| it.name.as_deref().map(letters) == Some(letters(name)));
        let name = table.take("name")?.map(|entry| {
            entry.parse(|name| match named(name) {
                Some(other) => Err(format!("the step on line {} has that name too", earlier[other].line)),
                None => check_name(name).map(|()| name.to_owned()).map_err(|error| error.0),
            })
        });
        let start = match (time(table.take("at")?)?, table.take("after")?) {
            (None, None) => earlier.len().checked_sub(1).map_or(Start::At(Duration::ZERO), Start::After),
            (Some(at), None) => Start::At(at),
            (None, Some(after)) => Start::After(after.parse(|name| named(name).ok_or_else(|| no_step(name, earlier)))?),
            (Some(_), Some(after)) => return Err(after.error("a step has `at` or `after`, and not both")),
        };
        let event = table.take("on")?.map(|on| Event::read(on.table()?, topology)).transpose()?;
        let (name, delay) = (name.transpose()?, time(table.take("delay")?)?);
        let (mut command, words) = match table.take("do")? {
            Some(action) => {
                let (command, words) = request::read(grammar, &action, table.clone(), &STEP_KEYS)?;
                (Some(command), words)
            }
            None => {
                table.allow(&STEP_KEYS)?;
                if event.is_none() && delay.is_none() && name.is_none() {
                    return Err(
                        table.error("this step does nothing; give it a command, as in do = \"link down node1\"")
                    );
                }
                (None, String::new())
            }
        };
        if let Some(Request::Fault(FaultRequest::Add(fault))) = &mut command {
            fault.name = fault.name.take().or(name.clone());
        }
        Ok(Self { line: table.line, name, start, event, delay: delay.unwrap_or_default(), command, words, places })
    }

    /// What it waits for, in words.
    pub fn trigger(&self, topology: &Topology) -> String {
        let mut parts = vec![match self.start {
            Start::At(time) => format!("at {}", Span(time)),
            Start::After(index) => format!("after step {}", index + 1),
        }];
        parts.extend(self.event.iter().map(|event| format!("when {}", event.describe(topology))));
        parts.extend((!self.delay.is_zero()).then(|| format!("{} later", Span(self.delay))));
        parts.join(", ")
    }
}

fn no_step(name: &str, earlier: &[Step]) -> String {
    let names: Vec<_> = earlier.iter().filter_map(|step| step.name.as_deref()).collect();
    match names[..] {
        _ if name.parse::<Span>().is_ok() => "it takes the name of a step; a time goes in `delay`".into(),
        [] => "no earlier step has a name".into(),
        _ => format!("the earlier steps are {}", names.join(", ")),
    }
}

//! A scenario under way: how far each of its steps has got.

use std::collections::BTreeMap;
use std::mem;

use qibemu_mad::Time;
use qibemu_system::{AdapterHost, System};
use qibemu_topology::Topology;
use serde::{Deserialize, Serialize};

use super::job::Job;
use super::watch::{self, Store, Watch};
use crate::error::Refusal;
use crate::request::Request;
use crate::scenario::{Event, Scenario, Start};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stage {
    /// Its time has not come, or the step before it is not done.
    Waiting,
    /// It waits for its event.
    Watching,
    /// Its delay ends at this time.
    Delayed(Time),
    /// Its command should begin.
    Due,
    Running,
    Done,
    /// Its command was refused, for this reason.
    Failed(String),
    /// It will never run: the scenario was stopped, or a step that it follows failed.
    Skipped,
}

/// It holds stages, watches and jobs by the index of their step.
pub(super) struct Play {
    pub scenario: Scenario,
    /// What the scenario was read from.
    text: String,
    began: Time,
    pub stages: Vec<Stage>,
    pub watches: BTreeMap<usize, Watch>,
    pub jobs: BTreeMap<usize, Job>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedPlay {
    file: String,
    text: String,
    began: Time,
    stages: Vec<Stage>,
    watches: BTreeMap<usize, Watch>,
    jobs: BTreeMap<usize, Job>,
}

impl Play {
    pub fn new(now: Time, scenario: Scenario, text: String) -> Self {
        let stages = vec![Stage::Waiting; scenario.steps.len()];
        let mut play = Self { scenario, text, began: now, stages, watches: BTreeMap::new(), jobs: BTreeMap::new() };
        play.advance(now);
        play
    }

    pub fn save(&self) -> SavedPlay {
        let Self { scenario, text, began, stages, watches, jobs } = self;
        let (file, text, stages) = (scenario.file.clone(), text.clone(), stages.clone());
        SavedPlay { file, text, began: *began, stages, watches: watches.clone(), jobs: jobs.clone() }
    }

    pub fn restored(saved: SavedPlay, topology: &Topology) -> Result<Self, Refusal> {
        let SavedPlay { file, text, began, stages, watches, jobs } = saved;
        let scenario = Scenario::parse(&file, &text, topology)?;
        let steps = scenario.steps.len();
        if stages.len() != steps || watches.keys().chain(jobs.keys()).any(|&index| index >= steps) {
            return Err("its scenario has other steps than its player".into());
        }
        Ok(Self { scenario, text, began, stages, watches, jobs })
    }

    pub fn steps_at(&self, stage: &Stage) -> Vec<usize> {
        (0..self.stages.len()).filter(|&index| self.stages[index] == *stage).collect()
    }

    pub fn is_over(&self) -> bool {
        self.stages.iter().all(|stage| matches!(stage, Stage::Done | Stage::Failed(_) | Stage::Skipped))
    }

    /// Takes each step as far as it can go. A step follows only earlier ones, so one pass is enough.
    pub fn advance(&mut self, now: Time) {
        for (index, step) in self.scenario.steps.iter().enumerate() {
            let begin = |time| if step.event.is_some() { Stage::Watching } else { Stage::Delayed(time + step.delay) };
            if self.stages[index] == Stage::Waiting {
                self.stages[index] = match step.start {
                    Start::At(time) if self.began + time <= now => begin(self.began + time),
                    Start::At(_) => Stage::Waiting,
                    Start::After(other) => match self.stages[other] {
                        Stage::Done => begin(now),
                        Stage::Failed(_) | Stage::Skipped => Stage::Skipped,
                        _ => Stage::Waiting,
                    },
                };
            }
            if matches!(self.stages[index], Stage::Delayed(end) if end <= now) {
                self.stages[index] = if step.command.is_some() { Stage::Due } else { Stage::Done };
            }
        }
    }

    /// When to call [`Self::advance`].
    pub fn deadline(&self) -> Option<Time> {
        let deadlines =
            self.stages.iter().zip(&self.scenario.steps).filter_map(|(stage, step)| match (stage, step.start) {
                (Stage::Waiting, Start::At(time)) => Some(self.began + time),
                (Stage::Delayed(end), _) => Some(*end),
                _ => None,
            });
        deadlines.min()
    }

    /// Looks for the events that a store may have caused, or else for all. True if any has come.
    pub fn look(&mut self, system: &System<impl AdapterHost>, now: Time, store: Option<Store>) -> bool {
        let steps = &self.scenario.steps;
        let is_concerned = |event: &&Event| store.is_none_or(|store| watch::cause(event) == Some(store.node));
        let has_come = |index: &usize, watch: &mut Watch| {
            steps[*index].event.as_ref().filter(is_concerned).is_some_and(|event| watch.has_come(system, event, store))
        };
        let come: Vec<_> = self.watches.extract_if(.., has_come).map(|(index, _)| index).collect();
        for &index in &come {
            self.stages[index] = Stage::Delayed(now + self.scenario.steps[index].delay);
            self.advance(now);
        }
        !come.is_empty()
    }

    /// Begins the first step that is due and `wanted`.
    pub fn begin_next(&mut self, wanted: impl Fn(&Request) -> bool) -> Option<(usize, Request)> {
        let Scenario { file, steps, .. } = &self.scenario;
        let mut due = self.steps_at(&Stage::Due).into_iter();
        let (index, request) = due.find_map(|at| Some((at, steps[at].command.clone().filter(&wanted)?)))?;
        log::info!(target: "qibemu", "{file}:{}: {}", steps[index].line, steps[index].words);
        self.stages[index] = Stage::Running;
        Some((index, request))
    }

    pub fn start(&mut self, system: &System<impl AdapterHost>, now: Time, index: usize, request: Request) {
        match Job::start(system, now, request) {
            Ok(Some(job)) => _ = self.jobs.insert(index, job),
            outcome => self.finish(now, index, outcome.map(drop)),
        }
    }

    pub fn poll_jobs(&mut self, system: &System<impl AdapterHost>, now: Time) {
        for (index, mut job) in mem::take(&mut self.jobs) {
            match job.poll(system, now) {
                Ok(false) => _ = self.jobs.insert(index, job),
                outcome => self.finish(now, index, outcome.map(drop)),
            }
        }
    }

    pub fn finish(&mut self, now: Time, index: usize, outcome: Result<(), Refusal>) {
        if let Err(cause) = &outcome {
            let Scenario { file, steps, .. } = &self.scenario;
            log::error!(target: "qibemu", "{file}:{}: the step failed, and none follows it: {cause}", steps[index].line);
        }
        self.stages[index] = outcome.map_or_else(|cause| Stage::Failed(cause.to_string()), |()| Stage::Done);
        self.advance(now);
    }

    /// Gives up the steps that have not begun their commands.
    pub fn stop(&mut self) {
        let is_open = |stage: &&mut Stage| !matches!(stage, Stage::Running | Stage::Done | Stage::Failed(_));
        self.stages.iter_mut().filter(is_open).for_each(|stage| *stage = Stage::Skipped);
    }
}

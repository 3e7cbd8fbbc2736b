//! How far a scenario has got. The caller tells it the time and the events, and does the commands.

use qibemu_mad::Time;

use super::{Scenario, Start};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Its time has not come, or the step before it is not done.
    Waiting,
    /// It waits for its event.
    Watching,
    /// Its delay ends at this time.
    Delayed(Time),
    /// The caller should do its command.
    Due,
    /// The caller is doing that.
    Running,
    Done,
    /// Its command was refused, for this reason.
    Failed(String),
    /// It will never run: the scenario was stopped, or a step that it follows failed.
    Skipped,
}

/// A scenario under way.
pub struct Progress {
    pub scenario: Scenario,
    began: Time,
    stages: Vec<Stage>,
}

impl Progress {
    pub fn new(now: Time, scenario: Scenario) -> Self {
        let mut progress = Self { stages: vec![Stage::Waiting; scenario.steps.len()], scenario, began: now };
        progress.advance(now);
        progress
    }

    pub fn stages(&self) -> &[Stage] {
        &self.stages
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

    /// Records that the event which a step waits for has happened.
    pub fn notice(&mut self, now: Time, index: usize) {
        self.stages[index] = Stage::Delayed(now + self.scenario.steps[index].delay);
        self.advance(now);
    }

    /// Records that the caller has begun the command of a step that was due.
    pub fn begin(&mut self, index: usize) {
        self.stages[index] = Stage::Running;
    }

    pub fn finish(&mut self, now: Time, index: usize, outcome: Result<(), String>) {
        self.stages[index] = outcome.map_or_else(Stage::Failed, |()| Stage::Done);
        self.advance(now);
    }

    /// Gives up the steps that have not begun their commands.
    pub fn stop(&mut self) {
        let is_open = |stage: &&mut Stage| !matches!(stage, Stage::Running | Stage::Done | Stage::Failed(_));
        self.stages.iter_mut().filter(is_open).for_each(|stage| *stage = Stage::Skipped);
    }
}

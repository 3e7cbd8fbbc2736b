//! Plays a scenario.
//!
//! Its thread keeps the time. A step that a guest's store sets off is done on that guest's socket thread, so it is in
//! force before the guest's next access.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Scope};
use std::time::Duration;

use parking_lot::Mutex;
use qibemu_control::scenario::{Event, Progress, Scenario, Stage};
use qibemu_topology::NodeId;

use super::load::load;
use super::order::Order;
use super::watch::{self, Store, Watch};
use crate::alarm::Alarm;
use crate::control::{Refusal, Request, ScenarioRequest, ScenarioStatus, StepStatus};
use crate::network::Network;

/// How often a port is looked at while a step waits for its state.
const GLANCE: Duration = Duration::from_millis(5);
/// The most steps that wait for the subnet at one time, each on its own thread.
const MAX_SLOW_STEPS: usize = 16;

pub(crate) struct Player {
    /// Taken before the table of faults, the subnet's state and any adapter's, never after.
    play: Mutex<Option<Play>>,
    /// By node: whether a step waits for something that its guest may do.
    watched: Box<[AtomicBool]>,
    pub(super) alarm: Arc<Alarm>,
}

struct Play {
    progress: Progress,
    /// By step.
    watches: BTreeMap<usize, Watch>,
}

impl Player {
    pub(super) fn new(nodes: usize, alarm: Arc<Alarm>) -> Self {
        Self { play: Mutex::default(), watched: (0..nodes).map(|_| false.into()).collect(), alarm }
    }

    pub fn obey(&self, network: &Network, request: &ScenarioRequest) -> Result<ScenarioStatus, Refusal> {
        if let ScenarioRequest::Check(file) = request {
            return Ok(status(network, &load(network, file)?, &[], false));
        }
        let mut play = self.play.lock();
        match (request, &mut *play) {
            (ScenarioRequest::Load(_), Some(Play { progress, .. })) if !progress.is_over() => {
                let file = &progress.scenario.file;
                return Err(format!("{file} is still running: end it with `qibemu ctl scenario stop`").into());
            }
            (ScenarioRequest::Load(file), _) => {
                let scenario = load(network, file)?;
                network.faults.suggest_seed(scenario.seed);
                *play = Some(Play { progress: Progress::new(crate::clock::now(), scenario), watches: BTreeMap::new() });
            }
            (ScenarioRequest::Stop {}, Some(play)) => play.progress.stop(),
            _ => {}
        }
        let Some(play) = &mut *play else { return Ok(ScenarioStatus::default()) };
        self.settle(network, play);
        self.alarm.ring();
        Ok(status(network, &play.progress.scenario, play.progress.stages(), !play.progress.is_over()))
    }

    /// Call it after each store, with no lock held.
    #[inline]
    pub fn note_store(&self, network: &Network, node: NodeId, offset: u64, data: &[u8]) {
        if self.watched[node.0].load(Relaxed)
            && let Some(play) = &mut *self.play.lock()
            && play.look(network, Some(Store { node, offset, data }))
        {
            self.settle(network, play);
            self.alarm.ring();
        }
    }

    /// The scenario's thread.
    pub fn run(&self, network: &Network) {
        thread::scope(|scope| {
            loop {
                if let Some(play) = &mut *self.play.lock() {
                    self.settle(network, play);
                    self.start_slow_steps(network, play, scope);
                    let glance =
                        play.events().any(|it| matches!(it, Event::State { .. })).then(|| crate::clock::now() + GLANCE);
                    play.progress.deadline().into_iter().chain(glance).for_each(|time| self.alarm.ring_by(time));
                }
                self.alarm.wait(None);
            }
        })
    }

    /// Does each quick step that is due, and each that becomes so.
    fn settle(&self, network: &Network, play: &mut Play) {
        loop {
            play.progress.advance(crate::clock::now());
            let mut old = std::mem::take(&mut play.watches);
            let watching = play.progress.steps_at(&Stage::Watching).into_iter();
            play.watches = watching.map(|index| (index, old.remove(&index).unwrap_or_default())).collect();
            // The flags rise before a step is done, so that no store which the step provokes is missed.
            let coming = play.progress.scenario.steps.iter().zip(play.progress.stages());
            let coming = coming.filter(|(_, stage)| matches!(stage, Stage::Waiting | Stage::Watching));
            let nodes: Vec<_> = coming.filter_map(|(step, _)| watch::cause(step.event.as_ref()?)).collect();
            for adapter in &network.adapters {
                self.watched[adapter.id.0].store(nodes.contains(&adapter.id), Relaxed);
            }
            if play.look(network, None) {
                continue;
            }
            let Some((index, order)) = play.begin_next(false) else { return };
            play.finish(index, order.carry_out(network).map_err(|cause| cause.to_string()));
        }
    }

    /// No other scenario can be loaded while a step runs, so each thread finds the play that it left.
    fn start_slow_steps<'a>(&'a self, network: &'a Network, play: &mut Play, scope: &'a Scope<'a, '_>) {
        while play.progress.steps_at(&Stage::Running).len() < MAX_SLOW_STEPS
            && let Some((index, order)) = play.begin_next(true)
        {
            let work = move || {
                let outcome = order.carry_out(network).map_err(|cause| cause.to_string());
                self.play.lock().iter_mut().for_each(|play| play.finish(index, outcome.clone()));
                self.alarm.ring();
            };
            if let Err(error) = thread::Builder::new().name("step".into()).spawn_scoped(scope, work) {
                play.finish(index, Err(format!("cannot start a thread: {error}")));
            }
        }
    }
}

impl Play {
    fn events(&self) -> impl Iterator<Item = &Event> {
        self.watches.keys().filter_map(|&index| self.progress.scenario.steps[index].event.as_ref())
    }

    /// Looks for the events that a store may have caused, or else for all. True if any has come.
    fn look(&mut self, network: &Network, store: Option<Store>) -> bool {
        let steps = &self.progress.scenario.steps;
        let has_come = |index: &usize, watch: &mut Watch| {
            let event = steps[*index]
                .event
                .as_ref()
                .filter(|it| store.is_none_or(|store| watch::cause(it) == Some(store.node)));
            event.is_some_and(|event| watch.has_come(network, event, store))
        };
        let come: Vec<_> = self.watches.extract_if(.., has_come).map(|(index, _)| index).collect();
        come.iter().for_each(|&index| self.progress.notice(crate::clock::now(), index));
        !come.is_empty()
    }

    fn begin_next(&mut self, slow: bool) -> Option<(usize, Request)> {
        let Scenario { file, steps, .. } = &self.progress.scenario;
        let mut due = self.progress.steps_at(&Stage::Due).into_iter();
        let (index, order) =
            due.find_map(|at| Some((at, steps[at].command.clone().filter(|it| it.is_slow() == slow)?)))?;
        log::info!(target: "qibemu", "{file}:{}: {}", steps[index].line, steps[index].words);
        self.progress.begin(index);
        Some((index, order))
    }

    fn finish(&mut self, index: usize, outcome: Result<(), String>) {
        if let Err(cause) = &outcome {
            let Scenario { file, steps, .. } = &self.progress.scenario;
            log::error!(target: "qibemu", "{file}:{}: the step failed, and none follows it: {cause}", steps[index].line);
        }
        self.progress.finish(crate::clock::now(), index, outcome);
    }
}

fn status(network: &Network, scenario: &Scenario, stages: &[Stage], running: bool) -> ScenarioStatus {
    let steps = scenario.steps.iter().enumerate().map(|(index, step)| {
        let (state, error) = match stages.get(index) {
            None | Some(Stage::Waiting | Stage::Watching | Stage::Delayed(_)) => ("waiting", None),
            Some(Stage::Due | Stage::Running) => ("running", None),
            Some(Stage::Done) => ("done", None),
            Some(Stage::Failed(cause)) => ("failed", Some(cause.clone())),
            Some(Stage::Skipped) => ("skipped", None),
        };
        let (name, when, command) = (step.name.clone(), step.trigger(&network.topology), step.words.clone());
        StepStatus { line: step.line, name, when, command, state: state.into(), error }
    });
    ScenarioStatus { file: Some(scenario.file.clone()), seed: scenario.seed, running, steps: steps.collect() }
}

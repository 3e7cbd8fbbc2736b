//! Plays a scenario on a system, as its [`Task::Scenario`](qibemu_system::Task::Scenario).
//!
//! A step that a guest's store sets off is done by the caller of that store, so it is in force before the guest's next
//! access.

mod check;
mod job;
mod watch;

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use qibemu_mad::Time;
use qibemu_system::{AdapterHost, System};
use qibemu_topology::{NodeId, Topology};

use self::job::{Job, is_immediate};
use self::watch::{Store, Watch};
use crate::error::Refusal;
use crate::reply::{ScenarioStatus, StepStatus};
use crate::request::{Request, ScenarioRequest};
use crate::scenario::{Event, Progress, Scenario, Stage};

/// How often a job, or a port whose state a step waits for, is looked at.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The most steps that wait for the subnet or for a file at one time.
const MAX_RUNNING_STEPS: usize = 16;

/// Plays one scenario at a time.
pub struct Player {
    /// Taken before any lock of the system.
    play: Mutex<Option<Play>>,
    /// By node: whether a step waits for something that its guest may do.
    watched: Box<[AtomicBool]>,
    /// It overrides a scenario's.
    seed: Option<u64>,
}

/// A step that starts or stops a capture or a trace. That takes a file, so it is left to the player's owner.
pub struct RecordingStep {
    /// For [`Player::finish`].
    pub index: usize,
    pub request: Request,
}

struct Play {
    progress: Progress,
    /// By step.
    watches: BTreeMap<usize, Watch>,
    /// By step.
    jobs: BTreeMap<usize, Job>,
}

impl Player {
    /// A player with no scenario. A `seed` is the system's from now on, whatever a scenario asks for.
    pub fn new(system: &System<impl AdapterHost>, seed: Option<u64>) -> Self {
        if let Some(seed) = seed {
            system.faults.set_seed(seed);
        }
        let watched = system.network.topology.nodes().iter().map(|_| false.into()).collect();
        Self { play: Mutex::default(), watched, seed }
    }

    /// Carries out a request. `check_recording` refuses a capture or a trace that could never start.
    /// Checking a long file takes a while, so `now` is asked for afterwards.
    pub fn execute(
        &self,
        system: &System<impl AdapterHost>,
        now: impl Fn() -> Time,
        request: &ScenarioRequest,
        check_recording: &dyn Fn(&Request) -> Result<(), Refusal>,
    ) -> Result<ScenarioStatus, Refusal> {
        let (topology, load) = (&system.network.topology, |file| check::load(system, file, check_recording));
        if let ScenarioRequest::Check(file) = request {
            return Ok(status(topology, &load(file)?, &[], false));
        }
        let mut play = self.play.lock();
        match (request, &mut *play) {
            (ScenarioRequest::Load(_), Some(Play { progress, .. })) if !progress.is_over() => {
                let file = &progress.scenario.file;
                return Err(format!("{file} is still running: end it with `qibemu ctl scenario stop`").into());
            }
            (ScenarioRequest::Load(file), _) => {
                let scenario = load(file)?;
                if let Some(seed) = self.seed.or(scenario.seed) {
                    system.faults.set_seed(seed);
                }
                let progress = Progress::new(now(), scenario);
                *play = Some(Play { progress, watches: BTreeMap::new(), jobs: BTreeMap::new() });
            }
            (ScenarioRequest::Stop {}, Some(play)) => play.progress.stop(),
            _ => {}
        }
        let Some(play) = &mut *play else { return Ok(ScenarioStatus::default()) };
        self.settle(system, now(), play);
        system.scenario_waker.wake_now();
        Ok(status(topology, &play.progress.scenario, play.progress.stages(), !play.progress.is_over()))
    }

    /// Call it after each store of a guest to BAR0, with no lock held.
    #[inline]
    pub fn note_store(&self, system: &System<impl AdapterHost>, now: Time, node: NodeId, offset: u64, data: &[u8]) {
        if self.watched[node.0].load(Relaxed)
            && let Some(play) = &mut *self.play.lock()
            && play.look(system, now, Some(Store { node, offset, data }))
        {
            self.settle(system, now, play);
            system.scenario_waker.wake_now();
        }
    }

    /// Its task: does what is due. The caller must carry out each step that it returns, and then [`Self::finish`] it.
    pub fn run(&self, system: &System<impl AdapterHost>, now: Time) -> Vec<RecordingStep> {
        let mut recordings = Vec::new();
        let Some(play) = &mut *self.play.lock() else { return recordings };
        play.poll_jobs(system, now);
        self.settle(system, now, play);
        while play.progress.steps_at(&Stage::Running).len() < MAX_RUNNING_STEPS
            && let Some((index, request)) = play.begin_next(|request| !is_immediate(request))
        {
            match request {
                Request::Capture(_) | Request::Trace(_) => recordings.push(RecordingStep { index, request }),
                _ => play.start(system, now, index, request),
            }
            // A job's first poll follows at once, with a fresh time.
            system.scenario_waker.wake_now();
        }
        let polls = !play.jobs.is_empty() || play.events().any(|it| matches!(it, Event::State { .. }));
        let times = [play.progress.deadline(), polls.then_some(now + POLL_INTERVAL)];
        times.into_iter().flatten().for_each(|time| system.scenario_waker.wake_by(time));
        recordings
    }

    /// Ends a [`RecordingStep`]. No other scenario can be loaded while a step runs, so its index still holds.
    pub fn finish(&self, system: &System<impl AdapterHost>, now: Time, index: usize, outcome: Result<(), Refusal>) {
        if let Some(play) = &mut *self.play.lock() {
            play.finish(now, index, outcome);
        }
        system.scenario_waker.wake_now();
    }

    /// Does each immediate step that is due, and each that becomes so.
    fn settle(&self, system: &System<impl AdapterHost>, now: Time, play: &mut Play) {
        loop {
            play.progress.advance(now);
            let mut old = mem::take(&mut play.watches);
            let watching = play.progress.steps_at(&Stage::Watching).into_iter();
            play.watches = watching.map(|index| (index, old.remove(&index).unwrap_or_default())).collect();
            // The flags rise before a step is done, so that no store which the step provokes is missed.
            let coming = play.progress.scenario.steps.iter().zip(play.progress.stages());
            let coming = coming.filter(|(_, stage)| matches!(stage, Stage::Waiting | Stage::Watching));
            let nodes: Vec<_> = coming.filter_map(|(step, _)| watch::cause(step.event.as_ref()?)).collect();
            for adapter in &system.network.adapters {
                self.watched[adapter.id.0].store(nodes.contains(&adapter.id), Relaxed);
            }
            if play.look(system, now, None) {
                continue;
            }
            let Some((index, request)) = play.begin_next(is_immediate) else { return };
            play.start(system, now, index, request);
        }
    }
}

impl Play {
    fn events(&self) -> impl Iterator<Item = &Event> {
        self.watches.keys().filter_map(|&index| self.progress.scenario.steps[index].event.as_ref())
    }

    /// Looks for the events that a store may have caused, or else for all. True if any has come.
    fn look(&mut self, system: &System<impl AdapterHost>, now: Time, store: Option<Store>) -> bool {
        let steps = &self.progress.scenario.steps;
        let is_concerned = |event: &&Event| store.is_none_or(|store| watch::cause(event) == Some(store.node));
        let has_come = |index: &usize, watch: &mut Watch| {
            steps[*index].event.as_ref().filter(is_concerned).is_some_and(|event| watch.has_come(system, event, store))
        };
        let come: Vec<_> = self.watches.extract_if(.., has_come).map(|(index, _)| index).collect();
        come.iter().for_each(|&index| self.progress.notice(now, index));
        !come.is_empty()
    }

    /// Begins the first step that is due and `wanted`.
    fn begin_next(&mut self, wanted: impl Fn(&Request) -> bool) -> Option<(usize, Request)> {
        let Scenario { file, steps, .. } = &self.progress.scenario;
        let mut due = self.progress.steps_at(&Stage::Due).into_iter();
        let (index, request) = due.find_map(|at| Some((at, steps[at].command.clone().filter(&wanted)?)))?;
        log::info!(target: "qibemu", "{file}:{}: {}", steps[index].line, steps[index].words);
        self.progress.begin(index);
        Some((index, request))
    }

    fn start(&mut self, system: &System<impl AdapterHost>, now: Time, index: usize, request: Request) {
        match Job::start(system, now, request) {
            Ok(Some(job)) => _ = self.jobs.insert(index, job),
            outcome => self.finish(now, index, outcome.map(drop)),
        }
    }

    fn poll_jobs(&mut self, system: &System<impl AdapterHost>, now: Time) {
        for (index, mut job) in mem::take(&mut self.jobs) {
            match job.poll(system, now) {
                Ok(false) => _ = self.jobs.insert(index, job),
                outcome => self.finish(now, index, outcome.map(drop)),
            }
        }
    }

    fn finish(&mut self, now: Time, index: usize, outcome: Result<(), Refusal>) {
        if let Err(cause) = &outcome {
            let Scenario { file, steps, .. } = &self.progress.scenario;
            log::error!(target: "qibemu", "{file}:{}: the step failed, and none follows it: {cause}", steps[index].line);
        }
        self.progress.finish(now, index, outcome.map_err(|cause| cause.to_string()));
    }
}

fn status(topology: &Topology, scenario: &Scenario, stages: &[Stage], running: bool) -> ScenarioStatus {
    let steps = scenario.steps.iter().enumerate().map(|(index, step)| {
        let (state, error) = match stages.get(index) {
            None | Some(Stage::Waiting | Stage::Watching | Stage::Delayed(_)) => ("waiting", None),
            Some(Stage::Due | Stage::Running) => ("running", None),
            Some(Stage::Done) => ("done", None),
            Some(Stage::Failed(cause)) => ("failed", Some(cause.clone())),
            Some(Stage::Skipped) => ("skipped", None),
        };
        let (name, when, command) = (step.name.clone(), step.trigger(topology), step.words.clone());
        StepStatus { line: step.line, name, when, command, state: state.into(), error }
    });
    ScenarioStatus { file: Some(scenario.file.clone()), seed: scenario.seed, running, steps: steps.collect() }
}

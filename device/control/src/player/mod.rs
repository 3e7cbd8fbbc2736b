//! Plays a scenario on a system, as its [`Task::Scenario`](qibemu_system::Task::Scenario).
//!
//! A step that a guest's store sets off is done by the caller of that store, so it is in force before the guest's next
//! access.

mod check;
mod job;
mod play;
mod watch;

use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use qibemu_mad::Time;
use qibemu_system::{AdapterHost, SavedSystem, System};
use qibemu_topology::{NodeId, Topology};

use self::job::is_immediate;
pub(crate) use self::play::SavedPlay;
use self::play::{Play, Stage};
use self::watch::Store;
use crate::error::Refusal;
use crate::reply::{ScenarioStatus, StepStatus};
use crate::request::{Request, ScenarioRequest};
use crate::scenario::{Event, Scenario};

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
            (ScenarioRequest::Load(_), Some(play)) if !play.is_over() => {
                let file = &play.scenario.file;
                return Err(format!("{file} is still running: end it with `qibemu ctl scenario stop`").into());
            }
            (ScenarioRequest::Load(file), _) => {
                let scenario = load(file)?;
                if let Some(seed) = self.seed.or(scenario.seed) {
                    system.faults.set_seed(seed);
                }
                *play = Some(Play::new(now(), scenario, file.text.clone()));
            }
            (ScenarioRequest::Stop {}, Some(play)) => play.stop(),
            _ => {}
        }
        let Some(play) = &mut *play else { return Ok(ScenarioStatus::default()) };
        self.settle(system, now(), play);
        system.scenario_waker.wake_now();
        Ok(status(topology, &play.scenario, &play.stages, !play.is_over()))
    }

    /// How far the scenario has got. Unlike [`Self::execute`], it does no step that is due.
    pub fn status(&self, topology: &Topology) -> ScenarioStatus {
        let play = self.play.lock();
        play.as_ref().map(|play| status(topology, &play.scenario, &play.stages, !play.is_over())).unwrap_or_default()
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
        while play.steps_at(&Stage::Running).len() < MAX_RUNNING_STEPS
            && let Some((index, request)) = play.begin_next(|request| !is_immediate(request))
        {
            match request {
                Request::Capture(_) | Request::Trace(_) => recordings.push(RecordingStep { index, request }),
                _ => play.start(system, now, index, request),
            }
            // A job's first poll follows at once, with a fresh time.
            system.scenario_waker.wake_now();
        }
        let awaits_state = |&index: &usize| matches!(play.scenario.steps[index].event, Some(Event::State { .. }));
        let polls = !play.jobs.is_empty() || play.watches.keys().any(awaits_state);
        let times = [play.deadline(), polls.then_some(now + POLL_INTERVAL)];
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

    /// Whether a [`RecordingStep`] has yet to be finished.
    pub fn has_recording_step(&self) -> bool {
        self.play.lock().as_ref().is_some_and(|play| play.steps_at(&Stage::Running).len() > play.jobs.len())
    }

    pub(crate) fn save(&self) -> Option<SavedPlay> {
        self.play.lock().as_ref().map(Play::save)
    }

    /// Restores the system too. After an error neither has changed.
    pub(crate) fn restore(
        &self,
        system: &System<impl AdapterHost>,
        saved: Option<SavedPlay>,
        saved_system: SavedSystem,
    ) -> Result<(), Refusal> {
        system.check_can_restore(&saved_system)?;
        let restored = saved.map(|saved| Play::restored(saved, &system.network.topology)).transpose()?;
        let mut play = self.play.lock();
        system.restore(saved_system)?;
        *play = restored;
        self.watch_guests(system, play.as_ref());
        Ok(())
    }

    /// Flags each adapter whose guest can bring about the event of a step to come.
    fn watch_guests(&self, system: &System<impl AdapterHost>, play: Option<&Play>) {
        let coming = play.into_iter().flat_map(|play| play.scenario.steps.iter().zip(&play.stages));
        let coming = coming.filter(|(_, stage)| matches!(stage, Stage::Waiting | Stage::Watching));
        let nodes: Vec<_> = coming.filter_map(|(step, _)| watch::cause(step.event.as_ref()?)).collect();
        for adapter in &system.network.adapters {
            self.watched[adapter.id.0].store(nodes.contains(&adapter.id), Relaxed);
        }
    }

    /// Does each immediate step that is due, and each that becomes so.
    fn settle(&self, system: &System<impl AdapterHost>, now: Time, play: &mut Play) {
        loop {
            play.advance(now);
            let mut old = mem::take(&mut play.watches);
            let watching = play.steps_at(&Stage::Watching).into_iter();
            play.watches = watching.map(|index| (index, old.remove(&index).unwrap_or_default())).collect();
            // The flags rise before a step is done, so that no store which the step provokes is missed.
            self.watch_guests(system, Some(play));
            if play.look(system, now, None) {
                continue;
            }
            let Some((index, request)) = play.begin_next(is_immediate) else { return };
            play.start(system, now, index, request);
        }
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

//! Gives the player of scenarios its time, and carries out its steps that need a file.

use std::sync::Arc;

use qibemu_control::{RecordingStep, Refusal, ScenarioRequest, ScenarioStatus};
use qibemu_system::Task;

use crate::runtime::{Runtime, clock};

pub(crate) fn scenario(runtime: &Runtime, request: &ScenarioRequest) -> Result<ScenarioStatus, Refusal> {
    runtime.player.execute(&runtime.system, clock::now, request, &|it| runtime.recordings.check(it))
}

/// The scenario's thread.
pub(crate) fn play_scenarios(runtime: &Arc<Runtime>) {
    let Runtime { system, player, threads, .. } = &**runtime;
    runtime.run_task(Task::Scenario, || {
        for RecordingStep { index, request } in player.run(system, clock::now()) {
            let runtime = Arc::clone(runtime);
            let work = move || {
                let outcome = runtime.recordings.execute(&request);
                runtime.player.finish(&runtime.system, clock::now(), index, outcome.map(drop));
            };
            if let Err(error) = threads.spawn("step", work) {
                player.finish(system, clock::now(), index, Err(format!("cannot start a thread: {error}").into()));
            }
        }
        false
    });
}

//! Runs groups under libtest's command line, with one set of guests at a time.

use std::fs;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use libtest_mimic::{Arguments, Conclusion, Failed, Trial};
use parking_lot::Mutex;

use crate::{Group, Layout, Outcome, Rig, Subnet, Test};

/// The last group's guests, or the reason why they did not come up, which spares its other tests the same wait.
type Stage = Arc<Mutex<Option<(&'static str, Result<Subnet, String>)>>>;

/// Runs the tests that `arguments` select. A group boots only when one of its tests is about to run.
pub fn run(mut arguments: Arguments, rig: &Rig, groups: Vec<Group>) -> Conclusion {
    arguments.test_threads = Some(1);
    let stage = Stage::default();
    let mut trials = Vec::new();
    for group in groups {
        match group {
            Group::Shared { name, layout, tests } => {
                trials.extend(tests.into_iter().map(|test| shared_trial(name, layout.clone(), &test, rig, &stage)));
            }
            Group::Separate { name, tests } => {
                trials.extend(tests.into_iter().map(|test| separate_trial(name, &test, rig, &stage)));
            }
        }
    }
    libtest_mimic::run(&arguments, trials)
}

fn shared_trial(group: &'static str, layout: Layout, test: &Test<Subnet>, rig: &Rig, stage: &Stage) -> Trial {
    let (stage, body) = (Arc::clone(stage), test.body);
    trial(group, test, rig, move |rig| {
        let mut stage = stage.lock();
        let running = stage.take().filter(|(name, _)| *name == group).map(|(_, subnet)| subnet);
        let mut subnet = match running.unwrap_or_else(|| attempt(&rig, || Subnet::boot(&emptied(&rig)?, &layout))) {
            Ok(subnet) => subnet,
            Err(reason) => {
                *stage = Some((group, Err(reason.clone())));
                return Err(format!("the guests did not come up: {reason}"));
            }
        };
        // A failed test may leave the guests in any state, so they are kept only after a pass.
        attempt(&subnet.rig().clone(), || body(&mut subnet).and_then(|()| subnet.check_health()))?;
        *stage = Some((group, Ok(subnet)));
        Ok(())
    })
}

fn separate_trial(group: &'static str, test: &Test<Rig>, rig: &Rig, stage: &Stage) -> Trial {
    let (stage, body) = (Arc::clone(stage), test.body);
    trial(group, test, rig, move |rig| {
        *stage.lock() = None;
        attempt(&rig, || body(&mut emptied(&rig)?))
    })
}

/// Gives the test a log folder of its own name, for whatever it boots.
fn trial<Subject>(
    group: &str,
    test: &Test<Subject>,
    rig: &Rig,
    body: impl FnOnce(Rig) -> Result<(), String> + Send + 'static,
) -> Trial {
    let rig = Rig { log_dir: rig.log_dir.join(group).join(test.name), ..rig.clone() };
    Trial::test(format!("{group}::{}", test.name), move || body(rig).map_err(Failed::from)).with_ignored_flag(test.long)
}

fn emptied(rig: &Rig) -> Outcome<Rig> {
    match fs::remove_dir_all(&rig.log_dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => fs::create_dir_all(&rig.log_dir)?,
    }
    Ok(rig.clone())
}

/// Turns an error or a failed assertion into a message that ends with the folder of logs.
fn attempt<T>(rig: &Rig, action: impl FnOnce() -> Outcome<T>) -> Result<T, String> {
    let reason = match catch_unwind(AssertUnwindSafe(action)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(panic) => match panic.downcast::<String>() {
            Ok(text) => *text,
            Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or("panicked").to_owned(),
        },
    };
    // The harness prints reasons only at its end, which an interrupted run never reaches.
    fs::write(rig.log_dir.join("failure.txt"), format!("{reason}\n")).ok();
    Err(format!("{reason}\nThe logs are in {}", rig.log_dir.display()))
}

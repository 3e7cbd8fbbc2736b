//! Runs groups, with one set of guests at a time.

use std::fs;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use libtest_mimic::{Arguments, Conclusion, Trial};
use parking_lot::Mutex;
use qibemu_lab::{Failure, Verdict};

use crate::{Group, Layout, Outcome, Rig, Subnet, Test, Unfit};

/// The last group's guests, or the reason why they did not come up, which spares its other tests the same wait.
type Stage = Arc<Mutex<Option<(&'static str, Result<Subnet, Stopped>)>>>;

/// Why a test did not pass.
#[derive(Clone)]
pub struct Stopped {
    /// The reason, and who seems to be to blame.
    pub failure: Failure,
    /// The folder of the boot in which it ran.
    pub logs: PathBuf,
}

/// A test that is ready to run. Its group boots when it does, unless the last test has left that group running.
pub struct Case {
    /// `GROUP::TEST`.
    pub name: String,
    /// Whether it is too slow for every run.
    pub long: bool,
    /// Runs it.
    pub run: Box<dyn FnOnce() -> Result<(), Stopped> + Send>,
}

/// The tests of these groups, in order. Guests stay up until the last of them has been run or dropped.
pub fn cases(rig: &Rig, groups: Vec<Group>) -> Vec<Case> {
    let stage = Stage::default();
    let of_group = |group| match group {
        Group::Shared { name, layout, tests } => {
            tests.iter().map(|test| shared_case(name, layout.clone(), test, rig, &stage)).collect::<Vec<_>>()
        }
        Group::Separate { name, tests } => tests.iter().map(|test| separate_case(name, test, rig, &stage)).collect(),
    };
    groups.into_iter().flat_map(of_group).collect()
}

/// Runs the tests that libtest's `arguments` select. None is skipped: one that cannot run fails.
pub fn run(mut arguments: Arguments, cases: Vec<Case>) -> Conclusion {
    arguments.test_threads = Some(1);
    let explain = |Stopped { failure, logs }| format!("{}\nThe logs are in {}", failure.reason, logs.display()).into();
    let trial = |Case { name, long, run }| Trial::test(name, move || run().map_err(explain)).with_ignored_flag(long);
    libtest_mimic::run(&arguments, cases.into_iter().map(trial).collect())
}

fn shared_case(group: &'static str, layout: Layout, test: &Test<Subnet>, rig: &Rig, stage: &Stage) -> Case {
    let (stage, body) = (Arc::clone(stage), test.body);
    case(group, test, rig, move |rig| {
        let mut stage = stage.lock();
        let running = stage.take().filter(|(name, _)| *name == group).map(|(_, subnet)| subnet);
        let mut subnet = match running.unwrap_or_else(|| attempt(&rig, || Subnet::boot(&emptied(&rig)?, &layout))) {
            Ok(subnet) => subnet,
            Err(mut stopped) => {
                *stage = Some((group, Err(stopped.clone())));
                stopped.failure.reason.insert_str(0, "the guests did not come up: ");
                return Err(stopped);
            }
        };
        // A failed test may leave the guests in any state, so they are kept only after a pass.
        attempt(&subnet.rig().clone(), || body(&mut subnet).and_then(|()| subnet.end_test()))?;
        *stage = Some((group, Ok(subnet)));
        Ok(())
    })
}

fn separate_case(group: &'static str, test: &Test<Rig>, rig: &Rig, stage: &Stage) -> Case {
    let (stage, body) = (Arc::clone(stage), test.body);
    case(group, test, rig, move |rig| {
        *stage.lock() = None;
        attempt(&rig, || body(&mut emptied(&rig)?))
    })
}

/// Gives the test a log folder of its own name, for whatever it boots.
fn case<Subject>(
    group: &str,
    test: &Test<Subject>,
    rig: &Rig,
    body: impl FnOnce(Rig) -> Result<(), Stopped> + Send + 'static,
) -> Case {
    let rig = Rig { log_dir: rig.log_dir.join(group).join(test.name), ..rig.clone() };
    Case { name: format!("{group}::{}", test.name), long: test.long, run: Box::new(move || body(rig)) }
}

fn emptied(rig: &Rig) -> Outcome<Rig> {
    match fs::remove_dir_all(&rig.log_dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => fs::create_dir_all(&rig.log_dir)?,
    }
    Ok(rig.clone())
}

/// Turns an error or a failed assertion into a failure.
fn attempt<T>(rig: &Rig, action: impl FnOnce() -> Outcome<T>) -> Result<T, Stopped> {
    let bad = |reason| Failure { verdict: Verdict::Bad, reason };
    let failure = match catch_unwind(AssertUnwindSafe(action)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) if error.is::<Unfit>() => Failure { verdict: Verdict::Untestable, reason: error.to_string() },
        // Only the host's own files are read and written directly.
        Ok(Err(error)) if error.is::<std::io::Error>() => {
            Failure { verdict: Verdict::RigBroken, reason: error.to_string() }
        }
        Ok(Err(error)) => {
            error.downcast_ref().map_or_else(|| bad(error.to_string()), |it| Failure::of(it, Verdict::Bad))
        }
        Err(panic) => bad(match panic.downcast::<String>() {
            Ok(text) => *text,
            Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or("panicked").to_owned(),
        }),
    };
    // The harness prints reasons only at its end, which an interrupted run never reaches.
    fs::write(rig.log_dir.join("failure.txt"), format!("{}\n", failure.reason)).ok();
    Err(Stopped { failure, logs: rig.log_dir.clone() })
}

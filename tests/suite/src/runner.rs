//! Runs groups, with one set of guests at a time.

use std::fs;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use libtest_mimic::{Arguments, Conclusion, Trial};
use parking_lot::Mutex;
use qibemu_lab::{Failure, Ruling, Verdict, log_folder};

use crate::logs::Unclean;
use crate::{Group, Layout, Outcome, Rig, Subnet, Test, Unfit};

/// The last group's guests, or the reason why they did not come up, which spares its other tests the same wait.
type Stage = Arc<Mutex<Option<(&'static str, Result<Subnet, Tried>)>>>;

/// How a test ended.
#[derive(Clone)]
pub struct Tried {
    /// The verdict, with its grounds.
    pub ruling: Ruling,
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
    pub run: Box<dyn FnOnce() -> Tried + Send>,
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
    let explain = |Tried { ruling, logs }| match ruling.verdict {
        Verdict::Passed => Ok(()),
        _ => Err(format!("{}\nThe logs are in {}", ruling.reasons.join("\n"), logs.display()).into()),
    };
    let trial = |Case { name, long, run }| Trial::test(name, move || explain(run())).with_ignored_flag(long);
    libtest_mimic::run(&arguments, cases.into_iter().map(trial).collect())
}

fn shared_case(group: &'static str, layout: Layout, test: &Test<Subnet>, rig: &Rig, stage: &Stage) -> Case {
    let (stage, body, name) = (Arc::clone(stage), test.body, format!("{group}::{}", test.name));
    case(group, test, rig, move |rig| {
        // So that --bad-if can name a test.
        let named = |failure: Failure| Failure { reason: format!("{name}: {}", failure.reason), ..failure };
        let mut stage = stage.lock();
        let running = stage.take().filter(|(name, _)| *name == group).map(|(_, subnet)| subnet);
        let mut subnet = match running.unwrap_or_else(|| boot(&rig, &layout, named)) {
            Ok(subnet) => subnet,
            Err(tried) => {
                *stage = Some((group, Err(tried.clone())));
                return tried;
            }
        };
        let rig = subnet.rig().clone();
        let failure = attempt(|| body(&mut subnet).and_then(|()| subnet.end_test())).err().map(named);
        // A failed test may leave the guests in any state. They are stopped first, so that their last words count.
        let subnet = failure.is_none().then_some(subnet);
        let tried = conclude(&rig, rig.judge.rule(failure));
        let is_reusable = tried.ruling.verdict == Verdict::Passed && !rig.judge.has_lost_lockdep();
        *stage = subnet.filter(|_| is_reusable).map(|subnet| (group, Ok(subnet)));
        tried
    })
}

fn boot(rig: &Rig, layout: &Layout, named: impl Fn(Failure) -> Failure) -> Result<Subnet, Tried> {
    let boot = || {
        log_folder::clear(&rig.log_dir, None)?;
        Subnet::boot(rig, layout)
    };
    attempt(boot).map_err(|failure| {
        let failure = Failure { reason: format!("the guests did not come up: {}", failure.reason), ..failure };
        conclude(rig, rig.judge.rule(Some(named(failure))))
    })
}

/// Such a test judges for itself whatever it boots. It runs only in a folder of the build's.
fn separate_case(group: &'static str, test: &Test<Rig>, rig: &Rig, stage: &Stage) -> Case {
    let (stage, body) = (Arc::clone(stage), test.body);
    case(group, test, rig, move |rig| {
        *stage.lock() = None;
        let failure = attempt(|| body(&mut emptied(&rig)?).map_err(|error| error.to_string().into())).err();
        conclude(&rig, Ruling::of(failure))
    })
}

/// Gives the test a log folder of its own name, for whatever it boots.
fn case<Subject>(
    group: &str,
    test: &Test<Subject>,
    rig: &Rig,
    body: impl FnOnce(Rig) -> Tried + Send + 'static,
) -> Case {
    let rig = Rig { log_dir: rig.log_dir.join(group).join(test.name), ..rig.clone() };
    let run = Box::new(move || body(Rig { judge: rig.judge.fresh(), ..rig }));
    Case { name: format!("{group}::{}", test.name), long: test.long, run }
}

fn emptied(rig: &Rig) -> Outcome<Rig> {
    match fs::remove_dir_all(&rig.log_dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => fs::create_dir_all(&rig.log_dir)?,
    }
    Ok(rig.clone())
}

/// Turns an error or a failed assertion into a failure.
fn attempt<T>(action: impl FnOnce() -> Outcome<T>) -> Result<T, Failure> {
    let bad = |reason| Failure { verdict: Verdict::Bad, reason };
    Err(match catch_unwind(AssertUnwindSafe(action)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) if error.is::<Unfit>() => Failure { verdict: Verdict::Untestable, reason: error.to_string() },
        // A gap in a log is not the kernel's fault, so this alone blames nobody.
        Ok(Err(error)) if error.is::<Unclean>() => {
            Failure { verdict: Verdict::Untestable, reason: "the logs are not clean".into() }
        }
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
    })
}

fn conclude(rig: &Rig, ruling: Ruling) -> Tried {
    if ruling.verdict != Verdict::Passed {
        // The harness prints reasons only at its end, which an interrupted run never reaches.
        log_folder::write(&rig.log_dir.join("failure.txt"), ruling.reasons.join("\n") + "\n").ok();
    }
    Tried { ruling, logs: rig.log_dir.clone() }
}

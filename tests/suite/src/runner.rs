//! Runs groups, with one set of guests at a time.

use std::fs;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use libtest_mimic::{Arguments, Conclusion, Trial};
use parking_lot::Mutex;
use qibemu_lab::{Failure, KeptTimeline, Ruling, Verdict, log_folder};

use crate::subnet::LogsNotClean;
use crate::{Driver, Group, Layout, Outcome, Skip, Subnet, Tag, Test, TestEnv};

/// The last group's guests, or the reason why they did not come up, which spares its other tests the same wait.
type RunningGroup = Arc<Mutex<Option<(&'static str, Result<Subnet, TestResult>)>>>;

#[derive(Clone)]
pub struct TestResult {
    pub ruling: Ruling,
    /// The folder of the lab in which it ran.
    pub logs: PathBuf,
}

/// A test that is ready to run. Its group boots when it does, unless the last test has left that group running.
pub struct Case {
    /// `GROUP::TEST`.
    pub name: String,
    pub tags: Vec<Tag>,
    pub run: Box<dyn FnOnce() -> TestResult + Send>,
}

/// The tests of these groups, in order. Guests stay up until the last of them has been run or dropped.
pub fn cases(env: &TestEnv, groups: Vec<Group>) -> Vec<Case> {
    let current = RunningGroup::default();
    let of_group = |group| match group {
        Group::Shared { name, layout, tests } => {
            tests.iter().map(|test| shared_case(name, layout.clone(), test, env, &current)).collect::<Vec<_>>()
        }
        Group::Separate { name, tests } => tests.iter().map(|test| separate_case(name, test, env, &current)).collect(),
    };
    groups.into_iter().flat_map(of_group).collect()
}

/// Runs the tests that libtest's `arguments` select. None is skipped: one that cannot run fails.
pub fn run(mut arguments: Arguments, cases: Vec<Case>) -> Conclusion {
    arguments.test_threads = Some(1);
    let explain = |TestResult { ruling, logs }| match ruling.verdict {
        Verdict::Passed => Ok(()),
        _ => Err(format!("{}\nThe logs are in {}", ruling.reasons.join("\n"), logs.display()).into()),
    };
    let trial = |Case { name, tags, run }| {
        Trial::test(name, move || explain(run())).with_ignored_flag(tags.contains(&Tag::Long))
    };
    let cases = cases.into_iter().filter(|case| !case.tags.contains(&Tag::OwnKernel));
    libtest_mimic::run(&arguments, cases.map(trial).collect())
}

fn shared_case(
    group: &'static str,
    layout: Layout,
    test: &Test<Subnet>,
    env: &TestEnv,
    current: &RunningGroup,
) -> Case {
    let (current, body, name) = (Arc::clone(current), test.body, format!("{group}::{}", test.name));
    let extended = (layout.driver == Driver::Extended).then_some(Tag::Extended);
    let mut case = case(group, test, env, move |env| {
        // So that --bad-if can name a test.
        let named = |failure: Failure| Failure { reason: format!("{name}: {}", failure.reason), ..failure };
        let mut current = current.lock();
        let running = current.take().filter(|(name, _)| *name == group).map(|(_, subnet)| subnet);
        let mut subnet = match running.unwrap_or_else(|| boot(&env, &layout, named)) {
            Ok(subnet) => subnet,
            Err(result) => {
                *current = Some((group, Err(result.clone())));
                return result;
            }
        };
        let (env, timeline) = (subnet.env().clone(), subnet.lab.timeline());
        let failure = attempt(|| body(&mut subnet).and_then(|()| subnet.end_test())).err().map(named);
        // A failed test may leave the guests in any state. They are stopped first, so that the ends of their logs count.
        let subnet = failure.is_none().then_some(subnet);
        let ruling = env.judge.rule(failure);
        if ruling.verdict >= Verdict::Bad {
            timeline.save();
        }
        let result = conclude(&env, ruling);
        let is_reusable = result.ruling.verdict == Verdict::Passed && !env.judge.has_lost_lockdep();
        *current = subnet.filter(|_| is_reusable).map(|subnet| (group, Ok(subnet)));
        result
    });
    case.tags.extend(extended);
    case
}

fn boot(env: &TestEnv, layout: &Layout, named: impl Fn(Failure) -> Failure) -> Result<Subnet, TestResult> {
    let boot = || {
        log_folder::clear(&env.log_dir, None)?;
        layout.boot(env)
    };
    attempt(boot).map_err(|failure| {
        let failure = Failure { reason: format!("the guests did not come up: {}", failure.reason), ..failure };
        conclude(env, env.judge.rule(Some(named(failure))))
    })
}

/// Such a test judges for itself whatever it boots. It empties its log folder, so it must never run in a user's.
fn separate_case(group: &'static str, test: &Test<TestEnv>, env: &TestEnv, current: &RunningGroup) -> Case {
    let (current, body) = (Arc::clone(current), test.body);
    let mut case = case(group, test, env, move |env| {
        *current.lock() = None;
        let failure = attempt(|| body(&mut emptied(&env)?).map_err(|error| error.to_string().into())).err();
        conclude(&env, Ruling::of(failure))
    });
    case.tags.push(Tag::Internal);
    case
}

/// Gives the test a log folder of its own name, for whatever it boots.
fn case<Fixture>(
    group: &str,
    test: &Test<Fixture>,
    env: &TestEnv,
    body: impl FnOnce(TestEnv) -> TestResult + Send + 'static,
) -> Case {
    let env = TestEnv { log_dir: env.log_dir.join(group).join(test.name), ..env.clone() };
    let run = Box::new(move || body(TestEnv { judge: env.judge.fresh(), ..env }));
    Case { name: format!("{group}::{}", test.name), tags: test.tags.clone(), run }
}

fn emptied(env: &TestEnv) -> Outcome<TestEnv> {
    match fs::remove_dir_all(&env.log_dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => fs::create_dir_all(&env.log_dir)?,
    }
    Ok(env.clone())
}

/// Turns an error or a failed assertion into a failure.
fn attempt<T>(action: impl FnOnce() -> Outcome<T>) -> Result<T, Failure> {
    let bad = |reason| Failure { verdict: Verdict::Bad, reason };
    Err(match catch_unwind(AssertUnwindSafe(action)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) if error.is::<Skip>() => Failure { verdict: Verdict::Untestable, reason: error.to_string() },
        // The judge decides: a gap in a log, for one, does not make the kernel bad.
        Ok(Err(error)) if error.is::<LogsNotClean>() => {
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

fn conclude(env: &TestEnv, mut ruling: Ruling) -> TestResult {
    KeptTimeline::mention(&env.log_dir, &mut ruling);
    if ruling.verdict != Verdict::Passed {
        // The harness prints reasons only at its end, which an interrupted run never reaches.
        log_folder::write(&env.log_dir.join("failure.txt"), ruling.reasons.join("\n") + "\n").ok();
    }
    TestResult { ruling, logs: env.log_dir.clone() }
}

//! `qibemu test`: the whole-system suite or the user's own tests, on the user's kernel.

pub mod folder;
mod needs;
pub mod own;
mod shard;
mod testing;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, panic};

use anyhow::Context;
use qibemu_lab::{Driver, Guest, Lab, Plan, Ruling, Scratch, ServerPlan, StdWriter, Verdict};
use qibemu_suite::{Case, DEFAULT_STEP_TIMEOUT, Directive, Finished, Tag, TestEnv};
use qibemu_trace::format::printable_lines;

use self::folder::OwnTest;
use self::shard::Shard;
pub use self::testing::TestingArgs;
use crate::reports::Reports;
use crate::run;
use crate::run_logs::RunLogs;

/// The name of the first boot in the reports.
const FIRST_BOOT: &str = "boot::the_driver_probes";

/// Run the built-in suite on a kernel (probe, verbs, data, the port cache, sysfs, counters and faults), or your own tests
#[derive(clap::Args)]
#[command(after_help = "The exit codes are those of `qibemu run`.")]
pub struct Args {
    /// Only the tests whose names contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Run each executable in this folder, in place of the built-in suite
    #[arg(long, value_name = "FOLDER", conflicts_with = "long")]
    tests: Option<PathBuf>,
    /// Run only part I of N, so that N runners share the tests
    #[arg(long, value_name = "I/N", default_value = "1/1", hide_default_value = true)]
    shard: Shard,
    /// Name the tests, and run none
    #[arg(long)]
    list: bool,
    /// Include the long tests
    #[arg(long)]
    long: bool,
    /// The seconds that any one step of a test may take, or the whole of a test of your own that asks for no more [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=needs::MAX_TIMEOUT))]
    timeout: Option<u64>,
    #[command(flatten)]
    testing: TestingArgs,
}

/// How one test has ended.
pub struct Ran {
    pub ruling: Ruling,
    directive: Option<Directive>,
    subtests: Vec<Finished>,
    /// If it was skipped: whether that was for want of its lab, and not by its own choice.
    is_lab_unfit: bool,
}

impl Ran {
    fn of(ruling: Ruling) -> Self {
        Self { ruling, directive: None, subtests: Vec::new(), is_lab_unfit: false }
    }
}

impl Args {
    fn timeout(&self) -> Option<Duration> {
        self.timeout.map(Duration::from_secs)
    }

    fn is_named(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| matches(name, filter))
    }

    /// The options without which a test does not run, among those that were not given.
    fn missing_options(&self, case: &Case) -> Vec<&'static str> {
        let missing = |tag: &Tag| match tag {
            Tag::Long if !self.long => Some("--long"),
            Tag::Extended if self.testing.kernel.driver == Driver::Stock => Some("--driver extended"),
            _ => None,
        };
        case.tags.iter().filter_map(missing).collect()
    }

    fn select(&self, env: &TestEnv) -> Vec<Case> {
        let is_chosen = |case: &Case| self.is_named(&case.name) && self.missing_options(case).is_empty();
        self.shard.take(all_cases(env).filter(is_chosen).collect())
    }

    /// The chosen tests of `--tests`, if that was given.
    fn select_own(&self) -> anyhow::Result<Option<Vec<OwnTest>>> {
        let Some(mut tests) = self.tests.as_deref().map(folder::read).transpose()? else { return Ok(None) };
        for filter in &self.filters {
            let is_found = tests.iter().any(|test| matches(&test.name, filter));
            anyhow::ensure!(is_found, "no test has such a name as {filter:?}; --list with no filter names them all");
        }
        tests.retain(|test| self.is_named(&test.name));
        Ok(Some(self.shard.take(tests)))
    }

    /// Each filter must find a test, or a run could pass without those that it was meant for.
    fn names(&self, own_tests: Option<&[OwnTest]>) -> anyhow::Result<Vec<String>> {
        if let Some(tests) = own_tests {
            return Ok(tests.iter().map(|test| test.name.clone()).collect());
        }
        let env = TestEnv::new("", "");
        for filter in &self.filters {
            let missing =
                all_cases(&env).filter(|case| matches(&case.name, filter)).map(|case| self.missing_options(&case));
            let options = missing.min_by_key(Vec::len).with_context(|| {
                format!("no test has such a name as {filter:?}; `qibemu test --list --long --driver extended` names them all")
            })?;
            anyhow::ensure!(options.is_empty(), "the tests named {filter:?} need {}", options.join(" and "));
        }
        Ok(self.select(&env).into_iter().map(|case| case.name).collect())
    }

    fn check_outputs(&self, own_tests: &[OwnTest]) -> anyhow::Result<()> {
        if let (Some(tests), Some(logs)) = (&self.tests, &self.testing.rules.logs) {
            // The next run would take repeat.sh for a test, and a test's logs have its name.
            let own_logs = folder::group(tests).map(|group| logs.join(group));
            let is_tests =
                |folder: &PathBuf| folder.canonicalize().is_ok_and(|it| Some(it) == tests.canonicalize().ok());
            let is_among_tests = is_tests(logs) || own_logs.is_ok_and(|folder| is_tests(&folder));
            anyhow::ensure!(!is_among_tests, "the logs would lie among the tests; give --logs a folder of its own");
        }
        let scripts = self.tests.iter().flat_map(|folder| folder::scripts(folder));
        let own_files = Vec::from_iter(scripts.chain(own_tests.iter().flat_map(|test| test.needs.files())));
        self.testing.check_outputs(&own_files)
    }
}

fn all_cases(env: &TestEnv) -> impl Iterator<Item = Case> {
    qibemu_suite::cases(env, qibemu_suite::groups()).into_iter().filter(|case| !case.tags.contains(&Tag::Internal))
}

fn matches(name: &str, filter: &str) -> bool {
    name.to_lowercase().contains(&filter.to_lowercase())
}

pub fn run(args: Args) -> anyhow::Result<Verdict> {
    let own_tests = args.select_own();
    if args.list {
        args.names(own_tests?.as_deref())?.iter().for_each(|name| say(name));
        return Ok(Verdict::Passed);
    }
    args.check_outputs(own_tests.as_ref().ok().and_then(Option::as_deref).unwrap_or_default())?;
    args.testing.report(FIRST_BOOT, |run_logs, reports| try_kernel(&args, own_tests?, run_logs, reports))
}

fn try_kernel(
    args: &Args,
    own_tests: Option<Vec<OwnTest>>,
    run_logs: &mut RunLogs,
    reports: &mut Reports,
) -> anyhow::Result<Ruling> {
    let qibemu = env::current_exe().context("cannot find this program")?;
    own_tests.iter().flatten().try_for_each(|test| test.needs.check_subnet(&qibemu, &args.testing.kernel))?;
    let folder = args.tests.as_deref().map(own::shared_folder).transpose()?;
    let (count, own_kernel) = (args.names(own_tests.as_deref())?.len(), args.testing.own_kernel(reports)?);
    let (release, driver) = (&own_kernel.assembly.release, args.testing.kernel.driver);
    let whose = if own_tests.is_some() { "your" } else { "the suite's" };
    say(&format!("Testing Linux {release} with the {driver} driver: a first boot, and then {count} of {whose} tests"));

    // Only this tells a kernel that does not boot from one whose driver fails.
    let (kernel_args, iommu) = (own_kernel.kernel_args.clone(), own_kernel.iommu);
    let guest = Guest { kernel_args, iommu, ..Guest::new(own_kernel.assembly.parts.clone()) };
    let plan = own_kernel.assembly.plan(ServerPlan::new(&qibemu, &[]), vec![guest]);
    let plan = Plan { start_links: false, await_ports: false, starts_warm: !args.testing.kernel.cold, ..plan };
    // With the same devices as the labs of the user's tests, it saves the kernel that they restore.
    let scratch = folder.as_ref().map(|_| Scratch::new()).transpose()?;
    let plan = Plan { folder, results: scratch.as_ref().map(|scratch| scratch.path().into()), ..plan };
    let start = Instant::now();
    let save =
        |lab: &Lab| args.testing.coverage.iter().try_for_each(|it| lab.nodes()[0].save_coverage(it)).map(|()| None);
    let boot = run::run_once(&plan, &args.testing.rules.judge(&args.testing.kernel, false), run_logs, &save);
    reports.end(FIRST_BOOT, start.elapsed(), &boot);
    if boot.verdict != Verdict::Passed {
        return Ok(boot);
    }
    if let (Some(folder), Some(tests)) = (&args.tests, &own_tests) {
        let mut runner = own::Runner::new(&args.testing, args.timeout(), folder, run_logs.path(), own_kernel)?;
        let tests = tests.iter().map(|test| (test.name.clone(), test)).collect();
        return run_tests(args, tests, |test| runner.run(test), reports, boot.notes);
    }
    qibemu_suite::set_step_timeout(args.timeout().unwrap_or(DEFAULT_STEP_TIMEOUT));
    let judge = args.testing.rules.judge_of_tests(&args.testing.kernel, true);
    let env = TestEnv {
        own_kernel: Some(own_kernel),
        judge,
        starts_warm: !args.testing.kernel.cold,
        ..TestEnv::new(&qibemu, run_logs.path())
    };
    let cases = args.select(&env).into_iter().map(|case| (case.name, case.run)).collect();
    // A failed assertion is reported with its test.
    panic::set_hook(Box::new(|_| {}));
    let ruling = run_tests(args, cases, |run| Ran::of(run().ruling), reports, boot.notes);
    drop(panic::take_hook());
    ruling
}

/// Runs these named tests, and rules on them all. The ruling has `notes`, and those of the tests.
fn run_tests<Test>(
    args: &Args,
    tests: Vec<(String, Test)>,
    mut run: impl FnMut(Test) -> Ran,
    reports: &mut Reports,
    mut notes: Vec<String>,
) -> anyhow::Result<Ruling> {
    // With --bad-if, a skipped test may be a failure that hides the one that is sought.
    let (total, mut skips_count) = (tests.len(), args.testing.rules.bad_if.is_some());
    for (number, (name, test)) in (1..).zip(tests) {
        reports.begin(&name)?;
        let start = Instant::now();
        let Ran { ruling: Ruling { verdict, reasons, notes: new_notes, .. }, directive, subtests, is_lab_unfit } =
            run(test);
        let (time, reason) = (start.elapsed(), reasons.join("\n"));
        reports.finished.push(Finished { time, directive, subtests, ..Finished::new(&name, verdict, &reason) });
        let word = match (verdict, directive) {
            (Verdict::Passed, None) => "ok",
            (Verdict::Passed, Some(Directive::Xfail)) => "xfail",
            (Verdict::Passed, Some(Directive::Xpass)) => "xpass",
            (Verdict::Untestable, _) => "skipped",
            (Verdict::Bad | Verdict::RigBroken, _) => "FAILED",
        };
        say(&format!("[{number:3}/{total}] {word:7} {:5.1} s  {name}", time.as_secs_f32()));
        reason.lines().for_each(|line| say(&format!("    {line}")));
        notes.extend(Vec::from_iter(new_notes.into_iter().filter(|note| !notes.contains(note))));
        skips_count |= verdict == Verdict::Untestable && is_lab_unfit;
        if verdict == Verdict::RigBroken || args.testing.fail_fast && verdict == Verdict::Bad {
            break;
        }
    }
    Ok(Ruling { notes, ..conclude(&reports.finished[1..], skips_count, args.shard) })
}

fn conclude(tests: &[Finished], skips_count: bool, shard: Shard) -> Ruling {
    let with = |verdict| tests.iter().filter(move |test| test.verdict == verdict);
    let [passed, skipped] = [Verdict::Passed, Verdict::Untestable].map(|verdict| with(verdict).count());
    say(&format!("{passed} passed, {} failed, {skipped} skipped", tests.len() - passed - skipped));
    let worst = tests.iter().map(|test| test.verdict).max().unwrap_or(Verdict::Passed);
    // The tests that pass may all be in other shards.
    let skips_are_harmless = worst == Verdict::Untestable && !skips_count && (passed > 0 || !shard.is_whole());
    let names = |verdict| Vec::from_iter(with(verdict).map(|test| test.name.as_str())).join(", ");
    let reasons = match worst {
        Verdict::RigBroken if with(Verdict::Bad).count() > 0 => {
            vec![names(worst), format!("Before that, these had failed: {}", names(Verdict::Bad))]
        }
        _ => vec![names(worst)],
    };
    Ruling { verdict: if skips_are_harmless { Verdict::Passed } else { worst }, reasons, ..Ruling::of(None) }
}

/// A line may quote a guest. A reader that has left does not change the verdict, and `main` reports any other loss.
pub fn say(line: &str) {
    writeln!(StdWriter::Stdout, "{}", printable_lines(line)).ok();
}

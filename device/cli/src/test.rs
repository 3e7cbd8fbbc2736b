//! `qibemu test`: the whole-system suite, on the user's kernel.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, panic};

use anyhow::Context;
use qibemu_lab::{Driver, Guest, Lab, Plan, Ruling, ServerPlan, StdWriter, Verdict};
use qibemu_suite::{Case, DEFAULT_STEP_TIMEOUT, Finished, OwnKernel, Tag, TestEnv};
use qibemu_trace::format::printable_lines;

use crate::files;
use crate::lab_args::KernelArgs;
use crate::reports::Reports;
use crate::run::{self, RuleArgs};
use crate::run_logs::RunLogs;

/// The name of the first boot in the reports.
const FIRST_BOOT: &str = "boot::the_driver_probes";

/// Run the built-in suite on a kernel: probe, verbs, data, the port cache, sysfs, counters and faults
#[derive(clap::Args)]
#[command(after_help = "The exit codes are those of `qibemu run`.")]
pub struct Args {
    /// Only the tests whose names contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Name the tests, and run none
    #[arg(long)]
    list: bool,
    /// Include the long tests
    #[arg(long)]
    long: bool,
    /// Stop at the first failure
    #[arg(long)]
    fail_fast: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write the results as KTAP
    #[arg(long, value_name = "FILE")]
    ktap: Option<PathBuf>,
    /// The seconds that any one step of a test may take
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_STEP_TIMEOUT.as_secs(), value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
    /// Copy each guest's gcov data into a new folder in this one. The kernel needs CONFIG_GCOV_KERNEL
    #[arg(long, value_name = "FOLDER")]
    coverage: Option<PathBuf>,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    kernel: KernelArgs,
}

impl Args {
    /// The options without which a test does not run, among those that were not given.
    fn missing_options(&self, case: &Case) -> Vec<&'static str> {
        let missing = |tag: &Tag| match tag {
            Tag::Long if !self.long => Some("--long"),
            Tag::Extended if self.kernel.driver == Driver::Stock => Some("--driver extended"),
            _ => None,
        };
        case.tags.iter().filter_map(missing).collect()
    }

    fn select(&self, env: &TestEnv) -> Vec<Case> {
        let is_named = |case: &Case| self.filters.is_empty() || self.filters.iter().any(|filter| matches(case, filter));
        all_cases(env).filter(|case| is_named(case) && self.missing_options(case).is_empty()).collect()
    }

    /// Each filter must find a test, or a run could pass without those that it was meant for.
    fn names(&self) -> anyhow::Result<Vec<String>> {
        let env = TestEnv::new("", "");
        for filter in &self.filters {
            let missing = all_cases(&env).filter(|case| matches(case, filter)).map(|case| self.missing_options(&case));
            let options = missing.min_by_key(Vec::len).with_context(|| {
                format!("no test has such a name as {filter:?}; `qibemu test --list --long --driver extended` names them all")
            })?;
            anyhow::ensure!(options.is_empty(), "the tests named {filter:?} need {}", options.join(" and "));
        }
        Ok(self.select(&env).into_iter().map(|case| case.name).collect())
    }

    fn check_outputs(&self) -> anyhow::Result<()> {
        let logs = self.rules.logs.as_deref().map(RunLogs::files_in).unwrap_or_default();
        let inputs = self.kernel.inputs().into_iter().chain(logs.iter().map(|path| ("one of the logs", &**path)));
        let outputs = [("--junit", &self.junit), ("--ktap", &self.ktap)];
        let outputs = outputs.into_iter().filter_map(|(option, path)| Some((option, path.as_deref()?)));
        files::check_distinct(&Vec::from_iter(inputs), &Vec::from_iter(outputs))
    }

    fn own_kernel(&self) -> anyhow::Result<OwnKernel> {
        let (kernel_args, iommu, coverage) = (self.kernel.command_line()?, self.kernel.iommu, self.coverage.clone());
        Ok(OwnKernel { kernel_args, iommu, coverage, ..OwnKernel::of(self.kernel.recipe())? })
    }
}

fn all_cases(env: &TestEnv) -> impl Iterator<Item = Case> {
    qibemu_suite::cases(env, qibemu_suite::groups()).into_iter().filter(|case| !case.tags.contains(&Tag::Internal))
}

fn matches(case: &Case, filter: &str) -> bool {
    case.name.contains(&filter.to_lowercase())
}

pub fn run(args: Args) -> anyhow::Result<Verdict> {
    if args.list {
        say(&args.names()?.join("\n"));
        return Ok(Verdict::Passed);
    }
    args.check_outputs()?;
    let (junit, ktap) = (args.junit.clone(), args.ktap.clone());
    let mut reports = Reports { junit, ktap, release: "of no known release".into(), finished: Vec::new() };
    // The reports may lie among the logs.
    let mut run_logs = RunLogs::new(args.rules.logs.as_deref());
    let result = match &mut run_logs {
        Ok(run_logs) => try_kernel(&args, run_logs, &mut reports),
        Err(error) => Err(anyhow::anyhow!("{error:#}")),
    };
    let mut ruling = result.unwrap_or_else(|error| {
        let ruling = run::early_ruling(&error);
        reports.end(if reports.finished.is_empty() { FIRST_BOOT } else { "suite::goes_on" }, Duration::ZERO, &ruling);
        ruling
    });
    if let Err(error) = reports.close() {
        ruling.add(Verdict::RigBroken, format!("{error:#}"));
    }
    Ok(run_logs?.report(ruling))
}

fn try_kernel(args: &Args, run_logs: &mut RunLogs, reports: &mut Reports) -> anyhow::Result<Ruling> {
    // Now, so that a bad path costs no run, and an old report cannot pass for this one's.
    reports.begin(FIRST_BOOT)?;
    let (count, own_kernel) = (args.names()?.len(), Arc::new(args.own_kernel()?));
    let (release, driver) = (&own_kernel.assembly.release, args.kernel.driver);
    reports.release = if driver == Driver::Stock { release.clone() } else { format!("{release}, {driver} driver") };
    say(&format!(
        "Testing Linux {release} with the {driver} driver: a first boot, and then {count} of the suite's tests"
    ));

    // Only this tells a kernel that does not boot from one whose driver fails.
    let qibemu = env::current_exe().context("cannot find this program")?;
    let (kernel_args, iommu) = (own_kernel.kernel_args.clone(), own_kernel.iommu);
    let guest = Guest { kernel_args, iommu, ..Guest::new(own_kernel.assembly.parts.clone()) };
    let plan = own_kernel.assembly.plan(ServerPlan::new(&qibemu, &[]), vec![guest]);
    let plan = Plan { start_links: false, await_ports: false, starts_warm: !args.kernel.cold, ..plan };
    let start = Instant::now();
    let save = |lab: &Lab| args.coverage.iter().try_for_each(|it| lab.nodes()[0].save_coverage(it)).map(|()| None);
    let boot = run::run_once(&plan, &args.rules.judge(&args.kernel, false), run_logs, &save);
    reports.end(FIRST_BOOT, start.elapsed(), &boot);
    if boot.verdict != Verdict::Passed {
        return Ok(boot);
    }
    qibemu_suite::set_step_timeout(Duration::from_secs(args.timeout));
    let judge = args.rules.judge(&args.kernel, true);
    let env = TestEnv {
        own_kernel: Some(own_kernel),
        judge,
        starts_warm: !args.kernel.cold,
        ..TestEnv::new(&qibemu, run_logs.path())
    };
    // A failed assertion is reported with its test.
    panic::set_hook(Box::new(|_| {}));
    let notes = run_cases(args.select(&env), reports, args.fail_fast, boot.notes);
    drop(panic::take_hook());
    Ok(Ruling { notes: notes?, ..conclude(&reports.finished[1..], args.rules.bad_if.is_some()) })
}

/// Returns `notes`, with those of the tests.
fn run_cases(
    cases: Vec<Case>,
    reports: &mut Reports,
    fail_fast: bool,
    mut notes: Vec<String>,
) -> anyhow::Result<Vec<String>> {
    let total = cases.len();
    for (number, Case { name, run, .. }) in (1..).zip(cases) {
        reports.begin(&name)?;
        let start = Instant::now();
        let ruling = run().ruling;
        reports.end(&name, start.elapsed(), &ruling);
        let word = match ruling.verdict {
            Verdict::Passed => "ok",
            Verdict::Untestable => "skipped",
            Verdict::Bad | Verdict::RigBroken => "FAILED",
        };
        say(&format!("[{number:3}/{total}] {word:7} {:5.1} s  {name}", start.elapsed().as_secs_f32()));
        ruling.reasons.join("\n").lines().for_each(|line| say(&format!("    {line}")));
        notes.extend(Vec::from_iter(ruling.notes.into_iter().filter(|note| !notes.contains(note))));
        if ruling.verdict == Verdict::RigBroken || fail_fast && ruling.verdict == Verdict::Bad {
            break;
        }
    }
    Ok(notes)
}

fn conclude(tests: &[Finished], has_bad_if: bool) -> Ruling {
    let with = |verdict| tests.iter().filter(move |test| test.verdict == verdict);
    let [passed, skipped] = [Verdict::Passed, Verdict::Untestable].map(|verdict| with(verdict).count());
    say(&format!("{passed} passed, {} failed, {skipped} skipped", tests.len() - passed - skipped));
    let worst = tests.iter().map(|test| test.verdict).max().unwrap_or(Verdict::Passed);
    // With --bad-if, a skipped test may be a failure that hides the one that is sought.
    let skips_are_harmless = worst == Verdict::Untestable && passed > 0 && !has_bad_if;
    let names = |verdict| Vec::from_iter(with(verdict).map(|test| test.name.as_str())).join(", ");
    let reasons = match worst {
        Verdict::RigBroken if with(Verdict::Bad).count() > 0 => {
            vec![names(worst), format!("Before that, these had failed: {}", names(Verdict::Bad))]
        }
        _ => vec![names(worst)],
    };
    Ruling { verdict: if skips_are_harmless { Verdict::Passed } else { worst }, reasons, notes: Vec::new() }
}

/// A line may quote a guest. A reader that has left does not change the verdict, and `main` reports any other loss.
fn say(line: &str) {
    writeln!(StdWriter::Stdout, "{}", printable_lines(line)).ok();
}

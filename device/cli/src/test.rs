//! `qibemu test`: the whole-system suite, on the user's kernel.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, panic};

use anyhow::Context;
use qibemu_events::trace::inert_lines;
use qibemu_lab::{Cache, Cluster, Judge, Plan, Ruling, Verdict};
use qibemu_tests::{Case, Finished, Rig, Stopped, Subject, USUAL_PATIENCE};

use crate::evidence::Evidence;
use crate::lab_args::KernelArgs;
use crate::run::{self, Rules};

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
    #[arg(long, value_name = "SECONDS", default_value_t = USUAL_PATIENCE.as_secs(), value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: u64,
    /// Copy each guest's gcov data into a new folder in this one. The kernel needs CONFIG_GCOV_KERNEL
    #[arg(long, value_name = "FOLDER")]
    coverage: Option<PathBuf>,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    kernel: KernelArgs,
}

impl Args {
    fn select(&self, rig: &Rig) -> Vec<Case> {
        let is_named = |name: &str| self.filters.iter().any(|filter| name.contains(&filter.to_lowercase()));
        let is_wanted = |case: &Case| (self.filters.is_empty() || is_named(&case.name)) && (self.long || !case.long);
        qibemu_tests::cases(rig, qibemu_tests::kernel_groups()).into_iter().filter(is_wanted).collect()
    }
}

pub fn run(args: Args) -> anyhow::Result<Verdict> {
    let qibemu = env::current_exe().context("cannot find this program")?;
    let names: Vec<_> = args.select(&Rig::new(&qibemu, "")).into_iter().map(|case| case.name).collect();
    anyhow::ensure!(!names.is_empty(), "no test has such a name; `qibemu test --list --long` names them all");
    if args.list {
        say(&names.join("\n"));
        return Ok(Verdict::Passed);
    }
    // Now, so that a bad path costs no run, and an old report cannot pass for this one's.
    let create = |path: &PathBuf| File::create(path).with_context(|| format!("cannot write {}", path.display()));
    let (junit, ktap) = (args.junit.as_ref().map(create).transpose()?, args.ktap.as_ref().map(create).transpose()?);
    let (recipe, kernel_args) = (args.kernel.recipe(), args.kernel.command_line()?);
    let assembly = match Cache::from_env()?.assemble(&recipe) {
        Ok(assembly) => assembly,
        Err(error) => return Ok(run::refuse(&error)),
    };
    let (evidence, judge) =
        (Evidence::new(args.rules.logs.as_deref())?, args.rules.judge(args.kernel.parameter_names()));
    let (allowed, coverage, iommu) = (judge.allowed.clone(), args.coverage.clone(), args.kernel.iommu);
    let subject = Arc::new(Subject { kernel: recipe.kernel, assembly, kernel_args, iommu, allowed, coverage });
    let release = &subject.assembly.release;
    say(&format!("Testing Linux {release}: a first boot, and then {} of the suite's tests", names.len()));

    // Only this tells a kernel that does not boot from one whose driver fails.
    let plan =
        Plan { kernel_args: subject.kernel_args.clone(), iommu, await_ports: false, ..Plan::new(qibemu.clone(), 1) };
    let start = Instant::now();
    let save = |lab: &Cluster| args.coverage.iter().try_for_each(|it| lab.nodes()[0].save_coverage(it)).map(|()| None);
    let boot = judge.rule(run::attempt(&plan, &subject.assembly, evidence.path(), &save), evidence.path());
    let mut finished = vec![record("boot::the_driver_probes", start, &boot)];
    if boot.verdict == Verdict::Passed {
        qibemu_tests::set_patience(Duration::from_secs(args.timeout));
        // A failed assertion is reported with its test.
        panic::set_hook(Box::new(|_| {}));
        let rig = Rig { subject: Some(Arc::clone(&subject)), ..Rig::new(&qibemu, evidence.path()) };
        finished.extend(run_cases(args.select(&rig), &judge, args.fail_fast));
        drop(panic::take_hook());
    }

    for (file, text) in [(junit, qibemu_tests::junit(&finished, release)), (ktap, qibemu_tests::ktap(&finished))] {
        file.map_or(Ok(()), |mut file| file.write_all(text.as_bytes())).context("cannot write a report")?;
    }
    let ruling = if boot.verdict == Verdict::Passed { conclude(&finished[1..], boot, &judge) } else { boot };
    run::announce(&ruling, evidence)
}

fn run_cases(cases: Vec<Case>, judge: &Judge, fail_fast: bool) -> Vec<Finished> {
    let (total, mut finished) = (cases.len(), Vec::new());
    for (number, Case { name, run, .. }) in (1..).zip(cases) {
        let start = Instant::now();
        let ruling = match run() {
            Ok(()) => Ruling { verdict: Verdict::Passed, reasons: Vec::new(), excused: Vec::new() },
            Err(Stopped { mut failure, logs }) => {
                // So that --bad-if can name a test.
                failure.reason = format!("{name}: {}", failure.reason);
                judge.rule(Some(failure), &logs)
            }
        };
        let test = record(&name, start, &ruling);
        let word = match test.verdict {
            Verdict::Passed => "ok",
            Verdict::Untestable => "skipped",
            Verdict::Bad | Verdict::RigBroken => "FAILED",
        };
        say(&format!("[{number:3}/{total}] {word:7} {:5.1} s  {name}", test.time.as_secs_f32()));
        test.reason.lines().for_each(|line| say(&format!("    {line}")));
        finished.push(test);
        if ruling.verdict == Verdict::RigBroken || fail_fast && ruling.verdict == Verdict::Bad {
            break;
        }
    }
    finished
}

fn record(name: &str, start: Instant, ruling: &Ruling) -> Finished {
    Finished { name: name.into(), time: start.elapsed(), verdict: ruling.verdict, reason: ruling.reasons.join("\n") }
}

fn conclude(tests: &[Finished], boot: Ruling, judge: &Judge) -> Ruling {
    let named = |verdict| tests.iter().filter(move |test| test.verdict == verdict).map(|test| test.name.as_str());
    let [passed, skipped] = [Verdict::Passed, Verdict::Untestable].map(|verdict| named(verdict).count());
    say(&format!("{passed} passed, {} failed, {skipped} skipped", tests.len() - passed - skipped));
    let worst = tests.iter().map(|test| test.verdict).max().unwrap_or(Verdict::Passed);
    // With --bad-if, a skipped test may be a failure that hides the one that is sought.
    let skips_are_harmless = worst == Verdict::Untestable && passed > 0 && judge.bad_if.is_none();
    let verdict = if skips_are_harmless { Verdict::Passed } else { worst };
    Ruling { verdict, reasons: vec![named(worst).collect::<Vec<_>>().join(", ")], excused: boot.excused }
}

/// A line may quote a guest. A reader that has left does not change the verdict.
fn say(line: &str) {
    writeln!(io::stdout(), "{}", inert_lines(line)).ok();
}

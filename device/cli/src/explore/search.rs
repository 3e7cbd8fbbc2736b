//! One round after another, and for each new failure a test that shows it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::Context;
use qibemu_explore::{Cause, Choices, Plan, shrink};
use qibemu_lab::{Ruling, Verdict};
use qibemu_suite::Finished;

use super::Args;
use super::round::Round;
use super::rounds::{GROUP, Rounds};
use super::script::{Patience, Scripts};
use crate::reports::Reports;
use crate::test::say;

/// The name in the reports of the round that has no step.
pub const BASELINE: &str = "explore::no-steps";

/// How a round counts, given those before it.
enum Outcome<'a> {
    Passed,
    New(&'a Cause),
    /// Each of its causes has been reported. This is the first.
    Again(&'a Cause),
    /// A known bug has left damage.
    Known,
    Skipped,
}

pub struct Search<'a> {
    args: &'a Args,
    scripts: &'a Scripts,
    rounds: Rounds<'a>,
    reports: &'a mut Reports,
    /// The seed under which each cause has been reported.
    reported: BTreeMap<Cause, u32>,
    /// A line for each failure that has been reported.
    failures: Vec<String>,
    /// How many rounds have met each known bug, by its title.
    known: BTreeMap<&'static str, usize>,
}

impl<'a> Search<'a> {
    pub fn new(args: &'a Args, scripts: &'a Scripts, rounds: Rounds<'a>, reports: &'a mut Reports) -> Self {
        let (reported, failures, known) = Default::default();
        Self { args, scripts, rounds, reports, reported, failures, known }
    }

    pub fn run(mut self, first_seed: u32, choices: &Choices) -> anyhow::Result<Ruling> {
        let ((most, time), start) = (self.args.limits(), Instant::now());
        let baseline = self.rounds.run("no-steps", &Plan::undisturbed(choices), Patience::Full)?;
        self.reports.end(BASELINE, start.elapsed(), &baseline.ruling);
        if baseline.ruling.verdict != Verdict::Passed {
            say("The workloads do not pass even with no step");
            return Ok(baseline.ruling);
        }
        say("The workloads pass with no step");
        baseline.remove_logs()?;
        let mut outcome = Ok(());
        for count in 0..most {
            let seed = first_seed.wrapping_add(count);
            outcome = self.try_seed(seed, &Plan::draw(seed, choices), start);
            if outcome.is_err() || start.elapsed() >= time || self.args.testing.fail_fast && !self.failures.is_empty() {
                break;
            }
        }
        Ok(self.conclude(outcome))
    }

    fn try_seed(&mut self, seed: u32, plan: &Plan, search_start: Instant) -> anyhow::Result<()> {
        let (file, start) = (format!("seed-{seed}"), Instant::now());
        let name = format!("{GROUP}::{file}");
        self.reports.begin(&name)?;
        let round = self.run_round(&file, plan, Patience::Full)?;
        round.known.iter().for_each(|bug| *self.known.entry(bug.title).or_default() += 1);
        let outcome = self.outcome_of(&round);
        let reasons = round.ruling.reasons.join("\n");
        let (word, verdict, reason) = match outcome {
            Outcome::Passed => ("ok", Verdict::Passed, String::new()),
            Outcome::New(cause) => ("FAILED", Verdict::Bad, format!("{cause}\n{reasons}")),
            Outcome::Again(old) => ("again", Verdict::Untestable, format!("as seed {}: {old}", self.reported[old])),
            Outcome::Known => ("known", Verdict::Untestable, "what has failed may be an effect of a known bug".into()),
            // The last reason is the one that has overruled the others.
            Outcome::Skipped => {
                ("skipped", Verdict::Untestable, round.ruling.reasons.last().cloned().unwrap_or_default())
            }
        };
        let (time, all) = (start.elapsed(), search_start.elapsed().as_secs());
        say(&format!("[{:3}:{:02}] {word:7} {:5.1} s  seed {seed}", all / 60, all % 60, time.as_secs_f32()));
        reason.lines().for_each(|line| say(&format!("    {line}")));
        self.reports.finished.push(Finished { time, ..Finished::new(&name, verdict, &reason) });
        match outcome {
            Outcome::New(cause) => {
                self.reports.begin(&format!("{name}-is-cut-down")).and_then(|()| self.pursue(seed, plan, cause))
            }
            Outcome::Skipped => Ok(()),
            _ => round.remove_logs(),
        }
    }

    fn outcome_of<'round>(&self, round: &'round Round) -> Outcome<'round> {
        let new = round.causes.iter().find(|cause| !self.reported.contains_key(cause));
        match (new, round.causes.first(), round.ruling.verdict) {
            (Some(new), ..) => Outcome::New(new),
            (_, Some(old), _) => Outcome::Again(old),
            (.., Verdict::Passed) => Outcome::Passed,
            (.., Verdict::Bad) => Outcome::Known,
            _ => Outcome::Skipped,
        }
    }

    /// A broken rig, which includes Ctrl-C, ends the search.
    fn run_round(&mut self, name: &str, plan: &Plan, patience: Patience) -> anyhow::Result<Round> {
        let round = self.rounds.run(name, plan, patience)?;
        anyhow::ensure!(round.ruling.verdict != Verdict::RigBroken, "{}", round.ruling.reasons.join("\n"));
        Ok(round)
    }

    /// Saves the plan at once and each shorter one that still fails, so that an interrupt loses nothing.
    fn pursue(&mut self, seed: u32, plan: &Plan, cause: &Cause) -> anyhow::Result<()> {
        let scripts = self.scripts;
        let text = |plan: &Plan, tally: &str| {
            let origin = format!("Found by `qibemu explore` with seed {seed}: {cause}");
            scripts.text(plan, Patience::Full, &[origin, tally.into()])
        };
        let untried = "It has failed once, and may be longer than it needs to be.";
        let path = scripts.add(&self.args.found, &format!("seed-{seed}"), &text(plan, untried))?;
        self.reported.insert(cause.clone(), seed);
        self.failures.push(format!("{}: {cause}", path.display()));

        let short = shrink(plan.clone(), |shorter| {
            let has_failed = self.try_again(shorter, Patience::Little, cause)?.is_some();
            if has_failed {
                say(&format!("    it still fails with {}", describe(shorter)));
                rewrite(&path, &text(shorter, untried))?;
            }
            anyhow::Ok(has_failed)
        })?;
        let (mut failed, tries) = (0, self.args.tries);
        for _ in 0..tries {
            let Some(causes) = self.try_again(&short, Patience::Full, cause)? else { continue };
            failed += 1;
            // What so few steps bring about together is one bug.
            causes.into_iter().for_each(|other| _ = self.reported.entry(other).or_insert(seed));
        }
        rewrite(&path, &text(&short, &format!("It failed so in {failed} of {tries} tries.")))?;
        let tally = format!("{} has {}, and fails in {failed} of {tries} tries", path.display(), describe(&short));
        say(&format!("    {tally}"));
        self.reports.finished.last_mut().into_iter().for_each(|last| last.reason += &format!("\n{tally}"));
        Ok(())
    }

    /// All its causes, if the plan fails with this one.
    fn try_again(&mut self, plan: &Plan, patience: Patience, cause: &Cause) -> anyhow::Result<Option<Vec<Cause>>> {
        let round = self.run_round("try", plan, patience)?;
        round.remove_logs()?;
        Ok(Some(round.causes).filter(|causes| causes.iter().any(|it| it.resembles(cause))))
    }

    /// What has been found stands, even if the search was cut short.
    fn conclude(self, outcome: anyhow::Result<()>) -> Ruling {
        let rounds = &self.reports.finished[1..];
        let passed = rounds.iter().filter(|round| round.verdict == Verdict::Passed).count();
        let (failed, passed_over) = (self.failures.len(), rounds.len().saturating_sub(passed + self.failures.len()));
        say(&format!("{passed} passed, {failed} failed, {passed_over} passed over"));
        self.known.iter().for_each(|(title, count)| say(&format!("A known bug, in {count} of them: {title}")));
        let mut ruling = Ruling::of(None);
        if failed > 0 {
            let folder = shell_words::quote(&self.args.found.to_string_lossy()).into_owned();
            let advice = format!("`qibemu test --tests {folder}`, with the same options for the kernel, runs these");
            ruling.add(Verdict::Bad, [&self.failures[..], &[advice]].concat().join("\n"));
        } else if passed == 0 && outcome.is_ok() {
            ruling.add(Verdict::Untestable, "every round was passed over, for the reason that it has printed".into());
        }
        if let Err(error) = outcome {
            let reason = format!("{error:#}");
            self.reports.finished.push(Finished::new(&format!("{GROUP}::goes-on"), Verdict::RigBroken, &reason));
            ruling.add(Verdict::RigBroken, reason);
        }
        ruling
    }
}

fn describe(plan: &Plan) -> String {
    let steps = if plan.steps.len() == 1 { "1 step".into() } else { format!("{} steps", plan.steps.len()) };
    let steps = if plan.passes == 1 { steps } else { format!("{steps} in {} passes", plan.passes) };
    let workloads = Vec::from_iter(plan.workloads.iter().map(ToString::to_string)).join(", ");
    if workloads.is_empty() { format!("{steps} and no workload") } else { format!("{steps} over {workloads}") }
}

fn rewrite(path: &Path, text: &str) -> anyhow::Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

//! Runs the user's own tests, each as `qibemu run` would run it, in a lab of its own.

use std::cell::Cell;
use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use qibemu_control::ScenarioRequest;
use qibemu_lab::{Ending, Failure, Invocation, Lab, Plan, Recipe, Ruling, Verdict, log_folder};
use qibemu_suite::{DEFAULT_STEP_TIMEOUT, Directive, OwnKernel, Printed, TapReader};

use super::folder::{self, OwnTest};
use super::{Ran, TestingArgs};
use crate::lab_args::holds_home;
use crate::run;
use crate::run_logs::RunLogs;

/// kselftest's exit codes, besides 0 and 1.
const XFAIL: i32 = 2;
const XPASS: i32 = 3;
const SKIP: i32 = 4;
/// With one pipe, the two outputs keep their order.
const JOIN_OUTPUTS: &str = r#"exec "$0" 2>&1"#;
/// It changes only the guest's view of the file.
const CLEAN_SCRIPT: &str = r#"LC_ALL=C sed -i '1s/^\xEF\xBB\xBF//; s/\r$//' "$0" && "#;

pub struct Runner<'args> {
    args: &'args TestingArgs,
    /// For a test that asks for no more.
    timeout: Option<Duration>,
    /// That of the tests.
    folder: PathBuf,
    /// The one that guests see, which holds it.
    shared: PathBuf,
    /// Holds a folder for each test.
    logs: PathBuf,
    /// What has been assembled, by its recipe in words.
    kernels: HashMap<String, Arc<OwnKernel>>,
}

/// The working folder if the tests lie in it, so that they can use what lies beside them, and else their own.
pub fn shared_folder(tests: &Path) -> anyhow::Result<PathBuf> {
    let tests = tests.canonicalize().with_context(|| format!("cannot read the folder {}", tests.display()))?;
    let working = env::current_dir().ok().filter(|working| tests.starts_with(working));
    let shared = working.into_iter().chain([tests]).find(|folder| !holds_home(folder));
    shared.context("guests would see your whole home folder; move the tests into a folder of their own")
}

impl<'args> Runner<'args> {
    /// `kernel` is what the command line alone gives.
    pub fn new(
        args: &'args TestingArgs,
        timeout: Option<Duration>,
        tests: &Path,
        logs: &Path,
        kernel: Arc<OwnKernel>,
    ) -> anyhow::Result<Self> {
        let kernels = HashMap::from([(format!("{:?}", args.kernel.recipe()), kernel)]);
        let (shared, logs) = (shared_folder(tests)?, logs.join(folder::group(tests)?));
        Ok(Self { args, timeout, folder: tests.canonicalize()?, shared, logs, kernels })
    }

    pub fn logs_of(&self, test: &OwnTest) -> PathBuf {
        self.logs.join(&test.file_name)
    }

    pub fn run(&mut self, test: &OwnTest) -> Ran {
        let cannot_start = |error| Ran { is_lab_unfit: true, ..Ran::of(run::early_ruling(&error)) };
        let folder = self.logs_of(test);
        // The logs of an earlier run are still there if the user keeps a file of their own beside them.
        let mut logs =
            match log_folder::clear(&folder, None).map_err(Into::into).and_then(|()| RunLogs::new(Some(&folder))) {
                Ok(logs) => logs,
                Err(error) => return cannot_start(error),
            };
        let mut ran = self.try_run(test, &mut logs).unwrap_or_else(cannot_start);
        let conclusion = logs.conclude(ran.ruling.clone());
        if conclusion.verdict > ran.ruling.verdict {
            ran.ruling.add(conclusion.verdict, conclusion.text);
        }
        ran
    }

    fn assemble(&mut self, recipe: Recipe) -> qibemu_lab::Result<Arc<OwnKernel>> {
        let key = format!("{recipe:?}");
        let kernel = self.kernels.get(&key).cloned().map_or_else(|| OwnKernel::of(recipe).map(Arc::new), Ok)?;
        self.kernels.insert(key, Arc::clone(&kernel));
        Ok(kernel)
    }

    fn try_run(&mut self, test: &OwnTest, logs: &mut RunLogs) -> anyhow::Result<Ran> {
        let lab_args = test.needs.lab_args(&self.args.kernel)?;
        let kernel = self.assemble(lab_args.recipe())?;
        let (plan, _) = lab_args.prepare_with(|| Ok(&kernel.assembly))?;
        // Apart from the logs, which a guest must not be able to change.
        let results = logs.path().join("results");
        log_folder::make_for_guests(&results)?;
        let plan = Plan { folder: Some(self.shared.clone()), results: Some(results.canonicalize()?), ..plan };
        let mut rules = self.args.rules.clone();
        rules.allow_warning.extend_from_slice(&test.needs.allowed);

        let ended = Cell::new(None);
        let action = |lab: &Lab| {
            let (failure, claim, printed) = self.execute(test, lab)?;
            ended.set(Some((claim, printed)));
            if failure.is_some() {
                return Ok(failure);
            } else if test.needs.unloads() {
                lab.unload()?;
            }
            let save = |folder: &PathBuf| lab.nodes().iter().try_for_each(|node| node.save_coverage(folder));
            self.args.coverage.iter().try_for_each(save).map(|()| None)
        };
        let ruling =
            run::run_once(&plan, &rules.judge_of_tests(&lab_args.kernel, test.needs.is_strict()), logs, &action);
        let (claim, printed) = ended.take().unwrap_or((Claim::Nothing, Printed::default()));
        Ok(describe(ruling, claim, printed))
    }

    /// Runs the test in a lab that is ready.
    fn execute(&self, test: &OwnTest, lab: &Lab) -> qibemu_lab::Result<(Option<Failure>, Claim, Printed)> {
        if let Some(scenario) = &test.needs.scenario {
            lab.servers()[0].request(|client| client.scenario(ScenarioRequest::Load(scenario.clone())))?;
        }
        let timeout = test.needs.timeout.max(self.timeout).unwrap_or(DEFAULT_STEP_TIMEOUT);
        let program = format!("./{}", test.file_name);
        let invocation = |words: &[&str]| Invocation {
            folder: Some(self.folder.clone().into()),
            ..Invocation::new(0, words.iter().map(Into::into).collect(), Some(timeout))
        };
        let mut reader = TapReader::default();
        let script = [if test.is_from_windows { CLEAN_SCRIPT } else { "" }, JOIN_OUTPUTS].concat();
        let ending = lab.run_unattended(&invocation(&["sh", "-c", &script, &program]), |bytes| reader.add(bytes));
        let (ending, printed) = (ending.map_err(|error| Failure::of(&error, Verdict::Bad)), reader.finish());

        let claim = if let Ok(Ending::Exited(code)) = ending { Claim::of(code, &printed) } else { Claim::Nothing };
        let named = |Failure { verdict, reason }| Failure { verdict, reason: format!("{}: {reason}", test.name) };
        let failure = match &claim {
            // The final check gives the same reason, and the judge tells it once.
            Claim::Nothing if ending.is_err() => ending.err(),
            Claim::Nothing => lab.failure_of(&invocation(&[&program]), ending).map(named),
            Claim::Failed(reason) => Some(named(Failure { verdict: Verdict::Bad, reason: reason.clone() })),
            Claim::Skipped(reason) => Some(Failure { verdict: Verdict::Untestable, reason: reason.clone() }),
            Claim::Expected(..) => None,
        };
        Ok((failure, claim, printed))
    }
}

/// What a test's exit code and output say, beyond what they would say to `qibemu run`.
#[derive(Debug, PartialEq, Eq)]
enum Claim {
    Nothing,
    Failed(String),
    Skipped(String),
    Expected(Directive, String),
}

impl Claim {
    fn of(code: i32, printed: &Printed) -> Self {
        let after = |word: &str| {
            printed.last_words.split_once(word).map(|(_, reason)| reason.trim_start_matches([':', ' ']).to_owned())
        };
        // A shell exits with 2 at a syntax error, and so do grep and ls for a missing file.
        let expected = |directive: Directive| {
            after(&directive.to_string()).map_or(Self::Nothing, |reason| Self::Expected(directive, reason))
        };
        // A test that skips may leave its plan unfinished.
        match (code, printed.failure.as_ref().or(printed.missed_plan.as_ref().filter(|_| code != SKIP))) {
            (0 | XFAIL | XPASS | SKIP, Some(failure)) => Self::Failed(failure.clone()),
            (0, _) => printed.skip.clone().map_or(Self::Nothing, Self::Skipped),
            (XFAIL, _) => expected(Directive::Xfail),
            (XPASS, _) => expected(Directive::Xpass),
            (SKIP, _) => {
                let reasons = [after("SKIP"), printed.skip.clone(), Some(printed.last_words.clone())];
                let reason = reasons.into_iter().flatten().find(|reason| !reason.is_empty());
                Self::Skipped(reason.unwrap_or_else(|| "it gave no reason".into()))
            }
            _ => Self::Nothing,
        }
    }
}

/// Adds what the test has said to the ruling on it.
fn describe(mut ruling: Ruling, claim: Claim, printed: Printed) -> Ran {
    let is_lab_unfit = !matches!(claim, Claim::Skipped(_)) || ruling.reasons.len() > 1;
    let mut directive = None;
    match (ruling.verdict, claim) {
        (Verdict::Passed, Claim::Expected(expected, reason)) => {
            directive = Some(expected);
            ruling.reasons.push(reason);
        }
        (Verdict::Bad | Verdict::RigBroken, _) if !printed.last_words.is_empty() => {
            ruling.reasons.push(format!("its output ends with:\n{}", printed.end));
        }
        _ => {}
    }
    Ran { ruling, directive, subtests: printed.subtests, is_lab_unfit }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exit_codes_are_kselftests_and_hide_no_failure() {
        let cases = [
            (0, "", Claim::Nothing),
            (0, "not ok 1 a", Claim::Failed("the subtest \"a\" failed".into())),
            (0, "1..0 # SKIP no disk", Claim::Skipped("no disk".into())),
            (1, "XFAIL: known", Claim::Nothing),
            (2, "ok 1 # XFAIL known\n# Totals", Claim::Expected(Directive::Xfail, "known".into())),
            (2, "ok 1 # XFAIL known\n./test: line 9: syntax error", Claim::Nothing),
            (3, "XPASS: fixed", Claim::Expected(Directive::Xpass, "fixed".into())),
            (3, "", Claim::Nothing),
            (4, "1..3\nno disk", Claim::Skipped("no disk".into())),
            (4, "not ok 1 a\nSKIP: the rest", Claim::Failed("the subtest \"a\" failed".into())),
        ];
        for (code, output, wanted) in cases {
            let mut reader = TapReader::default();
            reader.add(output.as_bytes());
            assert_eq!(Claim::of(code, &reader.finish()), wanted, "{code} after {output:?}");
        }
    }
}

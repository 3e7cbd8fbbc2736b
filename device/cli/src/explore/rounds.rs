//! Runs a plan in a lab of its own, which is restored and not booted, and names what went wrong.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use qibemu_explore::{Cause, Effect, KNOWN_BUGS, KnownBug, Plan};
use qibemu_lab::{Ruling, Scratch, Verdict, log_folder};
use qibemu_suite::OwnKernel;

use super::script::{Patience, Scripts, create};
use crate::run::pattern;
use crate::test::own::Runner;
use crate::test::{TestingArgs, folder};

/// The first part of the rounds' names, and the folder of their logs.
pub const GROUP: &str = "explore";
/// What the library prints before each of its complaints.
const FAILURE: &str = "FAIL: ";

pub struct Rounds<'a> {
    scripts: &'a Scripts,
    runner: Runner<'a>,
    folder: PathBuf,
    _scratch: Scratch,
}

pub struct Round {
    pub ruling: Ruling,
    /// The kernel's reports first, since a failed check may be their effect. None if it has passed.
    pub causes: Vec<Cause>,
    pub known: Vec<&'static KnownBug>,
    logs: PathBuf,
}

impl Round {
    pub fn remove_logs(&self) -> anyhow::Result<()> {
        log_folder::clear(&self.logs, None)?;
        fs::remove_dir(&self.logs).ok();
        Ok(())
    }
}

impl<'a> Rounds<'a> {
    pub fn new(
        args: &'a TestingArgs,
        scripts: &'a Scripts,
        logs: &Path,
        kernel: Arc<OwnKernel>,
    ) -> anyhow::Result<Self> {
        let _scratch = Scratch::new()?;
        let folder = _scratch.path().join(GROUP);
        scripts.write_kit(&folder)?;
        Ok(Self { scripts, runner: Runner::new(args, None, &folder, logs, kernel)?, folder, _scratch })
    }

    /// Its logs take the place of those of the last round of this name.
    pub fn run(&mut self, name: &str, plan: &Plan, patience: Patience) -> anyhow::Result<Round> {
        let (path, text) = (self.folder.join(format!("{name}.sh")), self.scripts.text(plan, patience, &[]));
        create(&path, &text, 0o777).with_context(|| format!("cannot write {}", path.display()))?;
        let test = folder::read_one(GROUP, &path)?.context("a plan is no test")?;
        let (ruling, logs) = (self.runner.run(&test).ruling, self.runner.logs_of(&test));
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;

        let read = |file: &str| String::from_utf8_lossy(&fs::read(logs.join(file)).unwrap_or_default()).into_owned();
        let consoles = Vec::from_iter((1..=plan.nodes).map(|node| read(&format!("node{node}.console.log"))));
        let is_logged = |words| consoles.iter().any(|console| console.contains(words));
        let has_met = |bug: &&KnownBug| {
            let is_among =
                |texts: &[String]| pattern(bug.pattern).is_ok_and(|it| texts.iter().any(|text| it.is_match(text)));
            match bug.effect {
                Effect::CrashAfter(words) => is_among(&ruling.counted) && is_logged(words),
                _ => is_among(&ruling.allowed),
            }
        };
        let known = Vec::from_iter(KNOWN_BUGS.iter().filter(has_met));
        let mut causes = Vec::from_iter(ruling.counted.iter().map(|report| Cause::of(report)));
        if ruling.verdict != Verdict::Bad || known.iter().any(|bug| bug.effect != Effect::Harmless) {
            causes.clear();
        } else {
            causes.extend(read("command.log").split(FAILURE).skip(1).map(Cause::of));
            let last_resort = ruling.reasons.first().filter(|_| causes.is_empty());
            causes.extend(last_resort.map(|reason| Cause::of(reason.trim_start_matches(&test.name))));
            if let Some(hang) = consoles.iter().find_map(|console| Cause::of_hang(console)) {
                causes.iter_mut().filter(|cause| cause.is_hang()).for_each(|cause| cause.clone_from(&hang));
            }
        }
        Ok(Round { ruling, causes, known, logs })
    }
}

//! Runs a plan in a lab of its own, which is restored and not booted.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use qibemu_explore::Plan;
use qibemu_lab::Scratch;
use qibemu_suite::OwnKernel;

use super::round::Round;
use super::script::{Patience, Scripts, create};
use crate::test::own::Runner;
use crate::test::{TestingArgs, folder};

/// The first part of the rounds' names, and the folder of their logs.
pub const GROUP: &str = "explore";

pub struct Rounds<'a> {
    scripts: &'a Scripts,
    runner: Runner<'a>,
    folder: PathBuf,
    _scratch: Scratch,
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
        Ok(Round::of(&test.name, ruling, logs, plan.nodes))
    }
}

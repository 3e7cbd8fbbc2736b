//! A plan as a test for `--tests`. Each round runs such a test, so what is saved is what has failed.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use qibemu_explore::{Effect, KNOWN_BUGS, LIBRARY, Plan, Workload};
use qibemu_lab::Module;
use qibemu_suite::{Header, Key, Setting};
use qibemu_trace::format::printable;

use super::Args;

/// The seconds for which a pass may go on after the start of its last step.
const LONGEST_STEP: u64 = 15;

/// Has the allocator notice a double free, and spoil what is freed. Distributions' kernels can do that too.
const CHECKS: &str = "slub_debug=FP";

/// How long a test waits for what hangs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    Full,
    /// A third, for the tries that cut a plan down.
    Little,
}

pub struct Scripts {
    /// The folder beside the tests that holds what they need. A later qibemu has another, and leaves this one alone.
    kit: String,
    has_port_cache: bool,
    cpus: u8,
    timeout: u32,
}

fn kit_files() -> impl Iterator<Item = (PathBuf, &'static str)> {
    let Module { name, files } = Module::PORT_CACHE;
    files.iter().map(move |&(file, text)| (Path::new(name).join(file), text)).chain([("explore.sh".into(), LIBRARY)])
}

/// Fails if no test could be written there, and makes nothing.
pub fn check_folder(folder: &Path) -> anyhow::Result<()> {
    let folder = std::path::absolute(folder).context("--found needs the name of a folder")?;
    let nearest = folder.ancestors().find(|it| it.symlink_metadata().is_ok()).unwrap_or(&folder);
    let is_usable = tempfile::tempfile_in(nearest).is_ok();
    anyhow::ensure!(is_usable, "cannot write tests into {}; give --found another folder", nearest.display());
    Ok(())
}

impl Scripts {
    pub fn new(args: &Args, has_port_cache: bool) -> Self {
        let sum = crc32fast::hash(kit_files().map(|(_, text)| text).collect::<String>().as_bytes());
        Self { kit: format!("kit-{sum:08x}"), has_port_cache, cpus: args.cpus, timeout: args.timeout }
    }

    /// Puts into a folder what its tests need. Files that are there stay, since the user may have edited them.
    pub fn write_kit(&self, folder: &Path) -> anyhow::Result<()> {
        for (name, text) in kit_files() {
            let path = folder.join(&self.kit).join(name);
            let written = fs::create_dir_all(path.with_file_name("")).and_then(|()| create(&path, text, 0o666));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// `remarks` go at the top.
    pub fn text(&self, plan: &Plan, patience: Patience, remarks: &[String]) -> String {
        let Self { kit, cpus, timeout, .. } = self;
        // The test's own limit matters only if node1 hangs, or if several waits add up.
        let (waits, haste) = match patience {
            Patience::Full => (timeout * 2, ""),
            Patience::Little => (timeout / 2, " in_haste=yes"),
        };
        let limit = u64::from(plan.passes) * (plan.length().as_secs() + LONGEST_STEP) + u64::from(waits);
        let mut settings = vec![(Key::Nodes, plan.nodes.to_string()), (Key::Cpus, cpus.to_string())];
        settings.extend(plan.workloads.contains(&Workload::Storage).then(|| (Key::Driver, "extended".into())));
        settings.extend(self.has_port_cache.then(|| (Key::Module, format!("{kit}/{}", Module::PORT_CACHE.name))));
        settings.extend([
            (Key::Append, CHECKS.into()),
            (Key::Timeout, limit.to_string()),
            (Key::Lenient, String::new()),
            (Key::Unload, String::new()),
        ]);
        let allowed = KNOWN_BUGS.iter().filter(|bug| !matches!(bug.effect, Effect::CrashAfter(_)));
        settings.extend(allowed.map(|bug| (Key::AllowWarning, bug.pattern.into())));
        let header =
            Header { settings: settings.into_iter().map(|(key, value)| Setting { line: 0, key, value }).collect() };
        let remarks: String = remarks.iter().map(|remark| format!("# {}\n", printable(remark))).collect();
        format!("#!/bin/bash\n{remarks}{header}patience={timeout}{haste}\n. ./{kit}/explore.sh\n\n{plan}")
    }

    /// Writes a new test with its kit, under a name that no file has.
    pub fn add(&self, folder: &Path, stem: &str, text: &str) -> anyhow::Result<PathBuf> {
        self.write_kit(folder)?;
        for number in 1.. {
            let path = folder.join(if number == 1 { format!("{stem}.sh") } else { format!("{stem}-{number}.sh") });
            if create(&path, text, 0o777).with_context(|| format!("cannot write {}", path.display()))? {
                return Ok(path);
            }
        }
        unreachable!("the numbers have no end")
    }
}

/// Says whether the file is new.
pub fn create(path: &Path, text: &str, mode: u32) -> std::io::Result<bool> {
    match OpenOptions::new().write(true).create_new(true).mode(mode).open(path) {
        Ok(mut file) => file.write_all(text.as_bytes()).map(|()| true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

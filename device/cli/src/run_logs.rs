//! The folder of logs that a run leaves.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use qibemu_lab::{Failure, Input, Plan, Ruling, Scratch, Server, StdWriter, Verdict, log_folder};
use qibemu_trace::format::printable_lines;
use serde::{Deserialize, Serialize};

use crate::{files, repeat};

const SCRIPT: &str = "repeat.sh";
const INPUT: &str = "command.input";
const VERDICT: &str = "verdict.txt";
const OWN_FILES: [&str; 5] = [SCRIPT, INPUT, VERDICT, "server.log", "command.log"];
/// Holds a run's logs until its server has started, so that a mistake on the command line destroys no earlier logs.
const NOT_STARTED: &str = "not-started";

pub struct RunLogs {
    folder: PathBuf,
    /// Where the logs are for now.
    current: PathBuf,
    /// The folder, if it is a temporary one. It is removed unless it is kept, even if we are killed.
    scratch: Option<Scratch>,
    /// What was drawn for `--seed random`.
    seed: Option<u32>,
    _lock: File,
}

impl RunLogs {
    /// A folder that already holds `repeat.sh`.
    pub fn new(folder: Option<&Path>) -> anyhow::Result<Self> {
        let (folder, scratch) = match folder {
            Some(folder) => (folder.to_owned(), None),
            None => Scratch::new().map(|scratch| (scratch.path().into(), Some(scratch)))?,
        };
        log_folder::make(&folder)?;
        let lock = File::open(&folder).with_context(|| format!("cannot keep logs in {}", folder.display()))?;
        let is_in_use = matches!(lock.try_lock(), Err(std::fs::TryLockError::WouldBlock));
        anyhow::ensure!(!is_in_use, "another run keeps its logs in {}; give --logs another folder", folder.display());
        for name in OWN_FILES {
            log_folder::check_free(&folder.join(name))?;
        }
        let own = Self::files_in(&folder);
        let own = Vec::from_iter(own.iter().map(|path| ("one of the logs", &**path)));
        for standard in [files::standard_output(), files::standard_error()] {
            files::check_distinct(&own, &[standard])?;
        }
        let current = if log_folder::contents(&folder).is_empty() { folder.clone() } else { folder.join(NOT_STARTED) };
        log_folder::clear(&current, None)?;
        let run_logs = Self { folder, current, scratch, seed: None, _lock: lock };
        run_logs.write_script(false).map(|()| run_logs)
    }

    /// The files that a run may write in a folder, or remove from it.
    pub fn files_in(folder: &Path) -> Vec<PathBuf> {
        [OWN_FILES.map(|name| folder.join(name)).into(), log_folder::contents(folder)].concat()
    }

    /// Starts the servers, and only then removes an earlier run's logs.
    pub fn serve(&mut self, plan: &Plan) -> anyhow::Result<Vec<Server>> {
        let mut servers = plan.serve(&self.current)?;
        self.replace_earlier(&mut servers).map(|()| servers)
    }

    /// Removes an earlier run's logs, and moves those of these servers into their place.
    pub fn replace_earlier(&mut self, servers: &mut [Server]) -> anyhow::Result<()> {
        if self.current != self.folder {
            log_folder::clear(&self.folder, Some(&self.current))?;
            servers.iter_mut().try_for_each(|server| server.move_log(&self.folder))?;
            log_folder::clear(&self.current, None)?;
            std::fs::remove_dir(&self.current).ok();
            self.current.clone_from(&self.folder);
            self.write_script(false)?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.current
    }

    pub fn set_seed(&mut self, seed: u32) -> anyhow::Result<()> {
        self.seed = Some(seed);
        self.write_script(false)
    }

    /// Keeps what the command has read, for `repeat.sh`.
    pub fn add_input(&self, input: &Input) -> anyhow::Result<()> {
        let Some(bytes) = input.whole().filter(|bytes| !bytes.is_empty()) else { return Ok(()) };
        self.write_privately(INPUT, &bytes, 0o600)?;
        self.write_script(true)
    }

    /// Keeps the folder, whatever the last ruling.
    pub fn keep(&mut self) {
        self.scratch.iter_mut().for_each(Scratch::keep);
    }

    /// Tells the user of a ruling. Unless it is a pass, the folder stays.
    pub fn report(self, ruling: Ruling) -> Verdict {
        self.conclude(ruling).tell()
    }

    /// As [`Self::report`], and leaves the telling to the caller.
    pub fn conclude(mut self, mut ruling: Ruling) -> Conclusion {
        if let Err(error) = log_folder::write(&self.current.join(VERDICT), describe(&ruling)) {
            let Failure { verdict, reason } = Failure::of(&error, Verdict::RigBroken);
            ruling.add(verdict, reason);
        }
        let conclusion = Conclusion::of(&ruling);
        if ruling.verdict == Verdict::Passed {
            return conclusion;
        }
        self.keep();
        conclusion.and(&format!("the logs, and {SCRIPT} to run this again, are in {}", self.current.display()))
    }

    fn write_script(&self, has_input: bool) -> anyhow::Result<()> {
        self.write_privately(SCRIPT, &repeat::script(has_input.then_some(INPUT), self.seed)?, 0o700)
    }

    /// Variables and input may hold secrets.
    fn write_privately(&self, name: &str, contents: &[u8], mode: u32) -> anyhow::Result<()> {
        let path = self.current.join(name);
        let mut file = log_folder::create(&path)?;
        let written = file.set_permissions(PermissionsExt::from_mode(mode)).and_then(|()| file.write_all(contents));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// A verdict, with the lines that tell the user of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conclusion {
    pub verdict: Verdict,
    pub text: String,
}

impl Conclusion {
    /// Of a pass, only the notes are told.
    pub fn of(ruling: &Ruling) -> Self {
        let text = if ruling.verdict == Verdict::Passed { lines(&ruling.notes) } else { describe(ruling) };
        Self { verdict: ruling.verdict, text }
    }

    /// One with nothing to tell yet.
    pub fn new(verdict: Verdict) -> Self {
        Self { verdict, text: String::new() }
    }

    pub fn and(self, line: &str) -> Self {
        Self { text: self.text + &lines([line]), ..self }
    }

    pub fn tell(self) -> Verdict {
        // The stream remembers a failure.
        StdWriter::Stderr.write_all(self.text.as_bytes()).ok();
        self.verdict
    }
}

fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| format!("qibemu: {}\n", printable_lines(line.as_ref()))).collect()
}

fn describe(Ruling { verdict, reasons, notes, .. }: &Ruling) -> String {
    let conclusion = match verdict {
        Verdict::Passed => "passed".into(),
        Verdict::Bad => format!("FAILED: {}", reasons.join("\n")),
        Verdict::Untestable => format!("this kernel cannot be tested: {}", reasons.join("\n")),
        Verdict::RigBroken => format!("the rig is broken: {}", reasons.join("\n")),
    };
    lines(notes.iter().chain([&conclusion]))
}

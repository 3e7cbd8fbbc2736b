//! The JUnit and KTAP files of `qibemu test`. They are whole after each test, since a CI job may be killed.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use qibemu_lab::{Ruling, StdWriter, Verdict};
use qibemu_server::FileId;
use qibemu_suite::Finished;

pub struct Reports {
    pub junit: Option<PathBuf>,
    pub ktap: Option<PathBuf>,
    /// The kernel's, once it is known.
    pub release: String,
    pub finished: Vec<Finished>,
}

impl Reports {
    /// Shows this test as cut short, until it has ended.
    pub fn begin(&self, name: &str) -> anyhow::Result<()> {
        let running = Finished::new(name, Verdict::RigBroken, "qibemu was killed during this test");
        self.write(&[&self.finished[..], &[running]].concat(), is_rewritable)
    }

    pub fn end(&mut self, name: &str, time: Duration, ruling: &Ruling) {
        self.finished.push(Finished { time, ..Finished::new(name, ruling.verdict, &ruling.reasons.join("\n")) });
    }

    pub fn close(&self) -> anyhow::Result<()> {
        self.write(&self.finished, |_| true)
    }

    fn write(&self, tests: &[Finished], is_due: fn(&Path) -> bool) -> anyhow::Result<()> {
        let texts = [(&self.junit, qibemu_suite::junit(tests, &self.release)), (&self.ktap, qibemu_suite::ktap(tests))];
        // If one cannot be written, the other still is.
        let written = texts.map(|(path, text)| {
            let Some(path) = path.as_deref().filter(|path| is_due(path)) else { return Ok(()) };
            let written = if is_standard_output(path) {
                StdWriter::Stdout.write_all(text.as_bytes())
            } else {
                fs::write(path, text)
            };
            written.with_context(|| format!("cannot write {}", path.display()))
        });
        written.into_iter().collect()
    }
}

fn is_standard_output(path: &Path) -> bool {
    FileId::of(path).is_some_and(|id| Some(id) == FileId::of("/dev/stdout".as_ref()))
}

/// A pipe or a terminal gets the report once, at the end.
fn is_rewritable(path: &Path) -> bool {
    !is_standard_output(path) && path.metadata().map_or(true, |found| found.is_file() || found.is_dir())
}

//! What a round has come to: the causes of its failure, and the known bugs that it has met.

use std::cell::LazyCell;
use std::fs;
use std::path::PathBuf;

use qibemu_explore::{Cause, Effect, KNOWN_BUGS, KnownBug};
use qibemu_lab::{Ruling, Verdict, log_folder};

use crate::run::pattern;

/// What the library prints before each of its complaints.
const FAILURE: &str = "FAIL: ";

pub struct Round {
    pub ruling: Ruling,
    /// The kernel's reports first, since a failed check may be their effect. None if it has passed.
    pub causes: Vec<Cause>,
    pub known: Vec<&'static KnownBug>,
    logs: PathBuf,
}

impl Round {
    pub fn of(test_name: &str, ruling: Ruling, logs: PathBuf, nodes: u8) -> Self {
        let read = |file: &str| String::from_utf8_lossy(&fs::read(logs.join(file)).unwrap_or_default()).into_owned();
        let consoles =
            LazyCell::new(|| Vec::from_iter((1..=nodes).map(|node| read(&format!("node{node}.console.log")))));
        let has_met = |bug: &&KnownBug| {
            let is_among =
                |texts: &[String]| pattern(bug.pattern).is_ok_and(|it| texts.iter().any(|text| it.is_match(text)));
            match bug.effect {
                Effect::CrashAfter(words) => is_among(&ruling.counted) && consoles.iter().any(|it| it.contains(words)),
                _ => is_among(&ruling.allowed),
            }
        };
        let known = Vec::from_iter(KNOWN_BUGS.iter().filter(has_met));
        let is_news = ruling.verdict == Verdict::Bad && known.iter().all(|bug| bug.effect == Effect::Harmless);
        let causes = if is_news { causes(test_name, &ruling, &read("command.log"), &consoles) } else { Vec::new() };
        Self { ruling, causes, known, logs }
    }

    pub fn remove_logs(&self) -> anyhow::Result<()> {
        log_folder::clear(&self.logs, None)?;
        fs::remove_dir(&self.logs).ok();
        Ok(())
    }
}

fn causes(test_name: &str, ruling: &Ruling, output: &str, consoles: &[String]) -> Vec<Cause> {
    let mut texts = Vec::from_iter(ruling.counted.iter().map(String::as_str).chain(output.split(FAILURE).skip(1)));
    if texts.is_empty() {
        texts.extend(ruling.reasons.first().map(|reason| reason.trim_start_matches(test_name)));
    }
    let hang = consoles.iter().find_map(|console| Cause::of_hang(console));
    texts.into_iter().map(Cause::of).map(|cause| hang.clone().filter(|_| cause.is_hang()).unwrap_or(cause)).collect()
}

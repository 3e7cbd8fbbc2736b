//! Broken boards that a teacher hands out, and the learners' answers.
//!
//! Only the teacher's key has the defects by name, and grading looks at nothing else. So no command tells a learner
//! whether a guess is right.

use std::collections::BTreeSet;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use qibemu_chip::Defect;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// With this much, an answer stays within [`MAX_FILE_BYTES`] even if JSON escapes every byte.
const MAX_EVIDENCE_BYTES: u64 = 128 << 10;

#[derive(Serialize, Deserialize)]
pub struct Key {
    boards: Vec<HandedOut>,
}

#[derive(Serialize, Deserialize)]
struct HandedOut {
    learner: String,
    board: String,
    defect: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub board: String,
    pub defect: String,
    pub evidence: String,
    /// Where it was read from. A learner might hand in an answer for another's board.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Mark {
    Right,
    Wrong,
    Missing,
    /// The board has answers that name different defects.
    Several,
}

/// One learner's result. Its JSON is a stable interface.
#[derive(Serialize)]
pub struct Grade<'a> {
    pub learner: &'a str,
    pub board: &'a str,
    pub defect: &'a str,
    pub mark: Mark,
    pub answers: Vec<&'a Answer>,
}

impl Key {
    /// Takes each learner's name, board and defect, and writes a file that only its owner can read. It replaces none.
    pub fn create(path: &Path, boards: impl Iterator<Item = (String, String, Defect)>) -> Result<(), Error> {
        let boards = boards.map(|(learner, board, defect)| HandedOut { learner, board, defect: defect.to_string() });
        let (key, mut names) = (Self { boards: boards.collect() }, BTreeSet::new());
        if let Some(twice) = key.boards.iter().find(|it| !names.insert(&it.learner)) {
            return Err(Error::Refused(format!("{:?} is named twice", twice.learner)));
        }
        let text = serde_json::to_string_pretty(&key).expect("it has only text") + "\n";
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::Refused("these are too many learners for one key".into()));
        }
        if path.symlink_metadata().is_ok() {
            return Err(Error::Refused(format!(
                "{path:?} exists, and may have the codes of earlier boards; give more learners another --key"
            )));
        }
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map_err(Error::at(path))?;
        let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_data());
        written.inspect_err(|_| _ = std::fs::remove_file(path)).map_err(Error::at(path))
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let key = Some(read_json::<Self>(path, "key")?).filter(|key| !key.boards.is_empty());
        key.ok_or_else(|| Error::Refused(format!("{path:?} has no board")))
    }

    pub fn has(&self, answer: &Answer) -> bool {
        self.boards.iter().any(|it| it.board == answer.board)
    }

    pub fn grade<'a>(&'a self, answers: &'a [Answer]) -> Vec<Grade<'a>> {
        let grade = |HandedOut { learner, board, defect }: &'a HandedOut| {
            let answers = Vec::from_iter(answers.iter().filter(|answer| answer.board == *board));
            let mark = match answers.first() {
                None => Mark::Missing,
                Some(first) if answers.iter().any(|other| other.defect != first.defect) => Mark::Several,
                Some(first) if first.defect == *defect => Mark::Right,
                Some(_) => Mark::Wrong,
            };
            Grade { learner, board, defect, mark, answers }
        };
        self.boards.iter().map(grade).collect()
    }
}

impl Answer {
    pub fn new(board: String, defect: Defect, evidence: &Path) -> Result<Self, Error> {
        let bytes = read_up_to(evidence, MAX_EVIDENCE_BYTES)?;
        match String::from_utf8_lossy(&bytes).trim() {
            "" => Err(Error::Refused(format!(
                "{evidence:?} is empty; say in it what you saw, and why only this defect fits"
            ))),
            text if text.contains('\0') => Err(Error::Refused(format!("{evidence:?} is not text; save it as UTF-8"))),
            text => Ok(Self { board, defect: defect.to_string(), evidence: text.into(), file: None }),
        }
    }

    /// A learner may have edited it.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let Self { board, defect, evidence, .. } = read_json(path, "answer")?;
        let [board, defect] = [board, defect].map(|name| name.trim().to_ascii_lowercase().replace(['_', ' '], "-"));
        Ok(Self { board, defect, evidence, file: Some(path.display().to_string()) })
    }
}

fn read_up_to(path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    // A FIFO among the files that were handed in would wait for ever.
    let is_file = path.metadata().map_err(Error::at(path))?.is_file();
    let file = if is_file { File::open(path) } else { Err(io::Error::other("it is not a regular file")) };
    file.and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)).map_err(Error::at(path))?;
    let too_long = || Error::Refused(format!("{path:?} is longer than {} KiB", limit >> 10));
    Some(bytes).filter(|bytes| bytes.len() as u64 <= limit).ok_or_else(too_long)
}

fn read_json<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T, Error> {
    let bytes = read_up_to(path, MAX_FILE_BYTES)?;
    let parsed = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
    parsed.map_err(|cause| Error::Refused(format!("{path:?} is no {what}: {cause}")))
}

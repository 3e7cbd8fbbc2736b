//! The timeline that a failure leaves among the logs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Lab;
use crate::error::{Error, Result};
use crate::host::{interrupt, log_folder};
use crate::judge::{Ruling, Verdict};
use crate::server::Server;

const STEM: &str = "timeline";
/// A lab that stays up may see any number of commands fail.
const MAX_FILES: usize = 20;

/// The recent past of a lab. It keeps the servers running, so it can wait for a ruling that comes after the lab's end.
pub struct KeptTimeline {
    servers: Arc<[Server]>,
    folder: PathBuf,
}

impl Lab {
    pub fn timeline(&self) -> KeptTimeline {
        KeptTimeline { servers: Arc::clone(&self.servers), folder: self.log_dir.clone() }
    }
}

impl KeptTimeline {
    /// Writes `timeline.jsonl`, which [`Self::mention`] will find. A failure to do so changes no verdict.
    pub fn save(&self) {
        if let Err(error) = self.save_as(STEM) {
            tell!("qibemu: {}", not_kept(&error));
        }
    }

    /// Writes `timeline-NUMBER.jsonl` for one command of many, and returns the lines that tell the user of it.
    pub fn save_numbered(&self, number: u64) -> Vec<String> {
        let saved = self.save_as(&format!("{STEM}-{number}"));
        files_in(&self.folder).iter().rev().skip(MAX_FILES).for_each(|old| _ = fs::remove_file(old));
        saved.map_or_else(|error| vec![not_kept(&error)], |paths| paths.iter().map(|path| pointer(path)).collect())
    }

    /// Makes a ruling that is no pass name the timeline in its folder of logs, if one has been saved there.
    pub fn mention(folder: &Path, ruling: &mut Ruling) {
        if ruling.verdict != Verdict::Passed {
            files_in(folder).iter().for_each(|path| ruling.add(ruling.verdict, pointer(path)));
        }
    }

    /// A server that has ended has taken its past with it, and is named as the failure's cause.
    fn save_as(&self, stem: &str) -> Result<Vec<PathBuf>> {
        let save = |(number, server): (usize, &Server)| {
            let name = if number == 1 { format!("{stem}.jsonl") } else { format!("{stem}.server{number}.jsonl") };
            let path = self.folder.join(name);
            server.save_timeline(&path).map(|()| path)
        };
        let is_up = |(_, server): &(usize, &Server)| interrupt::check().is_ok() && server.check().is_ok();
        (1..).zip(self.servers.iter()).filter(is_up).map(save).collect()
    }
}

/// Oldest first.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let is_timeline = |path: &PathBuf| {
        path.file_name().and_then(|name| name.to_str()).is_some_and(|it| it.starts_with(STEM) && it.ends_with(".jsonl"))
    };
    log_folder::contents(folder).into_iter().filter(|path| is_timeline(path) && path.exists()).collect()
}

fn pointer(path: &Path) -> String {
    format!("to see what led up to it: qibemu trace {}", shell_words::quote(&path.to_string_lossy()))
}

fn not_kept(cause: &Error) -> String {
    format!("the timeline was not kept: {}", cause.to_string().lines().next().unwrap_or_default())
}

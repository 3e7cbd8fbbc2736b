//! Starts a capture or a trace for a guest, as a file among its results.
//!
//! The guest can turn any name in that folder into a symbolic link at any moment, so the server opens none of them. It
//! gets a file that we hold open, by way of `/proc`. That file then takes its name by a rename, which follows no link.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{self, Output};
use std::{fs, io};

use tempfile::NamedTempFile;

use super::ctl::Ctl;
use crate::lab::shares::RESULTS;

pub struct Recording {
    verb: OsString,
    name: OsString,
    options: Vec<OsString>,
    results: PathBuf,
}

impl Recording {
    /// The error says why a guest may not start it.
    pub fn new(verb: &OsStr, file: &OsStr, options: &[OsString], results: Option<&Path>) -> Result<Self, String> {
        let name = Path::new(file).strip_prefix(RESULTS).map_or(file, Path::as_os_str);
        if Path::new(name).file_name() != Some(name) || name.as_bytes().starts_with(b"-") {
            let verb = verb.display();
            return Err(format!(
                "a guest can run only `qibemu ctl {verb} start FILE [OPTION ...]`, with a FILE directly in {RESULTS}"
            ));
        }
        let results = results.ok_or(format!("a guest's recording goes to {RESULTS}; give the lab --results"))?;
        Ok(Self { verb: verb.into(), name: name.into(), options: options.into(), results: results.into() })
    }

    /// An earlier file of its name is replaced only if it starts.
    pub fn start(self, ctl: &Ctl) -> io::Result<Output> {
        let file = NamedTempFile::new_in(&self.results)?;
        // The server's messages name the recording by this link.
        let link = links(ctl).join(&self.name);
        fs::create_dir_all(links(ctl))?;
        symlink(format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()), &link)?;
        let output = ctl.run([self.verb.clone(), "start".into(), link.clone().into()].into_iter().chain(self.options));
        fs::remove_file(link)?;
        let output = output?;
        // `--help` succeeds too, and a start prints nothing.
        if output.status.success()
            && output.stdout.is_empty()
            && let Err(failure) = file.persist(self.results.join(&self.name))
        {
            ctl.run([&*self.verb, "stop".as_ref()])?;
            return Err(failure.error);
        }
        Ok(output)
    }
}

/// What `ctl` has printed, with each recording where the guest finds it.
pub fn with_guests_paths(text: &[u8], ctl: &Ctl) -> Vec<u8> {
    String::from_utf8_lossy(text).replace(&*links(ctl).to_string_lossy(), RESULTS).into()
}

/// A folder beside the server's sockets, which no guest can write to.
fn links(ctl: &Ctl) -> PathBuf {
    ctl.control.with_file_name("recordings")
}

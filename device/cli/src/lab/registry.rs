//! The user's labs: a file for each, in the runtime folder, which its holder keeps locked.
//!
//! The lock is a POSIX one, so the kernel tells whether the holder lives and which process it is, even if it is stopped.
//! The holder adds a line of JSON when the lab is up, and another when it has ended. Every build must be able to stop
//! the lab of any other, so these files may only gain fields, and those must be optional.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use qibemu_lab::{is_stopped, poll, tell};
use qibemu_server::{Error, control_path};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::name::Name;
use crate::run_logs::Conclusion;

const FOLDER: &str = "labs";
const MAX_FILE_BYTES: u64 = 16 << 20;
/// A holder that is stopped for so long is taken for dead.
const MAX_STOP: Duration = Duration::from_secs(1);
/// How long a holder may take to end after a signal. It gives itself less.
const END_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A lab that is up. Paths need not be UTF-8, which serde asks of a `PathBuf`.
#[derive(Serialize, Deserialize)]
pub struct Details {
    /// The holder's [`this_build`].
    pub build: String,
    pub nodes: usize,
    /// Another build, whose lab this one can only list and end, may have written none.
    #[serde(default)]
    pub names: qibemu_lab::GuestNames,
    pub has_debugger: bool,
    /// The holder's socket.
    pub socket: OsString,
    /// The server's.
    pub control: OsString,
    pub logs: OsString,
    pub checkpoints: OsString,
}

/// How a holder has ended its lab.
#[derive(Serialize, Deserialize)]
pub struct End {
    /// Whether `qibemu lab down` asked for it.
    pub was_asked: bool,
    pub conclusion: Conclusion,
}

/// Tells builds of this program apart, without reading it.
pub fn this_build() -> anyhow::Result<String> {
    let program = fs::metadata("/proc/self/exe").context("cannot find this program")?;
    Ok(format!("{} {} {}.{}", env!("CARGO_PKG_VERSION"), program.len(), program.mtime(), program.mtime_nsec()))
}

fn folder_in(runtime_folder: Result<PathBuf, Error>) -> anyhow::Result<PathBuf> {
    let advice = "set XDG_RUNTIME_DIR to another folder";
    match runtime_folder {
        Ok(folder) => Ok(folder.join(FOLDER)),
        Err(Error::ForeignFolder(path)) => {
            bail!("{path:?} is not a folder that only you can write to: remove it, or {advice}")
        }
        Err(Error::Listen { path, cause }) => bail!("cannot make {path:?}: {cause}; {advice}"),
        Err(other) => Err(other.into()),
    }
}

#[expect(clippy::cast_possible_truncation, reason = "libc gives these small constants another type than their field")]
fn whole_file(kind: libc::c_int) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 }
}

/// The holder's side of an [`Entry`]. The holder must not open the file again, since closing that would unlock it.
pub struct Claim {
    file: File,
    path: PathBuf,
}

impl Claim {
    /// Of two that claim one name, one fails. A dead lab of that name is reported and cleared.
    pub fn new(name: &Name) -> anyhow::Result<Self> {
        let folder = folder_in(control_path::create_folder())?;
        let failed = || format!("cannot register the lab in {}", folder.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(failed)?;
        // It is locked before it has its name, or it could be taken for a dead lab's.
        let mut draft = tempfile::NamedTempFile::new_in(&folder).with_context(failed)?;
        fcntl(&draft, FcntlArg::F_SETLK(&whole_file(libc::F_WRLCK))).with_context(failed)?;
        let path = folder.join(name.as_str());
        loop {
            draft = match draft.persist_noclobber(&path) {
                Ok(file) => return Ok(Self { file, path }),
                Err(lost) if lost.error.kind() == ErrorKind::AlreadyExists => lost.file,
                Err(lost) => return Err(lost.error).with_context(failed),
            };
            if let Some(other) = Entry::open(&folder, name.clone())? {
                let Some(report) = other.clear_if_dead()? else {
                    bail!("there is a lab {name} already; give another --name, or run `qibemu lab down --name {name}`")
                };
                tell!("qibemu: {report}");
            } else if path.is_symlink() {
                bail!("{} is in the way; remove it", path.display());
            }
        }
    }

    pub fn publish(&self, details: &Details) -> anyhow::Result<()> {
        self.add_line(details)
    }

    /// Unless the user has asked for it, the file stays, so that the next command reports the end.
    pub fn end(self, end: &End) -> anyhow::Result<()> {
        self.add_line(end)?;
        if end.was_asked {
            self.withdraw();
        }
        Ok(())
    }

    pub fn withdraw(self) {
        remove_if_same(&self.path, &self.file).ok();
    }

    fn add_line(&self, line: &impl Serialize) -> anyhow::Result<()> {
        let line = serde_json::to_string(line)? + "\n";
        (&self.file).write_all(line.as_bytes()).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// The name may belong to a new lab by now.
fn remove_if_same(path: &Path, file: &File) -> std::io::Result<()> {
    let ours = file.metadata()?;
    let is_same = fs::metadata(path).is_ok_and(|now| (now.dev(), now.ino()) == (ours.dev(), ours.ino()));
    if is_same { fs::remove_file(path) } else { Ok(()) }
}

/// A lab in the registry, alive or dead.
pub struct Entry {
    pub name: Name,
    file: File,
    path: PathBuf,
}

impl Entry {
    pub fn all() -> anyhow::Result<Vec<Self>> {
        let folder = folder_in(control_path::trusted_folder())?;
        Name::all_in(&folder).into_iter().filter_map(|name| Self::open(&folder, name).transpose()).collect()
    }

    /// The lab of this name. With none, it is the default one, or else the only one.
    pub fn choose(name: Option<&Name>) -> anyhow::Result<Self> {
        let mut all = Self::all()?;
        let wanted = name.map_or(Name::DEFAULT, Name::as_str);
        let only = (name.is_none() && all.len() == 1).then_some(0);
        if let Some(index) = all.iter().position(|lab| lab.name.as_str() == wanted).or(only) {
            return Ok(all.swap_remove(index));
        }
        let names = Vec::from_iter(all.iter().map(|lab| lab.name.as_str())).join(", ");
        Err(match name {
            None if all.is_empty() => anyhow!("no lab is up; `qibemu lab up` starts one"),
            None => anyhow!("there are {} labs; say which is meant with --name: {names}", all.len()),
            Some(name) if all.is_empty() => anyhow!("there is no lab {name}; `qibemu lab up --name {name}` starts it"),
            Some(name) => anyhow!("there is no lab {name}, only {names}"),
        })
    }

    fn open(folder: &Path, name: Name) -> anyhow::Result<Option<Self>> {
        let path = folder.join(name.as_str());
        match File::open(&path) {
            Ok(file) => Ok(Some(Self { name, file, path })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// The holder's process, if it lives. That is 0 if it is in a namespace that we cannot see.
    pub fn holder(&self) -> Option<Pid> {
        let mut lock = whole_file(libc::F_RDLCK);
        fcntl(&self.file, FcntlArg::F_GETLK(&mut lock)).ok()?;
        (libc::c_int::from(lock.l_type) != libc::F_UNLCK).then_some(Pid::from_raw(lock.l_pid))
    }

    pub fn is_held(&self) -> bool {
        self.holder().is_some()
    }

    /// Whether its holder is stopped, and stays so.
    pub fn is_stopped(&self) -> bool {
        poll(MAX_STOP, POLL_INTERVAL, || (!self.holder().is_some_and(is_stopped)).then_some(())).is_none()
    }

    fn line<T: DeserializeOwned>(&self, index: usize) -> Option<T> {
        let mut bytes = vec![0; self.file.metadata().ok()?.len().min(MAX_FILE_BYTES).try_into().ok()?];
        self.file.read_exact_at(&mut bytes, 0).ok()?;
        serde_json::from_slice(bytes.split(|&byte| byte == b'\n').nth(index)?).ok()
    }

    /// `None` while the lab is starting.
    pub fn published(&self) -> Option<Details> {
        self.line(0)
    }

    pub fn end(&self) -> Option<End> {
        self.line(1)
    }

    /// Fails unless the lab is up. A dead one is cleared.
    pub fn details(&self) -> anyhow::Result<Details> {
        if let Some(report) = self.clear_if_dead()? {
            bail!(report);
        }
        self.published().with_context(|| format!("the lab {} is still starting", self.name))
    }

    /// Says whether the holder has ended within `timeout`.
    pub fn await_end(&self, timeout: Duration) -> bool {
        poll(timeout, POLL_INTERVAL, || (!self.is_held()).then_some(())).is_some()
    }

    /// Sends the holder each signal in turn, until it has ended. Its guests and its server end with it.
    pub fn end_holder(&self, signals: &[Signal]) -> anyhow::Result<()> {
        for &signal in signals {
            let Some(holder) = self.holder().filter(|holder| holder.as_raw() > 0) else { break };
            kill(holder, signal).ok();
            self.await_end(END_TIMEOUT);
        }
        anyhow::ensure!(!self.is_held(), "cannot end the process that holds the lab {}", self.name);
        Ok(())
    }

    /// Clears a lab whose holder has ended or is stopped, and says what became of it.
    pub fn clear_if_dead(&self) -> anyhow::Result<Option<String>> {
        // One that has written its end is about to exit.
        let (name, end) = (&self.name, self.end());
        let report = if self.is_stopped() {
            self.end_holder(&[Signal::SIGKILL])?;
            format!("the lab {name} has been cleared, since the process that held it was stopped")
        } else if !self.await_end(if end.is_some() { END_TIMEOUT } else { Duration::ZERO }) {
            return Ok(None);
        } else {
            match self.end() {
                Some(End { was_asked: true, .. }) => format!("`qibemu lab down` has stopped the lab {name}"),
                Some(End { conclusion, .. }) => {
                    format!("the lab {name} has died, and has been cleared. It said:\n{}", conclusion.text.trim_end())
                }
                None => format!("the lab {name} has died, and has been cleared: the process that held it was killed"),
            }
        };
        self.remove().map(|()| Some(report))
    }

    /// For a lab whose holder has ended.
    pub fn remove(&self) -> anyhow::Result<()> {
        // They are still there if the holder's helpers were killed with it.
        self.published().inspect(|details| _ = fs::remove_dir_all(&details.checkpoints));
        // Of two that clear it, the second could otherwise remove the file of a new lab.
        let removed = self.file.lock().and_then(|()| remove_if_same(&self.path, &self.file));
        self.file.unlock().and(removed).with_context(|| format!("cannot remove {}", self.path.display()))
    }
}

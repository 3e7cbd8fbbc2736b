//! Child processes and scratch folders that cannot outlive us, even if we are killed.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::unistd::{Pid, getpid, getppid};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::excerpt::{end_of_file, tail};
use super::interrupt::{self, CHILDREN};
use super::log_folder;
use crate::error::{Error, IoContext, Result};

/// Calls `probe` until it returns something, or `timeout` has passed.
pub fn poll<T>(timeout: Duration, interval: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let answer = probe();
        if answer.is_some() || start.elapsed() >= timeout {
            return answer;
        }
        thread::sleep(interval);
    }
}

/// Gives `action` each item with its number, counting from 1, each on a thread of its own. Results keep their order.
pub fn in_parallel<I: Send, T: Send, E: Send>(
    items: impl IntoIterator<Item = I>,
    action: impl Fn(usize, I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    thread::scope(|scope| {
        let action = &action;
        let runs: Vec<_> = (1..).zip(items).map(|(number, item)| scope.spawn(move || action(number, item))).collect();
        runs.into_iter().map(|run| run.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

/// Sends both of a command's outputs to a new file.
pub(crate) fn log_to(command: &mut Command, log: &Path) -> Result<()> {
    let file = log_folder::create(log)?;
    command.stdout(file.try_clone().at("create", log)?).stderr(file);
    Ok(())
}

/// Lets a command inherit a descriptor, and gives its number there. Ours is closed when the command is dropped.
pub(crate) fn inherit(command: &mut Command, fd: OwnedFd) -> RawFd {
    let number = fd.as_raw_fd();
    let keep_open = move || Ok(fcntl(&fd, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?);
    #[expect(unsafe_code)]
    // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(keep_open);
    }
    number
}

/// Runs a command for up to `timeout`. Returns how it ended, if it did, and the start of its two outputs, interleaved.
pub(crate) fn capture(command: &mut Command, timeout: Duration) -> Result<(Option<ExitStatus>, String)> {
    let mut command = std::mem::replace(command, Command::new(""));
    let program = command.get_program().to_owned();
    let mut file = File::from(memfd_create("output", MFdFlags::MFD_CLOEXEC).map_err(Into::into).at("run", &program)?);
    let share = || file.try_clone().at("run", &program);
    command.stdin(Stdio::null()).stdout(share()?).stderr(share()?);
    log::debug!("{command:?}");
    let status = Process::spawn(command, Signal::SIGTERM)?.wait(timeout);
    let mut output = Vec::new();
    file.rewind().and_then(|()| file.take(4 << 20).read_to_end(&mut output)).at("run", &program)?;
    Ok((status, String::from_utf8_lossy(&output).into()))
}

/// Runs a program that provisioning needs, which must succeed, and returns its output.
pub(crate) fn run_tool(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).display().to_string();
    // A download takes as long as the network needs, and apt has timeouts of its own.
    match capture(command.env("LC_ALL", "C"), Duration::MAX)? {
        (Some(status), output) if status.success() => Ok(output),
        (_, output) => Err(Error::Tool { program, output: tail(&output) }),
    }
}

/// A child that gets a signal when this value is dropped or this process dies.
pub(crate) struct Process {
    child: Mutex<Child>,
    stop: Signal,
    /// The parent-death signal follows the thread that forked, so that thread waits for this to be dropped.
    _parent_thread: mpsc::Sender<()>,
}

impl Process {
    pub fn spawn(mut command: Command, stop: Signal) -> Result<Self> {
        let program = command.get_program().to_owned();
        let parent = getpid();
        let tie_to_parent = move || {
            set_pdeathsig(stop)?;
            if getppid() == parent { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
        };
        #[expect(unsafe_code)]
        // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(tie_to_parent);
        }
        let mut children = CHILDREN.lock();
        interrupt::check()?;
        let (send_child, spawned) = mpsc::channel();
        let (parent_thread, dropped) = mpsc::channel();
        thread::spawn(move || {
            let child = command.spawn();
            drop(command);
            send_child.send(child).ok();
            dropped.recv().ok();
        });
        let child = spawned.recv().expect("the thread always answers").at("run", program)?;
        children.insert(pid_of(&child), stop);
        Ok(Self { child: Mutex::new(child), stop, _parent_thread: parent_thread })
    }

    /// Starts a daemon, and waits until its log says `ready`.
    pub fn spawn_until_logged(mut command: Command, log: &Path, ready: &str) -> Result<Self> {
        const START_TIMEOUT: Duration = Duration::from_secs(60);
        let program = Path::new(command.get_program()).display().to_string();
        log_to(&mut command, log)?;
        let process = Self::spawn(command, Signal::SIGKILL)?;
        let started = poll(START_TIMEOUT, Duration::from_millis(2), || match process.wait(Duration::ZERO) {
            None => std::fs::read_to_string(log).is_ok_and(|text| text.contains(ready)).then_some(true),
            Some(_) => Some(false),
        });
        if started == Some(true) { Ok(process) } else { Err(Error::Tool { program, output: tail(&end_of_file(log)) }) }
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// How the process ended, if it does within `timeout`.
    pub fn wait(&self, timeout: Duration) -> Option<ExitStatus> {
        poll(timeout, Duration::from_millis(5), || {
            let (mut children, mut child) = (CHILDREN.lock(), self.child.lock());
            child.try_wait().ok().flatten().inspect(|_| _ = children.remove(&pid_of(&child)))
        })
    }

    /// Asks it to end, and kills it if it does not.
    pub fn end(&mut self) {
        for (signal, timeout) in [(self.stop, Duration::from_secs(5)), (Signal::SIGKILL, Duration::MAX)] {
            if self.wait(Duration::ZERO).is_none() {
                kill(pid_of(self.child.get_mut()), signal).ok();
                self.wait(timeout);
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

/// Whether a signal has stopped this process.
pub fn is_stopped(process: Pid) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, state)| state.starts_with('T'))
}

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// A private folder whose path is short enough to hold sockets.
pub struct Scratch {
    folder: TempDir,
    /// Removes the folder when its input closes with no line on it, which happens even if we are killed.
    cleaner: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        // A socket's path has 107 bytes, of which this folder and a socket's name take about 30.
        let usable = |path: &std::path::PathBuf| path.is_absolute() && path.to_str().is_some_and(|p| p.len() <= 64);
        Self::new_in(&Some(std::env::temp_dir()).filter(usable).unwrap_or_else(|| "/tmp".into()))
    }

    /// One for large files, which avoids a temporary folder that lies in RAM. Its path may be long.
    pub fn on_disk() -> Result<Self> {
        let is_disk =
            |path: &&Path| path.is_absolute() && statfs(*path).is_ok_and(|it| it.filesystem_type() != TMPFS_MAGIC);
        let usual = std::env::temp_dir();
        let mut made = [&usual, Path::new("/var/tmp")].into_iter().filter(is_disk).flat_map(Self::new_in);
        made.next().map_or_else(Self::new, Ok)
    }

    fn new_in(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("qibemu-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(parent)
            .at("create a folder in", parent)?;
        let cleaner = Command::new("/bin/sh")
            .args(["-c", r#"read -r _ || rm -rf -- "$0""#])
            .arg(folder.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .at("run", "/bin/sh")?;
        Ok(Self { folder, cleaner })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Keeps the folder after this value is dropped.
    pub fn keep(&mut self) {
        self.folder.disable_cleanup(true);
        self.cleaner.stdin.take().map(|mut input| input.write_all(b"\n"));
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.cleaner.wait().ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_outlives_the_thread_that_asked_for_it_but_not_its_handle() {
        let mut sleep = Command::new("sleep");
        sleep.arg("600");
        let process = thread::spawn(|| Process::spawn(sleep, Signal::SIGKILL)).join().unwrap().unwrap();
        assert_eq!(process.wait(Duration::from_millis(200)), None);
        let entry = format!("/proc/{}", process.id());
        drop(process);
        assert!(!Path::new(&entry).exists());
    }

    #[test]
    fn a_scratch_folder_goes_when_its_owner_dies() {
        let mut scratch = Scratch::new().unwrap();
        std::fs::write(scratch.path().join("socket"), "").unwrap();
        drop(scratch.cleaner.stdin.take());
        scratch.cleaner.wait().unwrap();
        assert!(!scratch.path().exists());
    }
}

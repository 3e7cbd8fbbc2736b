//! A running guest, and commands in it.

mod job;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::json;

pub use self::job::{Job, Output};
use crate::channel::{Channel, MAX_PAYLOAD, Silence};
use crate::error::{Error, IoContext, Result, end_of_file, tail};
use crate::guest::Guest;
use crate::kernel_log::{KernelLog, console_excerpt};
use crate::log_folder;
use crate::monitor::Monitor;
use crate::process::{Process, log_to, poll};
use crate::server::Server;
use crate::verdict::{Failure, Verdict};

/// For booting and for the lab's own commands. Generous, since many guests may share one slow core.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);
/// A command that outlasts SIGKILL by so long is stuck in the kernel.
const KILL_DEADLINE: Duration = Duration::from_secs(20);

/// A booted guest. Commands run as root, and any number of them at once, from any thread. Dropping it ends QEMU.
pub struct Node {
    qemu: Process,
    pub(crate) channel: Arc<Channel>,
    kernel_log: Arc<Mutex<KernelLog>>,
    guest: Guest,
    /// Keeps the server alive for longer than QEMU, and lets its death be named as the cause of a failure.
    server: Option<Arc<Server>>,
}

impl Node {
    /// Boots `guest`, without loading the driver.
    ///
    /// `qemu` is QEMU with its machine, RAM and adapters, or a script that ends in `exec qemu ... "$@"`. The arguments
    /// for all else (accelerator, CPUs, kernel, disks, console, agent) are appended. Standard input must reach QEMU.
    pub fn boot(qemu: Command, guest: Guest) -> Result<Self> {
        Self::boot_within(qemu, guest, None, PATIENCE)
    }

    pub(crate) fn boot_within(
        mut qemu: Command,
        guest: Guest,
        server: Option<Arc<Server>>,
        deadline: Duration,
    ) -> Result<Self> {
        log_folder::create(&guest.console_log())?;
        let kernel_log = Arc::new(Mutex::new(KernelLog::of(&guest)?));
        let (ours, theirs) = UnixStream::pair().at("make a socket for", &guest.name)?;
        let channel = Arc::new(Channel::new(ours, Arc::clone(&kernel_log)).at("make a socket for", &guest.name)?);
        qemu.args(guest.qemu_args());
        log::debug!("{}: {qemu:?}", guest.name);
        log_to(qemu.stdin(OwnedFd::from(theirs)), &guest.qemu_log())?;
        let node = Self { qemu: Process::spawn(qemu, Signal::SIGKILL)?, channel, kernel_log, guest, server };
        node.await_boot(1, deadline).map(|()| node)
    }

    fn await_boot(&self, boot: u32, deadline: Duration) -> Result<()> {
        self.channel.wait_ready(boot, deadline).map_err(|silence| match silence {
            Silence::Closed => self.cause_of_death(),
            Silence::TimedOut => self.guest_error(format!(
                "did not boot within {deadline:?}; add the kernel argument `debug` to see how far it gets"
            )),
        })
    }

    /// Lets `cause` make the guest boot again, which would otherwise end QEMU, and waits until it has. Its commands end
    /// as if killed. None of them may be printing then: half a frame would cut the line to the agent.
    pub fn restart(&self, monitor: &mut Monitor, cause: impl FnOnce(&Self, &mut Monitor) -> Result<()>) -> Result<()> {
        let next = self.channel.boots() + 1;
        monitor.execute("set-action", json!({ "reboot": "reset" }))?;
        cause(self, monitor)?;
        self.await_boot(next, PATIENCE)?;
        monitor.execute("set-action", json!({ "reboot": "shutdown" })).map(drop)
    }

    /// Fails unless the kernel has put the adapter behind the IOMMU, with no delay in unmapping.
    pub fn check_iommu(&self) -> Result<()> {
        let script = "cat /sys/bus/pci/devices/$(lspci -D -d 1077:7322 | cut -d' ' -f1)/iommu_group/type";
        if self.run(script, PATIENCE)?.stdout == "DMA\n" { Ok(()) } else { Err(Error::NoIommu) }
    }

    /// The host name.
    pub fn name(&self) -> &str {
        &self.guest.name
    }

    /// QEMU's process.
    pub fn process_id(&self) -> u32 {
        self.qemu.id()
    }

    /// What was booted, and where its logs are.
    pub fn guest(&self) -> &Guest {
        &self.guest
    }

    /// Runs a bash script to its end, whatever its exit code. Past `deadline` it is killed, which is an error.
    pub fn run(&self, script: &str, deadline: Duration) -> Result<Output> {
        self.spawn(script)?.wait(deadline)
    }

    /// Runs a bash script that must exit with 0, and returns its standard output.
    pub fn check(&self, script: &str, deadline: Duration) -> Result<String> {
        self.spawn(script)?.check(deadline)
    }

    /// Starts a bash script in the background.
    pub fn spawn(&self, script: &str) -> Result<Job<'_>> {
        self.start(script.into(), &["bash", "-c", script], &[])
    }

    /// Starts a program with exactly these arguments, no shell, and `input` as its standard input.
    pub fn exec(&self, argv: &[&str], input: &[u8]) -> Result<Job<'_>> {
        self.start(argv.join(" "), argv, input)
    }

    /// Runs a bash script again and again until it exits with 0, and returns that run's standard output.
    pub fn wait_until(&self, script: &str, deadline: Duration) -> Result<String> {
        let start = Instant::now();
        let mut last = String::new();
        let attempt = || match self.run(script, deadline.saturating_sub(start.elapsed())) {
            Ok(output) if output.success() => Some(Ok(output.stdout)),
            Ok(output) => {
                last = output.stdout + &output.stderr;
                self.check_server().err().map(Err)
            }
            Err(Error::Timeout { .. }) => None,
            Err(error) => Some(Err(error)),
        };
        poll(deadline, Duration::from_millis(250), attempt)
            .unwrap_or_else(|| Err(self.timeout(script, deadline, &last)))
    }

    /// Writes a file with the given permission bits, and makes its folder if need be.
    pub fn put(&self, path: &str, contents: &[u8], mode: u32) -> Result<()> {
        let argv = ["install", "-D", "-T", "-m", &format!("{mode:o}"), "--", "/dev/stdin", path];
        self.exec(&argv, contents)?.check(PATIENCE).map(drop)
    }

    /// Unpacks a tar archive of the host's over the guest's root.
    pub fn unpack(&self, archive: &Path) -> Result<()> {
        let bytes = std::fs::read(archive).at("read", archive)?;
        self.exec(&["tar", "-xC", "/"], &bytes)?.check(PATIENCE).map(drop)
    }

    /// Lets the judge hear all that the kernel has logged so far. Fails unless each CPU answers within `deadline`.
    pub fn examine(&self, deadline: Duration) -> Result<()> {
        self.examine_showing(false, deadline)
    }

    /// The stacks of blocked tasks are what the kernel's log should show of a hang.
    pub(crate) fn examine_showing(&self, blocked_tasks: bool, deadline: Duration) -> Result<()> {
        self.channel.examine(blocked_tasks, deadline).map_err(|silence| match silence {
            Silence::Closed => self.cause_of_death(),
            Silence::TimedOut => self.guest_error(format!("hangs: a CPU did not answer within {deadline:.0?}")),
        })
    }

    /// The end of the kernel's log. Each line starts with its level, as in `<4>[    1.234567] text`.
    pub fn kernel_log(&self) -> Result<String> {
        self.examine(PATIENCE).map(|()| end_of_file(&self.guest.kernel_log()))
    }

    /// Loads `ib_qib` with the modules for verbs, MADs, rdma_cm and IPoIB, and checks that it took an adapter.
    pub fn load_driver(&self) -> Result<()> {
        self.load_driver_within(PATIENCE)
    }

    pub(crate) fn load_driver_within(&self, deadline: Duration) -> Result<()> {
        let modprobe = ["modprobe", "-a", "ib_uverbs", "ib_umad", "rdma_ucm", "ib_ipoib", "ib_qib"];
        let loaded = self.exec(&modprobe, &[])?.check(deadline);
        if loaded.is_err() && !self.exec(&["modinfo", "ib_qib"], &[])?.wait(PATIENCE)?.success() {
            return Err(Error::NoDriver { release: self.check("uname -r", PATIENCE)?.trim().into() });
        }
        loaded?;
        if self.exec(&["test", "-e", "/sys/class/infiniband/qib0"], &[])?.wait(PATIENCE)?.success() {
            return Ok(());
        }
        let kernel_log = tail(&self.kernel_log()?);
        Err(self.blame(Error::ProbeFailed { node: self.name().into(), kernel_log }))
    }

    fn start(&self, command: String, argv: &[&str], input: &[u8]) -> Result<Job<'_>> {
        let words: Vec<u8> = argv.iter().flat_map(|word| word.bytes().chain([0])).collect();
        if argv.is_empty() || words.len() > MAX_PAYLOAD || argv.iter().any(|word| word.contains('\0')) {
            return Err(Error::BadCommand);
        }
        let id = self.channel.run(&words, input).map_err(|_| self.cause_of_death())?;
        Ok(Job { node: self, id, command, detached: false })
    }

    /// A dead server explains whatever goes wrong in a guest.
    fn blame(&self, symptom: Error) -> Error {
        self.check_server().err().unwrap_or(symptom)
    }

    fn check_server(&self) -> Result<()> {
        self.server.as_deref().map_or(Ok(()), Server::check)
    }

    fn timeout(&self, command: &str, deadline: Duration, output: &str) -> Error {
        self.blame(Error::Timeout { node: self.name().into(), command: command.into(), deadline, output: tail(output) })
    }

    fn guest_error(&self, what: String) -> Error {
        let console = self.guest.console_log();
        self.blame(Error::Guest {
            node: self.name().into(),
            what,
            output: console_excerpt(&end_of_file(&console)),
            console,
        })
    }

    /// Fails if the guest or its server has ended.
    pub fn check_alive(&self) -> Result<()> {
        if self.channel.is_closed() { Err(self.cause_of_death()) } else { self.check_server() }
    }

    pub(crate) fn cause_of_death(&self) -> Error {
        match self.qemu.wait(Duration::from_secs(5)) {
            // QEMU also exits with 0 when it is told to end.
            Some(status)
                if status.success() && !end_of_file(&self.guest.qemu_log()).contains("terminating on signal") =>
            {
                self.guest_error("panicked, reset or powered off".into())
            }
            Some(status) => self.blame(Error::QemuExited {
                node: self.name().into(),
                status: status.to_string(),
                output: tail(&end_of_file(&self.guest.qemu_log())),
            }),
            None => self.guest_error("has stopped answering".into()),
        }
    }
}

impl Drop for Node {
    /// The judge hears the guest's last words, and QEMU's if it had lost the server or its memory.
    fn drop(&mut self) {
        static TROUBLE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("(?i)timed out waiting for reply|vfio_wait_reqs|cannot allocate|terminating on signal").unwrap()
        });
        self.qemu.end();
        self.channel.wait_closed(KILL_DEADLINE);
        self.kernel_log.lock().end_boot();
        // The cause may be followed by any number of its effects.
        let lines = File::open(self.guest.qemu_log()).into_iter().flat_map(|log| BufReader::new(log).split(b'\n'));
        let mut lines = lines.map_while(io::Result::ok).map(|line| String::from_utf8_lossy(&line).into_owned());
        if let Some(line) = lines.find(|line| TROUBLE.is_match(line)) {
            let reason = format!("{}: QEMU said: {line:.300}", self.name());
            self.guest.judge.blame(Failure { verdict: Verdict::RigBroken, reason });
        }
    }
}

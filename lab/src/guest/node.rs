//! A running guest, and commands in it.

mod job;
mod saving;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::json;

pub use self::job::{Job, Output};
pub(crate) use self::saving::{Restoring, SavedNode};
use super::channel::{Channel, MAX_PAYLOAD, WaitError};
use super::monitor::Monitor;
use super::signal_watch;
use super::spec::{Attach, Guest, GuestFiles, LentFiles};
use super::streaming::{Launch, Mode, StreamingJob};
use crate::error::{Error, IoContext, Result};
use crate::host::excerpt::{end_of_file, tail};
use crate::host::process::{Process, log_to, poll};
use crate::judge::{Failure, Judge, KernelLog, Verdict};
use crate::kernel_log::console_excerpt;
use crate::qemu_args::adapter_device;
use crate::server::Server;
use crate::timeline::GuestTimeline;

/// For booting and for the lab's own commands. Generous, since many guests may share one slow core.
pub(crate) const COMMAND_TIMEOUT: Duration = Duration::from_secs(180);
/// The driver, with the modules for verbs, MADs and rdma_cm.
pub(crate) const LOWER_LAYERS: [&str; 4] = ["ib_uverbs", "ib_umad", "rdma_ucm", "ib_qib"];
pub(crate) const IPOIB: &str = "ib_ipoib";
/// A command that outlasts SIGKILL by so long is stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(20);

/// A booted guest. Commands run as root, and any number of them at once, from any thread. Dropping it ends QEMU.
pub struct Node {
    qemu: Process,
    lent: LentFiles,
    signal_watch: Option<JoinHandle<()>>,
    pub(crate) channel: Arc<Channel>,
    /// The back ends of QEMU's virtiofs devices, which must outlive it.
    pub(crate) daemons: Vec<Process>,
    kernel_log: Arc<Mutex<KernelLog>>,
    pub guest: Guest,
    files: GuestFiles,
    judge: Judge,
    /// They must outlive QEMU, and the death of one is named as the cause of whatever then fails in the guest.
    servers: Arc<[Server]>,
}

/// What a lab gives to one of its guests.
pub(crate) struct Surroundings {
    pub files: GuestFiles,
    /// More arguments for QEMU.
    pub devices: Vec<OsString>,
    pub daemons: Vec<Process>,
    pub judge: Judge,
    pub servers: Arc<[Server]>,
}

impl Node {
    /// Starts QEMU, and waits until the guest's agent answers and the guest has its adapters.
    pub(crate) fn boot(guest: Guest, surroundings: Surroundings, timeout: Duration) -> Result<Self> {
        surroundings.files.start_logs("")?;
        let node = Self::spawn_qemu(guest, surroundings, Channel::new)?;
        node.await_boot(1, timeout)?;
        if node.guest.attach == Attach::HotPlug {
            node.plug_adapters()?;
        }
        if node.guest.iommu {
            node.check_iommu()?;
        }
        Ok(node)
    }

    fn spawn_qemu(
        guest: Guest,
        Surroundings { files, devices, daemons, judge, servers }: Surroundings,
        channel: impl FnOnce(UnixStream, Arc<Mutex<KernelLog>>) -> io::Result<Channel>,
    ) -> Result<Self> {
        let name = &files.name;
        let mut kernel_log = KernelLog::new(
            name,
            judge.clone(),
            guest.parts.symbols.clone(),
            files.log("kernel"),
            files.log("console"),
        )?;
        let outboxes = servers.iter().filter_map(|server| server.outbox_for(&files.sockets));
        kernel_log.timeline = GuestTimeline::new(outboxes.collect()).into();
        let kernel_log = Arc::new(Mutex::new(kernel_log));
        let (ours, theirs) = UnixStream::pair().at("make a socket for", name)?;
        let channel = Arc::new(channel(ours, Arc::clone(&kernel_log)).at("make a socket for", name)?);
        let (mut qemu, lent) = guest.command(&files, &devices)?;
        let signal_watch = lent.ram.is_some().then(|| signal_watch::start(&mut qemu, files.log("qemu")));
        let signal_watch = signal_watch.transpose().at("make a socket for", name)?;
        log::debug!("{name}: {qemu:?}");
        log_to(qemu.stdin(OwnedFd::from(theirs)), &files.log("qemu"))?;
        let qemu = Process::spawn(qemu, Signal::SIGKILL)?;
        Ok(Self { qemu, lent, signal_watch, channel, daemons, kernel_log, guest, files, judge, servers })
    }

    fn await_boot(&self, boot: u32, timeout: Duration) -> Result<()> {
        let timeline = Arc::clone(&self.kernel_log.lock().timeline);
        timeline.while_booting(|| self.await_agent(boot, timeout))
    }

    fn await_agent(&self, boot: u32, timeout: Duration) -> Result<()> {
        self.channel.wait_ready(boot, timeout).map_err(|error| match error {
            WaitError::Closed => self.exit_error(),
            WaitError::TimedOut => self.guest_error(format!(
                "did not boot within {timeout:?}; add the kernel argument `debug` to see how far it gets"
            )),
        })?;
        // The name is not on the kernel's command line, so that one saved boot can serve every node.
        self.wake(&[self.name()])
    }

    fn plug_adapters(&self) -> Result<()> {
        for (number, socket) in (1..).zip(&self.files.sockets) {
            self.monitor()?.execute("device_add", adapter_device(number, &socket.to_string_lossy()))?;
            self.wait_until(&format!("[ $(lspci -d 1077:7322 | wc -l) = {number} ]"), COMMAND_TIMEOUT)?;
        }
        Ok(())
    }

    /// Fails unless the kernel has put the adapter behind the IOMMU, with no delay in unmapping.
    fn check_iommu(&self) -> Result<()> {
        let script = "set -- $(lspci -D -d 1077:7322); cat /sys/bus/pci/devices/$1/iommu_group/type";
        if self.run(script, COMMAND_TIMEOUT)?.stdout == "DMA\n" { Ok(()) } else { Err(Error::NoIommu) }
    }

    pub fn monitor(&self) -> Result<Monitor> {
        Monitor::connect(&self.files.monitor())
    }

    /// Lets `cause` reboot the guest, which would otherwise end QEMU, and waits until it has booted. Its commands end as
    /// if killed. None of them may be printing then: half a frame would break the channel to the agent.
    pub fn restart(&self, cause: impl FnOnce(&Self, &mut Monitor) -> Result<()>) -> Result<()> {
        let (next, mut monitor) = (self.channel.boots() + 1, self.monitor()?);
        monitor.execute("set-action", json!({ "reboot": "reset" }))?;
        cause(self, &mut monitor)?;
        self.await_boot(next, COMMAND_TIMEOUT)?;
        monitor.execute("set-action", json!({ "reboot": "shutdown" })).map(drop)
    }

    /// The host name.
    pub fn name(&self) -> &str {
        &self.files.name
    }

    /// QEMU's process.
    pub fn process_id(&self) -> u32 {
        self.qemu.id()
    }

    /// The folder that holds `NAME.kernel.log`, `NAME.console.log` and `NAME.qemu.log`.
    pub fn log_dir(&self) -> &Path {
        &self.files.log_dir
    }

    /// Runs a bash script to its end, whatever its exit code. Past `timeout` it is killed, which is an error.
    pub fn run(&self, script: &str, timeout: Duration) -> Result<Output> {
        self.spawn(script)?.wait(timeout)
    }

    /// Runs a bash script that must exit with 0, and returns its standard output.
    pub fn check(&self, script: &str, timeout: Duration) -> Result<String> {
        self.spawn(script)?.check(timeout)
    }

    /// Starts a bash script in the background.
    pub fn spawn(&self, script: &str) -> Result<Job<'_>> {
        self.start(script.into(), &["bash", "-c", script], &[])
    }

    /// Starts a program with exactly these arguments, no shell, and `input` as its standard input.
    pub fn exec(&self, argv: &[&str], input: &[u8]) -> Result<Job<'_>> {
        self.start(argv.join(" "), argv, input)
    }

    /// Starts a command whose input and output flow while it runs.
    pub(crate) fn open(&self, launch: &Launch, mode: Mode) -> Result<StreamingJob> {
        StreamingJob::open(&self.channel, &launch.encode(mode).ok_or(Error::BadCommand)?).map_err(|_| self.exit_error())
    }

    /// Runs a bash script again and again until it exits with 0, and returns that run's standard output.
    pub fn wait_until(&self, script: &str, timeout: Duration) -> Result<String> {
        let start = Instant::now();
        let mut last = String::new();
        let attempt = || match self.run(script, timeout.saturating_sub(start.elapsed())) {
            Ok(output) if output.success() => Some(Ok(output.stdout)),
            Ok(output) => {
                last = output.stdout + &output.stderr;
                self.check_servers().err().map(Err)
            }
            Err(Error::Timeout { .. }) => None,
            Err(error) => Some(Err(error)),
        };
        poll(timeout, Duration::from_millis(250), attempt)
            .unwrap_or_else(|| Err(self.timeout_error(script, timeout, &last)))
    }

    /// Writes a file with the given permission bits, and makes its folder if need be.
    pub fn put(&self, path: &str, contents: &[u8], mode: u32) -> Result<()> {
        let argv = ["install", "-D", "-T", "-m", &format!("{mode:o}"), "--", "/dev/stdin", path];
        self.exec(&argv, contents)?.check(COMMAND_TIMEOUT).map(drop)
    }

    /// Unpacks a tar archive of the host's over the guest's root.
    pub fn unpack(&self, archive: &Path) -> Result<()> {
        let bytes = std::fs::read(archive).at("read", archive)?;
        self.exec(&["tar", "-xC", "/"], &bytes)?.check(COMMAND_TIMEOUT).map(drop)
    }

    /// Waits until the judge has all that the kernel has logged so far. Fails unless each CPU answers within `timeout`.
    /// With `blocked_tasks`, the kernel first logs their stacks, which explain a hang.
    pub(crate) fn sync_log(&self, blocked_tasks: bool, timeout: Duration) -> Result<()> {
        self.channel.examine(blocked_tasks, timeout).map_err(|error| match error {
            WaitError::Closed => self.exit_error(),
            WaitError::TimedOut => self.guest_error(format!("hangs: a CPU did not answer within {timeout:.0?}")),
        })
    }

    /// The end of the kernel's log. Each line starts with its level, as in `<4>[    1.234567] text`.
    pub fn kernel_log(&self) -> Result<String> {
        self.sync_log(false, COMMAND_TIMEOUT).map(|()| end_of_file(&self.files.log("kernel")))
    }

    /// Loads `ib_qib` with the modules for verbs, MADs, rdma_cm and IPoIB, and checks that it took an adapter.
    pub fn load_driver(&self) -> Result<()> {
        self.load_lower_layers(COMMAND_TIMEOUT).and_then(|()| self.modprobe(IPOIB, COMMAND_TIMEOUT))
    }

    pub(crate) fn modprobe(&self, module: &str, timeout: Duration) -> Result<()> {
        self.exec(&["modprobe", "--", module], &[])?.check(timeout).map(drop)
    }

    /// [`Self::load_driver`] without IPoIB.
    pub(crate) fn load_lower_layers(&self, timeout: Duration) -> Result<()> {
        let modprobe = [&["modprobe", "-a"][..], &LOWER_LAYERS].concat();
        let loaded = self.exec(&modprobe, &[])?.check(timeout);
        if loaded.is_err() && !self.exec(&["modinfo", "ib_qib"], &[])?.wait(COMMAND_TIMEOUT)?.success() {
            return Err(Error::NoDriver { release: self.check("uname -r", COMMAND_TIMEOUT)?.trim().into() });
        }
        loaded?;
        if self.exec(&["test", "-e", "/sys/class/infiniband/qib0"], &[])?.wait(COMMAND_TIMEOUT)?.success() {
            return Ok(());
        }
        let kernel_log = tail(&self.kernel_log()?);
        Err(self.root_cause(Error::ProbeFailed { node: self.name().into(), kernel_log }))
    }

    fn start(&self, command: String, argv: &[&str], input: &[u8]) -> Result<Job<'_>> {
        let words: Vec<u8> = argv.iter().flat_map(|word| word.bytes().chain([0])).collect();
        if argv.is_empty() || words.len() > MAX_PAYLOAD || argv.iter().any(|word| word.contains('\0')) {
            return Err(Error::BadCommand);
        }
        let id = self.channel.run(&words, input).map_err(|_| self.exit_error())?;
        Ok(Job { node: self, id, command, detached: false })
    }

    /// A dead server explains whatever goes wrong in a guest.
    fn root_cause(&self, symptom: Error) -> Error {
        self.check_servers().err().unwrap_or(symptom)
    }

    fn check_servers(&self) -> Result<()> {
        self.servers.iter().try_for_each(Server::check)
    }

    fn timeout_error(&self, command: &str, timeout: Duration, output: &str) -> Error {
        let (node, command) = (self.name().into(), command.into());
        self.root_cause(Error::Timeout { node, command, timeout, output: tail(output) })
    }

    fn guest_error(&self, what: String) -> Error {
        let console = self.files.log("console");
        let output = console_excerpt(&end_of_file(&console));
        self.root_cause(Error::Guest { node: self.name().into(), what, console, output })
    }

    /// Fails if the guest or a server has ended.
    pub fn check_alive(&self) -> Result<()> {
        if self.channel.is_closed() { Err(self.exit_error()) } else { self.check_servers() }
    }

    /// Gives the judge the last messages of a guest that has ended, without waiting until this is dropped.
    pub(crate) fn read_console_if_dead(&self) {
        if self.qemu.wait(Duration::ZERO).is_some() && self.channel.is_closed() {
            self.kernel_log.lock().end_boot();
        }
    }

    /// Makes a kernel that hangs panic, so that it prints a stack. Under TCG no watchdog speaks once all CPUs have their
    /// interrupts off.
    pub(crate) fn break_hang(&self) {
        let has_booted = self.channel.boots() > 0 && !self.channel.is_closed();
        if has_booted && self.monitor().and_then(|mut monitor| monitor.execute("inject-nmi", json!({}))).is_ok() {
            poll(Duration::from_secs(5), Duration::from_millis(10), || self.channel.is_closed().then_some(()));
            self.qemu.wait(Duration::from_secs(1));
        }
    }

    /// Waits until the log of a QEMU that has ended is complete.
    fn await_qemu_log(&self) {
        let is_complete = || self.signal_watch.as_ref().is_none_or(JoinHandle::is_finished).then_some(());
        poll(KILL_TIMEOUT, Duration::from_millis(1), is_complete);
    }

    /// Why the channel to the agent has closed.
    pub(crate) fn exit_error(&self) -> Error {
        let Some(status) = self.qemu.wait(Duration::from_secs(5)) else {
            return self.guest_error("has stopped answering".into());
        };
        self.await_qemu_log();
        let said = end_of_file(&self.files.log("qemu"));
        // QEMU also exits with 0 when it is told to end.
        if status.success() && !said.contains("terminating on signal") {
            return self.guest_error("panicked, reset or powered off".into());
        }
        self.root_cause(Error::QemuExited { node: self.name().into(), status: status.to_string(), output: tail(&said) })
    }
}

impl Drop for Node {
    /// Gives the judge the end of the console, and QEMU's message if it had lost the server or run out of memory.
    fn drop(&mut self) {
        static HOST_FAILURE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("(?i)timed out waiting for reply|vfio_wait_reqs|cannot allocate|terminating on signal").unwrap()
        });
        self.qemu.end();
        self.channel.wait_closed(KILL_TIMEOUT);
        self.kernel_log.lock().end_boot();
        self.await_qemu_log();
        // The cause may be followed by any number of its effects.
        let lines = File::open(self.files.log("qemu")).into_iter().flat_map(|log| BufReader::new(log).split(b'\n'));
        let mut lines = lines.map_while(io::Result::ok).map(|line| String::from_utf8_lossy(&line).into_owned());
        if let Some(line) = lines.find(|line| HOST_FAILURE.is_match(line)) {
            let reason = format!("{}: QEMU said: {line:.300}", self.name());
            self.judge.add_failure(Failure { verdict: Verdict::RigBroken, reason });
        }
    }
}

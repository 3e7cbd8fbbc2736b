//! A lab: servers, and guests whose adapters they present. Every guest that qibemu starts is started here.

mod attend;
mod bring_up;
mod command;
mod hosts;
mod input;
mod kept_timeline;
mod leaks;
mod modules;
mod output;
mod plan;
mod relay;
mod saving;
mod shares;
mod unattended;
mod warm;

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use self::attend::{Ending, Progress, Step, attend};
pub use self::command::{Invocation, RunningCommand};
use self::hosts::Hosts;
pub use self::hosts::{GuestNames, address};
pub use self::input::Input;
pub use self::kept_timeline::KeptTimeline;
pub(crate) use self::modules::INFINIBAND;
pub use self::output::OutputLog;
pub use self::plan::{Plan, ServerPlan};
use self::relay::RunningRelay;
use self::shares::{ShareId, Sharing};
pub(crate) use self::warm::{Key, Store};
use self::warm::{Keys, Stage};
use crate::error::{Error, IoContext, Result};
use crate::guest::{Attach, Guest, GuestFiles, Node, Surroundings, with_path};
use crate::host::process::{Scratch, in_parallel};
use crate::judge::{Failure, Judge, Verdict};
use crate::server::Server;

/// The final check may take what is left of the command's time, within these bounds.
const MIN_FINAL_CHECK: Duration = Duration::from_secs(10);
const MAX_FINAL_CHECK: Duration = Duration::from_secs(60);

/// A running lab. [`Lab::start`] boots it, [`Lab::ready`] also makes it ready for a user's command, and [`Lab::finish`]
/// completes what the judge knows. Dropping it stops the guests, and then the servers.
pub struct Lab {
    relay: Option<RunningRelay>,
    nodes: Vec<Node>,
    servers: Arc<[Server]>,
    plan: Plan,
    hosts: Hosts,
    sharing: Sharing,
    /// The folders that the QEMUs were started with.
    share_ids: Vec<ShareId>,
    log_dir: PathBuf,
    judge: Judge,
    /// When the command's time runs out.
    deadline: Mutex<Option<Instant>>,
    /// Where it is saved, if it may start warm.
    keys: Option<Keys>,
    /// The stage at which it started.
    stage: Stage,
    /// Holds the QEMUs' sockets, and states on their way to or from a saved lab.
    scratch: Scratch,
}

impl Lab {
    /// Starts the servers, and boots the guests in parallel until they can run commands. No driver is loaded yet.
    pub fn start(plan: Plan, judge: &Judge, log_dir: &Path) -> Result<Self> {
        let servers = plan.serve(log_dir)?;
        Self::boot(plan, servers, judge, log_dir)
    }

    /// The second half of [`Self::start`], for a caller that has work to do after [`Plan::serve`].
    pub fn boot(plan: Plan, servers: Vec<Server>, judge: &Judge, log_dir: &Path) -> Result<Self> {
        let mut lab = Self::new(plan, servers, judge, log_dir)?;
        lab.start_nodes(|lab, number| lab.boot_node(number, lab.plan.guests[number - 1].clone(), log_dir))?;
        Ok(lab)
    }

    fn new(plan: Plan, servers: Vec<Server>, judge: &Judge, log_dir: &Path) -> Result<Self> {
        Ok(Self {
            relay: None,
            share_ids: plan.share_ids()?,
            nodes: Vec::new(),
            hosts: Hosts::ask(&plan, &servers, judge)?,
            servers: servers.into(),
            plan,
            sharing: Sharing::Nothing,
            log_dir: log_dir.into(),
            judge: judge.clone(),
            deadline: Mutex::default(),
            keys: None,
            stage: Stage::Booted,
            scratch: Scratch::new()?,
        })
    }

    /// Lets `start` start each guest, by its number, in parallel.
    fn start_nodes(&mut self, start: impl Fn(&Self, usize) -> Result<Node> + Sync) -> Result<()> {
        let nodes = in_parallel(&self.plan.guests, |number, _| start(self, number));
        if nodes.as_ref().is_err_and(|error| !matches!(error, Error::NotRestored(_))) {
            self.timeline().save();
        }
        // An incident may explain the failure.
        self.nodes = nodes.inspect_err(|_| _ = self.collect_findings(MIN_FINAL_CHECK))?;
        Ok(())
    }

    fn boot_node(&self, number: usize, guest: Guest, log_dir: &Path) -> Result<Node> {
        Node::boot(guest, self.surroundings(number, log_dir)?, self.plan.scale(self.plan.boot_timeout))
    }

    fn surroundings(&self, number: usize, log_dir: &Path) -> Result<Surroundings> {
        let socket = |(server, adapter): (usize, usize)| self.servers[server].sockets[adapter].clone();
        let files = GuestFiles {
            name: format!("node{number}"),
            log_dir: log_dir.into(),
            scratch: self.scratch.path().into(),
            sockets: self.plan.adapters_of(number - 1).map(socket).collect(),
        };
        let (daemons, virtiofs) = self.start_share_daemons(number, log_dir);
        let devices = [self.devices(number)?, virtiofs].concat();
        Ok(Surroundings { files, devices, daemons, judge: self.judge.clone(), servers: Arc::clone(&self.servers) })
    }

    /// QEMU's arguments for what the guest with this number gets of the host: folders, network, debugger and root.
    fn devices(&self, number: usize) -> Result<Vec<OsString>> {
        let mut args = self.plan.share_args();
        if self.plan.network {
            args.extend(["-netdev", "user,id=user", "-device", "virtio-net-pci,netdev=user,romfile="].map(Into::into));
        }
        if let Some(socket) = self.plan.gdb.as_ref().filter(|_| number == 1) {
            args.extend(["-chardev".into(), with_path("socket,id=gdb,server=on,wait=off,path=", socket)]);
            args.extend(["-gdb", "chardev:gdb", "-S"].map(Into::into));
        }
        if let Some(image) = &self.plan.root {
            let drive = format!("if=none,id=own,snapshot=on,format={},file.filename=", disk_format(image)?);
            args.extend(["-drive".into(), with_path(&drive, image)]);
            // A late slot puts it after the disks that init finds by their order.
            args.extend(["-device", "virtio-blk-pci,drive=own,serial=root,addr=0x1c"].map(Into::into));
        }
        Ok(args)
    }

    /// Kills the last guest's QEMU with no warning, and boots another on the same sockets, with its logs in `log_dir`.
    pub fn replace_last_node(&mut self, attach: Attach, log_dir: &Path) -> Result<&Node> {
        let number = self.plan.guests.len();
        self.nodes.truncate(number - 1);
        let guest = Guest { attach, ..self.plan.guests[number - 1].clone() };
        self.nodes.push(self.boot_node(number, guest, log_dir)?);
        Ok(&self.nodes[number - 1])
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn names(&self) -> &GuestNames {
        &self.hosts.names
    }

    /// The servers, in the order of the plan.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// Waits until the judge has all that the kernels have logged and the servers have counted so far. Fails unless
    /// each server, and each CPU of each guest, answers within `timeout`.
    pub fn collect_findings(&self, timeout: Duration) -> Result<()> {
        in_parallel(&self.nodes, |_, node| node.sync_log(false, timeout))?;
        self.servers.iter().try_for_each(|server| server.report_incidents(&self.judge, timeout))
    }

    /// The final check: collects the last findings, saves the results and the recordings, and stops the guests. The
    /// judge gets each failure, and can then rule.
    pub fn finish(&mut self) {
        let left = self.deadline.get_mut().map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
        let timeout = self.plan.scale(left.clamp(MIN_FINAL_CHECK, MAX_FINAL_CHECK));
        let record = |error| self.judge.add_failure(Failure::of(&error, Verdict::Bad));
        let finish_node = |node: &Node| {
            node.sync_log(left.is_zero(), timeout).inspect_err(|_| node.break_hang())?;
            if self.sharing == Sharing::Copies { self.plan.collect_results(node) } else { Ok(()) }
        };
        in_parallel(&self.nodes, |_, node| finish_node(node).map_err(record)).ok();
        // So that a panic is in the trace.
        self.nodes.iter().for_each(Node::read_console_if_dead);
        for server in self.servers.iter() {
            let stopped = server.stop_recordings(&self.judge, timeout);
            stopped.and_then(|()| server.report_incidents(&self.judge, timeout)).unwrap_or_else(record);
        }
        self.nodes.clear();
    }
}

fn disk_format(image: &Path) -> Result<&'static str> {
    let mut magic = Vec::new();
    File::open(image).and_then(|file| file.take(4).read_to_end(&mut magic)).at("read", image)?;
    Ok(if magic == b"QFI\xfb" { "qcow2" } else { "raw" })
}

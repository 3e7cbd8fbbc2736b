//! `qibemu run` and `qibemu shell`: boot the lab, run a command in it, and give a verdict on the kernel.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use qibemu_events::trace::inert_lines;
use qibemu_lab::{Assembly, Cache, Cluster, Failure, Judge, Plan, Ruling, Verdict, tell};
use regex::{Regex, RegexBuilder};

use crate::evidence::Evidence;
use crate::lab_args::LabArgs;

const EXAMPLES: &str = "\
Examples:
  qibemu run -- ibstat
  qibemu run --nodes 2 -- sh -c 'on node2 ib_write_bw & sleep 2; ib_write_bw node2'
  git bisect run sh -c 'make -j8 || exit 125; qibemu run --kernel . -- ./check.sh'

In a guest, `on NODE COMMAND` runs a command on another node, and `qibemu ctl` reaches the server.

Exit codes:
  0    passed
  1    the command failed or timed out, the driver did not come up, or the kernel reported a fault
  125  this kernel cannot be tested
  200  the rig is broken, or the command line is wrong";

/// Boot guests with the driver loaded and the ports Active, run a command on node1, and judge the kernel
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The command and its arguments, after --. It runs in this folder, which it cannot change
    #[arg(last = true, default_value = "true", hide_default_value = true)]
    command: Vec<OsString>,
    /// The seconds that the command may take, or 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = seconds)]
    timeout: Duration,
    /// Run so many times, with new guests each time, and stop at the first bad one
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    lab: LabArgs,
}

/// Boot the lab of `qibemu run`, and open a shell in it
#[derive(clap::Args)]
#[command(
    after_help = "`on NODE` opens a shell on another node, and `qibemu ctl` reaches the server. `exit` ends all."
)]
pub struct ShellArgs {
    /// The node, such as node2
    #[arg(default_value = "node1")]
    node: String,
    #[command(flatten)]
    lab: LabArgs,
}

#[derive(clap::Args, Default)]
pub struct Rules {
    /// Call the kernel bad only if its log, the command's output or the failure matches. Other failures give 125
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    bad_if: Option<Regex>,
    /// Let a kernel's report pass if any of it matches. Repeat it for more
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    allow_warning: Vec<Regex>,
    /// Keep the logs in this folder, even after a pass [default: a new one, kept after a failure]
    #[arg(long, value_name = "FOLDER")]
    pub logs: Option<PathBuf>,
}

impl Rules {
    pub fn judge(&self, parameters: Vec<String>) -> Judge {
        Judge { allowed: self.allow_warning.clone(), bad_if: self.bad_if.clone(), parameters }
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or("it is a number of seconds")
}

fn pattern(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).multi_line(true).crlf(true).build()
}

pub fn run(Args { command, timeout, repeat, rules, lab }: Args) -> anyhow::Result<Verdict> {
    let plan = lab.plan()?;
    let timeout = Some(timeout).filter(|timeout| !timeout.is_zero() && plan.gdb.is_none());
    let attend = |cluster: &Cluster| {
        let name = command[0].display();
        let reason = match cluster.attend(&cluster.nodes()[0], &command, timeout)? {
            Some(0) => return Ok(None),
            // A slip of the user's would otherwise make every commit of a bisect bad.
            Some(126 | 127) if !cluster.can_start(&command[0])? => {
                let reason = format!("node1 has no program `{name}`, or it is not executable");
                return Ok(Some(Failure { verdict: Verdict::RigBroken, reason }));
            }
            Some(code) => format!("`{name}` exited with {code}"),
            None => format!("`{name}` did not end within {:?}; --timeout gives it longer", timeout.unwrap_or_default()),
        };
        Ok(Some(Failure { verdict: Verdict::Bad, reason }))
    };
    rounds(&lab, &plan, &rules, repeat, attend)
}

pub fn shell(ShellArgs { node, lab }: ShellArgs) -> anyhow::Result<Verdict> {
    let plan = lab.plan()?;
    let number =
        node.to_ascii_lowercase().trim_start_matches("node").parse().ok().filter(|it| (1..=plan.nodes).contains(it));
    let number: usize =
        number.ok_or_else(|| anyhow::anyhow!("there is no node {node:?} with --nodes {}", plan.nodes))?;
    let attend = |cluster: &Cluster| {
        tell!("qibemu: from the host, give `qibemu ctl` or `qibemu top` --control {}", cluster.control().display());
        cluster.attend(&cluster.nodes()[number - 1], &[], None).map(|_| None)
    };
    tell!("qibemu: booting");
    rounds(&lab, &plan, &Rules::default(), 1, attend)
}

/// What to do with a lab that is ready.
pub type Attend<'a> = dyn Fn(&Cluster) -> qibemu_lab::Result<Option<Failure>> + 'a;

fn rounds(
    lab: &LabArgs,
    plan: &Plan,
    rules: &Rules,
    count: u32,
    attend: impl Fn(&Cluster) -> qibemu_lab::Result<Option<Failure>>,
) -> anyhow::Result<Verdict> {
    let assembly = match Cache::from_env()?.assemble(&lab.recipe()) {
        Ok(assembly) => assembly,
        Err(error) => return Ok(refuse(&error)),
    };
    let (judge, mut worst) = (rules.judge(lab.kernel.parameter_names()), Verdict::Passed);
    for round in 1..=count {
        if count > 1 {
            tell!("qibemu: run {round} of {count}");
        }
        if let Some(socket) = &plan.gdb {
            await_debugger(socket, &assembly)?;
        }
        let evidence = Evidence::new(rules.logs.as_deref())?;
        let ruling = judge.rule(attempt(plan, &assembly, evidence.path(), &attend), evidence.path());
        plan.gdb.iter().for_each(|socket| _ = fs::remove_file(socket));
        worst = worst.max(announce(&ruling, evidence)?);
        // A kernel that fails in some other way may yet show the fault that is sought.
        if worst >= Verdict::Bad || worst == Verdict::Untestable && judge.bad_if.is_none() {
            break;
        }
    }
    Ok(worst)
}

/// Gives the verdict on an error that came before any guest.
pub fn refuse(error: &qibemu_lab::Error) -> Verdict {
    let Failure { verdict, reason } = Failure::of(error, Verdict::RigBroken);
    tell!("qibemu: {}: {}", headline(verdict), inert_lines(&reason));
    verdict
}

pub fn attempt(plan: &Plan, assembly: &Assembly, logs: &Path, attend: &Attend) -> Option<Failure> {
    let blame = |guests| move |error| Failure::of(&error, guests);
    let mut cluster = match Cluster::boot(plan, assembly, logs) {
        Ok(cluster) => cluster,
        Err(error) => return Some(blame(Verdict::Untestable)(error)),
    };
    let mut steps = || {
        cluster.load_driver().map_err(blame(Verdict::Bad))?;
        // The links come up meanwhile.
        cluster.furnish().map_err(blame(Verdict::Untestable))?;
        cluster.await_ports().map_err(blame(Verdict::Bad))?;
        cluster.start_init().map_err(blame(Verdict::Untestable))?;
        attend(&cluster).map_err(blame(Verdict::Bad))
    };
    let failure = steps().unwrap_or_else(Some);
    let last = cluster.finish().err().map(blame(Verdict::Bad));
    match (failure, last) {
        (_, Some(last)) if last.verdict == Verdict::RigBroken => Some(last),
        (failure, last) => failure.or(last),
    }
}

fn await_debugger(socket: &Path, assembly: &Assembly) -> anyhow::Result<()> {
    // QEMU would remove it.
    let is_taken = fs::symlink_metadata(socket).is_ok_and(|it| !it.file_type().is_socket());
    anyhow::ensure!(!is_taken, "{} is in the way; name another socket with --gdb=SOCKET", socket.display());
    let symbols = assembly.build_folder.as_ref().map_or(assembly.parts.kernel.clone(), |folder| folder.join("vmlinux"));
    let words =
        ["gdb".into(), symbols.display().to_string(), "-ex".into(), format!("target remote {}", socket.display())];
    tell!("qibemu: node1 waits for a debugger to continue it:\n    {}", shell_words::join(words));
    Ok(())
}

pub fn announce(Ruling { verdict, reasons, excused }: &Ruling, evidence: Evidence) -> anyhow::Result<Verdict> {
    excused.iter().for_each(|line| tell!("qibemu: {}", inert_lines(line)));
    if *verdict != Verdict::Passed {
        tell!("qibemu: {}: {}", headline(*verdict), inert_lines(&reasons.join("\n")));
        tell!("qibemu: the logs, and repeat.sh to run this again, are in {}", evidence.keep()?.display());
    }
    Ok(*verdict)
}

fn headline(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "passed",
        Verdict::Bad => "FAILED",
        Verdict::Untestable => "this kernel cannot be tested",
        Verdict::RigBroken => "the rig is broken",
    }
}

//! `qibemu run` and `qibemu shell`: boot the lab, run a command in it, and give a verdict on the kernel.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use qibemu_lab::{
    Assembly, Cache, Cluster, Ending, Failure, Input, Judge, Plan, Rules, Ruling, Server, Verdict, interrupt, tell,
};
use regex::{Regex, RegexBuilder};

use crate::evidence::Evidence;
use crate::lab_args::{KernelArgs, LabArgs};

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
    rules: RuleArgs,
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
pub struct RuleArgs {
    /// Call the kernel bad only if its log, the command's output or the failure matches. Other failures give 125
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    pub bad_if: Option<Regex>,
    /// Let a kernel's report pass if any of it matches. Repeat it for more
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    allow_warning: Vec<Regex>,
    /// Keep the logs in this folder, even after a pass [default: a new one, kept after a failure]
    #[arg(long, value_name = "FOLDER")]
    pub logs: Option<PathBuf>,
}

impl RuleArgs {
    pub fn judge(&self, kernel: &KernelArgs, is_strict: bool) -> Judge {
        let (allowed, bad_if, parameters) = (self.allow_warning.clone(), self.bad_if.clone(), kernel.parameter_names());
        Judge::new(Rules { allowed, bad_if, parameters, is_strict })
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or("it is a number of seconds")
}

fn pattern(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).multi_line(true).crlf(true).build()
}

pub fn run(Args { command, timeout, repeat, rules, lab }: Args) -> anyhow::Result<Verdict> {
    let timeout = Some(timeout).filter(|timeout| !timeout.is_zero() && !lab.awaits_debugger());
    let attend = |cluster: &Cluster, input: &Input| {
        let name = command[0].display();
        let reason = match cluster.attend(&cluster.nodes()[0], &command, input, timeout)? {
            Ending::Exited(0) => return Ok(None),
            // A slip of the user's would otherwise make every commit of a bisect bad.
            Ending::Exited(126 | 127) if !cluster.can_start(&command[0])? => {
                let reason =
                    format!("node1 has no program `{name}`, or it is not executable, or its interpreter is missing");
                return Ok(Some(Failure { verdict: Verdict::RigBroken, reason }));
            }
            Ending::Unheard(cause) => {
                return Ok(Some(Failure {
                    verdict: Verdict::RigBroken,
                    reason: format!("`{name}` was cut short: {cause}"),
                }));
            }
            Ending::Exited(code) => format!("`{name}` exited with {code}"),
            Ending::TimedOut => {
                format!("`{name}` did not end within {:?}; --timeout gives it longer", timeout.unwrap_or_default())
            }
        };
        Ok(Some(Failure { verdict: Verdict::Bad, reason }))
    };
    rounds(&lab, &rules, &command, repeat, attend)
}

pub fn shell(ShellArgs { node, lab }: ShellArgs) -> anyhow::Result<Verdict> {
    let nodes = lab.nodes();
    let number =
        node.to_ascii_lowercase().trim_start_matches("node").parse().ok().filter(|it| (1..=nodes).contains(it));
    let number: usize = number.ok_or_else(|| anyhow::anyhow!("there is no node {node:?} with --nodes {nodes}"))?;
    let attend = |cluster: &Cluster, input: &Input| {
        tell!("qibemu: from the host, give `qibemu ctl` or `qibemu top` --control {}", cluster.control().display());
        cluster.attend(&cluster.nodes()[number - 1], &[], input, None).map(|_| None)
    };
    tell!("qibemu: booting");
    rounds(&lab, &RuleArgs::default(), &[], 1, attend)
}

/// What to do with a lab that is ready.
pub type Attend<'a> = dyn Fn(&Cluster) -> qibemu_lab::Result<Option<Failure>> + 'a;

fn rounds(
    lab: &LabArgs,
    rules: &RuleArgs,
    command: &[OsString],
    count: u32,
    attend: impl Fn(&Cluster, &Input) -> qibemu_lab::Result<Option<Failure>>,
) -> anyhow::Result<Verdict> {
    let own_logs = rules.logs.as_deref().map(Evidence::files_in).unwrap_or_default();
    let logs = own_logs.iter().map(|path| ("one of the logs", &**path));
    let words = command.iter().map(Path::new).filter(|word| word.is_file()).map(|word| ("the command's", word));
    lab.check_outputs(&Vec::from_iter(logs.chain(words)))?;
    let first = Evidence::new(rules.logs.as_deref())?;
    let prepare = || anyhow::Ok((lab.plan()?, Cache::from_env()?.assemble(&lab.recipe())?));
    let (plan, assembly) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => return Ok(first.announce(refusal(&error))),
    };
    let (mut first, input, mut worst) = (Some(first), Input::default(), Verdict::Passed);
    for round in 1..=count {
        if count > 1 {
            tell!("qibemu: run {round} of {count}");
        }
        let limit = Input::LIMIT >> 20;
        anyhow::ensure!(
            !input.is_too_long(),
            "--repeat cannot keep more than {limit} MiB of standard input; name a file"
        );
        // The logs of a round that did not pass stay.
        let logs = rules
            .logs
            .as_ref()
            .map(|logs| if worst == Verdict::Passed { logs.clone() } else { logs.join(format!("round-{round}")) });
        let mut evidence = first.take().map_or_else(|| Evidence::new(logs.as_deref()), Ok)?;
        let judge = rules.judge(&lab.kernel, false);
        let mut ruling = attempt(&plan, &assembly, &judge, &mut evidence, &|cluster| attend(cluster, &input));
        if let Err(error) = evidence.add_input(&input) {
            ruling.add(Verdict::RigBroken, format!("{error:#}"));
        }
        worst = worst.max(evidence.announce(ruling));
        // A kernel that fails in some other way may yet show the fault that is sought.
        if worst >= Verdict::Bad || worst == Verdict::Untestable && rules.bad_if.is_none() {
            break;
        }
    }
    Ok(worst)
}

/// The ruling on an error that came before any guest.
pub fn refusal(error: &anyhow::Error) -> Ruling {
    // Whatever fails after an interrupt is its doing.
    let interruption = interrupt::check().err();
    Ruling::of(Some(match interruption.as_ref().or(error.downcast_ref()) {
        Some(error) => Failure::of(error, Verdict::RigBroken),
        None => Failure { verdict: Verdict::RigBroken, reason: format!("{error:#}") },
    }))
}

/// Boots a lab, attends to it, stops it, and rules.
pub fn attempt(plan: &Plan, assembly: &Assembly, judge: &Judge, evidence: &mut Evidence, attend: &Attend) -> Ruling {
    let debugger = plan.gdb.iter().try_for_each(|socket| await_debugger(socket, assembly));
    let server = match debugger.and_then(|()| evidence.start(plan)) {
        Ok(server) => server,
        Err(error) => return refusal(&error),
    };
    let failure = exercise(plan, assembly, server, judge, evidence.path(), attend).unwrap_or_else(Some);
    plan.gdb.iter().for_each(|socket| _ = fs::remove_file(socket));
    judge.rule(failure)
}

fn exercise(
    plan: &Plan,
    assembly: &Assembly,
    server: Server,
    judge: &Judge,
    logs: &Path,
    attend: &Attend,
) -> Result<Option<Failure>, Failure> {
    let blame = |guests| move |error| Failure::of(&error, guests);
    let mut cluster = Cluster::boot(plan, assembly, server, judge, logs).map_err(blame(Verdict::Untestable))?;
    let mut steps = || {
        cluster.load_driver().map_err(blame(Verdict::Bad))?;
        // The links come up meanwhile.
        cluster.furnish().map_err(blame(Verdict::Untestable))?;
        cluster.await_ports().map_err(blame(Verdict::Bad))?;
        cluster.start_init().map_err(blame(Verdict::Untestable))?;
        attend(&cluster).map_err(blame(Verdict::Bad))
    };
    let outcome = steps();
    cluster.finish();
    outcome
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

//! `qibemu run` and `qibemu shell`: boot the lab, run a command in it, and give a verdict on the kernel.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use qibemu_lab::{
    Driver, Failure, GuestNames, Input, Invocation, Judge, KeptTimeline, Lab, Plan, Rules, Ruling, Verdict, interrupt,
    tell,
};
use regex::{Regex, RegexBuilder};

use crate::debugger::Debugger;
use crate::lab_args::{KernelArgs, LabArgs};
use crate::run_logs::RunLogs;

const EXAMPLES: &str = "\
Examples:
  qibemu run -- ibstat
  qibemu run --nodes 2 -- sh -c 'on node2 ib_write_bw & sleep 2; ib_write_bw node2'
  git bisect run sh -c 'make -j8 || exit 125; qibemu run --kernel . -- ./check.sh'

In a guest, `on NODE COMMAND` runs a command on another node, and `qibemu ctl` reaches the server.

Exit codes:
  0    passed
  1    the command failed or timed out, the driver did not come up, or the kernel reported a bug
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
    checks: CheckArgs,
    #[command(flatten)]
    lab_args: LabArgs,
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
    lab_args: LabArgs,
}

#[derive(clap::Args, Clone, Default)]
pub struct RuleArgs {
    /// Call the kernel bad only if its log, the command's output or the failure matches. Other failures give 125
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    pub bad_if: Option<Regex>,
    /// Let a kernel's report pass if any of it matches. Repeat it for more
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    pub allow_warning: Vec<Regex>,
    /// Keep the logs in this folder, even after a pass [default: a new one, kept after a failure]
    #[arg(long, value_name = "FOLDER")]
    pub logs: Option<PathBuf>,
}

#[derive(clap::Args, Default)]
pub struct CheckArgs {
    /// Fail on any warning of a kernel's or of the server's, as `qibemu test` does
    #[arg(long)]
    pub strict: bool,
    /// End by removing the InfiniBand modules and your own, and by scanning for leaks if the kernel has kmemleak
    #[arg(long)]
    pub unload: bool,
}

impl RuleArgs {
    pub fn judge(&self, kernel: &KernelArgs, is_strict: bool) -> Judge {
        Judge::new(Rules { is_strict, ..self.rules(kernel) })
    }

    /// For the tests that follow a first boot.
    pub fn judge_of_tests(&self, kernel: &KernelArgs, is_strict: bool) -> Judge {
        Judge::new(Rules { is_strict, is_known_to_boot: true, ..self.rules(kernel) })
    }

    fn rules(&self, kernel: &KernelArgs) -> Rules {
        let (allowed, bad_if, parameters) = (self.allow_warning.clone(), self.bad_if.clone(), kernel.parameter_names());
        Rules { allowed, bad_if, parameters, is_extended: kernel.driver == Driver::Extended, ..Rules::default() }
    }
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or("it is a number of seconds")
}

pub fn pattern(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).multi_line(true).crlf(true).build()
}

pub fn run(Args { command, timeout, repeat, rules, checks, lab_args }: Args) -> anyhow::Result<Verdict> {
    let timeout = Some(timeout).filter(|timeout| !timeout.is_zero() && lab_args.guests.gdb.is_none());
    let invocation = Invocation::new(0, command, timeout);
    let action = |lab: &Lab, input: &Input| {
        let unload =
            || checks.unload.then(|| lab.unload().err()).flatten().map(|error| Failure::of(&error, Verdict::Bad));
        lab.failure_of(&invocation, lab.run_command(&invocation, input)).or_else(unload)
    };
    rounds(&lab_args, (&rules, checks.strict), &invocation.words, repeat, action)
}

/// The index of the node that the user has named, as `node2`, `2` or by its name in the topology.
pub fn node_index(name: &str, names: &GuestNames) -> anyhow::Result<usize> {
    names.find(name).or_else(|unknown| names.find(&format!("node{name}")).or(Err(anyhow::Error::msg(unknown))))
}

pub fn shell(ShellArgs { node, lab_args }: ShellArgs) -> anyhow::Result<Verdict> {
    // Only the server knows a topology's names.
    if !lab_args.has_topology() {
        node_index(&node, &GuestNames::new(vec![None; lab_args.guest_count()?]))?;
    }
    let action = |lab: &Lab, input: &Input| {
        let invocation = match node_index(&node, lab.names()) {
            Ok(index) => Invocation::new(index, Vec::new(), None),
            Err(error) => return Some(Failure { verdict: Verdict::RigBroken, reason: error.to_string() }),
        };
        let control = &lab.servers()[0].control;
        tell!("qibemu: from the host, give `qibemu ctl` or `qibemu top` --control {}", control.display());
        lab.run_command(&invocation, input).err()
    };
    tell!("qibemu: booting");
    rounds(&lab_args, (&RuleArgs::default(), false), &[], 1, action)
}

/// What to do with a lab that is ready.
pub type Action<'a> = dyn Fn(&Lab) -> qibemu_lab::Result<Option<Failure>> + 'a;

fn rounds(
    lab_args: &LabArgs,
    (rules, is_strict): (&RuleArgs, bool),
    command: &[OsString],
    count: u32,
    action: impl Fn(&Lab, &Input) -> Option<Failure>,
) -> anyhow::Result<Verdict> {
    let own_logs = rules.logs.as_deref().map(RunLogs::files_in).unwrap_or_default();
    let logs = own_logs.iter().map(|path| ("one of the logs", &**path));
    let words = command.iter().map(Path::new).filter(|word| word.is_file()).map(|word| ("the command's", word));
    lab_args.check_outputs(&Vec::from_iter(logs.chain(words)))?;
    let first = RunLogs::new(rules.logs.as_deref())?;
    let prepared = lab_args.prepare().and_then(|(plan, assembly)| Ok((plan, lab_args.debugger(&assembly)?, assembly)));
    let (plan, debugger, _assembly) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return Ok(first.report(early_ruling(&error))),
    };
    // Rounds are meant to find what differs from boot to boot.
    let plan = Plan { starts_warm: plan.starts_warm && count == 1, ..plan };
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
        let folder =
            |logs: &Path| if worst == Verdict::Passed { logs.into() } else { logs.join(format!("round-{round}")) };
        let logs = rules.logs.as_deref().map(folder);
        let mut run_logs = first.take().map_or_else(|| RunLogs::new(logs.as_deref()), Ok)?;
        let mut plan = plan.clone();
        lab_args.draw_seed(&mut plan).map_or(Ok(()), |seed| run_logs.set_seed(seed))?;
        let judge = rules.judge(&lab_args.kernel, is_strict);
        debugger.iter().for_each(Debugger::announce);
        let mut ruling = run_once(&plan, &judge, &mut run_logs, &|lab| Ok(action(lab, &input)));
        if let Err(error) = run_logs.add_input(&input) {
            ruling.add(Verdict::RigBroken, format!("{error:#}"));
        }
        worst = worst.max(run_logs.report(ruling));
        // A kernel that fails in some other way may yet show the failure that --bad-if seeks.
        if worst >= Verdict::Bad || worst == Verdict::Untestable && rules.bad_if.is_none() {
            break;
        }
    }
    Ok(worst)
}

/// The ruling on an error that came before any guest.
pub fn early_ruling(error: &anyhow::Error) -> Ruling {
    // Any failure may be an effect of the interrupt.
    let interruption = interrupt::check().err();
    Ruling::of(Some(match interruption.as_ref().or(error.downcast_ref()) {
        Some(error) => Failure::of(error, Verdict::RigBroken),
        None => Failure { verdict: Verdict::RigBroken, reason: format!("{error:#}") },
    }))
}

/// Boots a lab, brings it up, runs `action` in it, stops it, and rules.
pub fn run_once(plan: &Plan, judge: &Judge, run_logs: &mut RunLogs, action: &Action) -> Ruling {
    let servers = match run_logs.serve(plan) {
        Ok(servers) => servers,
        Err(error) => return early_ruling(&error),
    };
    let mut timeline = None;
    let failure = Lab::ready(plan.clone(), servers, judge, run_logs.path()).map_or_else(Some, |mut lab| {
        let outcome = action(&lab);
        lab.finish();
        timeline = Some(lab.timeline());
        outcome.unwrap_or_else(|error| Some(Failure::of(&error, Verdict::Bad)))
    });
    // An action that declines to test has not failed.
    let is_skip = failure.as_ref().is_some_and(|failure| failure.verdict == Verdict::Untestable);
    let mut ruling = judge.rule(failure);
    let harmless = if is_skip { Verdict::Untestable } else { Verdict::Passed };
    timeline.filter(|_| ruling.verdict > harmless).inspect(KeptTimeline::save);
    KeptTimeline::mention(run_logs.path(), &mut ruling);
    ruling
}

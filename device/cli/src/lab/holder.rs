//! The life of a holder: it brings its lab up, serves requests until it is told to stop or its server dies, and rules.

use std::os::unix::net::UnixListener;
use std::path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Context;
use qibemu_lab::{Judge, KeptTimeline, Lab, OutputLog, Ruling, Scratch, Verdict, interrupt, log_folder};

use super::builds::Builds;
use super::checkpoints::Checkpoints;
use super::registry::{Claim, Details, End, this_build};
use super::requests::Held;
use super::up::{Args, Starter};
use crate::debugger::Debugger;
use crate::run::early_ruling;
use crate::run_logs::{Conclusion, RunLogs};

/// How often it looks for a signal, and at the server.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);

pub fn hold(args: &Args, starter: Starter) -> anyhow::Result<Verdict> {
    let claim = Claim::new(&args.name)?;
    let mut logs = match RunLogs::new(args.rules.logs.as_deref()) {
        Ok(logs) => logs,
        Err(error) => {
            claim.withdraw();
            return Err(error);
        }
    };
    let judge = args.rules.judge(&args.lab_args.kernel, args.checks.strict);
    let served = bring_up(args, &judge, &mut logs)
        .and_then(|lab| serve(lab, args, &judge, &mut logs, &claim, starter).map_err(|it| early_ruling(&it)));
    match served {
        Ok(Served { ruling, was_asked, has_failed }) => {
            let folder = path::absolute(logs.path())?;
            if has_failed {
                logs.keep();
            }
            let mut conclusion = logs.conclude(ruling);
            if has_failed && conclusion.verdict == Verdict::Passed {
                conclusion =
                    conclusion.and(&format!("there was a failure earlier; the logs are in {}", folder.display()));
            }
            let verdict = conclusion.verdict;
            claim.end(&End { was_asked, conclusion }).map(|()| verdict)
        }
        Err(mut ruling) => {
            KeptTimeline::mention(logs.path(), &mut ruling);
            claim.withdraw();
            // An interrupted start leaves nothing behind.
            Ok(if interrupt::check().is_ok() { logs.report(ruling) } else { Verdict::RigBroken })
        }
    }
}

/// A lab stays only if its boot has passed.
fn bring_up(args: &Args, judge: &Judge, logs: &mut RunLogs) -> Result<(Lab, Builds), Ruling> {
    let mut prepare = || {
        let (mut plan, assembly) = args.lab_args.prepare()?;
        plan.stays_up = true;
        args.lab_args.draw_seed(&mut plan).map_or(Ok(()), |seed| logs.set_seed(seed))?;
        let debugger = args.lab_args.debugger(&assembly)?.inspect(Debugger::announce);
        logs.serve(&plan).map(|servers| (plan, assembly, debugger, servers))
    };
    let (plan, assembly, debugger, servers) = prepare().map_err(|error| early_ruling(&error))?;
    let lab = Lab::ready(plan, servers, judge, logs.path()).map_err(|failure| judge.rule(Some(failure)))?;
    lab.check_after_command(Duration::MAX).into_iter().for_each(|failure| judge.add_failure(failure));
    judge.keep_backlog();
    let ruling = judge.rule(None);
    if ruling.verdict != Verdict::Passed {
        lab.timeline().save();
        return Err(ruling);
    }
    Conclusion::of(&ruling).tell();
    Ok((lab, Builds::new(assembly, debugger)))
}

struct Served {
    /// On what has happened since the last command.
    ruling: Ruling,
    was_asked: bool,
    /// Whether the verdict on any request has sent the user to the logs.
    has_failed: bool,
}

/// Fails only before the lab is detached.
fn serve(
    (lab, builds): (Lab, Builds),
    args: &Args,
    judge: &Judge,
    run_logs: &mut RunLogs,
    claim: &Claim,
    starter: Starter,
) -> anyhow::Result<Served> {
    let (folder, checkpoints, logs) = (Scratch::new()?, Checkpoints::new()?, path::absolute(run_logs.path())?);
    let socket = folder.path().join("holder.sock");
    let listener = UnixListener::bind(&socket).with_context(|| format!("cannot listen at {}", socket.display()))?;
    let (own_log, output_log) = (log_folder::create(&logs.join("holder.log"))?, OutputLog::create(&logs)?);
    claim.publish(&Details {
        build: this_build()?,
        nodes: lab.nodes().len(),
        names: lab.names().clone(),
        has_debugger: args.lab_args.guests.gdb.is_some(),
        socket: socket.into(),
        control: lab.servers()[0].control.clone().into(),
        logs: logs.clone().into(),
        checkpoints: checkpoints.path().into(),
    })?;
    starter.detach(&own_log)?;

    let (ask_down, down) = mpsc::channel();
    let held = Arc::new(Held::new((lab, builds), judge.clone(), checkpoints, logs, output_log, ask_down));
    let shared = Arc::clone(&held);
    thread::spawn(move || accept(&listener, &shared));
    let mut was_asked = false;
    while !was_asked && interrupt::check().is_ok() && !held.has_lost_server() {
        was_asked = down.recv_timeout(CHECK_INTERVAL).is_ok();
        // At once, since this process may be killed.
        if held.has_failed() {
            run_logs.keep();
        }
    }
    let ruling = held.finish(was_asked && args.checks.unload);
    Ok(Served { ruling, was_asked, has_failed: held.has_failed() })
}

fn accept(listener: &UnixListener, held: &Arc<Held>) {
    for stream in listener.incoming() {
        let held = Arc::clone(held);
        // An error in an answer means that its client has left.
        let started = stream.and_then(|stream| thread::Builder::new().spawn(move || held.answer(&stream).ok()));
        if let Err(error) = started {
            log::warn!("cannot take a request: {error}");
            thread::sleep(Duration::from_secs(1));
        }
    }
}

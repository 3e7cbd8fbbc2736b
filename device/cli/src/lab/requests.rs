//! How a holder answers requests, each on a thread of its own.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::mem;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Context;
use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use qibemu_lab::{Cache, Failure, Invocation, Judge, Lab, OutputLog, Progress, Ruling, RunningCommand, Step, Verdict};
use qibemu_trace::format::printable_lines;

use super::builds::{Build, Builds};
use super::checkpoints::Checkpoints;
use super::name::Name;
use super::protocol::{ExecId, ExecRequest, Reply, Request, receive, send};
use crate::run::{early_ruling, pattern};
use crate::run_logs::Conclusion;

const RESTORED: &str = "`qibemu lab restore` has ended the command";
const HELD: &str = "only `finish` takes it, and that never unlocks";

/// A lab, and what its requests share. The locks are taken in this order, and none is held while waiting for a client.
pub struct Held {
    checkpoints: Mutex<Option<Checkpoints>>,
    builds: Mutex<Option<Builds>>,
    lab: RwLock<Option<Lab>>,
    execs: Mutex<Execs>,
    /// The lab's own, which keeps what happens while no command runs.
    judge: Judge,
    logs: PathBuf,
    output_log: OutputLog,
    has_failed: AtomicBool,
    ask_down: mpsc::Sender<()>,
}

/// The commands that await their verdict.
#[derive(Default)]
struct Execs {
    last: ExecId,
    judges: BTreeMap<ExecId, Judge>,
    /// Each waits for its [`Request::Input`].
    inputs: BTreeMap<ExecId, Box<dyn Write + Send>>,
}

impl Held {
    pub fn new(
        (lab, builds): (Lab, Builds),
        judge: Judge,
        checkpoints: Checkpoints,
        logs: PathBuf,
        output_log: OutputLog,
        ask_down: mpsc::Sender<()>,
    ) -> Self {
        let (checkpoints, builds, lab) = (Some(checkpoints).into(), Some(builds).into(), Some(lab).into());
        Self {
            checkpoints,
            builds,
            lab,
            execs: Mutex::default(),
            judge,
            logs,
            output_log,
            has_failed: false.into(),
            ask_down,
        }
    }

    fn lab(&self) -> MappedRwLockReadGuard<'_, Lab> {
        RwLockReadGuard::map(self.lab.read(), |lab| lab.as_ref().expect(HELD))
    }

    /// Whether the logs hold a failure.
    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub fn has_lost_server(&self) -> bool {
        self.lab().servers().iter().any(|server| server.check().is_err())
    }

    /// Makes the final check and stops the lab. Rules on what has happened since the last command.
    pub fn finish(&self, unloads: bool) -> Ruling {
        let (mut checkpoints, mut builds, mut lab) = (self.checkpoints.lock(), self.builds.lock(), self.lab.write());
        self.abandon_all();
        let mut ending = lab.take().expect(HELD);
        if unloads && let Err(error) = ending.unload() {
            self.judge.add_failure(Failure::of(&error, Verdict::Bad));
        }
        ending.finish();
        let mut ruling = self.judge.rule(None);
        if ruling.verdict != Verdict::Passed {
            ruling.reasons.extend(ending.timeline().save_numbered(self.execs.lock().last.0 + 1));
        }
        drop((ending, checkpoints.take(), builds.take()));
        // Other requests now wait until this process exits. Their clients then find the reason in the registry.
        mem::forget((checkpoints, builds, lab));
        ruling
    }

    pub fn answer(&self, stream: &UnixStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let conclusion = match receive(&mut reader)? {
            Request::Exec { invocation, allowed, bad_if } => {
                let allowed = allowed.iter().map(|text| pattern(text)).collect::<Result<_, _>>();
                let bad_if = bad_if.as_deref().map(pattern).transpose();
                let judge =
                    self.judge.for_command(allowed.map_err(io::Error::other)?, bad_if.map_err(io::Error::other)?);
                return self.exec(&invocation, &judge, reader, stream);
            }
            Request::Input(id) => {
                let input = self.execs.lock().inputs.remove(&id);
                return input.map_or(Ok(()), |mut input| io::copy(&mut reader, &mut input).map(drop));
            }
            Request::Save(name) => self.save(&name),
            Request::Restore(name) => self.restore(&name),
            Request::Reload => self.reload(),
            Request::Down => {
                let sent = send(stream, &Reply::GoingDown);
                self.ask_down.send(()).ok();
                return sent;
            }
        };
        let refusal = |error| Conclusion::new(Verdict::RigBroken).and(&format!("{error:#}"));
        let conclusion = conclusion.unwrap_or_else(refusal);
        send(stream, &Reply::Concluded(conclusion.clone())).inspect_err(|_| {
            // As with a command that gets no verdict, the next one is told.
            if conclusion.verdict == Verdict::Bad {
                let reason = format!("an interrupted request had this verdict:\n{}", conclusion.text.trim_end());
                self.judge.add_failure(Failure { verdict: Verdict::Bad, reason });
            }
        })
    }

    fn exec(&self, invocation: &Invocation, judge: &Judge, reader: impl BufRead, to: &UnixStream) -> io::Result<()> {
        let lab = self.lab();
        let id = self.register(judge);
        let conclusion = match self.start(&lab, id, invocation, judge) {
            Ok(command) => {
                drop(lab);
                let attended = self.attend(id, invocation, command, reader, to);
                attended.inspect_err(|_| self.abandon(id))?
            }
            Err(error) => {
                // A guest that hangs has had its time already.
                let conclusion = self.rule(&lab, id, Some(Failure::of(&error, Verdict::Bad)), Duration::ZERO);
                drop(lab);
                conclusion
            }
        };
        send(to, &Reply::Concluded(conclusion))
    }

    fn register(&self, judge: &Judge) -> ExecId {
        let execs = &mut *self.execs.lock();
        // What has happened so far belongs to the commands that are running, if there are any.
        self.judge.pass_on(execs.judges.values());
        execs.last.0 += 1;
        execs.judges.insert(execs.last, judge.clone());
        execs.last
    }

    fn start(
        &self,
        lab: &Lab,
        id: ExecId,
        invocation: &Invocation,
        judge: &Judge,
    ) -> qibemu_lab::Result<RunningCommand> {
        lab.nodes().iter().try_for_each(|node| node.check_alive())?;
        lab.refresh_shares()?;
        let command = lab.start_command(invocation, self.output_log.clone(), judge.clone())?;
        self.execs.lock().inputs.insert(id, Box::new(command.input()));
        Ok(command)
    }

    /// Takes the client's steps until it asks for the verdict.
    fn attend(
        &self,
        id: ExecId,
        invocation: &Invocation,
        command: RunningCommand,
        mut reader: impl BufRead,
        mut to: &UnixStream,
    ) -> io::Result<Conclusion> {
        send(to, &Reply::Started(id))?;
        loop {
            match receive(&mut reader)? {
                ExecRequest::Step(step) => match self.step(id, &command, step) {
                    Ok(Progress { stdout, stderr, code }) => {
                        send(to, &Reply::Progress { stdout: stdout.len() as u64, stderr: stderr.len() as u64, code })?;
                        to.write_all(&[stdout, stderr].concat())?;
                    }
                    Err(failure) => send(to, &Reply::Failed(failure))?,
                },
                ExecRequest::End { ending, left } => {
                    drop(command);
                    let lab = self.lab();
                    return Ok(if self.share_findings(id) {
                        self.rule(&lab, id, lab.failure_of(invocation, ending), left)
                    } else {
                        Conclusion::new(Verdict::RigBroken).and(RESTORED)
                    });
                }
            }
        }
    }

    fn step(&self, id: ExecId, command: &RunningCommand, step: Step) -> Result<Progress, Failure> {
        let lab = self.lab();
        if !self.share_findings(id) {
            return Err(Failure { verdict: Verdict::RigBroken, reason: RESTORED.into() });
        }
        command.step(&lab, step).map_err(|error| Failure::of(&error, Verdict::Bad))
    }

    /// Gives every running command what has happened, since any of them may be the cause. Says whether `id` is one.
    fn share_findings(&self, id: ExecId) -> bool {
        let execs = self.execs.lock();
        self.judge.pass_on(execs.judges.values());
        execs.judges.contains_key(&id)
    }

    fn rule(&self, lab: &Lab, id: ExecId, failure: Option<Failure>, left: Duration) -> Conclusion {
        let failures = lab.check_after_command(left);
        self.share_findings(id);
        let judge = self.unregister(id).expect("a restore waits for the lab's lock");
        failures.into_iter().for_each(|failure| judge.add_failure(failure));
        let conclusion = Conclusion::of(&judge.rule(failure));
        if conclusion.verdict == Verdict::Passed {
            return conclusion;
        }
        self.has_failed.store(true, Ordering::Relaxed);
        let conclusion = lab.timeline().save_numbered(id.0).iter().fold(conclusion, |all, line| all.and(line));
        conclusion.and(&format!("the logs are in {}", self.logs.display()))
    }

    fn unregister(&self, id: ExecId) -> Option<Judge> {
        let mut execs = self.execs.lock();
        let (judge, input) = (execs.judges.remove(&id), execs.inputs.remove(&id));
        // Closing an input writes to the guest.
        drop(execs);
        drop(input);
        judge
    }

    /// A command that gets no verdict leaves its findings to the next.
    fn abandon(&self, id: ExecId) {
        self.unregister(id).inspect(|judge| judge.pass_on([&self.judge]));
    }

    fn abandon_all(&self) {
        let ids = Vec::from_iter(self.execs.lock().judges.keys().copied());
        ids.into_iter().for_each(|id| self.abandon(id));
    }

    /// It is judged as a command is. A build that fails leaves the lab as it was.
    fn reload(&self) -> anyhow::Result<Conclusion> {
        // A checkpoint should not catch a guest with half of its modules.
        let (_checkpoints, mut builds) = (self.checkpoints.lock(), self.builds.lock());
        let builds = builds.as_mut().expect(HELD);
        let (set, symbols) = match Cache::from_env()?.rebuild(&builds.assembly) {
            Ok((set, symbols)) => (Arc::new(set), symbols.into()),
            Err(error) => return Ok(Conclusion::of(&early_ruling(&error.into()))),
        };
        let (lab, id) = (self.lab(), self.register(&self.judge.for_command(Vec::new(), None)));
        let (build, mut earlier) = (Build { symbols, _set: Some(set.clone()) }, None);
        let reloaded = lab.reload(&set.updates, &set.loaded, || earlier = Some(builds.switch_to(build)));
        let conclusion =
            self.rule(&lab, id, reloaded.as_ref().err().map(|it| Failure::of(it, Verdict::Bad)), Duration::MAX);
        drop(earlier);
        let summary = reloaded.ok().map(|names| match Vec::from_iter(names).join(", ") {
            names if names.is_empty() => "qibemu: no module has changed".into(),
            names => format!("qibemu: replaced {names}"),
        });
        let before = String::from_iter(set.messages.iter().chain(&summary).map(|text| printable_lines(text) + "\n"));
        Ok(Conclusion { text: before + &conclusion.text, ..conclusion })
    }

    fn save(&self, name: &Name) -> anyhow::Result<Conclusion> {
        let (mut checkpoints, mut builds) = (self.checkpoints.lock(), self.builds.lock());
        let lab = self.lab();
        anyhow::ensure!(!lab.nodes().is_empty(), "the lab has had no guests since a restore failed");
        let saved = checkpoints.as_mut().expect(HELD).save(name, |folder| Ok(lab.save(folder)?));
        let Err(error) = saved else {
            builds.as_mut().expect(HELD).save(name);
            return Ok(Conclusion::new(Verdict::Passed));
        };
        let verdict = error.downcast_ref().map_or(Verdict::RigBroken, |error| Failure::of(error, Verdict::Bad).verdict);
        Ok(Conclusion::new(verdict).and(&format!("the checkpoint {name} was not saved: {error:#}")))
    }

    fn restore(&self, name: &Name) -> anyhow::Result<Conclusion> {
        let (checkpoints, mut builds) = (self.checkpoints.lock(), self.builds.lock());
        let folder = checkpoints.as_ref().expect(HELD).find(name)?;
        self.lab().check_can_restore(&folder).with_context(|| format!("the checkpoint {name} was not restored"))?;
        let mut lab = self.lab.write();
        let lab = lab.as_mut().expect(HELD);
        self.abandon_all();
        lab.stop_guests()?;
        // What no command has been judged on is undone too, so it is told and counts for nothing.
        let undone = self.judge.for_command(Vec::new(), None);
        self.judge.pass_on([&undone]);
        let mut conclusion = Conclusion::new(Verdict::Passed);
        for reason in undone.reasons() {
            self.has_failed.store(true, Ordering::Relaxed);
            conclusion = conclusion.and(&format!("before the restore: {reason}"));
        }
        builds.as_mut().expect(HELD).restore(name);
        Ok(match lab.restore(&folder) {
            Ok(()) => conclusion,
            Err(error) => {
                let failed = Conclusion { verdict: Verdict::RigBroken, ..conclusion };
                failed.and(&format!("the checkpoint {name} was not restored: {error}"))
            }
        })
    }
}

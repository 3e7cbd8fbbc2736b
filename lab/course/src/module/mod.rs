//! Lessons 10 to 15: a kernel module. `exam.sh` tries its `goals` in the guest, the kit's `strict.c` watches its calls,
//! and the kernel's log and the chip have their say too.

mod goals;

use std::path::Path;
use std::time::Duration;

use qibemu_lab::{Failure, Module, Scratch, Verdict, tail};
use qibemu_regs::Reg;
use qibemu_regs::layout::Revision;
use qibemu_symbols::{SymbolFile, Symbols};

use crate::bench::{self, Bench};
use crate::classroom::write_all;
use crate::{Classroom, Error, Files, Folder, Goal, Lesson, Report};

pub const MODULE: &str = "own7322";
const EXAM: &str = "/tmp/exam.sh";
const GOAL_TIMEOUT: Duration = Duration::from_secs(60);
/// Freed memory is spoilt. Any report ends the guest at once, since a driver often hangs after one.
const KERNEL_ARGS: &str = "slub_debug=FP panic_on_warn=1 softlockup_panic=1 hung_task_panic=1 \
    sysctl.kernel.panic_on_rcu_stall=1 sysctl.kernel.hung_task_timeout_secs=20";
/// What `exam.sh` exits with if a goal is not met.
const NOT_MET: i32 = 1;

/// All that Kbuild needs.
pub(crate) fn sources(lesson: Lesson, mut files: Files) -> Files {
    let objects = Vec::from_iter(files.iter().filter_map(|(name, _)| Some(format!("{}.o", name.strip_suffix(".c")?))));
    // A starting file declares what its missing parts will use. An error is shown where it is, not in the kit's macros.
    let mut kbuild = format!(
        "obj-m := {MODULE}.o\n{MODULE}-y := {}\nccflags-y := -DLESSON={} -Wno-unused-function -Wno-unused-variable\n\
         ccflags-y += -ftrack-macro-expansion=0\n\
         CFLAGS_13-locking.o := -DKEEPS_QUERIES\n",
        objects.join(" "),
        lesson.number
    );
    if lesson.needs_manager() {
        let Module { name, files: own } = Module::PORT_CACHE;
        files.extend(own.iter().filter(|(file, _)| *file != "Kbuild").map(|&(file, text)| (file.into(), text.into())));
        kbuild += &format!("obj-m += {name}.o\n");
    }
    files.push(("Kbuild".into(), kbuild.into()));
    files
}

pub(crate) fn check(
    classroom: &mut Classroom,
    lesson: Lesson,
    files: Files,
    folder: &Folder,
    report: &mut Report,
) -> Result<(), Error> {
    let build = Scratch::new()?;
    write_all(&sources(lesson, files), build.path())?;
    let (is_built, messages) = classroom.cache.compile_modules(classroom.kernel, build.path())?;
    report.output = messages;
    if !is_built {
        report.problem = Some("it does not compile".into());
        return Ok(());
    }

    classroom.spare = None;
    let guest = bench::guest(classroom.cache.parts(classroom.kernel)?, 2, KERNEL_ARGS);
    let mut bench = classroom.start_bench(classroom.hardware(lesson), guest)?;
    install(&bench, lesson, build.path())?;
    bench.start_recording()?;
    let failure = try_goals(&bench, lesson, report)?;
    bench.lab.finish();
    let (ruling, seen) = (bench.judge.rule(failure), bench.observe(lesson)?);
    bench.keep_recordings(lesson, folder);

    report.mistakes = seen.mistakes();
    if !seen.logged.is_empty() {
        report.output += &(tail(&Vec::from(seen.logged).join("\n")) + "\n");
    }
    if let Some(text) = ruling.counted.iter().find(|text| text.contains("+0x")) {
        report.problem = Some(describe_crash(text, &build.path().join(format!("{MODULE}.ko")), &mut report.output));
    } else if ruling.verdict == Verdict::RigBroken {
        return Err(Error::Rig(ruling.reasons.join("\n")));
    } else if ruling.verdict != Verdict::Passed && report.mistakes.is_empty() {
        report.problem = ruling.reasons.first().and_then(|reason| reason.lines().next()).map(String::from);
    }
    if report.problem.is_some() || !report.mistakes.is_empty() {
        report.withhold_hint();
    }
    Ok(())
}

fn install(bench: &Bench, lesson: Lesson, build: &Path) -> Result<(), Error> {
    for name in [MODULE].into_iter().chain(lesson.needs_manager().then_some(Module::PORT_CACHE.name)) {
        let path = build.join(format!("{name}.ko"));
        bench.node().put(&format!("/tmp/{name}.ko"), &std::fs::read(&path).map_err(Error::at(&path))?, 0o644)?;
    }
    let revision = bench.server().request(|client| client.read("node1", &[Reg::Revision.info().name]))?;
    let (board, guid) = (Revision(revision.registers[0].value.0).board(), &bench.server().status()?.nodes[0].guid);
    let exam = format!("board={board} guid={guid}\n{}", include_str!("exam.sh"));
    bench.node().put(EXAM, exam.as_bytes(), 0o644)?;
    Ok(bench.node().check("modprobe ib_core", bench::TIMEOUT).map(drop)?)
}

/// Stops at the first that is not met, since each builds on those before. Returns the guest's failure, if it has one.
fn try_goals(bench: &Bench, lesson: Lesson, report: &mut Report) -> Result<Option<Failure>, Error> {
    let mut failure = None;
    for &(goal, command) in goals::of(lesson) {
        if !report.is_well_so_far() {
            report.goals.push(Goal::untried(goal));
            continue;
        }
        report.goals.push(match bench.node().run(&format!(". {EXAM}; try {command}"), GOAL_TIMEOUT) {
            Ok(ended) if ended.success() || ended.code == NOT_MET => {
                Goal::new(goal, ended.success(), ended.stdout.trim())
            }
            Ok(ended) => return Err(Error::Rig(format!("cannot try the goal {goal:?}:\n{}", tail(&ended.stderr)))),
            Err(error) => {
                failure = Some(Failure::of(&error, Verdict::Bad));
                Goal::new(goal, false, "The guest has failed.")
            }
        });
    }
    Ok(failure)
}

/// A report's first line, and the learner's innermost line on its stack. The module's frames are added to `output`.
fn describe_crash(report: &str, module: &Path, output: &mut String) -> String {
    let symbols = Symbols { modules: [(MODULE.into(), SymbolFile::new(module))].into(), ..Symbols::default() };
    let lines = symbols.annotate(&Vec::from_iter(report.lines().map(String::from)));
    let is_own = |line: &&String| line.contains(&format!("[{MODULE}")) || line.trim_start().starts_with("inlined at ");
    let frames = Vec::from_iter(lines.iter().filter(is_own).map(String::as_str));
    let is_learners = |word: &&str| word.split_once(".c:").is_some_and(|(stem, _)| stem.parse::<Lesson>().is_ok());
    let place = frames.iter().flat_map(|frame| frame.split([' ', '/'])).find(is_learners);
    output.extend(frames.iter().map(|frame| format!("{frame}\n")));
    let headline = report.lines().next().unwrap_or_default();
    format!("the kernel reported \"{headline:.200}\"{}", place.map(|place| format!(" at {place}")).unwrap_or_default())
}

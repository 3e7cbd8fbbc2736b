//! Lessons 1 to 9: a program that drives the chip through vfio-pci. It is judged by what the chip sees of it, first on
//! the learner's own board (`goals`), and then where a program that only seems right goes wrong (`trials`).

mod goals;
mod trials;

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use qibemu_lab::{Guest, Input, Invocation, Parts, poll, tail};

use self::trials::{Ordeal, Trial};
use crate::bench::{self, Bench, Hardware, TIMEOUT};
use crate::observed::Observed;
use crate::{Classroom, Error, Files, Folder, Goal, Lesson, Report};

pub(crate) const DEBUGGER: &str = "gdb";
const HOME: &str = "/tmp/course";
const PROGRAM_SECONDS: &str = "30";
/// What `timeout` exits with.
const TIMED_OUT: i32 = 124;
const SEGMENTATION_FAULT: i32 = 128 + 11;
/// Far longer than a program takes to fill its ring.
const STALL: Duration = Duration::from_millis(500);

/// One run of a program.
struct Run {
    problem: Option<String>,
    printed: String,
    seen: Observed,
}

fn compile(
    classroom: &Classroom,
    lesson: Lesson,
    files: &Files,
    level: &str,
) -> Result<(Option<Vec<u8>>, String), Error> {
    // A starting file declares what its missing parts will use. Drivers read one piece of memory as many types.
    let options =
        [level, "-Wall", "-Wno-unused", "-fno-strict-aliasing", &format!("-DLESSON=lesson_{}", lesson.number)];
    // With these, the addresses on a stack are those of the file, and gdb knows the registers' names.
    let for_lines = ["-g3", "-no-pie", "-static-libgcc"];
    Ok(classroom.cache.compile(files, &[&options[..], &for_lines].concat())?)
}

fn guest(parts: Parts) -> Guest {
    // `noxsave` turns AVX off, as it is under TCG. `memcpy` would use it on the BAR, where KVM cannot emulate it.
    bench::guest(parts, 1, "vfio_iommu_type1.allow_unsafe_interrupts=1 noxsave")
}

fn install(bench: &Bench, program: &[u8]) -> Result<(), Error> {
    bench.node().put(&format!("{HOME}/driver"), program, 0o755)?;
    Ok(bench.node().check("modprobe -a vfio-pci vfio_iommu_type1", TIMEOUT).map(drop)?)
}

pub(crate) fn check(
    classroom: &mut Classroom,
    lesson: Lesson,
    files: &Files,
    folder: &Folder,
    report: &mut Report,
) -> Result<(), Error> {
    let (program, messages) = compile(classroom, lesson, files, "-O1")?;
    report.output = messages;
    let Some(program) = program else {
        report.problem = Some("it does not compile".into());
        return Ok(());
    };
    let own = classroom.hardware(lesson);
    let Run { problem, printed, seen } = run(classroom, lesson, &program, own, Ordeal::None)?;
    classroom.spare.iter().for_each(|bench| bench.keep_recordings(lesson, folder));
    (report.goals, report.mistakes) = (goals::of(lesson, own.board, &seen), seen.mistakes());
    if seen.has_broken_a_rule {
        report.withhold_hint();
    }
    report.problem = problem;
    report.output += &printed;

    for Trial { goal, hardware, ordeal, complaint } in trials::of(lesson, own) {
        if !report.is_well_so_far() {
            report.goals.push(Goal::untried(goal));
            continue;
        }
        let hint = complaint(lesson, hardware, &run(classroom, lesson, &program, hardware, ordeal)?);
        classroom.spare.iter().filter(|_| hint.is_some()).for_each(|bench| bench.keep_recordings(lesson, folder));
        report.goals.push(Goal::new(goal, hint.is_none(), hint.unwrap_or_default()));
    }
    Ok(())
}

/// Leaves its bench as the classroom's spare one.
fn run(
    classroom: &mut Classroom,
    lesson: Lesson,
    program: &[u8],
    hardware: Hardware,
    ordeal: Ordeal,
) -> Result<Run, Error> {
    let spare = classroom.spare.take().filter(|it| it.hardware == hardware && it.node().check_alive().is_ok());
    let start = || classroom.start_bench(hardware, guest(classroom.cache.parts(classroom.kernel)?));
    let bench = spare.map_or_else(start, Ok)?;
    install(&bench, program)?;
    bench.start_recording()?;
    let (problem, printed) = match execute(&bench, program, ordeal) {
        Err(qibemu_lab::Error::Guest { what, .. }) => (Some(format!("the guest {what}")), String::new()),
        other => other?,
    };
    bench.stop_recording()?;
    let seen = bench.observe(lesson)?;
    classroom.spare = Some(bench);
    Ok(Run { problem, printed, seen })
}

/// Returns what went wrong with the program, if anything did, and what it printed.
fn execute(bench: &Bench, program: &[u8], ordeal: Ordeal) -> qibemu_lab::Result<(Option<String>, String)> {
    let (node, server) = (bench.node(), bench.server());
    if let Some(fault) = ordeal.fault() {
        server.ctl(&Vec::from_iter(["fault", "add"].into_iter().chain(fault.split(' ')).chain(["--node", "node1"])))?;
    }
    let clear = || ordeal.fault().map_or(Ok(()), |_| server.ctl(&["fault", "clear"]).map(drop));
    let patience = if ordeal == Ordeal::LostInterrupt { "PATIENCE_MS=500" } else { "" };
    let job =
        node.spawn(&format!("cd {HOME}; : >stack; {patience} exec timeout -k 1 {PROGRAM_SECONDS} ./driver 2>&1"))?;
    if ordeal == Ordeal::StalledEngine {
        let tail =
            || server.request(|client| client.read("node1", &["SendDmaTail_0"])).map(|it| it.registers[0].value.0);
        poll(TIMEOUT, Duration::from_millis(10), || (!job.is_running() || !matches!(tail(), Ok(0))).then_some(()));
        thread::sleep(STALL);
        clear()?;
    }
    let ended = job.wait(TIMEOUT)?;
    clear()?;
    let problem = match ended.code {
        0 => None,
        TIMED_OUT => Some(format!("the program did not end within {PROGRAM_SECONDS} s, and was stopped")),
        SEGMENTATION_FAULT => Some("the program crashed with a segmentation fault".into()),
        code @ 129.. => Some(format!("the program crashed with signal {}", code - 128)),
        code => Some(format!("the program exited with {code}")),
    };
    let stack = || node.run(&format!("head -c 4096 {HOME}/stack"), TIMEOUT).map(|it| it.stdout).unwrap_or_default();
    let problem = problem.map(|problem| problem + &learners_place(program, &stack()).unwrap_or_default());
    Ok((problem, if ended.stdout.is_empty() { ended.stdout } else { tail(&ended.stdout) }))
}

/// The innermost line of the learner's own, from the addresses that the kit has written at a signal.
fn learners_place(program: &[u8], stack: &str) -> Option<String> {
    let addresses = Vec::from_iter(stack.lines().filter_map(|line| u64::from_str_radix(line, 16).ok()));
    qibemu_symbols::places_in(program, &addresses).into_iter().find_map(|place| {
        let file = place.file.rsplit('/').next().filter(|name| name.parse::<Lesson>().is_ok())?;
        Some(format!(" at {file}:{}, in {}()", place.line, place.function))
    })
}

pub(crate) fn debug(classroom: &Classroom, lesson: Lesson, files: &Files) -> Result<(), Error> {
    let (program, messages) = compile(classroom, lesson, files, "-O0")?;
    let program = program.ok_or_else(|| Error::Refused(format!("it does not compile:\n{messages}")))?;
    let root_image = classroom.cache.root_image(&[DEBUGGER.into()])?;
    let parts = Parts { root_image, ..classroom.cache.parts(classroom.kernel)? };
    let bench = classroom.start_bench(classroom.hardware(lesson), guest(parts))?;
    install(&bench, &program)?;
    files.iter().try_for_each(|(name, bytes)| bench.node().put(&format!("{HOME}/{name}"), bytes, 0o644))?;

    // Time at a breakpoint must not count as a wait in vain.
    let script = format!(
        "cd {HOME}; PATIENCE_MS=86400000 exec {DEBUGGER} -q -iex 'set debuginfod enabled off' -ex 'break lesson_{}' -ex run driver",
        lesson.number
    );
    let words = ["sh", "-c", &script].map(Into::into).into();
    let invocation = Invocation { has_terminal: io::stdin().is_terminal(), ..Invocation::new(0, words, None) };
    bench.lab.run_command(&invocation, &Input::default()).map(drop).map_err(|failure| Error::Rig(failure.reason))
}

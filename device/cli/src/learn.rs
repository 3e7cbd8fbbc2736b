//! `qibemu learn`: the course, and the broken boards.

mod boards;

use std::env;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Parser;
use qibemu_course::{Classroom, Folder, LESSONS, Lesson, MODULE, Report, Track};
use qibemu_lab::{DebianKernel, Scratch, StdWriter, Verdict, tell};
use qibemu_trace::format::printable;

use crate::{run, table};

const USUAL_FOLDER: &str = "qibemu-course";

/// Learn to bring up hardware: write a driver of your own, and diagnose broken boards
#[derive(clap::Subcommand)]
pub enum Command {
    /// Name the lessons
    List(Place),
    /// Put a lesson's page and starting file in your folder, with the solutions of earlier lessons that it lacks
    Start {
        /// Its number or its name
        lesson: Lesson,
        /// Take the solutions of all earlier lessons. Your own files for them are renamed
        #[arg(long)]
        from_solutions: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Compile your driver, run it on the chip, and say what is still missing
    #[command(
        after_help = "It exits with 0 if the lessons pass, with 1 if not, and with 200 if they could not be judged."
    )]
    Check {
        /// Its number or its name [default: the last in your folder]
        lesson: Option<Lesson>,
        /// Every lesson in your folder
        #[arg(long, conflicts_with = "lesson")]
        all: bool,
        /// Print JSON, for grading
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        room: Room,
        #[command(flatten)]
        place: Place,
    },
    /// Print a lesson's reference solution
    Solution {
        /// Its number or its name
        lesson: Lesson,
    },
    /// Run your driver under gdb
    Debug {
        /// Its number or its name [default: the last in your folder]
        lesson: Option<Lesson>,
        #[command(flatten)]
        room: Room,
        #[command(flatten)]
        place: Place,
    },
    #[command(flatten)]
    Boards(boards::Command),
}

#[derive(clap::Args)]
pub struct Room {
    /// Your number in the class. It chooses your board and its GUIDs, and so your answers
    #[arg(long, value_name = "N", env = "QIBEMU_SEED", default_value_t = 0)]
    seed: u64,
    /// Boot the guest, even where a saved one could be restored
    #[arg(long)]
    cold: bool,
    /// Debian's kernel for the guest: 6.12, latest or debian:VERSION
    #[arg(long, value_name = "NAME", default_value = "6.12")]
    kernel: DebianKernel,
}

impl Room {
    fn classroom(&self) -> anyhow::Result<Classroom> {
        Ok(Classroom::new(env::current_exe().context("cannot find this program")?, self.seed, self.kernel, !self.cold)?)
    }
}

#[derive(clap::Args)]
pub struct Place {
    /// Your folder [default: this one if it is a course's, else qibemu-course]
    #[arg(long, value_name = "FOLDER")]
    folder: Option<PathBuf>,
}

impl Place {
    fn folder(self) -> Folder {
        Folder(self.folder.unwrap_or_else(|| if Folder(".".into()).is_a_course() { "." } else { USUAL_FOLDER }.into()))
    }
}

pub fn run(command: Command) -> anyhow::Result<Verdict> {
    let (text, passed) = match command {
        Command::List(place) => (list(&place.folder()), true),
        Command::Start { lesson, from_solutions, place } => (start(lesson, from_solutions, &place.folder())?, true),
        Command::Check { lesson, all, json, room, place } => check(lesson, all, json, &room, &place.folder())?,
        Command::Solution { lesson } => (lesson.solution(), true),
        Command::Debug { lesson, room, place } => return debug(lesson, &room, &place.folder()),
        Command::Boards(command) => boards::run(command)?,
    };
    // A reader that has left does not change the verdict, and `main` reports any other loss.
    writeln!(StdWriter::Stdout, "{}", text.trim_end()).ok();
    Ok(if passed { Verdict::Passed } else { Verdict::Bad })
}

fn list(folder: &Folder) -> String {
    let row = |lesson: &Lesson| {
        let source = Some(folder.source(*lesson)).filter(|path| path.exists());
        let yours = source.map_or(String::new(), |path| path.display().to_string());
        vec![lesson.number.to_string(), lesson.name.into(), lesson.title().into(), yours]
    };
    table::plain(&["LESSON", "NAME", "TITLE", "YOUR FILE"], LESSONS.iter().map(row))
}

fn start(lesson: Lesson, from_solutions: bool, folder: &Folder) -> anyhow::Result<String> {
    let mut lines = folder.start(lesson, from_solutions)?;
    let [page, source] = ["md", "c"].map(|ending| folder.0.join(lesson.file(ending)).display().to_string());
    let is_found = [".", USUAL_FOLDER].iter().any(|usual| folder.0 == Path::new(usual));
    let place = if is_found { "" } else { " in that folder" };
    lines.push(format!(
        "Read {page}, and fill in each TODO in {source}. Then run `qibemu learn check {}`{place}.",
        lesson.number
    ));
    Ok(lines.join("\n"))
}

/// The one that is named, or else all that the folder has.
fn chosen(lesson: Option<Lesson>, folder: &Folder) -> anyhow::Result<Vec<Lesson>> {
    let lessons = lesson.map_or_else(|| folder.started(), |lesson| vec![lesson]);
    anyhow::ensure!(!lessons.is_empty(), "no lesson is in {:?}; begin with `qibemu learn start 1`", folder.0);
    Ok(lessons)
}

/// gdb runs beside a program in the guest. For a module it runs on the host, as with `qibemu shell --gdb`.
fn debug(lesson: Option<Lesson>, room: &Room, folder: &Folder) -> anyhow::Result<Verdict> {
    #[derive(Parser)]
    struct Shell {
        #[command(flatten)]
        args: run::ShellArgs,
    }

    let (lesson, classroom) = (*chosen(lesson, folder)?.last().expect("there is one"), room.classroom()?);
    if lesson.track() == Track::Program {
        return Ok(classroom.debug_program(lesson, folder).map(|()| Verdict::Passed)?);
    }
    let source = Scratch::new()?;
    let options = classroom.stage_module(lesson, folder, source.path())?;
    let words = ["shell", "--gdb"].into_iter().chain(options.iter().map(String::as_str)).chain(["--module"]);
    let Shell { args } = Shell::try_parse_from(words.map(OsStr::new).chain([source.path().as_os_str()]))?;
    tell!("qibemu: start gdb in a second terminal, set a breakpoint such as `break probe`, and `continue`");
    tell!("qibemu: here, `modprobe {MODULE}` then loads your driver, and `exit` ends all");
    run::shell(args)
}

fn check(
    lesson: Option<Lesson>,
    all: bool,
    json: bool,
    room: &Room,
    folder: &Folder,
) -> anyhow::Result<(String, bool)> {
    let mut lessons = chosen(lesson, folder)?;
    if !all {
        lessons.drain(..lessons.len() - 1);
    }
    let mut classroom = room.classroom()?;
    let mut reports = Vec::new();
    for lesson in lessons {
        if !json {
            writeln!(StdWriter::Stdout, "Lesson {}: {}", lesson.number, lesson.title()).ok();
        }
        let report = classroom.check(lesson, folder)?;
        if !json {
            write!(StdWriter::Stdout, "{}", describe(&report)).ok();
        }
        reports.push(report);
    }
    let passed = reports.iter().all(|report| report.passed);
    let text = match reports.last() {
        _ if json => serde_json::to_string_pretty(
            &serde_json::json!({ "seed": room.seed, "passed": passed, "lessons": reports }),
        )?,
        Some(last) if passed && last.lesson < LESSONS.len() => {
            format!("Passed. Next: qibemu learn start {}", last.lesson + 1)
        }
        _ if passed => "Passed. Your own driver has an Active port under the InfiniBand core.".into(),
        _ => "Not yet.".into(),
    };
    Ok((text, passed))
}

/// Only the first goal that is missing gets its hint, since the rest follow from it.
fn describe(Report { goals, mistakes, problem, output, .. }: &Report) -> String {
    let mut lines: Vec<_> =
        output.lines().map(|line| format!("  | {}", printable(&line.replace('\t', "    ")))).collect();
    lines.extend(problem.iter().map(|problem| format!("  problem  {problem}")));
    lines.extend(mistakes.iter().map(|mistake| format!("  mistake  {mistake}")));
    let first_missing = goals.iter().position(|goal| !goal.met && goal.was_tried);
    for (index, goal) in goals.iter().enumerate() {
        let word = match (goal.met, goal.was_tried) {
            (true, _) => "ok",
            (false, true) => "missing",
            (false, false) => "untried",
        };
        lines.push(format!("  {word:7}  {}", goal.goal));
        lines.extend(goal.hint.iter().filter(|_| first_missing == Some(index)).map(|hint| format!("{:13}{hint}", "")));
    }
    lines.join("\n") + "\n"
}

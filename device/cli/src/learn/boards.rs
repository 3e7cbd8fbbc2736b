//! The broken boards: for practice, and for a teacher to hand out and grade.

use std::path::{Path, PathBuf};

use qibemu_course::{Answer, Grade, Key, Mark};
use qibemu_lab::tell;
use qibemu_server::{BoardCode, Defect, blind_defect, defect_named};
use qibemu_trace::format::printable;
use strum::VariantArray;

use crate::table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Name the defects that `--broken` can give a board
    Boards,
    /// For practice: say whether a defect is the one that `--broken blind` gave with this seed
    Diagnose {
        /// What you found
        #[arg(value_parser = defect_named)]
        defect: Defect,
        /// The seed that the board was made with
        #[arg(long, value_name = "N")]
        seed: u64,
    },
    /// Draw a broken board for each learner, and print their codes for `--broken`
    HandOut {
        /// The learners' names or numbers
        #[arg(required = true, value_delimiter = ',', value_parser = learner)]
        learners: Vec<String>,
        /// A new file for the right answers. Keep it from the learners
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
    },
    /// Print your answer for a board that was handed out, for you to hand in. It does not say whether that is right
    Answer {
        /// The board's code
        board: BoardCode,
        /// What you found
        #[arg(value_parser = defect_named)]
        defect: Defect,
        /// A text that says what you saw, and why only this defect fits
        #[arg(long, value_name = "FILE")]
        evidence: PathBuf,
    },
    /// Compare the learners' answers with the key, and show their evidence
    #[command(after_help = "It exits with 0 if every learner is right, with 1 if not, and with 200 if it has no key.")]
    Grade {
        /// The files that were handed in
        answers: Vec<PathBuf>,
        /// The file that `learn hand-out` has written
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

fn learner(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("a learner needs a name")
}

/// Returns what to print, and whether all is well.
pub fn run(command: Command) -> anyhow::Result<(String, bool)> {
    Ok(match command {
        Command::Boards => (Defect::VARIANTS.iter().map(|defect| format!("{defect}\n")).collect(), true),
        Command::Diagnose { defect, seed } if defect == blind_defect(seed) => ("Right.".into(), true),
        Command::Diagnose { defect, .. } => (format!("That board does not have {defect}."), false),
        Command::HandOut { learners, key } => (hand_out(learners, &key)?, true),
        Command::Answer { board, defect, evidence } => {
            (serde_json::to_string_pretty(&Answer::new(board.to_string(), defect, &evidence)?)?, true)
        }
        Command::Grade { answers, key, json } => grade(&Key::read(&key)?, &answers, json)?,
    })
}

fn hand_out(learners: Vec<String>, key: &Path) -> anyhow::Result<String> {
    let boards = Vec::from_iter(learners.into_iter().map(|learner| (learner, BoardCode(fastrand::u64(..)))));
    Key::create(key, boards.iter().map(|(learner, code)| (learner.clone(), code.to_string(), code.defect())))?;
    Ok(table::plain(
        &["LEARNER", "BOARD"],
        boards.iter().map(|(learner, code)| vec![printable(learner), code.to_string()]),
    ))
}

/// One learner's bad file must not keep the others from their marks.
fn grade(key: &Key, files: &[PathBuf], json: bool) -> anyhow::Result<(String, bool)> {
    let mut answers = Vec::new();
    for path in files {
        match Answer::read(path) {
            Ok(answer) if key.has(&answer) => answers.push(answer),
            Ok(_) => tell!("qibemu: {path:?} is left out, since its board is not in this key"),
            Err(error) => tell!("qibemu: {}", printable(&error.to_string())),
        }
    }
    let grades = key.grade(&answers);
    let text = if json { serde_json::to_string_pretty(&grades)? } else { grades.iter().map(describe).collect() };
    Ok((text, grades.iter().all(|grade| grade.mark == Mark::Right)))
}

fn describe(Grade { learner, defect, mark, answers, .. }: &Grade) -> String {
    let mut lines = vec![format!("{learner}: {mark}; the board has {defect}")];
    for Answer { defect, evidence, file, .. } in answers {
        lines.push(format!("  {} says {defect}", file.as_deref().unwrap_or_default()));
        lines.extend(evidence.lines().map(|line| format!("  | {}", line.replace('\t', "    "))));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

//! Further runs of a program that has met its goals, on hardware that a sound program takes in its stride.

use qibemu_chip::Defect;

use super::{Run, goals};
use crate::Lesson;
use crate::bench::Hardware;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ordeal {
    None,
    LostInterrupt,
    SlowLink,
    /// For a while after the first doorbell.
    StalledEngine,
}

impl Ordeal {
    /// The words for `ctl fault add`.
    pub fn fault(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::LostInterrupt => Some("lost-interrupt"),
            Self::SlowLink => Some("lower-speed --speed ddr"),
            Self::StalledEngine => Some("sdma-stall"),
        }
    }
}

pub(super) struct Trial {
    pub goal: &'static str,
    pub hardware: Hardware,
    pub ordeal: Ordeal,
    /// The hint, if the run has gone wrong.
    pub complaint: fn(Lesson, Hardware, &Run) -> Option<String>,
}

pub(super) fn of(lesson: Lesson, own: Hardware) -> Vec<Trial> {
    let trial = |goal, hardware, ordeal, complaint| Trial { goal, hardware, ordeal, complaint };
    let other_board = trial("It works on another board too", own.other(), Ordeal::None, on_another_board);
    let stuck = Hardware { defect: Some(Defect::StuckDataBit), ..own };
    match lesson.number {
        2 => vec![other_board, trial("It notices a data line that is stuck", stuck, Ordeal::None, with_a_stuck_bit)],
        3 | 9 => vec![other_board],
        4 => vec![trial("It notices a message that is lost", own, Ordeal::LostInterrupt, with_no_message)],
        5 => vec![trial("It gets the best of a slower link", own, Ordeal::SlowLink, on_a_slow_link)],
        8 => vec![trial("It waits while the ring is full", own, Ordeal::StalledEngine, with_a_full_ring)],
        _ => Vec::new(),
    }
}

/// What would be said first of this run, if it were the lesson's own.
fn first_flaw(lesson: Lesson, hardware: Hardware, Run { problem, seen, .. }: &Run) -> Option<String> {
    let flaw = seen.mistakes().into_iter().next().or(problem.clone()).map(|flaw| format!("There, {flaw}."));
    flaw.or_else(|| goals::of(lesson, hardware.board, seen).into_iter().find_map(|goal| goal.hint))
}

fn on_another_board(lesson: Lesson, hardware: Hardware, run: &Run) -> Option<String> {
    let flaw = first_flaw(lesson, hardware, run)?;
    Some(format!("That board has other GUIDs, and {} port(s). {flaw}", hardware.board.ports().len()))
}

fn with_a_stuck_bit(_: Lesson, _: Hardware, run: &Run) -> Option<String> {
    let hint =
        "One bit of every write was 1, and test_scratch() returned 0. Compare all that you read with what you wrote.";
    run.problem.is_none().then(|| hint.into())
}

fn with_no_message(_: Lesson, _: Hardware, run: &Run) -> Option<String> {
    let count = run.seen.answer().filter(|&count| count != 0)?;
    Some(format!("No message left the chip, but you reported {count}. Only read_interrupts() knows what has come."))
}

fn on_a_slow_link(_: Lesson, _: Hardware, Run { seen, .. }: &Run) -> Option<String> {
    match (seen.rate.as_deref(), seen.answer()) {
        (Some("4X DDR"), Some(20)) => None,
        (Some("4X DDR"), _) => {
            Some("The link trained at 4X DDR, but you reported another rate. IBCStatusA_0 has it.".into())
        }
        _ => {
            Some("The far end could do no more than DDR, and the link did not train at that. Offer every speed.".into())
        }
    }
}

fn with_a_full_ring(lesson: Lesson, hardware: Hardware, run: &Run) -> Option<String> {
    let hint = "The engine paused for a while, and packets were lost. Wait for room before you write a descriptor, and keep one spare.";
    first_flaw(lesson, hardware, run).map(|_| hint.into())
}

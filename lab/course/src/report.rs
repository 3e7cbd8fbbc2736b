//! How a lesson went. Its JSON is a stable interface.

use serde::Serialize;

use crate::Lesson;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub lesson: usize,
    pub name: &'static str,
    /// Whether every goal was met, with no mistake and no problem.
    pub passed: bool,
    /// Empty if the driver could not be built.
    pub goals: Vec<Goal>,
    /// The rules of the chip or of the kernel that the driver broke.
    pub mistakes: Vec<String>,
    /// Why the driver was not built, or did not end well.
    pub problem: Option<String>,
    /// The compiler's warnings, and the end of what the driver printed.
    pub output: String,
}

impl Report {
    pub(crate) fn of(Lesson { number, name, .. }: Lesson) -> Self {
        Self { lesson: number, name, ..Self::default() }
    }

    /// For when a mistake or a crash has named the cause, at which a goal's own hint could only guess.
    pub(crate) fn withhold_hint(&mut self) {
        let first = self.goals.iter_mut().find_map(|goal| goal.hint.as_mut());
        first.into_iter().for_each(|hint| *hint = "Mend what is named above first.".into());
    }

    pub(crate) fn is_well_so_far(&self) -> bool {
        self.problem.is_none() && self.mistakes.is_empty() && self.goals.iter().all(|goal| goal.met)
    }
}

/// One thing that the driver had to bring about.
#[derive(Debug, Serialize)]
pub struct Goal {
    pub goal: &'static str,
    pub met: bool,
    /// If it is not met, what the judge saw, or what to try. It never gives an answer away.
    pub hint: Option<String>,
    #[serde(skip)]
    pub was_tried: bool,
}

impl Goal {
    pub(crate) fn new(goal: &'static str, met: bool, hint: impl Into<String>) -> Self {
        Self { goal, met, hint: (!met).then(|| hint.into()), was_tried: true }
    }

    pub(crate) fn untried(goal: &'static str) -> Self {
        Self { was_tried: false, ..Self::new(goal, false, "This is tried once all else is well.") }
    }
}

//! The outcome of a run. The exit codes are those that `git bisect run` reads.

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Verdict {
    Passed,
    /// The kernel does not boot, or lacks something.
    Untestable,
    Bad,
    /// qibemu, QEMU, the host or the command line has failed, so nothing is known of the kernel.
    RigBroken,
}

impl Verdict {
    /// The exit code. That of a broken rig is above 128, which ends a bisect, and is that of no signal.
    pub fn code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Bad => 1,
            Self::Untestable => 125,
            Self::RigBroken => 200,
        }
    }
}

/// What went wrong in a run, before the judge has weighed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// The verdict that this failure alone would give.
    pub verdict: Verdict,
    pub reason: String,
}

impl Failure {
    /// `in_guest` is the verdict if the error arose in a guest: [`Verdict::Bad`] once the driver is being loaded.
    pub fn of(error: &Error, in_guest: Verdict) -> Self {
        let verdict = match error {
            Error::NoDriver { .. }
            | Error::NotCarried { .. }
            | Error::NotExtended { .. }
            | Error::NoCoverage
            | Error::NoIommu
            | Error::UnfitKernel { .. }
            | Error::MissingOptions { .. }
            | Error::ModuleBuild { .. } => Verdict::Untestable,
            // The kernel refuses its own modules, so its build is inconsistent.
            Error::CommandFailed { output, .. }
                if ["Exec format error", "Key was rejected"].iter().any(|it| output.contains(it)) =>
            {
                Verdict::Untestable
            }
            Error::Guest { .. }
            | Error::Timeout { .. }
            | Error::CommandFailed { .. }
            | Error::ProbeFailed { .. }
            | Error::NotUp { .. } => in_guest,
            _ => Verdict::RigBroken,
        };
        Self { verdict, reason: error.to_string() }
    }
}

#[derive(Clone, Debug)]
pub struct Ruling {
    pub verdict: Verdict,
    /// Each a paragraph.
    pub reasons: Vec<String>,
    /// Lines that the user should see whatever the verdict, such as one for each report that was let pass.
    pub notes: Vec<String>,
    /// The texts of the first reports and stray DMA that count, as patterns see them.
    pub counted: Box<[String]>,
    /// The same of those that were allowed.
    pub allowed: Box<[String]>,
}

impl Ruling {
    /// The ruling on a run of which nothing is known but how it ended.
    pub fn of(failure: Option<Failure>) -> Self {
        let verdict = failure.as_ref().map_or(Verdict::Passed, |failure| failure.verdict);
        let (reasons, (notes, counted, allowed)) = (Vec::from_iter(failure.map(|it| it.reason)), Default::default());
        Self { verdict, reasons, notes, counted, allowed }
    }

    /// Adds a reason, and keeps the worse verdict.
    pub fn add(&mut self, verdict: Verdict, reason: String) {
        self.verdict = self.verdict.max(verdict);
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    pub(crate) fn overrule(&mut self, reason: String) {
        self.verdict = Verdict::Untestable;
        self.reasons.push(reason);
    }
}

//! What a test allows the kernels and the servers to say, and the check that they have said nothing else.

use std::time::Duration;

use qibemu_lab::{Complaint, Failure, Verdict};
use regex::Regex;

use crate::{Outcome, Subnet, patience, wait_for};

/// For guests that may have hung.
const LAST_LOOK: Duration = Duration::from_secs(10);

/// What the running test allows.
#[derive(Default)]
pub(crate) struct Allowed {
    messages: Vec<Regex>,
    reports: Vec<Regex>,
}

/// The judge has these grounds, and the verdict is its to give.
#[derive(Debug, thiserror::Error)]
#[error("the logs are not clean:\n{}", .0.join("\n"))]
pub(crate) struct Unclean(Vec<String>);

impl Subnet {
    /// Until this test ends, a warning of a kernel's or of a server's that matches `pattern` is no complaint.
    pub fn allow_message(&mut self, pattern: &str) -> Outcome {
        self.allowed.messages.push(Regex::new(pattern)?);
        Ok(())
    }

    /// The same for a kernel's report, such as a WARN, whose whole text matches `pattern`.
    pub fn allow_report(&mut self, pattern: &str) -> Outcome {
        self.allowed.reports.push(Regex::new(pattern)?);
        Ok(())
    }

    /// Waits until a kernel or a server has, during this test, given a warning that matches. Allows it, and returns it.
    pub fn expect_message(&mut self, pattern: &str) -> Outcome<String> {
        self.allow_message(pattern)?;
        let wanted = Regex::new(pattern)?;
        wait_for(&format!("a message that matches {pattern:?}"), || {
            self.examine()?;
            Ok(self.rig().judge.find(&wanted))
        })
    }

    /// Fails if a server or a guest has ended, or has complained of what this test does not allow.
    pub fn check_health(&mut self) -> Outcome {
        self.examine()?;
        self.apply_allowances();
        let grounds = self.rig().judge.grounds();
        if grounds.is_empty() { Ok(()) } else { Err(Unclean(grounds).into()) }
    }

    /// Checks a last time, and withdraws what the test has allowed.
    pub(crate) fn end_test(&mut self) -> Outcome {
        self.check_health().map(|()| self.allowed = Allowed::default())
    }

    /// Lets the judge hear all that it can before the guests are stopped.
    pub(crate) fn take_last_look(&self) {
        let judge = &self.rig().judge;
        let blame = |error| judge.blame(Failure::of(&error, Verdict::Bad));
        self.on_each(|_, node| Ok(node.examine(LAST_LOOK).map_err(blame))).ok();
        self.servers().iter().for_each(|server| server.examine(judge, LAST_LOOK).unwrap_or_else(blame));
        self.apply_allowances();
    }

    fn examine(&self) -> Outcome {
        self.on_each(|_, node| node.examine(patience()))?;
        Ok(self.servers().iter().try_for_each(|server| server.examine(&self.rig().judge, patience()))?)
    }

    fn apply_allowances(&self) {
        let Allowed { messages, reports } = &self.allowed;
        let excused = Vec::from_iter(self.machines.iter().flat_map(|machine| machine.excused));
        self.rig().judge.allow(|complaint: &Complaint| {
            let patterns = if complaint.is_report() { reports } else { messages };
            patterns.iter().any(|pattern| pattern.is_match(&complaint.text))
                || excused.iter().any(|&end| complaint.text.ends_with(end))
        });
    }
}

//! The warnings that a test allows the kernels and the servers, and the check that there were no others.

use qibemu_lab::Finding;
use regex::Regex;

use super::{Allowed, Subnet};
use crate::{Outcome, step_timeout, wait_for};

/// The judge has findings. It gives the verdict, so this error only ends the test.
#[derive(Debug, thiserror::Error)]
#[error("the logs are not clean:\n{}", .0.join("\n"))]
pub(crate) struct LogsNotClean(Vec<String>);

impl Subnet {
    /// Until this test ends, a warning of a kernel's or of a server's that matches `pattern` is allowed.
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
            self.lab.collect_findings(step_timeout())?;
            Ok(self.env().judge.find(&wanted))
        })
    }

    /// Fails if a server or a guest has ended, or has logged what this test does not allow.
    pub fn check_health(&mut self) -> Outcome {
        self.lab.collect_findings(step_timeout())?;
        self.apply_allowances();
        let reasons = self.env().judge.reasons();
        if reasons.is_empty() { Ok(()) } else { Err(LogsNotClean(reasons).into()) }
    }

    /// Checks a last time, and withdraws what the test has allowed.
    pub(crate) fn end_test(&mut self) -> Outcome {
        self.check_health().map(|()| self.allowed = Allowed::default())
    }

    /// Drops the findings so far that the running test or a guest's settings allow.
    pub(super) fn apply_allowances(&self) {
        let Allowed { messages, reports } = &self.allowed;
        let excused = Vec::from_iter(self.machines.iter().flat_map(|machine| machine.excused));
        self.env().judge.allow(|finding: &Finding| {
            let patterns = if finding.is_report() { reports } else { messages };
            patterns.iter().any(|pattern| pattern.is_match(&finding.text))
                || excused.iter().any(|&end| finding.text.ends_with(end))
        });
    }
}

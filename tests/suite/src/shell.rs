//! Runs scripts in a guest, and waits for a condition.

use std::thread;
use std::time::{Duration, Instant};

use qibemu_lab::{Node, Output};

use crate::{Outcome, assert_contains, step_timeout};

/// The sysfs folder of a guest's first port.
pub const PORT: &str = "/sys/class/infiniband/qib0/ports/1";

/// Calls `look` until it finds something, and fails after [`step_timeout`], saying `what` never came.
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Outcome<Option<T>>) -> Outcome<T> {
    let start = Instant::now();
    while start.elapsed() < step_timeout() {
        if let Some(found) = look()? {
            return Ok(found);
        }
        thread::sleep(Duration::from_millis(100));
    }
    Err(format!("waited {:?} for {what}", step_timeout()).into())
}

/// Calls `look` until it gives `wanted`, and fails after [`step_timeout`] with what it gave last.
pub fn wait_for_value<T: PartialEq<W> + std::fmt::Debug, W: std::fmt::Debug>(
    what: &str,
    wanted: W,
    mut look: impl FnMut() -> Outcome<T>,
) -> Outcome {
    let mut last = None;
    let found = wait_for(&format!("{what} to be {wanted:?}"), || Ok((*last.insert(look()?) == wanted).then_some(())));
    found.map_err(|error| format!("{error}; the last value was {last:?}").into())
}

/// What tests ask of a guest. Each call has [`step_timeout`].
pub trait Shell {
    /// Runs a bash script that must exit with 0, and returns its standard output.
    fn sh(&self, script: &str) -> Outcome<String>;

    /// Runs a bash script that may fail.
    fn try_sh(&self, script: &str) -> Outcome<Output>;

    /// Runs a bash script until it exits with 0, and returns that run's standard output.
    fn until(&self, script: &str) -> Outcome<String>;

    /// As [`Self::sh`], and the output must hold `wanted`.
    fn assert_prints(&self, script: &str, wanted: &str) -> Outcome {
        self.sh(script).map(|output| assert_contains(&output, wanted))
    }

    /// A file's text, less the newline. A relative path starts at [`PORT`]: `lid`, `../2/state`, `../../node_guid`.
    fn sysfs(&self, path: &str) -> Outcome<String> {
        Ok(self.sh(&format!("cd {PORT} && cat {path}"))?.trim_end().into())
    }

    /// The same for a file that holds a decimal number.
    fn number(&self, path: &str) -> Outcome<u64> {
        Ok(self.sysfs(path)?.parse()?)
    }

    /// Waits until [`Self::sysfs`] gives `wanted`.
    fn await_sysfs(&self, path: &str, wanted: &str) -> Outcome {
        wait_for_value(path, wanted, || self.sysfs(path))
    }
}

impl Shell for Node {
    fn sh(&self, script: &str) -> Outcome<String> {
        Ok(self.check(script, step_timeout())?)
    }

    fn try_sh(&self, script: &str) -> Outcome<Output> {
        Ok(self.run(script, step_timeout())?)
    }

    fn until(&self, script: &str) -> Outcome<String> {
        Ok(self.wait_until(script, step_timeout())?)
    }
}

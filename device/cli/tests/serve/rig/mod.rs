//! What the tests stand on: a server process, a vfio-user client and a small driver.

pub mod client;
pub mod driver;
pub mod server;
pub mod stage;

use std::thread;
use std::time::{Duration, Instant};

/// Generous, for a loaded machine. No test that passes waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

//! The whole-system suite: the real driver in real QEMU. Internal to qibemu, with no stable interface.
//!
//! The tests of a [`Group`] share one boot, and any of them can run alone. After each, the guests' kernels must have
//! logged no warning, and the server must have counted no incident.
//!
//! A user's own test has a [`Header`], and a [`TapReader`] reads what it prints.
//!
//! # Adding a guest test
//!
//! 1. Choose the file in `src/groups/` whose guests suit the test. `stock.rs` has two plain guests on one switch.
//! 2. Write a function there. It must leave the subnet as it found it:
//!
//!    ```
//!    # use qibemu_suite::*;
//!    fn the_port_runs_at_qdr(subnet: &mut Subnet) -> Outcome {
//!        assert_contains(&subnet.node(1).sh("ibstat")?, "Rate: 40");
//!        Ok(())
//!    }
//!    ```
//! 3. Add its name to that file's [`tests!`], with a [`Tag`] if it is slow.
//! 4. Run it with `scripts/test --test system the_port_runs_at_qdr`.
//!
//! A test that needs other guests or another topology gets a new group with its own [`Layout`], which is listed in
//! `src/groups/mod.rs`. Tests of the `qibemu` command itself are in `device/cli/tests/system/`.

mod background;
mod env;
mod groups;
mod header;
mod layout;
mod machine;
mod opensm;
mod parse;
mod registry;
mod results;
mod runner;
mod shell;
mod subnet;
mod tap;

pub use background::BackgroundTraffic;
pub use env::{DEFAULT_STEP_TIMEOUT, OwnKernel, Skip, TestEnv, set_step_timeout, step_timeout};
pub use groups::groups;
pub use header::{Header, HeaderError, Key, Setting};
pub use layout::{Layout, Manager};
pub use machine::Machine;
pub use opensm::OpenSm;
pub use parse::field;
pub use qibemu_lab::Driver;
pub use registry::{Group, Tag, Test};
pub use results::{Directive, Finished, junit, ktap};
pub use runner::{Case, TestResult, cases, run};
pub use shell::{PORT, Shell, wait_for, wait_for_value};
pub use subnet::{Subnet, address};
pub use tap::{Printed, TapReader};

/// How a test ends, unless an assertion ends it first.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Asserts that some output holds a piece of text, and shows the output if not.
#[track_caller]
pub fn assert_contains(output: &str, wanted: &str) {
    assert!(output.contains(wanted), "expected {wanted:?} in:\n{output}");
}

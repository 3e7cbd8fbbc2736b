//! Runs the whole-system suite, and the files in qemu-configs/, against this build of the binary.

mod boards;
mod command;
mod course;
mod debian_host;
mod examples;
mod host;
mod kept_files;
mod kvm;
mod runs;
mod verdicts;
mod views;

use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::Arguments;
use qibemu_suite::{Case, Rig};

/// What a run with no filter leaves to `scripts/dev/test-long`, so that CI keeps to its time. Each is the start of a name.
/// They are not marked as long, since that would take them from `qibemu test` too.
const DEFERRED: &[&str] = &[
    "big::",
    "boards::",
    "cables::",
    "course::a_class_is_graded",
    "course::typical_mistakes",
    "device_faults::a_parity_error_is_fatal",
    "device_faults::a_slower_link",
    "examples::run-guest.sh",
    "lifecycle::",
    "misuse::",
    "port_state::",
    "runs::a_script",
    "runs::an_iommu",
    "runs::guests_have_no_network",
    "stock::a_new_qemu",
    "stock::ipathfs_follows",
    "stock::psm_",
    "stock::the_psm_",
    "views::",
    "wire::",
];

fn main() -> ExitCode {
    let log_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("system");
    let rig = Rig::new(env!("CARGO_BIN_EXE_qibemu"), log_dir);
    let mut groups = qibemu_suite::groups();
    groups.extend([runs::group(), verdicts::group(), kept_files::group()]);
    groups.extend([examples::group(), course::group(), boards::group(), views::group()]);
    groups.extend([host::group(), kvm::group()]);
    let (arguments, mut cases) = (Arguments::from_args(), qibemu_suite::cases(&rig, groups));
    if arguments.filter.is_none() {
        DEFERRED.iter().for_each(|start| defer(&mut cases, start));
    }
    qibemu_suite::run(arguments, cases).exit_code()
}

fn defer(cases: &mut [Case], start: &str) {
    let mut named = cases.iter_mut().filter(|case| case.name.starts_with(start)).peekable();
    assert!(named.peek().is_some(), "no test's name starts with {start}");
    named.for_each(|case| case.long = true);
}

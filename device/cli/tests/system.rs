//! Runs the whole-system suite, and the files in qemu-configs/, against this build of the binary.

#[path = "system/boards.rs"]
mod boards;
#[path = "system/command.rs"]
mod command;
#[path = "system/course.rs"]
mod course;
#[path = "system/debian_host.rs"]
mod debian_host;
#[path = "system/examples.rs"]
mod examples;
#[path = "system/host.rs"]
mod host;
#[path = "system/kept_files.rs"]
mod kept_files;
#[path = "system/kvm.rs"]
mod kvm;
#[path = "system/runs.rs"]
mod runs;
#[path = "system/verdicts.rs"]
mod verdicts;
#[path = "system/views.rs"]
mod views;

use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::Arguments;
use qibemu_tests::{Case, Rig};

/// What a run with no filter leaves to `scripts/test-long`, so that CI keeps to its time. Each is the start of a name.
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
    let mut groups = qibemu_tests::groups();
    groups.extend([runs::group(), verdicts::group(), kept_files::group()]);
    groups.extend([examples::group(), course::group(), boards::group(), views::group()]);
    groups.extend([host::group(), kvm::group()]);
    let (arguments, mut cases) = (Arguments::from_args(), qibemu_tests::cases(&rig, groups));
    if arguments.filter.is_none() {
        DEFERRED.iter().for_each(|start| defer(&mut cases, start));
    }
    qibemu_tests::run(arguments, cases).exit_code()
}

fn defer(cases: &mut [Case], start: &str) {
    let mut named = cases.iter_mut().filter(|case| case.name.starts_with(start)).peekable();
    assert!(named.peek().is_some(), "no test's name starts with {start}");
    named.for_each(|case| case.long = true);
}

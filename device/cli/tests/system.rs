//! Runs the whole-system suite, and the files in qemu-configs/, against this build of the binary.

#[path = "system/boards.rs"]
mod boards;
#[path = "system/course.rs"]
mod course;
#[path = "system/debian_host.rs"]
mod debian_host;
#[path = "system/examples.rs"]
mod examples;
#[path = "system/runs.rs"]
mod runs;
#[path = "system/views.rs"]
mod views;

use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::Arguments;
use qibemu_tests::Rig;

fn main() -> ExitCode {
    let log_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("system");
    let rig = Rig::new(env!("CARGO_BIN_EXE_qibemu"), log_dir);
    let mut groups = qibemu_tests::groups();
    groups.extend([runs::group(), examples::group(), course::group(), boards::group(), views::group()]);
    qibemu_tests::run(Arguments::from_args(), &rig, groups).exit_code()
}

//! Runs the whole-system suite, and the files in qemu-configs/, against this build of the binary.

mod boards;
mod clones;
mod command;
mod course;
mod course_module;
mod debian_host;
mod debugging;
mod examples;
mod explore;
mod guides;
mod host;
mod kept_files;
mod kernels;
mod kvm;
mod labs;
mod modules;
mod netboot;
mod own_tests;
mod runs;
mod timeline;
mod verdicts;
mod views;
mod warm;

use std::path::Path;
use std::process::ExitCode;

use libtest_mimic::Arguments;
use qibemu_suite::TestEnv;

fn main() -> ExitCode {
    let log_dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("system");
    let env = TestEnv::new(env!("CARGO_BIN_EXE_qibemu"), log_dir);
    let mut groups = qibemu_suite::groups();
    groups.extend([runs::group(), verdicts::group(), kept_files::group(), warm::group()]);
    groups.extend([
        examples::group(),
        course::group(),
        course_module::group(),
        boards::group(),
        views::group(),
        timeline::group(),
    ]);
    groups.extend([guides::group(), host::group(), kvm::group(), labs::group(), modules::group()]);
    groups.extend([own_tests::group(), kernels::group(), debugging::group(), clones::group(), netboot::group()]);
    groups.push(explore::group());
    qibemu_suite::run(Arguments::from_args(), qibemu_suite::cases(&env, groups)).exit_code()
}

//! Calls the binary as a user would, in a test's log folder.

use std::fs;
use std::process::{Command, Stdio};

use qibemu_lab::{Cache, KernelSeries, Module};
use qibemu_tests::{Outcome, Rig, assert_contains};

pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn assert(&self, code: i32, texts: &[&str]) -> &Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        texts.iter().for_each(|text| assert_contains(&self.stderr, text));
        self
    }
}

/// Runs in the log folder. `words` is shell text.
pub fn qibemu(rig: &Rig, words: &str) -> Command {
    let mut command = Command::new(&rig.qibemu);
    command.args(shell_words::split(words).expect("it is ours")).current_dir(&rig.log_dir).stdin(Stdio::null());
    command
}

pub fn finish(command: &mut Command) -> Outcome<Ended> {
    let output = command.output()?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(Ended { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
}

pub fn run(rig: &Rig, words: &str) -> Outcome<Ended> {
    finish(&mut qibemu(rig, &format!("run --logs logs {words}")))
}

/// Builds a module with this `body` for its init, as `NAME.ko` in the log folder.
pub fn module(rig: &Rig, name: &str, body: &str) -> Outcome {
    let source = format!(
        "#include <linux/module.h>\nstatic int start(void) {{ {body} }}\nmodule_init(start);\nMODULE_LICENSE(\"GPL\");\n"
    );
    module_from(rig, name, &source)
}

pub fn module_from(rig: &Rig, name: &str, source: &str) -> Outcome {
    let files = [("Kbuild", &*format!("obj-m := {name}.o\n")), (&*format!("{name}.c"), source)];
    let built = Cache::from_env()?.module(KernelSeries::V6_12, &Module { name, files: &files })?;
    Ok(fs::copy(built, rig.log_dir.join(format!("{name}.ko"))).map(drop)?)
}

//! Calls the binary as a user would, in a test's log folder.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use qibemu_lab::{Cache, DebianKernel, Module};
use qibemu_suite::{Outcome, TestEnv, assert_contains, wait_for};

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

    /// The folder that the last line of a failed run names.
    pub fn logs(&self) -> Outcome<&Path> {
        Ok(Path::new(self.stderr.trim_end().rsplit_once(" are in ").ok_or("no folder")?.1))
    }
}

/// Runs in the log folder. `words` is shell text.
pub fn qibemu(env: &TestEnv, words: &str) -> Command {
    let mut command = Command::new(&env.qibemu);
    command.args(shell_words::split(words).expect("it is ours")).current_dir(&env.log_dir).stdin(Stdio::null());
    command
}

pub fn finish(command: &mut Command) -> Outcome<Ended> {
    let output = command.output()?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ok(Ended { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) })
}

pub fn call(env: &TestEnv, words: &str) -> Outcome<Ended> {
    finish(&mut qibemu(env, words))
}

pub fn run(env: &TestEnv, words: &str) -> Outcome<Ended> {
    call(env, &format!("run --logs logs {words}"))
}

pub fn write_script(path: &Path, text: &str) -> Outcome {
    fs::write(path, text)?;
    Ok(fs::set_permissions(path, PermissionsExt::from_mode(0o755))?)
}

/// Builds a module with this `body` for its init, as `NAME.ko` in the log folder.
pub fn module(env: &TestEnv, name: &str, body: &str) -> Outcome {
    let source = format!(
        "#include <linux/module.h>\nstatic int start(void) {{ {body} }}\nmodule_init(start);\nMODULE_LICENSE(\"GPL\");\n"
    );
    module_from(env, name, &source)
}

pub fn module_from(env: &TestEnv, name: &str, source: &str) -> Outcome {
    let files = [("Kbuild", &*format!("obj-m := {name}.o\n")), (&*format!("{name}.c"), source)];
    let built = Cache::from_env()?.module(DebianKernel::V6_12, &Module { name, files: &files })?;
    Ok(fs::copy(built, env.log_dir.join(format!("{name}.ko"))).map(drop)?)
}

/// Starts it with pipes for its standard files, and waits for its first line of output.
pub fn start(command: &mut Command) -> Outcome<Child> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    BufReader::with_capacity(1, child.stdout.as_mut().ok_or("no pipe")?).read_line(&mut String::new())?;
    Ok(child)
}

/// Waits for its end without reading its output, which must fit its pipes unless it is meant to stall.
pub fn await_end(mut child: Child) -> Outcome<Ended> {
    let ended = wait_for("qibemu to end", || Ok(child.try_wait()?));
    child.kill()?;
    let text = |pipe: Option<&mut dyn Read>| pipe.map_or(Ok(String::new()), std::io::read_to_string);
    let (stdout, stderr) =
        (text(child.stdout.as_mut().map(|it| it as _))?, text(child.stderr.as_mut().map(|it| it as _))?);
    Ok(Ended { code: ended?.code(), stdout, stderr })
}

/// The ids and the command lines of a process's children.
pub fn children(parent: u32) -> Outcome<Vec<(i32, String)>> {
    let mut children = Vec::new();
    for thread in fs::read_dir(format!("/proc/{parent}/task"))? {
        for id in fs::read_to_string(thread?.path().join("children")).unwrap_or_default().split_whitespace() {
            children.push((id.parse()?, fs::read_to_string(format!("/proc/{id}/cmdline")).unwrap_or_default()));
        }
    }
    Ok(children)
}

pub fn await_qemu(run: u32) -> Outcome<i32> {
    wait_for("QEMU to start", || {
        Ok(children(run)?.iter().find(|(_, line)| line.contains("-name\0node")).map(|it| it.0))
    })
}

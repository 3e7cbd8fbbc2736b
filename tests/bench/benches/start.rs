//! Times each way to start two nodes and ping one from the other, against a cold boot.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, ensure};
use qibemu_lab::Cache;

const RUNS: usize = 5;
const PING: &str = "-- ping -c 1 node2";
const EDITED: &str = "--module ib_ipoib.ko";
const LAB: &str = "--name bench-start";

/// A user with a folder to work in, and saved labs of their own.
struct User {
    qibemu: PathBuf,
    cache: Cache,
    folder: tempfile::TempDir,
}

impl User {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn time(&self, words: &str) -> anyhow::Result<Duration> {
        let mut command = Command::new(&self.qibemu);
        command.args(words.split(' ')).current_dir(self.path("work"));
        command.env("QIBEMU_CACHE", self.cache.root()).env("XDG_CACHE_HOME", self.path("saved"));
        let (start, output) = (Instant::now(), command.output()?);
        ensure!(output.status.success(), "qibemu {words}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(start.elapsed())
    }

    fn first_run(&self) -> anyhow::Result<Duration> {
        fs::remove_dir_all(self.path("saved"))?;
        self.time(&format!("run --nodes 2 {PING}"))
    }

    /// The module has changed since the run before, which is not timed.
    fn edited_run(&self) -> anyhow::Result<Duration> {
        let run = || self.time(&format!("run --nodes 2 {EDITED} {PING}"));
        run()?;
        edit(&self.path("work/ib_ipoib.ko"))?;
        run()
    }

    fn exec(&self) -> anyhow::Result<Duration> {
        self.time(&format!("lab up --nodes 2 {LAB}"))?;
        let time =
            self.time(&format!("lab exec {LAB} {PING}")).and_then(|_| self.time(&format!("lab exec {LAB} -- true")));
        self.time(&format!("lab down {LAB}")).and(time)
    }
}

/// Makes it another file and the same module: the kernel ignores bytes after the last section. Its signature goes, as
/// in a module that a developer has built.
fn edit(module: &Path) -> anyhow::Result<()> {
    Ok(fs::write(module, [fs::read(module)?, vec![0]].concat())?)
}

fn main() -> anyhow::Result<()> {
    let qibemu = PathBuf::from(env::var_os("QIBEMU").context("set QIBEMU, or run scripts/bench-start")?);
    // Saved labs belong on the disk, and /tmp may be in RAM.
    let user = User { qibemu, cache: Cache::from_env()?, folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))? };
    ["work", "saved"].into_iter().try_for_each(|name| fs::create_dir(user.path(name)))?;
    fs::write(user.path("work/fetch"), "cp $(modinfo -n ib_ipoib) /results")?;
    user.time("run --no-driver --results . -- sh fetch")?;

    let ways: [(&str, &dyn Fn() -> anyhow::Result<Duration>); 5] = [
        ("--cold", &|| user.time(&format!("run --cold --nodes 2 {PING}"))),
        ("first run, which also saves", &|| user.first_run()),
        ("warm", &|| user.time(&format!("run --nodes 2 {PING}"))),
        ("warm, changed ib_ipoib.ko", &|| user.edited_run()),
        ("lab exec -- true", &|| user.exec()),
    ];
    let mut times = [const { Vec::new() }; 5];
    for _ in 0..RUNS {
        for (times, (_, way)) in times.iter_mut().zip(ways) {
            times.push(way()?.as_secs_f64());
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    println!("{:28}  seconds (least, median, most)  times as fast as --cold", "");
    for (own, (name, _)) in times.iter().zip(ways) {
        let [least, median, most] = [0, RUNS / 2, RUNS - 1].map(|nth| own[nth]);
        println!("{name:28}  {least:>13.2} {median:>7.2} {most:>7.2}  {:>23.2}", times[0][RUNS / 2] / median);
    }
    Ok(())
}

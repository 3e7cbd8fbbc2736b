//! Times `qibemu run -- true` against booting the same guest and loading the same modules with nothing else.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use qibemu_lab::{Cache, Guest, Judge, KernelSeries, Lab, Parts, Plan, ServerPlan};

const RUNS: usize = 5;

fn main() -> anyhow::Result<()> {
    let qibemu = PathBuf::from(env::var_os("QIBEMU").context("set QIBEMU, or run scripts/dev/bench-start")?);
    let (parts, folder) = (Cache::from_env()?.parts(KernelSeries::default())?, tempfile::tempdir()?);
    let ways: [(&str, &dyn Fn() -> anyhow::Result<Duration>); 3] = [
        ("by hand", &|| by_hand(&qibemu, &parts, folder.path())),
        ("run -- true", &|| run(&qibemu, folder.path(), &[])),
        ("run --slow-start -- true", &|| run(&qibemu, folder.path(), &["--slow-start"])),
    ];
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..RUNS {
        for (times, (_, way)) in times.iter_mut().zip(ways) {
            times.push(way()?.as_secs_f64());
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    println!("{:24}  seconds (least, median, most)  ratio of medians", "");
    for (own, (name, _)) in times.iter().zip(ways) {
        let [least, median, most] = [0, RUNS / 2, RUNS - 1].map(|nth| own[nth]);
        println!("{name:24}  {least:>13.1} {median:>7.1} {most:>7.1}  {:>16.2}", median / times[0][RUNS / 2]);
    }
    Ok(())
}

/// From QEMU's start until `modprobe` returns. The server's start and the guest's end are left out.
fn by_hand(qibemu: &Path, parts: &Parts, logs: &Path) -> anyhow::Result<Duration> {
    let plan = Plan::new(vec![ServerPlan::new(qibemu, &[])], vec![Guest::new(parts.clone())]);
    let (servers, start) = (plan.serve(logs)?, Instant::now());
    let lab = Lab::boot(plan, servers, &Judge::default(), logs)?;
    lab.nodes()[0].load_driver()?;
    Ok(start.elapsed())
}

fn run(qibemu: &Path, folder: &Path, options: &[&str]) -> anyhow::Result<Duration> {
    let start = Instant::now();
    let output = Command::new(qibemu).arg("run").args(options).args(["--", "true"]).current_dir(folder).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed())
}

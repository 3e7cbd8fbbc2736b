//! Times `qibemu serve` from its start until a fat tree of stand-ins is Active, and reads its peak memory.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, ensure};
use qibemu_topology::{DEFAULT_GUID_BASE, Topology};
use serde_json::Value;

const RUNS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(600);

fn main() -> anyhow::Result<()> {
    println!("stand-ins  switches  seconds (least, median, most)  peak MiB");
    for adapters in [2_048, 20_000] {
        let (folder, tree) = (tempfile::tempdir()?, Topology::fat_tree(adapters, DEFAULT_GUID_BASE)?);
        fs::write(folder.path().join("tree.toml"), tree.to_toml())?;
        let mut runs = (0..RUNS).map(|_| run(folder.path(), adapters)).collect::<anyhow::Result<Vec<_>>>()?;
        runs.sort();
        let [least, median, most] = [0, RUNS / 2, RUNS - 1].map(|nth| runs[nth].0.as_secs_f64());
        let (switches, peak) = (tree.nodes().len() - adapters, runs.iter().map(|run| run.1).max().unwrap_or(0) >> 10);
        println!("{adapters:>9}  {switches:>8}  {least:>13.2} {median:>7.2} {most:>7.2}  {peak:>8}");
    }
    Ok(())
}

fn qibemu(folder: &Path, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_qibemu"));
    command.args(words.split(' ')).current_dir(folder).stderr(Stdio::null());
    command
}

/// The time and the peak memory, in KiB.
fn run(folder: &Path, adapters: usize) -> anyhow::Result<(Duration, u64)> {
    let start = Instant::now();
    let mut server = qibemu(folder, "serve --topology tree.toml --control control").spawn()?;
    let figures = measure(folder, adapters, server.id(), start);
    server.kill()?;
    server.wait()?;
    figures
}

fn measure(folder: &Path, adapters: usize, server: u32, start: Instant) -> anyhow::Result<(Duration, u64)> {
    let status = |words: &str| -> anyhow::Result<Value> {
        let output = qibemu(folder, &format!("ctl --control control status {words}")).output()?;
        Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
    };
    while status("node1 --json")?["managers"][0]["idle"] != true {
        ensure!(start.elapsed() < PATIENCE, "the subnet is not up after {PATIENCE:?}");
        thread::sleep(start.elapsed() / 50);
    }
    let time = start.elapsed();
    let memory = fs::read_to_string(format!("/proc/{server}/status"))?;
    let peak = memory.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());

    let nodes = status("--json")?["nodes"].take();
    let is_up = |node: &&Value| node["kind"] == "stand-in" && node["ports"][0]["state"] == "Active";
    let active = nodes.as_array().context("no status")?.iter().filter(is_up).count();
    ensure!(active == adapters, "only {active} of {adapters} stand-ins are Active");
    Ok((time, peak.context("no VmHWM")?))
}

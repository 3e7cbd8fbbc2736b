//! Times `qibemu serve` from its start until a fat tree of stand-ins is Active, and reads its peak memory.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, ensure};
use qibemu_control::{NodeKind, NodeStatus, Status};
use qibemu_lab::Server;
use qibemu_topology::{DEFAULT_GUID_BASE, Topology};

const RUNS: usize = 3;
const TIMEOUT: Duration = Duration::from_secs(600);

fn main() -> anyhow::Result<()> {
    let qibemu = env::var_os("QIBEMU").context("set QIBEMU, or run scripts/dev/bench-subnet")?;
    println!("stand-ins  switches  seconds (least, median, most)  peak MiB");
    for adapters in [2_048, 20_000] {
        let (folder, tree) = (tempfile::tempdir()?, Topology::fat_tree(adapters, DEFAULT_GUID_BASE)?);
        fs::write(folder.path().join("tree.toml"), tree.to_toml())?;
        let mut runs =
            (0..RUNS).map(|_| run(qibemu.as_ref(), folder.path(), adapters)).collect::<anyhow::Result<Vec<_>>>()?;
        runs.sort();
        let [least, median, most] = [0, RUNS / 2, RUNS - 1].map(|nth| runs[nth].0.as_secs_f64());
        let (switches, peak) = (tree.nodes().len() - adapters, runs.iter().map(|run| run.1).max().unwrap_or(0) >> 10);
        println!("{adapters:>9}  {switches:>8}  {least:>13.2} {median:>7.2} {most:>7.2}  {peak:>8}");
    }
    Ok(())
}

/// The time and the peak memory, in KiB.
fn run(qibemu: &Path, folder: &Path, adapters: usize) -> anyhow::Result<(Duration, u64)> {
    let start = Instant::now();
    let args = ["--topology".into(), folder.join("tree.toml").into()];
    let server = Server::start(qibemu, 0, &args, folder.join("server.log"))?;
    let is_idle = |status: Status| status.managers.first().is_some_and(|manager| manager.idle);
    while !is_idle(server.request(|client| client.status(Some("node1")))?) {
        ensure!(start.elapsed() < TIMEOUT, "the subnet is not up after {TIMEOUT:?}");
        thread::sleep(start.elapsed() / 50);
    }
    let time = start.elapsed();
    let memory = fs::read_to_string(format!("/proc/{}/status", server.process_id()))?;
    let peak = memory.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok());

    let is_up = |node: &&NodeStatus| node.kind == NodeKind::StandIn && node.ports[0].state == "Active";
    let active = server.status()?.nodes.iter().filter(is_up).count();
    ensure!(active == adapters, "only {active} of {adapters} stand-ins are Active");
    Ok((time, peak.context("no VmHWM")?))
}

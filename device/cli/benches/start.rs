//! Times `qibemu run -- true` against booting the same guest and loading the same modules with nothing else.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use qibemu_lab::qemu_args::{MemorySize, QemuArgs};
use qibemu_lab::{Cache, Guest, KernelSeries, Node, Parts, Server};

const QIBEMU: &str = env!("CARGO_BIN_EXE_qibemu");
const RUNS: usize = 5;

fn main() -> anyhow::Result<()> {
    let (parts, folder) = (Cache::from_env()?.parts(KernelSeries::default())?, tempfile::tempdir()?);
    let ways: [(&str, &dyn Fn() -> anyhow::Result<Duration>); 3] = [
        ("by hand", &|| by_hand(&parts, folder.path())),
        ("run -- true", &|| run(folder.path(), &[])),
        ("run --slow-start -- true", &|| run(folder.path(), &["--slow-start"])),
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
fn by_hand(parts: &Parts, logs: &Path) -> anyhow::Result<Duration> {
    let server = Server::start(QIBEMU.as_ref(), 1, &[], logs)?;
    let (mut qemu, start) = (Command::new(&parts.qemu), Instant::now());
    qemu.args(QemuArgs::new(MemorySize::mib(1024)).adapter(&server.sockets()[0])?.words());
    let node = Node::boot(qemu, Guest::new("node1", parts.clone(), logs))?;
    node.load_driver()?;
    Ok(start.elapsed())
}

fn run(folder: &Path, options: &[&str]) -> anyhow::Result<Duration> {
    let start = Instant::now();
    let output = Command::new(QIBEMU).arg("run").args(options).args(["--", "true"]).current_dir(folder).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed())
}

//! Feeds qibemu input past each stated limit, and prints the time to the refusal and the peak resident memory.
//!
//! An argument keeps only the cases whose input has it in its name.

mod administrator;
mod views;

use std::env;
use std::process::{Command, ExitCode};

use anyhow::Context;
use nix::sys::resource::{UsageWho, getrusage};
use qibemu_kit::limits::{Case, files, sockets};
use qibemu_kit::server::Folder;

const MAX_SECONDS: f64 = 1.0;
const MAX_MIB: i64 = 512;
/// Each case has a process of its own, since the kernel keeps one peak for all the children of a process.
const ONE_CASE: &str = "--case";

const GROUPS: [(&str, &[Case]); 8] = [
    ("server", sockets::SERVER),
    ("control", sockets::CONTROL),
    ("cable", sockets::CABLES),
    ("SA", administrator::CASES),
    ("topology", files::TOPOLOGIES),
    ("scenario", files::SCENARIOS),
    ("trace", files::TRACES),
    ("trace", views::CASES),
];

fn main() -> anyhow::Result<ExitCode> {
    let qibemu = env::var_os("QIBEMU").context("QIBEMU names no binary; run scripts/dev/bench-limits")?;
    let args: Vec<_> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let cases = GROUPS.iter().flat_map(|&(group, cases)| cases.iter().map(move |case| (group, case)));
    if let [flag, input] = &args[..]
        && flag == ONE_CASE
    {
        let seconds: f64 = cases
            .filter(|(_, case)| case.input == input)
            .map(|(_, case)| case.run(&Folder::new(&qibemu)).as_secs_f64())
            .sum();
        let peak = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() >> 10;
        println!("{seconds:7.3}  {peak:8}");
        return Ok(ExitCode::from(u8::from(seconds > MAX_SECONDS || peak > MAX_MIB)));
    }

    println!("{:8}  {:36}  seconds  peak MiB", "limit of", "input");
    let mut misses = 0;
    for (group, case) in cases.filter(|(_, case)| args.iter().all(|part| case.input.contains(part))) {
        let output = Command::new(env::current_exe()?).args([ONE_CASE, case.input]).output()?;
        let shown = String::from_utf8_lossy(if output.stdout.is_empty() { &output.stderr } else { &output.stdout });
        let mark = if output.status.success() { "" } else { "  MISSED" };
        println!("{group:8}  {:36}  {}{mark}", case.input, shown.trim_end());
        misses += usize::from(!output.status.success());
    }
    println!("{misses} missed the bounds of {MAX_SECONDS} s and {MAX_MIB} MiB");
    Ok(ExitCode::from(u8::from(misses > 0)))
}

//! Measures qibemu beside Soft-RoCE and Soft-iWARP, between the same two guests. docs/reference/speed.md has the method.

mod measure;
mod plot;
mod report;
mod rig;

use std::fs;
use std::path::PathBuf;

use clap::Parser;

use crate::measure::Measure;
use crate::report::{Report, Row};
use crate::rig::{Contender, DEADLINE, Rig};

/// Measure qibemu beside Soft-RoCE and Soft-iWARP
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Args {
    /// Only the measures whose names match
    #[arg(default_value = "")]
    filter: regex::Regex,
    /// Only the contenders whose names match
    #[arg(long, default_value = "")]
    over: regex::Regex,
    /// How many times to take each of the headline measures. The others get three at most
    #[arg(long, default_value = "7", value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// More for the guests' kernels
    #[arg(long, default_value = "")]
    kernel_args: String,
    /// A script for each guest to run first, such as one that changes a setting
    #[arg(long, default_value = "")]
    prepare: String,
    /// The server, if it is not this build's
    #[arg(long, default_value = env!("CARGO_BIN_EXE_qibemu"))]
    qibemu: PathBuf,
    /// The folder for speed.json, speed.svg and the logs
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/speed"))]
    out: PathBuf,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let rig = Rig::boot(&args.qibemu, &args.kernel_args, &args.out.join("logs"))?;
    rig.nodes.iter().try_for_each(|node| node.check(&args.prepare, DEADLINE).map(drop))?;
    let mut report = Report::new(&rig)?;
    let contenders: Vec<_> = Contender::ALL.into_iter().filter(|it| args.over.is_match(&it.to_string())).collect();
    for measure in Measure::all().filter(|measure| args.filter.is_match(&measure.to_string())) {
        let repeats = if measure.is_headline() { args.repeats } else { args.repeats.min(3) };
        let mut trials = Vec::new();
        for &contender in contenders.iter().filter(|&&contender| measure.suits(contender)) {
            trials.push((Row::new(measure, contender), measure.calibrate(&rig, contender)?));
        }
        // Interleaved, so that a slow minute of the host costs every contender alike.
        for _ in 0..repeats {
            for (row, iterations) in &mut trials {
                row.add(measure.take(&rig, row.contender, *iterations)?);
            }
        }
        report.add(trials.into_iter().map(|(row, _)| row).collect());
    }
    report.finish(&rig)?;
    fs::write(args.out.join("speed.json"), serde_json::to_string_pretty(&report)?)?;
    plot::draw(&report, &args.out.join("speed.svg"))?;
    println!("Wrote speed.json and speed.svg in {}", args.out.display());
    Ok(())
}

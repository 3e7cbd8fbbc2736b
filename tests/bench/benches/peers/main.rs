//! Measures qibemu beside Soft-RoCE and Soft-iWARP, between the same two guests. docs/reference/speed.md has the method.

mod measure;
mod plot;
mod report;
mod testbed;

use std::path::PathBuf;
use std::{env, fs};

use anyhow::Context;
use clap::Parser;
use qibemu_lab::{Driver, Judge, ServerPlan};

use crate::measure::Measure;
use crate::report::{Report, Row};
use crate::testbed::{TIMEOUT, Testbed};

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
    /// How many times to take each of the headline measures. The others get three at most, except between two builds
    #[arg(long, default_value = "7", value_parser = clap::value_parser!(u16).range(1..))]
    repeats: u16,
    /// More for the guests' kernels
    #[arg(long, default_value = "")]
    kernel_args: String,
    /// A script for each guest to run first, such as one that changes a setting
    #[arg(long, default_value = "")]
    prepare: String,
    /// The server, if it is not this checkout's
    #[arg(long, env = "QIBEMU")]
    qibemu: PathBuf,
    /// Another build of the server, to measure as one more contender in the same guests
    #[arg(long, value_name = "QIBEMU")]
    beside: Option<PathBuf>,
    /// One more argument for that server, such as --keep-recent=no. Without --beside, it is the same build
    #[arg(long, value_name = "ARGUMENT", allow_hyphen_values = true)]
    beside_arg: Option<String>,
    /// The folder for speed.json, speed.svg and the logs
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/speed"))]
    out: PathBuf,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> anyhow::Result<()> {
    let mut args = Args::parse();
    if args.beside_arg.is_some() {
        args.beside.get_or_insert_with(|| args.qibemu.clone());
    }
    // Cargo runs a benchmark in its package's folder, and relative paths are meant from the user's.
    env::var_os("PWD").map(env::set_current_dir).transpose()?;
    let (judge, mut report) = (Judge::default(), None);
    // Only what needs the extended driver is measured on it.
    for driver in [Driver::Stock, Driver::Extended] {
        let is_wanted = |measure: &Measure| measure.driver() == driver && args.filter.is_match(&measure.to_string());
        let measures = Vec::from_iter(Measure::all().filter(is_wanted));
        if measures.is_empty() {
            continue;
        }
        let logs = args.out.join("logs").join(driver.to_string());
        let beside = args.beside.as_deref().map(|it| ServerPlan::new(it, args.beside_arg.as_deref().as_slice()));
        let mut testbed = Testbed::boot(&args.qibemu, beside, driver, &args.kernel_args, &judge, &logs)?;
        testbed.lab.nodes().iter().try_for_each(|node| node.check(&args.prepare, TIMEOUT).map(drop))?;
        if let Some(report) = &mut report {
            compare(&args, &testbed, measures, report)?;
        } else {
            let report = report.insert(Report::new(&testbed)?);
            compare(&args, &testbed, measures, report)?;
            report.finish(&testbed)?;
        }
        testbed.lab.finish();
    }
    let report = report.context("no measure has such a name")?;
    fs::write(args.out.join("speed.json"), serde_json::to_string_pretty(&report)?)?;
    plot::draw(&report, &args.out.join("speed.svg"))?;
    println!("Wrote speed.json and speed.svg in {}", args.out.display());
    judge.rule(None).reasons.iter().for_each(|reason| eprintln!("Warning: {reason}"));
    Ok(())
}

fn compare(args: &Args, testbed: &Testbed, measures: Vec<Measure>, report: &mut Report) -> anyhow::Result<()> {
    let contenders =
        Vec::from_iter(testbed.contenders.iter().copied().filter(|it| args.over.is_match(&it.to_string())));
    for measure in measures {
        let takes_all = |contender: testbed::Contender| {
            measure.is_headline() || args.beside.is_some() && contender.unit().is_some()
        };
        let mut trials = Vec::new();
        for &contender in contenders.iter().filter(|&&contender| measure.suits(contender)) {
            trials.push((Row::new(measure, contender), measure.calibrate(testbed, contender)?));
        }
        // Interleaved, so that a slow minute of the host costs every contender alike.
        for round in 0..args.repeats {
            for (row, iterations) in trials.iter_mut().filter(|(row, _)| round < 3 || takes_all(row.contender)) {
                row.add(measure.take(testbed, row.contender, *iterations)?);
            }
        }
        report.add(trials.into_iter().map(|(row, _)| row).collect());
    }
    Ok(())
}

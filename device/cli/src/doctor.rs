//! `qibemu doctor`: what is missing, and how to get it.

use std::io::Write;

use qibemu_lab::{Cache, Check, StdWriter};

/// Say what guests need that is missing, and how to get it
#[derive(clap::Args)]
#[command(
    after_help = "Changes nothing. Exits with 1 if guests cannot boot from what is there:\n  qibemu doctor || qibemu setup"
)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<()> {
    let checks = Cache::from_env()?.examine();
    for Check { subject, state } in &checks {
        let (Ok(detail) | Err(detail)) = state;
        writeln!(StdWriter::Stdout, "{:<8}{subject:<13}{detail}", if state.is_ok() { "ok" } else { "PROBLEM" })?;
    }
    anyhow::ensure!(checks.iter().all(|check| check.state.is_ok()), "this host is not ready to boot guests");
    Ok(())
}

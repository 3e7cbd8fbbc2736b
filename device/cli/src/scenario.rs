//! `qibemu ctl scenario`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use qibemu_control::{self as control, Request, ScenarioFile, ScenarioRequest, ScenarioStatus};
use qibemu_lab::Standard;

use crate::{files, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a scenario, and start it
    Load {
        /// Its TOML
        file: PathBuf,
        /// Return when its last step is done, and fail unless every step is
        #[arg(long)]
        wait: bool,
    },
    /// Check a scenario against this server and list its steps, but do none of them
    Check {
        /// Its TOML
        file: PathBuf,
    },
    /// Show how far the scenario has got
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Give up the steps that are left. Faults that are set stay set
    Stop,
}

pub fn run(path: &Path, command: Command) -> anyhow::Result<()> {
    if let Command::Check { file } | Command::Load { file, .. } = &command {
        files::check_distinct(&[("the scenario", file)], &[files::standard_output()])?;
    }
    let ask = |request| control::ask::<ScenarioStatus>(path, &Request::Scenario(request));
    let text = match command {
        Command::Load { file, wait } => {
            let mut status = ask(ScenarioRequest::Load(ScenarioFile::read(&file)?))?;
            while wait && status.running {
                thread::sleep(Duration::from_millis(50));
                status = ask(ScenarioRequest::Status {})?;
            }
            if let Some(failure) = failures(&status).next() {
                anyhow::bail!(failure);
            }
            anyhow::ensure!(status.steps.iter().all(|step| step.state != "skipped"), "the scenario was stopped");
            return Ok(());
        }
        Command::Stop => return Ok(ask(ScenarioRequest::Stop {}).map(drop)?),
        Command::Check { file } => summary(&ask(ScenarioRequest::Check(ScenarioFile::read(&file)?))?),
        Command::Status { json: true } => serde_json::to_string_pretty(&ask(ScenarioRequest::Status {})?)?,
        Command::Status { json: false } => summary(&ask(ScenarioRequest::Status {})?),
    };
    Ok(writeln!(Standard::Output, "{text}")?)
}

fn failures(status: &ScenarioStatus) -> impl Iterator<Item = String> {
    let file = status.file.as_deref().unwrap_or_default();
    status.steps.iter().filter_map(move |step| Some(format!("{file}:{}: {}", step.line, step.error.as_ref()?)))
}

fn summary(status: &ScenarioStatus) -> String {
    if status.file.is_none() {
        return "No scenario has been loaded.".into();
    }
    let rows = (1..).zip(&status.steps).map(|(number, step)| {
        let name = step.name.as_deref().unwrap_or("-");
        [&format!("{number}"), name, &step.state, &step.when, &step.command].map(String::from).to_vec()
    });
    let steps = table::plain(&["STEP", "NAME", "STATE", "WHEN", "COMMAND"], rows);
    let notes: Vec<_> =
        status.seed.map(|seed| format!("Its seed is {seed}.")).into_iter().chain(failures(status)).collect();
    format!("{steps}\n\n{}", notes.join("\n")).trim_end().into()
}

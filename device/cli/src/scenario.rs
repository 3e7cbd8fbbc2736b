//! `qibemu ctl scenario`.

use std::io::Write;
use std::path::Path;
use std::thread;
use std::time::Duration;

use qibemu_control::{Client, ScenarioFile, ScenarioRequest, ScenarioStatus};
use qibemu_lab::StdWriter;

use crate::{files, table};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// `path` is the file that the command line names, if it names one.
pub fn run(
    client: &Client,
    mut request: ScenarioRequest,
    path: Option<&Path>,
    json: bool,
    wait: bool,
) -> anyhow::Result<()> {
    if let (ScenarioRequest::Load(file) | ScenarioRequest::Check(file), Some(path)) = (&mut request, path) {
        files::check_distinct(&[("the scenario", path)], &[files::standard_output()])?;
        *file = ScenarioFile::read(path)?;
    }
    let mut status = client.scenario(request.clone())?;
    let text = match request {
        ScenarioRequest::Load(_) => {
            while wait && status.running {
                thread::sleep(POLL_INTERVAL);
                status = client.scenario(ScenarioRequest::Status {})?;
            }
            if let Some(failure) = failures(&status).next() {
                anyhow::bail!(failure);
            }
            anyhow::ensure!(status.steps.iter().all(|step| step.state != "skipped"), "the scenario was stopped");
            return Ok(());
        }
        ScenarioRequest::Stop {} => return Ok(()),
        ScenarioRequest::Status {} if json => serde_json::to_string_pretty(&status)?,
        ScenarioRequest::Status {} | ScenarioRequest::Check(_) => summary(&status),
    };
    Ok(writeln!(StdWriter::Stdout, "{text}")?)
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

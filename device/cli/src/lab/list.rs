//! `qibemu lab list`. It reads the registry, so that no holder can keep it waiting.

use std::ffi::OsString;
use std::io::Write;

use qibemu_lab::{StdWriter, tell};
use qibemu_trace::format::printable;
use serde::Serialize;

use super::name::Name;
use super::registry::{Entry, this_build};
use crate::table;

/// List your labs, with their checkpoints
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, with each lab's process and control socket too
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Listed {
    name: Name,
    state: State,
    process: Option<i32>,
    nodes: Option<usize>,
    checkpoints: Vec<Name>,
    control: Option<String>,
    logs: Option<String>,
}

#[derive(Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
enum State {
    Starting,
    Up,
    OtherBuild,
}

pub fn list(Args { json }: Args) -> anyhow::Result<()> {
    let (build, mut labs) = (this_build()?, Vec::new());
    for lab in Entry::all()? {
        match lab.clear_if_dead()? {
            Some(report) => tell!("qibemu: {report}"),
            None => labs.push(describe(lab, &build)),
        }
    }
    let text = if json {
        serde_json::to_string_pretty(&labs)?
    } else if labs.is_empty() {
        "No lab is up.".into()
    } else {
        table::plain(&["NAME", "STATE", "NODES", "CHECKPOINTS", "LOGS"], labs.iter().map(row))
    };
    Ok(writeln!(StdWriter::Stdout, "{text}")?)
}

fn describe(lab: Entry, build: &str) -> Listed {
    let (details, text) = (lab.published(), |path: &OsString| path.display().to_string());
    let details = details.as_ref();
    Listed {
        state: details.map_or(State::Starting, |it| if it.build == build { State::Up } else { State::OtherBuild }),
        process: lab.holder().map(Into::into),
        nodes: details.map(|it| it.nodes),
        checkpoints: details.map_or(Vec::new(), |it| Name::all_in(it.checkpoints.as_ref())),
        control: details.map(|it| text(&it.control)),
        logs: details.map(|it| text(&it.logs)),
        name: lab.name,
    }
}

fn row(Listed { name, state, nodes, checkpoints, logs, .. }: &Listed) -> Vec<String> {
    let nodes = nodes.map(|nodes| nodes.to_string()).unwrap_or_default();
    let checkpoints = Vec::from_iter(checkpoints.iter().map(Name::as_str)).join(",");
    let cells = [name.to_string(), state.to_string(), nodes, checkpoints, printable(logs.as_deref().unwrap_or(""))];
    cells.map(|cell| if cell.is_empty() { "-".into() } else { cell }).into()
}

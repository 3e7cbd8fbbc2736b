//! `qibemu ctl incidents`.

use std::io::Write;

use qibemu_control::Client;
use qibemu_lab::StdWriter;
use qibemu_trace::format::printable;
use qibemu_trace::{Incident, Incidents};

use crate::table;

pub fn run(client: &Client, after: Option<u64>, json: bool) -> anyhow::Result<()> {
    let incidents = client.incidents(after)?;
    let text = if json { serde_json::to_string_pretty(&incidents)? } else { summary(&incidents) };
    Ok(writeln!(StdWriter::Stdout, "{text}")?)
}

fn summary(Incidents { counts, latest }: &Incidents) -> String {
    if counts.is_empty() {
        return "There has been no incident.".into();
    }
    let counts: Vec<_> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    let row = |Incident { number, kind, text }: &Incident| vec![number.to_string(), kind.to_string(), printable(text)];
    let rows = table::plain(&["NUMBER", "KIND", "TEXT"], latest.iter().map(row));
    format!("{rows}\n\nSince the server started: {}.", counts.join(", "))
}

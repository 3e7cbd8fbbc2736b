//! `qibemu ctl fault` and `send`: prints the server's answers.

use std::io::Write;

use qibemu_control::{Client, FaultRequest, FaultStatus, SendRequest};
use qibemu_lab::StdWriter;

use crate::table;

pub fn fault(client: &Client, request: FaultRequest, json: bool) -> anyhow::Result<()> {
    let list = client.fault(request.clone())?;
    let text = match request {
        FaultRequest::Add(_) => list.faults.iter().map(|it| it.id.to_string()).collect(),
        FaultRequest::Clear { .. } => return Ok(()),
        FaultRequest::List {} if json => serde_json::to_string_pretty(&list)?,
        FaultRequest::List {} if list.faults.is_empty() => "No fault is set.".into(),
        FaultRequest::List {} => table::plain(&["ID", "MATCHED", "HITS", "FAULT"], list.faults.iter().map(row)),
    };
    Ok(writeln!(StdWriter::Stdout, "{text}")?)
}

fn row(FaultStatus { id, matched, hits, fault }: &FaultStatus) -> Vec<String> {
    vec![id.to_string(), matched.to_string(), hits.to_string(), fault.to_string()]
}

pub fn send(client: &Client, request: Box<SendRequest>, json: bool) -> anyhow::Result<()> {
    let sent = client.send(request)?;
    let summary = format!("{} sent {}", sent.from, sent.packet.text.lines().next().unwrap_or_default());
    let text = match &sent.reply {
        _ if json => serde_json::to_string_pretty(&sent)?,
        Some(reply) => format!("{summary}\nReply: {}", reply.text),
        None if sent.waited => format!("{summary}\nNo reply came."),
        None => summary,
    };
    Ok(writeln!(StdWriter::Stdout, "{text}")?)
}

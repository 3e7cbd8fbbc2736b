//! `qibemu ctl fault` and `send`: prints the server's answers.

use std::io::Write;
use std::path::Path;

use qibemu_control::{self as control, FaultList, FaultRequest, Handmade, Request, Sent};
use qibemu_lab::Standard;

use crate::table;

pub fn fault(path: &Path, request: FaultRequest) -> anyhow::Result<()> {
    let list: FaultList = control::ask(path, &Request::Fault(request.clone()))?;
    let text = match request {
        FaultRequest::Add(_) => list.faults.iter().map(|it| it.id.to_string()).collect(),
        FaultRequest::Clear { .. } => return Ok(()),
        FaultRequest::List { json: true } => serde_json::to_string_pretty(&list)?,
        FaultRequest::List { .. } if list.faults.is_empty() => "No fault is set.".into(),
        FaultRequest::List { .. } => {
            let rows = list
                .faults
                .iter()
                .map(|it| vec![it.id.to_string(), it.matched.to_string(), it.hits.to_string(), it.fault.to_string()]);
            table::plain(&["ID", "MATCHED", "HITS", "FAULT"], rows)
        }
    };
    Ok(writeln!(Standard::Output, "{text}")?)
}

pub fn send(path: &Path, request: Box<Handmade>) -> anyhow::Result<()> {
    let json = request.json;
    let sent: Sent = control::ask(path, &Request::Send(request))?;
    let summary = format!("{} sent {}", sent.from, sent.packet.text.lines().next().unwrap_or_default());
    let text = match &sent.reply {
        _ if json => serde_json::to_string_pretty(&sent)?,
        Some(reply) => format!("{summary}\nReply: {}", reply.text),
        None if sent.waited => format!("{summary}\nNo reply came."),
        None => summary,
    };
    Ok(writeln!(Standard::Output, "{text}")?)
}

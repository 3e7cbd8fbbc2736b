//! `qibemu ctl`: talks to a running server.

use std::io::Write;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command};
use qibemu_control::{CableStatus, FaultRequest, FaultStatus, NodeKind, NodeStatus, Request, Sent, Status};
use qibemu_lab::StdWriter;
use qibemu_trace::format::printable;
use qibemu_trace::{Incident, Incidents};
use serde_json::to_string_pretty;

use crate::server_args::ServerArgs;
use crate::{recording, regs, scenario, table};

/// The flags that only this program acts on, and that no request carries: the command, the flag and its help.
const FLAGS: [(&str, &str, &str); 8] = [
    ("qibemu ctl status", "all", "Show switches and stand-ins too"),
    ("qibemu ctl status", "json", "Print JSON, with every node and more detail"),
    ("qibemu ctl read", "json", "Print JSON"),
    ("qibemu ctl incidents", "json", "Print JSON"),
    ("qibemu ctl fault list", "json", "Print JSON"),
    ("qibemu ctl send", "json", "Print JSON"),
    ("qibemu ctl scenario load", "wait", "Return when its last step is done, and fail unless every step is"),
    ("qibemu ctl scenario status", "json", "Print JSON"),
];

/// Look into a running `qibemu serve` or lab, and change its subnet
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    #[command(subcommand)]
    request: Request,
}

/// Adds the [`FLAGS`] of `command`, which is run as `words`, and of all below it.
pub fn with_flags(command: Command, words: &str) -> Command {
    let flags = FLAGS.iter().filter(|(owner, ..)| *owner == words);
    let flags = flags.map(|&(_, flag, help)| Arg::new(flag).long(flag).help(help).action(ArgAction::SetTrue));
    command.args(flags.map(|flag| flag.global(true))).mut_subcommands(|below| {
        let words = format!("{words} {}", below.get_name());
        with_flags(below, &words)
    })
}

/// `matches` is the whole command line, whose innermost command has the [`FLAGS`].
pub fn run(Args { server, request }: Args, mut matches: &ArgMatches) -> anyhow::Result<()> {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    let client = server.client()?;
    let flag = |name| matches!(matches.try_get_one(name), Ok(Some(true)));
    let json = flag("json");
    let text = match request {
        Request::Status { node } if json => to_string_pretty(&client.status(node.as_deref())?)?,
        Request::Status { node } => summary(&client.status(node.as_deref())?, flag("all")),
        Request::Read { node, registers } if json => to_string_pretty(&client.read(&node, &registers)?)?,
        Request::Read { node, registers } => regs::describe(&client.read(&node, &registers)?.registers),
        Request::Activity {}
        | Request::Pause {}
        | Request::Resume {}
        | Request::Save { .. }
        | Request::Tell { .. }
        | Request::Booting { .. }
        | Request::Restore { .. } => unreachable!("no command line gives this request"),
        Request::Incidents { after } if json => to_string_pretty(&client.incidents(after)?)?,
        Request::Incidents { after } => describe_incidents(&client.incidents(after)?),
        Request::Capture(request) => return recording::capture(&client, request),
        Request::Trace(request) => return recording::trace(&client, request),
        Request::Link(request) => return Ok(client.link(request)?),
        Request::Sm(request) => return Ok(client.sm(request)?),
        Request::Fault(request) => {
            let list = client.fault(request.clone())?;
            match request {
                FaultRequest::Add(_) => list.faults.iter().map(|it| it.id.to_string()).collect(),
                FaultRequest::Clear { .. } => return Ok(()),
                FaultRequest::List {} if json => to_string_pretty(&list)?,
                FaultRequest::List {} => describe_faults(&list.faults),
            }
        }
        Request::Send(request) if json => to_string_pretty(&client.send(request)?)?,
        Request::Send(request) => describe_sent(&client.send(request)?),
        Request::Scenario(request) => {
            // The request has the file's name as UTF-8, which its path need not be.
            let path = matches.try_get_raw("file").ok().flatten().and_then(|mut values| values.next());
            return scenario::run(&client, request, path.map(Path::new), json, flag("wait"));
        }
    };
    Ok(writeln!(StdWriter::Stdout, "{text}")?)
}

/// A table of ports, then a line for each that is not Active, for each manager and for each cable to another server.
fn summary(status: &Status, all: bool) -> String {
    let all = all || status.nodes.iter().all(|node| node.kind != NodeKind::Adapter);
    let is_shown = |node: &NodeStatus| all || node.kind == NodeKind::Adapter;
    let (mut rows, mut notes) = (Vec::new(), Vec::new());
    for node in &status.nodes {
        for port in node.ports.iter().filter(|port| port.peer.is_some() || node.kind != NodeKind::Switch) {
            let name = format!("{}:{}", node.name, port.port);
            if !is_shown(node) && status.cables.iter().all(|cable| cable.port != name) {
                continue;
            }
            notes.extend(port.why.iter().map(|why| format!("{name} is {}: {why}.", port.state)));
            let guest = match node.kind {
                NodeKind::Adapter if node.attached == Some(true) => "attached",
                NodeKind::Adapter => "-",
                NodeKind::Switch => "switch",
                NodeKind::StandIn => "stand-in",
            };
            let or_dash = |text: &Option<String>| text.as_deref().unwrap_or("-").to_owned();
            let mut row = vec![name, port.guid.to_string(), guest.into(), port.state.clone(), port.physical.clone()];
            row.extend([or_dash(&port.rate), port.lid.to_string(), or_dash(&port.peer)]);
            row.extend(port.packets().map(|count| count.to_string()));
            rows.push(row);
        }
    }
    notes.extend(status.managers.iter().map(|it| {
        format!("The subnet manager on {} is {}, with LID {} and priority {}.", it.port, it.state, it.lid, it.priority)
    }));
    notes.extend(status.cables.iter().map(describe_cable));
    notes.extend(recording::notes(status));
    let hidden = status.nodes.iter().filter(|node| !is_shown(node)).count();
    if hidden > 0 {
        notes.push(format!("--all shows the switches and stand-ins too ({hidden})."));
    }
    let header = ["PORT", "GUID", "GUEST", "STATE", "PHYSICAL", "RATE", "LID", "PEER", "SENT", "RECEIVED", "DROPPED"];
    format!("{}\n\n{}", table::plain(&header, rows), notes.join("\n")).trim_end().into()
}

fn describe_cable(CableStatus { port, path, peer, why, .. }: &CableStatus) -> String {
    match peer {
        Some(peer) => format!("The cable of {port}, at {path:?}, leads to {peer} of another server."),
        None => format!("The cable of {port}, at {path:?}, is not connected: {}.", why.as_deref().unwrap_or_default()),
    }
}

fn describe_incidents(Incidents { counts, latest }: &Incidents) -> String {
    if counts.is_empty() {
        return "There has been no incident.".into();
    }
    let counts: Vec<_> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    let row = |Incident { number, kind, text }: &Incident| vec![number.to_string(), kind.to_string(), printable(text)];
    let rows = table::plain(&["NUMBER", "KIND", "TEXT"], latest.iter().map(row));
    format!("{rows}\n\nSince the server started: {}.", counts.join(", "))
}

fn describe_faults(faults: &[FaultStatus]) -> String {
    if faults.is_empty() {
        return "No fault is set.".into();
    }
    let row = |FaultStatus { id, matched, hits, fault }: &FaultStatus| {
        vec![id.to_string(), matched.to_string(), hits.to_string(), fault.to_string()]
    };
    table::plain(&["ID", "MATCHED", "HITS", "FAULT"], faults.iter().map(row))
}

fn describe_sent(sent: &Sent) -> String {
    let summary = format!("{} sent {}", sent.from, sent.packet.text.lines().next().unwrap_or_default());
    match &sent.reply {
        Some(reply) => format!("{summary}\nReply: {}", reply.text),
        None if sent.waited => format!("{summary}\nNo reply came."),
        None => summary,
    }
}

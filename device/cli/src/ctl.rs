//! `qibemu ctl`: talks to a running server.

use std::io::Write;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, Subcommand};
use qibemu_control::{CableStatus, Client, NodeKind, NodeStatus, Request, Status};
use qibemu_lab::StdWriter;
use qibemu_trace::format::printable;
use qibemu_trace::{Incident, Incidents};

use crate::{faults, recording, regs, scenario, table};

/// The flags that only this program acts on, and that no request carries: the command, the flag and its help.
const FLAGS: [(&str, &str, &str); 8] = [
    ("ctl status", "all", "Show switches and stand-ins too"),
    ("ctl status", "json", "Print JSON, with every node and more detail"),
    ("ctl read", "json", "Print JSON"),
    ("ctl incidents", "json", "Print JSON"),
    ("ctl fault list", "json", "Print JSON"),
    ("ctl send", "json", "Print JSON"),
    ("ctl scenario load", "wait", "Return when its last step is done, and fail unless every step is"),
    ("ctl scenario status", "json", "Print JSON"),
];

/// Look into a running `qibemu serve`, and change its subnet
#[derive(clap::Args)]
pub struct Args {
    /// The server's control socket [default: $XDG_RUNTIME_DIR/qibemu/control]
    #[arg(long, value_name = "PATH", global = true)]
    control: Option<PathBuf>,
    #[command(subcommand)]
    invocation: Invocation,
}

/// A request, and the arguments of its innermost command, among which are its [`FLAGS`].
struct Invocation(Request, ArgMatches);

impl FromArgMatches for Invocation {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut innermost = matches;
        while let Some((_, inner)) = innermost.subcommand() {
            innermost = inner;
        }
        Ok(Self(Request::from_arg_matches(matches)?, innermost.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl Subcommand for Invocation {
    fn augment_subcommands(command: Command) -> Command {
        with_flags(Request::augment_subcommands(command), "ctl")
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        Request::has_subcommand(name)
    }
}

/// Adds the [`FLAGS`] of `command`, which is run as `words`, and of all below it.
fn with_flags(command: Command, words: &str) -> Command {
    let flags = FLAGS.iter().filter(|(owner, ..)| *owner == words);
    let flags = flags.map(|&(_, flag, help)| Arg::new(flag).long(flag).help(help).action(ArgAction::SetTrue));
    command.args(flags.map(|flag| flag.global(true))).mut_subcommands(|below| {
        let words = format!("{words} {}", below.get_name());
        with_flags(below, &words)
    })
}

pub fn run(Args { control, invocation: Invocation(request, matches) }: Args) -> anyhow::Result<()> {
    let client = Client::new(control.map_or_else(qibemu_server::default_path, Ok)?);
    let flag = |name| matches!(matches.try_get_one(name), Ok(Some(true)));
    let json = flag("json");
    match request {
        Request::Status { node } => {
            let status = client.status(node.as_deref())?;
            let text = if json { serde_json::to_string_pretty(&status)? } else { summary(&status, flag("all")) };
            Ok(writeln!(StdWriter::Stdout, "{text}")?)
        }
        Request::Read { node, registers } => regs::read(&client, &node, &registers, json),
        Request::Activity {} => unreachable!("no command line gives this request"),
        Request::Incidents { after } => {
            let incidents = client.incidents(after)?;
            let text = if json { serde_json::to_string_pretty(&incidents)? } else { describe_incidents(&incidents) };
            Ok(writeln!(StdWriter::Stdout, "{text}")?)
        }
        Request::Capture(request) => recording::capture(&client, request),
        Request::Trace(request) => recording::trace(&client, request),
        Request::Link(request) => Ok(client.link(request)?),
        Request::Sm(request) => Ok(client.sm(request)?),
        Request::Fault(request) => faults::fault(&client, request, json),
        Request::Send(request) => faults::send(&client, request, json),
        Request::Scenario(mut request) => {
            // The request has the file's name as UTF-8, which its path need not be.
            if let Some(path) = matches.try_get_raw("file").ok().flatten().and_then(|mut values| values.next()) {
                scenario::read_into(&mut request, path.as_ref())?;
            }
            scenario::run(&client, request, json, flag("wait"))
        }
    }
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

//! `qibemu ctl`: talks to a running server.

use std::io::Write;
use std::path::{Path, PathBuf};

use qibemu_control::{
    self as control, CableStatus, Done, LinkRequest, NodeKind, NodeStatus, Request, SmRequest, Status,
};
use qibemu_lab::Standard;

use crate::{recording, table};

/// Look into a running `qibemu serve`, and change its subnet
#[derive(clap::Args)]
pub struct Args {
    /// The server's control socket [default: $XDG_RUNTIME_DIR/qibemu/control]
    #[arg(long, value_name = "PATH", global = true)]
    control: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each port: its state, its cable, its traffic, and why it is not Active
    Status {
        /// Only this node
        node: Option<String>,
        /// Show switches and stand-ins too
        #[arg(long)]
        all: bool,
        /// Print JSON, with every node and more detail
        #[arg(long)]
        json: bool,
    },
    /// Read an adapter's registers, without the chip or its driver noticing
    Read {
        /// The adapter
        node: String,
        /// Offsets in BAR0, or names. One without its number, such as IBCStatusA, means every copy
        #[arg(value_name = "NAME|OFFSET", required = true, value_delimiter = ',')]
        registers: Vec<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Count the guests' mistakes and the server's warnings and failures, and list the latest
    Incidents {
        /// List only those with a higher number
        #[arg(long, value_name = "NUMBER")]
        after: Option<u64>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Start or stop a capture of packets
    #[command(subcommand)]
    Capture(control::CaptureRequest),
    /// Start or stop a trace of events
    #[command(subcommand)]
    Trace(control::TraceRequest),
    /// Pull a cable, or plug it in
    #[command(subcommand)]
    Link(LinkRequest),
    /// Have the built-in subnet manager change the subnet, and wait until it has
    #[command(subcommand)]
    Sm(SmRequest),
    /// Break packets, links and chips on purpose
    #[command(subcommand)]
    Fault(control::FaultRequest),
    /// Send a hand-made MAD or packet from a stand-in or a switch, and show the reply
    Send(Box<control::Handmade>),
    /// Play a file of such commands, each at a time or on an event
    #[command(subcommand)]
    Scenario(crate::scenario::Command),
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let path = args.control.map_or_else(qibemu_server::default_path, Ok)?;
    match args.command {
        Command::Status { node, all, json } => {
            let status: Status = control::ask(&path, &Request::Status { node })?;
            let text = if json { serde_json::to_string_pretty(&status)? } else { summary(&status, all) };
            Ok(writeln!(Standard::Output, "{text}")?)
        }
        Command::Read { node, registers, json } => crate::regs::read(&path, node, registers, json),
        Command::Incidents { after, json } => crate::incidents::run(&path, after, json),
        Command::Capture(request) => recording::capture(&path, request),
        Command::Trace(request) => recording::trace(&path, request),
        Command::Link(request) => order(&path, &Request::Link(request)),
        Command::Sm(request) => order(&path, &Request::Sm(request)),
        Command::Fault(request) => crate::faults::fault(&path, request),
        Command::Send(request) => crate::faults::send(&path, request),
        Command::Scenario(command) => crate::scenario::run(&path, command),
    }
}

fn order(path: &Path, request: &Request) -> anyhow::Result<()> {
    let Done {} = control::ask(path, request)?;
    Ok(())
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

//! `qibemu ctl`: talks to a running server.

use std::io::{self, Write};
use std::path::PathBuf;

use comfy_table::{Table, presets};
use qibemu_server::control::{self, Request, Status};

/// Look into a running `qibemu serve`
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
    /// Show every port: its state, its cable and its traffic
    Status {
        /// Print JSON, with more detail
        #[arg(long)]
        json: bool,
    },
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let path = args.control.map_or_else(control::default_path, Ok)?;
    let text = match args.command {
        Command::Status { json } => {
            let status: Status = control::ask(&path, &Request::Status {})?;
            if json { serde_json::to_string_pretty(&status)? } else { table(&status) }
        }
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn table(status: &Status) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header([
        "PORT", "GUID", "GUEST", "STATE", "PHYSICAL", "RATE", "LID", "PEER", "SENT", "RECEIVED", "DROPPED",
    ]);
    for node in &status.nodes {
        for port in &node.ports {
            let or_dash = |text: &Option<String>| text.as_deref().unwrap_or("-").to_owned();
            table.add_row([
                format!("{}:{}", node.name, port.port),
                port.guid.to_string(),
                if node.attached { "attached" } else { "-" }.to_owned(),
                port.state.clone(),
                port.physical.clone(),
                or_dash(&port.rate),
                port.lid.to_string(),
                or_dash(&port.peer),
                (port.traffic.pio_packets + port.traffic.sdma_packets).to_string(),
                port.traffic.received_packets.to_string(),
                port.traffic.dropped_packets.to_string(),
            ]);
        }
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

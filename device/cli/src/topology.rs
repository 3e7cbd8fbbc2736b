//! `qibemu topology`: checks, converts and draws topology files.

use std::io::Write;
use std::path::PathBuf;

use qibemu_lab::StdWriter;
use qibemu_topology::{DEFAULT_GUID_BASE, Kind, Topology};

use crate::files;

/// Check a topology file and summarise it, or convert it, or draw it
#[derive(clap::Args)]
pub struct Args {
    /// qibemu's TOML, the output of ibnetdiscover or iblinkinfo, the .lst of OpenSM or ibdiagnet, or an ibsim net file
    file: PathBuf,
    /// Print the topology in this format, in place of the summary
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// qibemu's own format
    Toml,
    /// As ibnetdiscover prints it and ibsim reads it
    Ibnetdiscover,
    /// A drawing, for Graphviz's dot
    Dot,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    files::check_distinct(&[("the topology", &args.file)], &[files::standard_output()])?;
    let topology = Topology::load(&args.file, DEFAULT_GUID_BASE)?;
    let mut warnings = topology.warnings.clone();
    warnings.extend(topology.unreachable_from(&topology.manager_ports(&[])));
    if matches!(args.to, Some(Format::Ibnetdiscover)) && topology.nodes().iter().any(|node| node.manager) {
        warnings.push("the format of ibnetdiscover has no place for `manager`, which is left out".to_owned());
    }
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    let text = match args.to {
        None => summary(&topology),
        Some(Format::Toml) => topology.to_toml(),
        Some(Format::Ibnetdiscover) => topology.to_ibnetdiscover(),
        Some(Format::Dot) => topology.to_dot(),
    };
    Ok(StdWriter::Stdout.write_all(text.as_bytes())?)
}

fn summary(topology: &Topology) -> String {
    let names = |kind| topology.nodes().iter().filter(|node| node.kind == kind).map(|node| node.name.clone()).collect();
    let rates: Vec<_> = topology.cable_rates().iter().map(|(rate, count)| format!("{count} at {rate}")).collect();
    let managers = topology.manager_ports(&[]).into_iter().map(|port| topology.port_name(port)).collect();
    let row = |title: &str, count: usize, items: &[String]| {
        let shown = &items[..items.len().min(6)];
        let more = if shown.len() < items.len() { ", ..." } else { "" };
        format!("{title:<9}{count:>6}  {}{more}", shown.join(", ")).trim_end().to_owned() + "\n"
    };
    let list = |title, items: Vec<String>| row(title, items.len(), &items);
    let routers: Vec<_> = names(Kind::Router);
    [
        list("adapters", names(Kind::Adapter)),
        list("switches", names(Kind::Switch)),
        if routers.is_empty() { String::new() } else { list("routers", routers) },
        row("cables", topology.cables().count(), &rates),
        list("managers", managers),
    ]
    .concat()
}

//! `qibemu trace`: prints and filters a trace.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use qibemu_events::trace::{Filter, Kinds, Place, ReadError, Reader, Registers, What};

/// How many of a trace's nodes a warning lists.
const LISTED_NODES: usize = 8;

/// Print and filter a trace that `serve --trace` or `ctl trace start` wrote
#[derive(clap::Args)]
#[command(after_help = "A record must pass every filter. Each filter takes a list, and can be repeated:\n  \
    qibemu trace run.jsonl --node node1 --register IBCCtrlA,IBCStatusA\n  \
    tail -n +1 -f run.jsonl | qibemu trace - --kind link,drop,mistake")]
pub struct Args {
    /// The trace: a file, a FIFO, or - for standard input
    file: PathBuf,
    /// Only this node, or this port of it
    #[arg(long, visible_alias = "port", value_name = "NODE[:PORT]", value_delimiter = ',')]
    node: Vec<Place>,
    /// Only this kind: access (read, write), buffer, config, dma, interrupt (msix, intx), link, packet (send, receive,
    /// drop), mistake, unmodelled, freeze, reset, note, lost
    #[arg(long, value_delimiter = ',')]
    kind: Vec<String>,
    /// Only this register: one copy, such as IBCCtrlA_0, or all, such as IBCCtrlA
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    register: Vec<String>,
    /// Only from this time on, counted from the trace's start: seconds, or a number with ms, us or ns
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    from: Option<u64>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    to: Option<u64>,
    /// Show each packet's headers, and each MAD's fields
    #[arg(short, long, conflicts_with = "json")]
    verbose: bool,
    /// Print the records as they are, which gives a smaller trace
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let filter = Filter {
        places: args.node.clone(),
        kinds: Kinds::named(&args.kind)?,
        registers: Registers::named(&args.register)?,
        ns: args.from.unwrap_or(0)..=args.to.unwrap_or(u64::MAX),
    };
    ensure!(!filter.ns.is_empty(), "--from is later than --to");
    let (name, input): (_, Box<dyn Read>) = match &args.file {
        path if path.as_os_str() == "-" => ("standard input".to_owned(), Box::new(io::stdin())),
        path => (format!("{path:?}"), Box::new(File::open(path).with_context(|| format!("cannot open {path:?}"))?)),
    };
    match print(&args, &filter, Reader::new(input), &name) {
        Err(error) if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == ErrorKind::BrokenPipe) => Ok(()),
        outcome => outcome,
    }
}

fn print(args: &Args, filter: &Filter, mut reader: Reader<impl Read>, name: &str) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut nodes = NodeCheck { unseen: args.node.iter().map(|it| it.node.as_str()).collect(), seen: BTreeSet::new() };
    let mut is_empty = true;
    let ending = loop {
        if reader.may_wait() {
            out.flush()?;
        }
        let line = match reader.next_line() {
            Ok(Some(line)) => line,
            ending => break ending.map(drop),
        };
        is_empty = false;
        line.record.node.iter().for_each(|node| nodes.saw(node));
        // With its first record, what passes is again a trace that states its version.
        match filter.admits(&line.record) || args.json && matches!(line.record.what, What::Start(_)) {
            false => {}
            true if args.json => writeln!(out, "{}", line.json)?,
            true if args.verbose => writeln!(out, "{line:#}")?,
            true => writeln!(out, "{line}")?,
        }
    };
    out.flush()?;
    match ending {
        // A trace that is still being written often ends so.
        Err(error @ ReadError::CutOff(_)) => log::warn!("{name}: {error}"),
        Ok(()) if is_empty => log::warn!("{name} holds no records"),
        ending => ending.with_context(|| format!("cannot read {name}"))?,
    }
    nodes.warn();
    Ok(())
}

/// Notices a `--node` that is not in the trace, which only the trace's end can show.
struct NodeCheck<'a> {
    unseen: Vec<&'a str>,
    seen: BTreeSet<String>,
}

impl NodeCheck<'_> {
    fn saw(&mut self, node: &str) {
        self.unseen.retain(|wanted| !wanted.eq_ignore_ascii_case(node));
        if !self.unseen.is_empty() && self.seen.len() < LISTED_NODES {
            self.seen.insert(node.to_owned());
        }
    }

    fn warn(&self) {
        for node in &self.unseen {
            log::warn!(
                "no record is of the node {node:?}; the trace has nodes such as {:?}",
                Vec::from_iter(&self.seen)
            );
        }
    }
}

fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let units = [("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9), ("s", 1.0)];
    let (number, unit) =
        units.iter().find_map(|(it, unit)| Some((text.strip_suffix(it)?, *unit))).unwrap_or((&text, 1.0));
    let time = number.trim().parse().ok().and_then(|number: f64| Duration::try_from_secs_f64(number * unit).ok());
    time.and_then(|time| time.as_nanos().try_into().ok()).ok_or("give a time such as 1.5, 200ms or 30us")
}

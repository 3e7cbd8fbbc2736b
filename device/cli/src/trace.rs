//! `qibemu trace`: prints, filters and exports a trace.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use qibemu_lab::StdWriter;
use qibemu_trace::format::{Filter, Kinds, Line, NodePort, ReadError, Reader, Registers, What};
use qibemu_trace::views::{Perfetto, Story, Waves};

use crate::files;

/// How many of a trace's nodes a warning lists.
const LISTED_NODES: usize = 8;

/// Print, filter or export a trace that `--trace`, `ctl trace` or a failed run wrote
#[derive(clap::Args)]
#[command(
    after_help = "A record must pass every filter. Each filter takes a list, and can be repeated.\n\nExamples:\n  \
    qibemu trace run.jsonl --story\n  \
    qibemu trace logs/timeline.jsonl --kind command,fault,link,kernel\n  \
    qibemu trace run.jsonl --vcd >pins.vcd\n  \
    qibemu trace run.jsonl --node node1 --register IBCCtrlA,IBCStatusA\n  \
    tail -n +1 -f run.jsonl | qibemu trace - --kind link,drop,mistake"
)]
pub struct Args {
    /// The trace: a file, a FIFO, or - for standard input
    file: PathBuf,
    /// Only this node, or this port of it
    #[arg(long, visible_alias = "port", value_name = "NODE[:PORT]", value_delimiter = ',')]
    node: Vec<NodePort>,
    /// Only this kind: access (read, write), buffer, config, dma, interrupt (msix, intx), pins, link, packet (send, receive,
    /// drop), mistake, unmodelled, freeze, reset, note, fault, kernel, command, restore, lost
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
    #[arg(short, long, group = "view")]
    verbose: bool,
    /// Print the records as they are, which gives a smaller trace
    #[arg(long, group = "view")]
    json: bool,
    /// Fold each adapter's accesses into phases, with their I2C transfers and MADs
    #[arg(long, group = "view")]
    story: bool,
    /// Print a timeline for Perfetto
    #[arg(long, group = "view")]
    perfetto: bool,
    /// Print the I2C, GPIO and interrupt lines as a VCD file, for PulseView or GTKWave
    #[arg(long, group = "view")]
    vcd: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let filter = Filter {
        nodes: args.node.clone(),
        kinds: Kinds::named(&args.kind)?,
        registers: Registers::named(&args.register)?,
        ns: args.from.unwrap_or(0)..=args.to.unwrap_or(u64::MAX),
    };
    ensure!(!filter.ns.is_empty(), "--from is later than --to");
    let source = if args.file.as_os_str() == "-" { Path::new("/dev/stdin") } else { &args.file };
    files::check_distinct(&[("the trace", source)], &[files::standard_output()])?;
    let (name, input): (_, Box<dyn Read>) = match &args.file {
        path if path.as_os_str() == "-" => ("standard input".to_owned(), Box::new(io::stdin())),
        path => (format!("{path:?}"), Box::new(File::open(path).with_context(|| format!("cannot open {path:?}"))?)),
    };
    let mut reader = Reader::new(input);
    let mut each = |sink: &mut Sink| read(&args, &filter, &mut reader, &name, sink);
    let mut out = BufWriter::new(StdWriter::Stdout);
    if args.story {
        let mut story = Story::default();
        each(&mut |line| Ok(line.map_or(Ok(()), |line| story.add(&line.record))?))?;
        write!(out, "{story}")?;
    } else if args.perfetto {
        let mut timeline = Perfetto::new(&mut out)?;
        each(&mut |line| Ok(line.map_or(Ok(()), |line| timeline.add(&line.record))?))?;
        timeline.finish()?;
    } else if args.vcd {
        let mut waves = Waves::default();
        each(&mut |line| Ok(line.map_or(Ok(()), |line| waves.add(&line.record))?))?;
        ensure!(!waves.is_empty(), "no record of the kinds pins, msix or intx is in this part of {name}");
        waves.write(&mut out)?;
    } else {
        each(&mut |line| {
            Ok(match line {
                None => out.flush(),
                Some(line) if args.json => writeln!(out, "{}", line.json),
                Some(line) if args.verbose => writeln!(out, "{line:#}"),
                Some(line) => writeln!(out, "{line}"),
            }?)
        })?;
    }
    Ok(out.flush()?)
}

/// Gets each line that passes the filter, and `None` before a wait or a warning.
type Sink<'a> = dyn FnMut(Option<&Line>) -> anyhow::Result<()> + 'a;

fn read(
    args: &Args,
    filter: &Filter,
    reader: &mut Reader<impl Read>,
    name: &str,
    sink: &mut Sink,
) -> anyhow::Result<()> {
    // Only the trace's end can show that a `--node` is not in it.
    let (mut unseen, mut seen) = (Vec::from_iter(args.node.iter().map(|it| &it.node)), BTreeSet::new());
    let (mut is_empty, mut unknown, mut lost) = (true, 0_u64, 0_u64);
    let ending = loop {
        if reader.may_wait() {
            sink(None)?;
        }
        let line = match reader.next_line() {
            Ok(Some(line)) => line,
            ending => break ending.map(drop),
        };
        is_empty = false;
        unknown += u64::from(line.record.what == What::Unknown);
        if let What::Lost { count, .. } = line.record.what {
            lost = lost.saturating_add(count);
        }
        if let Some(node) = &line.record.node {
            unseen.retain(|wanted| !wanted.eq_ignore_ascii_case(node));
            if !unseen.is_empty() && seen.len() < LISTED_NODES {
                seen.insert(node.clone());
            }
        }
        // Keeping the start record makes the output a trace that states its version.
        if filter.admits(&line.record) || args.json && matches!(line.record.what, What::Start(_)) {
            sink(Some(&line))?;
        }
    };
    sink(None)?;
    match ending {
        // A trace that is still being written often ends in the middle of a line.
        Err(error @ ReadError::CutOff(_)) => log::warn!("{name}: {error}"),
        Ok(()) if is_empty => log::warn!("{name} holds no records"),
        ending => ending.with_context(|| format!("cannot read {name}"))?,
    }
    if unknown > 0 && (args.story || args.perfetto || args.vcd) {
        log::warn!("{name} has {unknown} records of kinds that this qibemu does not know");
    }
    if lost > 0 && (args.perfetto || args.vcd) {
        log::warn!("{name} lacks {lost} records, which were lost or not kept");
    }
    for node in unseen {
        log::warn!("no record is of the node {node:?}; the trace has nodes such as {:?}", Vec::from_iter(&seen));
    }
    Ok(())
}

fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let units = [("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9), ("s", 1.0)];
    let (number, unit) =
        units.iter().find_map(|(it, unit)| Some((text.strip_suffix(it)?, *unit))).unwrap_or((&text, 1.0));
    let time = number.trim().parse().ok().and_then(|number: f64| Duration::try_from_secs_f64(number * unit).ok());
    time.and_then(|time| time.as_nanos().try_into().ok()).ok_or("give a time such as 1.5, 200ms or 30us")
}

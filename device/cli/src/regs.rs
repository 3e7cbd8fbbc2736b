//! `qibemu regs` and `qibemu ctl read`: the register table, and live values.

use std::io::Write;

use qibemu_control::Reading;
use qibemu_lab::StdWriter;
use qibemu_mad::parse_number;
use qibemu_regs::{Reg, Target};
use qibemu_trace::names::{self, UnknownRegister};
use qibemu_trace::views::registers::{self, Format};

use crate::table;

/// List the chip's registers, explain one, or decode a value
#[derive(clap::Args)]
pub struct Args {
    /// A register, an offset in BAR0, or PBC, Descriptor, RHF, TID, KDETH or PSN. Any other word is searched for
    #[arg(value_name = "NAME|OFFSET")]
    name: Option<String>,
    /// A value to decode: in decimal, or after 0x or 0b
    #[arg(value_parser = |text: &str| parse_number::<u64>(text).ok_or("it is no number of up to 64 bits; hex needs 0x"))]
    value: Option<u64>,
    /// List the registers that have all these words in their names, fields or meanings
    #[arg(long, short, value_name = "WORDS", conflicts_with = "name")]
    search: Option<String>,
    /// Print the whole reference, as Markdown
    #[arg(long, conflicts_with_all = ["name", "search"])]
    markdown: bool,
    /// Print how much of each block of the chip is modelled, as Markdown
    #[arg(long, conflicts_with_all = ["name", "search", "markdown"])]
    fidelity: bool,
}

pub fn run(Args { name, value, search, markdown, fidelity }: Args) -> anyhow::Result<()> {
    let text = match (name, search) {
        _ if markdown => qibemu_trace::views::reference::markdown(),
        _ if fidelity => qibemu_trace::views::reference::fidelity(),
        (Some(name), _) => explain(&name, value)?,
        (_, Some(words)) => {
            list(registers::search(&words)).ok_or_else(|| anyhow::anyhow!("no register has {words:?}"))?
        }
        _ => list(registers::in_order()).unwrap_or_default(),
    };
    Ok(writeln!(StdWriter::Stdout, "{}", text.trim_end())?)
}

fn explain(name: &str, value: Option<u64>) -> Result<String, UnknownRegister> {
    if let Some(format) = Format::named(name) {
        return Ok(registers::describe_format(format, value));
    }
    match names::find_name_or_offset(name) {
        Ok(found) => {
            let each = found.into_iter().map(|named| registers::describe(named, value).trim_end().to_owned());
            Ok(each.collect::<Vec<_>>().join("\n\n"))
        }
        Err(UnknownRegister::SendBuffer(offset, place)) => {
            Ok(format!("{offset:#x} is {place}. A send buffer takes a PBC and then a packet, and reads as 0."))
        }
        Err(error @ UnknownRegister::Name { .. }) if value.is_none() => list(registers::search(name)).ok_or(error),
        Err(error) => Err(error),
    }
}

fn list(all: Vec<Reg>) -> Option<String> {
    let row = |&reg: &Reg| {
        let meaning = registers::meaning(reg.info().meaning, reg.info().fidelity);
        vec![format!("{:#x}", reg.info().offset), registers::title(reg), meaning]
    };
    (!all.is_empty()).then(|| table::plain(&["OFFSET", "REGISTER", "MEANING"], all.iter().map(row)))
}

/// The table of `ctl read`.
pub fn describe(readings: &[Reading]) -> String {
    let row = |Reading { register, offset, value }: &Reading| {
        let fields = match Target::at(offset.0) {
            Some(Target::Register(location)) => location.reg().info().decode(value.0).to_string(),
            _ => String::new(),
        };
        vec![offset.to_string(), register.clone(), value.to_string(), fields]
    };
    table::plain(&["OFFSET", "REGISTER", "VALUE", "FIELDS"], readings.iter().map(row))
}

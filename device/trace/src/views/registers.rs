//! The register table as text, for `qibemu regs`.

use std::fmt::Write;

use qibemu_regs::format::{DescriptorControl, FlowPsn, Kdeth, Pbc, Rhf, TidEntry};
use qibemu_regs::{Access, Fidelity, Field, Reg, Scope};

use crate::names::{Named, family, letters};

/// A word that the chip and its driver exchange outside registers.
pub struct Format {
    pub name: &'static str,
    pub meaning: &'static str,
    pub fields: &'static [Field],
}

pub(super) const FORMATS: [Format; 6] = [
    Format { name: "PBC", meaning: "Goes before each packet that is to be sent.", fields: Pbc::FIELDS },
    Format {
        name: "Descriptor",
        meaning: "The first word of an entry of a send DMA ring. The second holds bits 47:32 of the address.",
        fields: DescriptorControl::FIELDS,
    },
    Format { name: "RHF", meaning: "Ends each entry of a header queue.", fields: Rhf::FIELDS },
    Format { name: "TID", meaning: "Names a receive buffer, in RcvEgrArray or RcvTIDArray.", fields: TidEntry::FIELDS },
    Format { name: "KDETH", meaning: "Follows the BTH in a packet for a user context.", fields: Kdeth::FIELDS },
    Format { name: "PSN", meaning: "The sequence number in the BTH of an expected packet.", fields: FlowPsn::FIELDS },
];

impl Format {
    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().find(|format| letters(format.name) == letters(name))
    }
}

/// Every register, by offset.
pub fn in_order() -> Vec<Reg> {
    let mut all = Reg::ALL.to_vec();
    all.sort_by_key(|reg| reg.info().offset);
    all
}

/// The registers that have every one of the words in their name or meaning, or in those of a field.
pub fn search(words: &str) -> Vec<Reg> {
    let text_of = |reg: Reg| {
        let fields = reg.info().fields.iter().flat_map(|field| [field.name, field.meaning]);
        format!("{} {} {}", title(reg), reg.info().meaning, fields.collect::<Vec<_>>().join(" ")).to_lowercase()
    };
    let has_all = |text: String| words.to_lowercase().split_whitespace().all(|word| text.contains(word));
    in_order().into_iter().filter(|&reg| has_all(text_of(reg))).collect()
}

/// The name of its first word, which also stands for all its words and copies.
pub fn title(reg: Reg) -> String {
    qibemu_regs::Location::from(reg).to_string()
}

/// What a write does.
pub fn access(reg: Reg) -> String {
    match reg.info().access {
        Access::ReadWrite => "read and write".into(),
        Access::WriteOneToClear => "write 1 to clear".into(),
        Access::Clears(status) => format!("write 1 to clear in {}", family(status)),
        Access::Counter => "counter".into(),
        _ => "read-only".into(),
    }
}

/// How many words it has, and where. `None` for a register of one word and one copy.
pub fn copies(reg: Reg) -> Option<String> {
    let info = reg.info();
    let words = (info.words > 1).then(|| format!("{} words", info.words));
    let owners = match info.scope {
        Scope::Port => Some(format!("for each port, {:#x} apart", info.scope.stride())),
        Scope::Context(stride) => Some(format!("for each of {} contexts, {stride:#x} apart", info.scope.copies())),
        _ => None,
    };
    match (words, owners) {
        (Some(words), Some(owners)) => Some(format!("{words} {owners}")),
        (words, owners) => words.or(owners.map(|owners| format!("one {owners}"))),
    }
}

/// A meaning, and how much of it the model lacks.
pub fn meaning(meaning: &str, fidelity: Fidelity) -> String {
    match fidelity {
        Fidelity::Inert => format!("{meaning} (Inert)"),
        Fidelity::Absent => format!("{meaning} (Absent)"),
        _ => meaning.into(),
    }
}

/// Such as `7:5`, or `3`.
pub fn bits(field: &Field) -> String {
    if field.msb == field.lsb { field.lsb.to_string() } else { format!("{}:{}", field.msb, field.lsb) }
}

/// A register's description, and what `value` means in it.
pub fn describe(Named { reg, only }: Named, value: Option<u64>) -> String {
    let (info, location) = (reg.info(), only.unwrap_or(reg.into()));
    let facts = [Some(access(reg)), Some(format!("{:#x} after a reset", info.reset)), copies(reg)];
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let head = format!("{location} at {:#x}: {facts}", location.offset());
    format!("{head}\n{}\n{}", meaning(info.meaning, info.fidelity), fields(info.fields, value))
}

pub fn describe_format(format: &Format, value: Option<u64>) -> String {
    let head = format!("{}: a little-endian word of 64 bits, outside the registers", format.name);
    format!("{head}\n{}\n{}", format.meaning, fields(format.fields, value))
}

fn fields(fields: &[Field], value: Option<u64>) -> String {
    let mut text = value.map_or(String::new(), |value| format!("\n{value:#x} = {value}\n"));
    let shown = |field: &Field| match value.map(|value| field.extract(value)) {
        None => field.name.to_owned(),
        Some(part @ 0..10) => format!("{} = {part}", field.name),
        Some(part) => format!("{} = {part:#x}", field.name),
    };
    let width = fields.iter().map(|field| shown(field).len()).max().unwrap_or(0);
    for field in fields {
        let (bits, meaning) = (bits(field), meaning(field.meaning, field.fidelity));
        write!(text, "\n{bits:>7}  {:width$}  {meaning}", shown(field)).ok();
    }
    let stray = fields.iter().fold(value.unwrap_or(0), |rest, field| rest & !field.mask());
    if stray != 0 && !fields.is_empty() {
        write!(text, "\n\nThe bits {stray:#x} are in no field.").ok();
    }
    text
}

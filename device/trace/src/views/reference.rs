//! The register table as pages of the manual, and as a C header.

use qibemu_regs::{Block, Fidelity, Field, Reg, Scope};

use super::registers::{FORMATS, access, bits, copies, in_order, meaning, title};
use crate::names::family;

const INTRODUCTION: &str = "\
# Registers

`qibemu regs --markdown` writes this page from the table that the model itself uses. Every register has 64 bits, lies in BAR0,
and no read clears it. A name that ends in `_0` belongs to port 1, and its twin in `_1` to port 2. A counter takes
writes only while `HwDiagCtrl.CounterWrEnable` is set. [The chip's page](chip.md#what-is-not-modelled) explains Inert and Absent.

| Offset | Register | Access | Reset | Meaning |
|---|---|---|---|---|
";

/// docs/reference/registers.md.
pub fn markdown() -> String {
    let all = in_order();
    let first_with_its_fields = |reg: Reg| all.iter().copied().find(|other| other.info().fields == reg.info().fields);
    let mut page = INTRODUCTION.to_owned();
    for &reg in &all {
        let info = reg.info();
        let name = match first_with_its_fields(reg).filter(|_| !info.fields.is_empty()) {
            Some(first) => format!("[{}](#{})", code(reg), anchor(&title(first))),
            None => code(reg),
        };
        let copies = copies(reg).map_or(String::new(), |copies| format!(" It has {copies}."));
        let copies = copies.replace("It has one", "There is one");
        let (offset, reset, meaning) = (info.offset, info.reset, meaning(info.meaning, info.fidelity));
        page += &format!("| {offset:#x} | {name} | {} | {reset:#x} | {meaning}{copies} |\n", access(reg));
    }
    page += "\n## Fields\n";
    for &reg in all.iter().filter(|&&reg| !reg.info().fields.is_empty() && first_with_its_fields(reg) == Some(reg)) {
        page += &format!("\n### {}\n\n{}", code(reg), field_table(reg.info().fields));
    }
    page += "\n## Formats in memory\n";
    for format in &FORMATS {
        page += &format!("\n### {}\n\n{}\n\n{}", format.name, format.meaning, field_table(format.fields));
    }
    page
}

fn code(reg: Reg) -> String {
    format!("`{}`", title(reg))
}

fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(['[', ']'], "")
}

fn field_table(fields: &[Field]) -> String {
    let row = |it: &Field| format!("| {} | `{}` | {} |\n", bits(it), it.name, meaning(it.meaning, it.fidelity));
    "| Bits | Field | Meaning |\n|---|---|---|\n".to_owned() + &fields.iter().map(row).collect::<String>()
}

/// The offset of each register's first word, as `NAME`, and the mask of each field, as `NAME_Field`.
/// An array goes by its bare name, and a port's register by that of port 1.
pub fn c_header() -> String {
    let mut text =
        "/* The chip's registers and formats, from the table behind `qibemu regs`. */\n#pragma once\n".to_owned();
    let masks = |owner: &str, fields: &[Field]| {
        let line = |it: &Field| format!("#define {owner}_{} {:#x}ull /* {} */\n", it.name, it.mask(), it.meaning);
        fields.iter().map(line).collect::<String>()
    };
    for reg in in_order() {
        let info = reg.info();
        let name = match info.scope {
            _ if info.words == 1 => title(reg),
            Scope::Port => family(reg) + "_0",
            _ => family(reg),
        };
        text += &format!("\n#define {name} {:#x} /* {} */\n{}", info.offset, info.meaning, masks(&name, info.fields));
    }
    for format in &FORMATS {
        text += &format!("\n/* {} */\n{}", format.meaning, masks(format.name, format.fields));
    }
    text
}

const FIDELITY_INTRODUCTION: &str = "\
# What is modelled

`qibemu regs --fidelity` writes this page from the table that the model itself uses. Every register keeps what is written to it.
A block is **modelled** if all its registers and fields also act, **absent** if none does, and **partly modelled** otherwise.

What does not act is *inert* if it has nothing to act on in software, such as analogue signals, caches and exact timing. It is
*missing* if a driver could see its effect on the real chip. The log [names each](chip.md#what-is-not-modelled) at its first use.

| Block | State | Registers | Missing | Inert |
|---|---|---|---|---|
";

/// docs/reference/fidelity.md: how much of each block the model has, by the marks in the register table.
pub fn fidelity() -> String {
    FIDELITY_INTRODUCTION.to_owned() + &Block::ALL.iter().map(|&block| fidelity_row(block)).collect::<String>()
}

fn fidelity_row(block: Block) -> String {
    let registers: Vec<_> = in_order().into_iter().filter(|reg| reg.info().block == block).collect();
    let [missing, inert] = [Fidelity::Absent, Fidelity::Inert]
        .map(|mark| registers.iter().filter_map(|&reg| marked(reg, mark)).collect::<Vec<_>>().join(", "));
    let state = if missing.is_empty() && inert.is_empty() {
        "modelled"
    } else if registers.iter().any(|reg| reg.info().fidelity == Fidelity::Modelled) {
        "partly modelled"
    } else {
        "absent"
    };
    format!("| {} | {state} | {} | {missing} | {inert} |\n", block.title(), registers.len())
}

/// The register, or those of its fields, that have this mark.
fn marked(reg: Reg, mark: Fidelity) -> Option<String> {
    let info = reg.info();
    if info.fidelity != Fidelity::Modelled {
        return (info.fidelity == mark).then(|| code(reg));
    }
    let fields: Vec<_> = info.fields.iter().filter(|field| field.fidelity == mark).map(|field| field.name).collect();
    (!fields.is_empty()).then(|| format!("`{}` ({})", title(reg), fields.join(", ")))
}

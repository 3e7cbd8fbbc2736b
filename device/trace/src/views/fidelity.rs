//! The page that says how much of each block the model has. It follows from the marks in the register table.

use qibemu_regs::{Block, Fidelity, Reg};

use super::registers::{in_order, title};

const INTRODUCTION: &str = "\
# What is modelled

`qibemu regs --fidelity` writes this page from the table that the model itself uses. Every register keeps what is written to it.
A block is **modelled** if all its registers and fields also act, **absent** if none does, and **partly modelled** otherwise.

What does not act is *inert* if it has nothing to act on in software, such as analogue signals, caches and exact timing. It is
*missing* if a driver could see its effect on the real chip. The log [names each](chip.md#what-is-not-modelled) at its first use.

| Block | State | Registers | Missing | Inert |
|---|---|---|---|---|
";

/// docs/reference/fidelity.md.
pub fn markdown() -> String {
    INTRODUCTION.to_owned() + &Block::ALL.iter().map(|&block| row(block)).collect::<String>()
}

fn row(block: Block) -> String {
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
        return (info.fidelity == mark).then(|| format!("`{}`", title(reg)));
    }
    let fields: Vec<_> = info.fields.iter().filter(|field| field.fidelity == mark).map(|field| field.name).collect();
    (!fields.is_empty()).then(|| format!("`{}` ({})", title(reg), fields.join(", ")))
}

//! A `Module.symvers` for a kernel that came without one. From it, Kbuild learns which modules a new one depends on,
//! and the checksum of each symbol, without which a kernel with `CONFIG_MODVERSIONS` refuses the module.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::modules_disk::module_name;
use super::toolchain::Toolchain;
use super::tree;
use crate::error::{IoContext, Result};
use crate::host::process::run_tool;

/// An entry of `__ksymtab` has three offsets, each from its own place: to the symbol, its name and its namespace.
const ENTRY_BYTES: usize = 12;
const NAME_AT: usize = 4;

/// The lines for what these modules export.
pub fn of_modules(toolchain: &Toolchain, modules: &[PathBuf]) -> String {
    let mut lines = BTreeMap::new();
    for module in modules {
        // It fails for a module that exports nothing.
        let shown = run_tool(toolchain.command("modprobe").args(["-C", "/dev/null", "--show-exports"]).arg(module));
        for (checksum, name) in shown.unwrap_or_default().lines().filter_map(|line| line.split_once('\t')) {
            lines.insert(name.to_owned(), line(checksum, name, &module_name(&tree::name(module))));
        }
    }
    lines.into_values().collect()
}

/// The lines for what a kernel's ELF image exports with a checksum. It is stripped, so modprobe finds none.
pub fn of_image(toolchain: &Toolchain, readelf: &Path, image: &Path) -> Result<String> {
    let (bytes, listed) = (tree::read(image)?, run_tool(toolchain.shielded(readelf).arg("-SW").arg(image))?);
    let section = |name: &str| {
        let mut fields = listed.split_whitespace().skip_while(|word| *word != name).skip(2);
        let mut number = || usize::from_str_radix(fields.next()?, 16).ok();
        let (address, offset, size) = (number()?, number()?, number()?);
        Some(Section { address, bytes: bytes.get(offset..offset.checked_add(size)?)? })
    };
    let table = |kind| Some([section(&format!("__ksymtab{kind}"))?, section(&format!("__kcrctab{kind}"))?]);
    let tables = ["", "_gpl"].into_iter().filter_map(table);
    let lines = tables.map(|[entries, checksums]| exports(&entries, &checksums, &section("__ksymtab_strings")?));
    lines.collect::<Option<_>>().ok_or(ErrorKind::InvalidData.into()).at("read the symbols of", image)
}

struct Section<'image> {
    address: usize,
    bytes: &'image [u8],
}

fn exports(entries: &Section, checksums: &Section, names: &Section) -> Option<String> {
    let export = |(index, checksum): (usize, &[u8; 4])| {
        let field = index * ENTRY_BYTES + NAME_AT;
        let offset = i32::from_le_bytes(*entries.bytes.get(field..)?.first_chunk()?);
        let start = (entries.address + field).checked_add_signed(offset as isize)?.checked_sub(names.address)?;
        let name = std::ffi::CStr::from_bytes_until_nul(names.bytes.get(start..)?).ok()?.to_str().ok()?;
        Some(line(&format!("{:#010x}", u32::from_le_bytes(*checksum)), name, "vmlinux"))
    };
    checksums.bytes.as_chunks().0.iter().enumerate().map(export).collect()
}

fn line(checksum: &str, name: &str, owner: &str) -> String {
    format!("{checksum}\t{name}\t{owner}\tEXPORT_SYMBOL\t\n")
}

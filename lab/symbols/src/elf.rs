//! Looks frames up in the symbol table and the DWARF of one vmlinux or module.

use std::borrow::Cow;
use std::fs::File;
use std::path::Path;

use addr2line::Context;
use addr2line::gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};
use object::read::elf::ElfFile64;
use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, ReadCache, ReadRef, RelocationKind, RelocationTarget,
    SectionIndex, SectionKind,
};

use crate::frame::Frame;
use crate::place::Place;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Elf<'file, Bytes = &'file ReadCache<File>> = ElfFile64<'file, object::LittleEndian, Bytes>;
type Lines<'dwarf> = Context<EndianSlice<'dwarf, LittleEndian>>;

/// Several times the largest section of a distribution's vmlinux.
const MAX_SECTION_BYTES: u64 = 2 << 30;

/// A symbol in a section of code.
struct Function<'file> {
    name: &'file [u8],
    address: u64,
    section_end: u64,
}

/// The places of each frame, from the innermost. It fails if a frame shows that the guest runs another build.
pub(crate) fn locate(path: &Path, frames: &[Frame]) -> Result<Vec<Vec<Place>>> {
    let file = ReadCache::new(File::open(path)?);
    let elf = Elf::parse(&file)?;
    let functions = functions(&elf)?;
    let addresses = frames.iter().map(|frame| addresses_of(frame, &functions)).collect::<Result<Vec<_>>>()?;
    let sections = DwarfSections::load(|id| debug_section(&elf, id))?;
    let lines = Context::from_dwarf(sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian)))?;
    let agreed_places = |addresses: Vec<u64>| {
        let mut answers = addresses.into_iter().map(|it| places(&lines, it)).collect::<Result<Vec<_>>>()?;
        answers.dedup();
        Ok(answers.pop().filter(|_| answers.is_empty()).unwrap_or_default())
    };
    addresses.into_iter().map(agreed_places).collect()
}

pub(crate) fn places_in(program: &[u8], addresses: &[u64]) -> Result<Vec<Place>> {
    let elf = Elf::parse(program)?;
    let sections = DwarfSections::load(|id| debug_section(&elf, id))?;
    let lines = Context::from_dwarf(sections.borrow(|bytes| EndianSlice::new(bytes, LittleEndian)))?;
    // The look-up adds 1 to an address.
    let addresses = addresses.iter().filter(|&&address| address < u64::MAX);
    Ok(addresses.map(|&address| places(&lines, address)).collect::<Result<Vec<_>>>()?.concat())
}

/// The sections of a module overlap until it is loaded, so those with code are moved apart.
fn displacement<'file>(elf: &Elf<'file, impl ReadRef<'file>>, index: SectionIndex) -> u64 {
    let is_code = || elf.section_by_index(index).is_ok_and(|section| section.kind() == SectionKind::Text);
    if elf.kind() == ObjectKind::Relocatable && is_code() { (index.0 as u64) << 32 } else { 0 }
}

/// Those that the kernel's own table has, in the order of their addresses.
fn functions<'file>(elf: &Elf<'file>) -> Result<Vec<Function<'file>>> {
    let (table, mut functions) = (elf.elf_symbol_table(), Vec::new());
    // One read of all names, in place of one for each.
    let names = elf.section_by_index(table.string_section())?.data()?;
    for symbol in elf.symbols() {
        let section = symbol.section_index().map(|index| elf.section_by_index(index)).transpose()?;
        let Some(section) = section.filter(|section| section.kind() == SectionKind::Text) else { continue };
        let start = usize::try_from(symbol.elf_symbol().st_name.get(object::LittleEndian))?;
        let name = names.get(start..).and_then(|rest| rest.split(|&byte| byte == 0).next()).unwrap_or_default();
        if !name.is_empty() && !name.starts_with(b".L") {
            let moved = |address: u64| address.wrapping_add(displacement(elf, section.index()));
            // A module's symbols count from their section, even if the linker has given that an address.
            let section_start = if elf.kind() == ObjectKind::Relocatable { 0 } else { section.address() };
            let section_end = moved(section_start.wrapping_add(section.size()));
            functions.push(Function { name, address: moved(symbol.address()), section_end });
        }
    }
    functions.sort_unstable_by_key(|function| function.address);
    Ok(functions)
}

/// Where the frame may be. Static functions can share a name, and seldom share a size too.
fn addresses_of(frame: &Frame, functions: &[Function]) -> Result<Vec<u64>> {
    let fits = |function: &&Function| {
        let next = functions.get(functions.partition_point(|other| other.address <= function.address));
        match next.filter(|next| next.address < function.section_end) {
            Some(next) => next.address - function.address == frame.size,
            // The kernel counts on into whatever it has put after the section.
            None => function.address.saturating_add(frame.size) >= function.section_end,
        }
    };
    let namesakes = Vec::from_iter(functions.iter().filter(|function| function.name == frame.function.as_bytes()));
    let addresses =
        Vec::from_iter(namesakes.iter().copied().filter(fits).map(|it| it.address.wrapping_add(frame.offset)));
    if addresses.is_empty() && !namesakes.is_empty() {
        return Err(format!("its {} has another size than the guest's", frame.function).into());
    }
    Ok(addresses)
}

/// With a module's relocations applied. A section that is missing is empty.
fn debug_section<'file>(elf: &Elf<'file, impl ReadRef<'file>>, id: SectionId) -> Result<Cow<'file, [u8]>> {
    // The lists of variables' locations are large, and say nothing of lines.
    let is_needed = !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists);
    let Some(section) = elf.section_by_name(id.name()).filter(|_| is_needed) else { return Ok(Cow::default()) };
    if section.compressed_file_range()?.uncompressed_size > MAX_SECTION_BYTES {
        return Err(format!("its {} is too large", id.name()).into());
    }
    let mut bytes = section.uncompressed_data()?;
    if elf.kind() != ObjectKind::Relocatable {
        return Ok(bytes);
    }
    for (offset, relocation) in section.relocations().filter(|(_, it)| it.kind() == RelocationKind::Absolute) {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let symbol = elf.symbol_by_index(index)?;
        let base = symbol.section_index().map_or(0, |section| displacement(elf, section));
        let value = base.wrapping_add(symbol.address()).wrapping_add_signed(relocation.addend());
        let width = usize::from(relocation.size() / 8).min(size_of::<u64>());
        let field = bytes.to_mut().get_mut(usize::try_from(offset)?..).and_then(|rest| rest.get_mut(..width));
        field.ok_or("a relocation lies outside its section")?.copy_from_slice(&value.to_le_bytes()[..width]);
    }
    Ok(bytes)
}

fn places(lines: &Lines, address: u64) -> Result<Vec<Place>> {
    let (mut calls, mut places) = (lines.find_frames(address).skip_all_loads()?, Vec::new());
    while let Some(call) = calls.next()? {
        let Some((file, line)) = call.location.and_then(|it| it.file.zip(it.line)) else { continue };
        let function = call.function.map(|name| name.raw_name().map(Cow::into_owned)).transpose()?;
        places.push(Place { function: function.unwrap_or_default(), file: file.into(), line });
    }
    Ok(places)
}

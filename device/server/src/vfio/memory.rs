//! Guest memory as the client has mapped it for DMA.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use vfio_user::DmaMapFlags;
use vm_memory::{Bytes, VolatileMemory, VolatileSlice};

use super::mapping::{Damage, Mapping};

/// As many as the kernel's VFIO allows.
pub(crate) const MAX_MAPS: usize = 65_535;
const MAX_FILES: usize = 256;
/// What all adapters together may map: half the address space of a process on x86-64.
const ADDRESS_SPACE: u64 = 64 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccessError {
    /// No map covers the address, or its map forbids the access.
    Refused,
    /// The address is guest memory, but the client did not share it.
    Unshared,
    /// A file had no page to give: it has shrunk, or its file system is full.
    Vanished,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum MapError {
    #[error("it is empty, or runs past the last address")]
    BadRange,
    #[error("it overlaps an earlier map")]
    Overlap,
    #[error("it runs past the end of its file, which has {0} bytes")]
    ShortFile(u64),
    #[error("an adapter holds at most {MAX_MAPS} maps, of {MAX_FILES} files")]
    TooMany,
    #[error("its file has {size} bytes, and an adapter of this server maps files of at most {share} bytes in all")]
    TooLarge { size: u64, share: u64 },
    #[error("its file cannot be mapped: {0}")]
    File(#[from] io::Error),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Inode {
    pub device: u64,
    pub inode: u64,
}

/// A whole file in our address space. All maps of a file share one, since an IOMMU sends thousands.
pub(crate) struct MappedFile {
    id: Inode,
    writable: bool,
    mapping: Mapping,
}

#[derive(Clone)]
struct Map {
    end: u64,
    access: DmaMapFlags,
    /// `None` if the client does not share this memory.
    file: Option<Arc<MappedFile>>,
    file_offset: u64,
}

/// A map that has a file.
struct Window {
    addresses: Range<u64>,
    access: DmaMapFlags,
    file: Arc<MappedFile>,
    file_offset: u64,
}

impl Window {
    /// The memory, if all of it lies here and may be used so.
    #[inline(always)]
    fn slice(&self, address: u64, length: usize, access: DmaMapFlags) -> Option<VolatileSlice<'_>> {
        let (within, left) = (address.checked_sub(self.addresses.start)?, self.addresses.end.checked_sub(address)?);
        (length as u64 <= left && self.access.contains(access)).then_some(())?;
        let offset = usize::try_from(self.file_offset + within).ok()?;
        self.file.mapping.region.as_volatile_slice().subslice(offset, length).ok()
    }
}

#[derive(Default)]
pub(crate) struct Memory {
    /// By first address. No two overlap.
    maps: BTreeMap<u64, Map>,
    /// The map that was used last. Most DMA goes to one.
    recent: Option<Window>,
    files: Vec<Weak<MappedFile>>,
    damage: Damage,
    /// The server's other adapters, each of which has as much address space.
    neighbours: u64,
}

impl Memory {
    /// The memory of one of so many adapters.
    pub fn one_of(adapters: usize) -> Self {
        Self { neighbours: adapters as u64 - 1, ..Self::default() }
    }

    pub fn map(
        &mut self,
        address: u64,
        size: u64,
        access: DmaMapFlags,
        file: Option<&File>,
        file_offset: u64,
    ) -> Result<(), MapError> {
        let end = address.checked_add(size).filter(|_| size > 0).ok_or(MapError::BadRange)?;
        if self.last_map_below(end).is_some_and(|(_, map)| map.end > address) {
            return Err(MapError::Overlap);
        }
        if self.maps.len() >= MAX_MAPS {
            return Err(MapError::TooMany);
        }
        let writable = access.contains(DmaMapFlags::WRITE);
        let file = file.map(|file| self.map_file(file, file_offset.saturating_add(size), writable)).transpose()?;
        self.maps.insert(address, Map { end, access, file, file_offset });
        Ok(())
    }

    fn map_file(&mut self, file: &File, needed: u64, writable: bool) -> Result<Arc<MappedFile>, MapError> {
        let metadata = file.metadata()?;
        if metadata.len() < needed {
            return Err(MapError::ShortFile(metadata.len()));
        }
        let id = Inode { device: metadata.dev(), inode: metadata.ino() };
        self.files.retain(|file| file.strong_count() > 0);
        let known: Vec<_> = self.files.iter().filter_map(Weak::upgrade).collect();
        let fits =
            |it: &MappedFile| (it.id, it.writable) == (id, writable) && it.mapping.region.size() as u64 >= needed;
        if let Some(known) = known.iter().find(|it| fits(it)) {
            return Ok(Arc::clone(known));
        }
        if self.files.len() >= MAX_FILES {
            return Err(MapError::TooMany);
        }
        let share = ADDRESS_SPACE / (self.neighbours + 1);
        let used: u64 = known.iter().map(|it| it.mapping.region.size() as u64).sum();
        if metadata.len() > share - used {
            return Err(MapError::TooLarge { size: metadata.len(), share });
        }
        let size = usize::try_from(metadata.len()).map_err(io::Error::other)?;
        let mapping = Mapping::new(file, size, writable, self.damage.clone())?;
        let mapped = Arc::new(MappedFile { id, writable, mapping });
        self.files.push(Arc::downgrade(&mapped));
        Ok(mapped)
    }

    /// Withdraws a range, which may cover many maps, parts of maps, or none.
    ///
    /// Every file stays mapped while the result lives. Giving back a large guest's RAM takes seconds, which must not
    /// pass under a lock that other adapters wait for.
    pub fn unmap(&mut self, range: Range<u64>) -> Vec<Arc<MappedFile>> {
        let files = self.files.iter().filter_map(Weak::upgrade).collect();
        self.recent = None;
        while !range.is_empty()
            && let Some((start, map)) = self.last_map_below(range.end).filter(|(_, map)| map.end > range.start)
        {
            let map = map.clone();
            self.maps.remove(&start);
            // At the limit, the client loses the rest of a map that it cuts in two.
            if map.end > range.end && self.maps.len() + usize::from(start < range.start) < MAX_MAPS {
                let file_offset = map.file_offset.saturating_add(range.end - start);
                self.maps.insert(range.end, Map { file_offset, ..map.clone() });
            }
            if start < range.start {
                self.maps.insert(start, Map { end: range.start, ..map });
            }
        }
        files
    }

    /// Withdraws every map if a file has failed us, and says whether one has. Call it after any error.
    pub fn drop_if_damaged(&mut self) -> bool {
        let is_damaged = self.damage.is_done();
        if is_damaged {
            *self = Self { neighbours: self.neighbours, ..Self::default() };
        }
        is_damaged
    }

    /// Whether the client has described RAM, and shares none of it.
    pub fn is_all_unshared(&self) -> bool {
        let mut ram = self.maps.values().filter(|map| map.access.contains(DmaMapFlags::WRITE)).peekable();
        ram.peek().is_some() && ram.all(|map| map.file.is_none())
    }

    /// The file behind the largest writable map: the guest's main RAM.
    pub fn main_file(&self) -> Option<Inode> {
        let ram = self.maps.iter().filter(|(_, map)| map.access.contains(DmaMapFlags::WRITE));
        Some(ram.max_by_key(|&(start, map)| map.end - start)?.1.file.as_ref()?.id)
    }

    #[inline]
    pub fn read(&mut self, address: u64, data: &mut [u8]) -> Result<(), AccessError> {
        self.transfer(address, data.len(), DmaMapFlags::READ, |memory, part| {
            memory.copy_to(&mut data[part]);
        })
    }

    /// The guest sees it after all earlier writes. An aligned 4 or 8 bytes are one store.
    #[inline]
    pub fn write(&mut self, address: u64, data: &[u8]) -> Result<(), AccessError> {
        fence(Ordering::Release);
        self.transfer(address, data.len(), DmaMapFlags::WRITE, |memory, part| store(memory, &data[part]))
    }

    /// Has `copy` move each part of a transfer that lies in one map.
    #[inline(always)]
    fn transfer(
        &mut self,
        address: u64,
        length: usize,
        access: DmaMapFlags,
        mut copy: impl Copier,
    ) -> Result<(), AccessError> {
        match self.recent.as_ref().and_then(|it| it.slice(address, length, access)) {
            Some(memory) => copy(memory, 0..length),
            None => self.transfer_by_maps(address, length, access, copy)?,
        }
        if self.damage.is_done() { Err(AccessError::Vanished) } else { Ok(()) }
    }

    #[cold]
    fn transfer_by_maps(
        &mut self,
        address: u64,
        length: usize,
        access: DmaMapFlags,
        mut copy: impl Copier,
    ) -> Result<(), AccessError> {
        let mut done = 0;
        while done < length {
            let address = address + done as u64;
            let found = self.last_map_below(address.saturating_add(1));
            let (start, map) = found
                .filter(|(_, map)| address < map.end && map.access.contains(access))
                .ok_or(AccessError::Refused)?;
            let file = map.file.clone().ok_or(AccessError::Unshared)?;
            let window = Window { addresses: start..map.end, access: map.access, file, file_offset: map.file_offset };
            let part = usize::try_from(map.end - address).map_or(length - done, |left| left.min(length - done));
            let memory = self.recent.insert(window).slice(address, part, access).ok_or(AccessError::Refused)?;
            copy(memory, done..done + part);
            done += part;
        }
        Ok(())
    }

    fn last_map_below(&self, address: u64) -> Option<(u64, &Map)> {
        self.maps.range(..address).next_back().map(|(&start, map)| (start, map))
    }
}

/// Moves a part of a transfer's bytes to or from memory.
trait Copier: FnMut(VolatileSlice<'_>, Range<usize>) {}
impl<F: FnMut(VolatileSlice<'_>, Range<usize>)> Copier for F {}

#[inline(always)]
fn store(memory: VolatileSlice<'_>, bytes: &[u8]) {
    // `store` refuses an unaligned address.
    let is_stored = match *bytes {
        [a, b, c, d] => memory.store(u32::from_ne_bytes([a, b, c, d]), 0, Ordering::Release).is_ok(),
        _ => bytes.try_into().is_ok_and(|word| memory.store(u64::from_ne_bytes(word), 0, Ordering::Release).is_ok()),
    };
    if !is_stored {
        memory.copy_from(bytes);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    const BOTH: DmaMapFlags = DmaMapFlags::READ_WRITE;

    fn file(bytes: u64) -> File {
        let file = tempfile::tempfile().unwrap();
        file.set_len(bytes).unwrap();
        file
    }

    fn contents<const N: usize>(file: &File, offset: u64) -> [u8; N] {
        let mut bytes = [0; N];
        file.read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }

    #[test]
    fn a_buffer_spans_maps_but_not_holes() {
        let (mut memory, ram) = (Memory::default(), file(0x3000));
        memory.map(0x1_0000_0000, 0x1000, BOTH, Some(&ram), 0x2000).unwrap();
        memory.map(0x1_0000_1000, 0x1000, BOTH, Some(&ram), 0).unwrap();
        assert_eq!(memory.files.len(), 1);

        memory.write(0x1_0000_0ffd, b"abcdefgh").unwrap();
        assert_eq!((&contents(&ram, 0x2ffd), &contents(&ram, 0)), (b"abc", b"defgh"));
        let mut back = [0; 8];
        memory.read(0x1_0000_0ffd, &mut back).unwrap();
        assert_eq!(&back, b"abcdefgh");
        for address in [0, 0xffff_ffff, 0x1_0000_1ffd, u64::MAX - 3, u64::MAX] {
            assert_eq!(memory.read(address, &mut back), Err(AccessError::Refused));
            assert_eq!(memory.write(address, &back), Err(AccessError::Refused));
        }
    }

    #[test]
    fn words_are_written_at_any_alignment() {
        let (mut memory, ram) = (Memory::default(), file(0x1000));
        memory.map(0, 0x1000, BOTH, Some(&ram), 0).unwrap();
        for (address, data) in [(0, "01234567"), (8, "89ab"), (12, "cdefghij"), (21, "klmn")] {
            memory.write(address, data.as_bytes()).unwrap();
        }
        assert_eq!(&contents(&ram, 0), b"0123456789abcdefghij\0klmn\0");
    }

    #[test]
    fn permissions_hold() {
        let (mut memory, ram) = (Memory::default(), file(0x1000));
        memory.map(0, 0x1000, DmaMapFlags::READ, Some(&ram), 0).unwrap();
        memory.map(0x1000, 0x1000, DmaMapFlags::WRITE, Some(&ram), 0).unwrap();
        assert_eq!((memory.read(0, &mut [0]), memory.write(0, &[1])), (Ok(()), Err(AccessError::Refused)));
        assert_eq!((memory.read(0x1000, &mut [0]), memory.write(0x1000, &[1])), (Err(AccessError::Refused), Ok(())));
    }

    #[test]
    fn an_unmap_cuts_any_range() {
        let (mut memory, ram) = (Memory::default(), file(0x6000));
        for start in [0, 0x3000] {
            memory.map(start, 0x3000, BOTH, Some(&ram), start).unwrap();
        }
        let reachable = |memory: &mut Memory| [0, 1, 2, 3, 4, 5].map(|page| memory.write(page << 12, &[7]).is_ok());
        for range in [0x1000..0x2000, 0x9000..0xa000, 0x4000..0x4000] {
            memory.unmap(range);
        }
        assert_eq!(reachable(&mut memory), [true, false, true, true, true, true]);
        assert_eq!([contents(&ram, 0x1000), contents(&ram, 0x2000)], [[0], [7]]);
        memory.unmap(0x1000..0x5000);
        assert_eq!(reachable(&mut memory), [true, false, false, false, false, true]);
        memory.unmap(0..u64::MAX);
        assert!(memory.maps.is_empty() && memory.files[0].upgrade().is_none());
    }

    #[test]
    fn the_copy_that_meets_a_lost_page_fails() {
        let copies: [fn(&mut Memory) -> _; 3] = [
            |memory| memory.read(0x1_ff00, &mut [0; 0x200]),
            |memory| memory.write(0x2_ff00, &[1; 0x200]),
            |memory| memory.write(0x3_0ff8, &[1; 8]),
        ];
        let mut memory = Memory::default();
        for copy in copies {
            let ram = file(0x3_1000);
            memory.map(0, 0x3_1000, BOTH, Some(&ram), 0).unwrap();
            assert_eq!((copy(&mut memory), memory.drop_if_damaged()), (Ok(()), false));
            ram.set_len(0x2_0000).unwrap();
            assert_eq!((copy(&mut memory), memory.drop_if_damaged()), (Err(AccessError::Vanished), true));
            assert_eq!(memory.read(0, &mut [0]), Err(AccessError::Refused));
        }
    }

    #[test]
    fn bad_maps_are_refused() {
        let mut memory = Memory::default();
        memory.map(0x1000, 0x2000, BOTH, None, 0).unwrap();
        let mut map = |address, size, offset| memory.map(address, size, BOTH, Some(&file(0x4000)), offset);
        assert!(matches!(map(0x8000, 0, 0), Err(MapError::BadRange)));
        assert!(matches!(map(u64::MAX - 0xfff, 0x2000, 0), Err(MapError::BadRange)));
        assert!(matches!(map(0, 0x4000, 0), Err(MapError::Overlap)));
        assert!(matches!(map(0x2000, 0x2000, 0), Err(MapError::Overlap)));
        assert!(matches!(map(0x8000, 0x2000, 0x3000), Err(MapError::ShortFile(0x4000))));
        assert!(matches!(map(0x8000, 0x2000, u64::MAX), Err(MapError::ShortFile(0x4000))));
    }
}

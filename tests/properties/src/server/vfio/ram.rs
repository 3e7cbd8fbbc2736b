//! Guest RAM, and which of its bytes the server may write.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

/// A send DMA descriptor for an empty first piece, with HeadToHost set. The chip never writes these bytes.
const PATTERN: [u8; 16] = [0, 0x30, 0, 0, 0xa4, 0xa5, 0xa5, 0xa5, 0xa5, 0xa5, 0xa5, 0xa5, 0xa5, 0xa5, 0xa5, 0xa5];

/// A writable map: its addresses, and where in the file the first lies.
struct Map(Range<u64>, u64);

impl Map {
    fn in_file(&self) -> Range<u64> {
        let Self(addresses, offset) = self;
        *offset..offset.saturating_add(addresses.end - addresses.start)
    }
}

pub struct Ram {
    file: File,
    maps: Vec<Map>,
    /// Its contents at the last check.
    seen: Vec<u8>,
}

impl Ram {
    pub const NAME: &str = "watched-ram";
    pub const SIZE: u64 = 0x4000;

    pub fn new() -> Self {
        let file = File::from(memfd_create(Self::NAME, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).unwrap());
        let seen = PATTERN.repeat(Self::SIZE as usize / PATTERN.len());
        file.write_all_at(&seen, 0).unwrap();
        Self { file, maps: Vec::new(), seen }
    }

    pub fn share(&self) -> OwnedFd {
        self.file.try_clone().unwrap().into()
    }

    pub fn share_read_only(&self) -> OwnedFd {
        File::open(format!("/proc/self/fd/{}", self.file.as_raw_fd())).unwrap().into()
    }

    pub fn mapped(&mut self, address: u64, size: u64, offset: u64) {
        self.maps.push(Map(address..address.saturating_add(size), offset));
    }

    pub fn unmapped(&mut self, gone: Range<u64>) {
        self.check();
        let parts = self.maps.drain(..).flat_map(|Map(Range { start, end }, offset)| {
            let rest = start.max(gone.end);
            [Map(start..end.min(gone.start), offset), Map(rest..end, offset.saturating_add(rest - start))]
        });
        self.maps = parts.filter(|map| !map.0.is_empty()).collect();
    }

    /// Cuts the file to `size` while the server has it mapped.
    pub fn shrink(&mut self, size: usize) {
        self.seen.truncate(size);
        self.file.set_len(self.seen.len() as u64).unwrap();
    }

    /// The kernel refuses this seal while anyone has the file mapped.
    pub fn assert_unmapped(self) {
        fcntl_add_seals(&self.file, SealFlags::WRITE).expect("no mapping is left");
    }

    /// Each byte that has changed since the last check must lie in a map.
    pub fn check(&mut self) {
        let mut now = vec![0; self.seen.len()];
        self.file.read_exact_at(&mut now, 0).unwrap();
        let blocks = (0..).step_by(256).zip(now.chunks(256).zip(self.seen.chunks(256)));
        for (start, (now, seen)) in blocks.filter(|(_, (now, seen))| now != seen) {
            for (at, _) in (start..).zip(now.iter().zip(seen)).filter(|(_, (now, seen))| now != seen) {
                let is_mapped = self.maps.iter().any(|map| map.in_file().contains(&at));
                assert!(is_mapped, "DMA reached byte {at:#x} of the file, which is in no writable map");
            }
        }
        self.seen = now;
    }
}

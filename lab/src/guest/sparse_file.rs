//! A guest's RAM, or a scratch disk. We make a file with no name and lend it to QEMU, so that it can be saved and filled without QEMU.
//!
//! A saved file is a series of runs of pages that are not all zero. Each is its address and its length, as little-endian
//! 64-bit words, and then its bytes.

use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Whence, lseek};

use super::disk::DiskSize;
use crate::host::process::{Scratch, inherit};
use crate::qemu_args::MemorySize;

const PAGE: usize = 4096;
const MAX_RUN: usize = 256 << 10;

pub(crate) struct SparseFile(File);

impl SparseFile {
    pub fn ram(size: MemorySize) -> io::Result<Self> {
        let file = File::from(memfd_create("qibemu-ram", MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
        file.set_len(size.bytes())?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK))?;
        Ok(Self(file))
    }

    pub fn disk(size: DiskSize) -> io::Result<Self> {
        let file = tempfile::tempfile_in(Scratch::on_disk().map_err(io::Error::other)?.path())?;
        file.set_len(size.bytes()).map(|()| Self(file))
    }

    /// Lets `command` inherit the file, and gives its path there.
    pub fn lend_to(&self, command: &mut Command) -> io::Result<String> {
        Ok(format!("/proc/self/fd/{}", inherit(command, self.0.try_clone()?.into())))
    }

    /// How many bytes the guest has touched.
    pub fn used(&self) -> u64 {
        self.0.metadata().map_or(0, |file| file.blocks() * 512)
    }

    pub fn save(&self, to: &mut impl Write) -> io::Result<()> {
        let (mut buffer, mut address) = (vec![0; MAX_RUN], 0);
        while let Some(start) = self.next_data(address)? {
            // A hole reads as zeros, and stays a hole.
            let length = self.0.read_at(&mut buffer, start)?;
            let is_used = Vec::from_iter(buffer[..length].chunks(PAGE).map(|page| page != [0; PAGE]));
            let mut offset = 0;
            for pages in is_used.chunk_by(PartialEq::eq) {
                let run = &buffer[offset..][..pages.len() * PAGE];
                if pages[0] {
                    to.write_all([start + offset as u64, run.len() as u64].map(u64::to_le_bytes).as_flattened())?;
                    to.write_all(run)?;
                }
                offset += run.len();
            }
            address = start + length as u64;
        }
        Ok(())
    }

    fn next_data(&self, address: u64) -> io::Result<Option<u64>> {
        match lseek(&self.0, address.cast_signed(), Whence::SeekData) {
            Err(Errno::ENXIO) => Ok(None),
            found => Ok(Some(found?.cast_unsigned())),
        }
    }

    /// Fills a file that is new. The seals of RAM refuse a run past its end.
    pub fn load(&self, from: &mut impl BufRead) -> io::Result<()> {
        let mut buffer = vec![0; MAX_RUN];
        while !from.fill_buf()?.is_empty() {
            let mut header = [[0; 8]; 2];
            from.read_exact(header.as_flattened_mut())?;
            let [address, length] = header.map(u64::from_le_bytes);
            let run = usize::try_from(length).ok().and_then(|it| buffer.get_mut(..it)).ok_or(ErrorKind::InvalidData)?;
            from.read_exact(run)?;
            self.0.write_all_at(run, address)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new() -> SparseFile {
        SparseFile::ram(MemorySize::mib(4)).unwrap()
    }

    fn contents(ram: &SparseFile) -> Vec<u8> {
        let mut bytes = vec![0; 4 << 20];
        ram.0.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }

    #[test]
    fn ram_comes_back_whole_and_only_its_used_pages_are_stored() {
        let (ram, copy, mut saved) = (new(), new(), Vec::new());
        let writes = [(5, vec![1]), (8192, vec![0; 8192]), (1 << 20, vec![2; 300 << 10]), ((4 << 20) - 1, vec![3])];
        writes.iter().for_each(|(address, bytes)| ram.0.write_all_at(bytes, *address).unwrap());
        ram.save(&mut saved).unwrap();
        assert_eq!(saved.len() / PAGE, 1 + 75 + 1);
        copy.load(&mut &saved[..]).unwrap();
        assert!(contents(&ram) == contents(&copy));
    }

    #[test]
    fn a_run_that_is_cut_short_too_long_or_outside_the_ram_is_refused() {
        for (address, length, present) in [(0, 4096, 100), (0, u64::MAX, 0), (4 << 20, 4096, 4096), (u64::MAX, 1, 1)] {
            let saved = [[address, length].map(u64::to_le_bytes).as_flattened(), &vec![1; present]].concat();
            new().load(&mut &saved[..]).unwrap_err();
        }
    }
}

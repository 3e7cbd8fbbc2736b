//! Copies folders between the host and a guest, as tar archives. It needs no shared file system.

use std::ffi::OsString;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::node::{COMMAND_TIMEOUT, Node};
use super::streaming::{Launch, Mode, StreamingJob};
use crate::error::{Error, IoContext, Result};

const GCOV: &str = "/sys/kernel/debug/gcov";
const GCOV_COPY: &str = "/tmp/qibemu-gcov";

impl Node {
    /// Copies the kernel's gcov counts, with their links to the build's notes, into a new folder in `folder`.
    pub fn save_coverage(&self, folder: &Path) -> Result<()> {
        if !self.exec(&["test", "-d", GCOV], &[])?.wait(COMMAND_TIMEOUT)?.success() {
            return Err(Error::NoCoverage);
        }
        // These files have no size until they are read, so tar would find them empty.
        let copy = format!("mkdir -p {GCOV_COPY} && cp -dR --reflink=never --sparse=never {GCOV}/*/ {GCOV_COPY}");
        self.check(&copy, COMMAND_TIMEOUT)?;
        fs::create_dir_all(folder).at("create", folder)?;
        let own = tempfile::Builder::new().prefix(&format!("{}-", self.name())).tempdir_in(folder);
        self.copy_out(GCOV_COPY, &own.at("write to", folder)?.keep())
    }

    /// Copies the contents of a guest's folder into one of the host's.
    pub(crate) fn copy_out(&self, from: &str, to: &Path) -> Result<()> {
        let tar = self.tar(from, &["-cf", "-", "."])?;
        tar::Archive::new(tar.reader(COMMAND_TIMEOUT)).unpack(to).at("write", to)
    }

    /// Copies the contents of a host's folder into one of the guest's. Returns false, and copies nothing, if the folder
    /// is unreadable or above `max_bytes`.
    pub(crate) fn copy_in(&self, from: &Path, to: &str, max_bytes: u64) -> Result<bool> {
        if pack(from, SizeLimit(max_bytes)).is_err() {
            return Ok(false);
        }
        let tar = self.tar(to, &["-xf", "-"])?;
        let copied = pack(from, BufWriter::with_capacity(64 << 10, &tar));
        tar.close_input();
        let ended = io::copy(&mut tar.reader(COMMAND_TIMEOUT), &mut io::sink());
        self.check_alive()?;
        copied.and(ended).at("copy", from).map(|_| true)
    }

    fn tar(&self, folder: &str, options: &[&str]) -> Result<StreamingJob> {
        let words = ["tar", "-C", folder].iter().chain(options).map(OsString::from).collect();
        self.open(&Launch { folder: "/".into(), variables: Vec::new(), words }, Mode::Pipes)
    }
}

fn pack(folder: &Path, to: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(to);
    archive.follow_symlinks(false);
    archive.sparse(false);
    archive.append_dir_all(".", folder)?;
    archive.into_inner()?.flush()
}

/// Discards so many bytes, and then fails.
struct SizeLimit(u64);

impl Write for SizeLimit {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

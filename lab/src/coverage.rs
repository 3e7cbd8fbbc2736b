//! Takes the gcov data out of a guest's kernel.

use std::fs;
use std::path::Path;

use crate::error::{Error, IoContext, Result};
use crate::node::{Node, PATIENCE};
use crate::shares::copy_out;

const KERNELS: &str = "/sys/kernel/debug/gcov";
const COPY: &str = "/tmp/qibemu-gcov";

impl Node {
    /// Copies the counts, with their links to the build's notes, into a new folder in `folder`.
    pub fn save_coverage(&self, folder: &Path) -> Result<()> {
        if !self.exec(&["test", "-d", KERNELS], &[])?.wait(PATIENCE)?.success() {
            return Err(Error::NoCoverage);
        }
        // These files have no size until they are read, so tar would find them empty.
        let copy = format!("mkdir -p {COPY} && cp -dR --reflink=never --sparse=never {KERNELS}/*/ {COPY}");
        self.check(&copy, PATIENCE)?;
        fs::create_dir_all(folder).at("create", folder)?;
        let own = tempfile::Builder::new().prefix(&format!("{}-", self.name())).tempdir_in(folder);
        copy_out(self, COPY, &own.at("write to", folder)?.keep())
    }
}

//! A lab's checkpoints: a folder for each, which goes with the lab.

use std::path::Path;

use qibemu_lab::Scratch;

pub struct Checkpoints(Scratch);

impl Checkpoints {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(Scratch::on_disk()?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

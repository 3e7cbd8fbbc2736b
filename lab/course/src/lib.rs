//! A course in bringing up the chip. Internal to qibemu, with no stable interface.
//!
//! A [`Lesson`] is a page and a C file. The learner's files lie in a [`Folder`], and a [`Classroom`] judges them on a
//! `bench`: a guest and its board. The early lessons make a `program`, and the later ones a kernel `module`. `observed`
//! gathers from the trace what the chip saw. A [`Key`] is a teacher's list of broken boards.

mod bench;
mod classroom;
mod folder;
mod grading;
mod lesson;
mod module;
mod observed;
mod program;
mod report;

use std::io;
use std::path::PathBuf;

pub use classroom::Classroom;
pub use folder::Folder;
pub use grading::{Answer, Grade, Key, Mark};
pub use lesson::{LESSONS, Lesson, Track};
pub use module::MODULE;
pub use report::{Goal, Report};

/// Why a lesson could not be started or judged. A learner's own mistakes are no errors: they go in a [`Report`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Lab(#[from] qibemu_lab::Error),
    #[error("{0}")]
    Rig(String),
    #[error("cannot read the server's trace: {0}")]
    Trace(#[from] qibemu_trace::format::ReadError),
    #[error("cannot use {path:?}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Refused(String),
}

impl Error {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }
}

/// Each a name and its bytes.
type Files = Vec<(String, Vec<u8>)>;

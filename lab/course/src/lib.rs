//! A course in bringing up the chip. Internal to qibemu, with no stable interface.
//!
//! A [`Lesson`] is a page and a C file. The learner's files lie in a [`Folder`]. A [`Classroom`] runs them in a guest,
//! `observed` gathers from the trace what the chip saw, and `goals` compares that with the lesson's goals.

mod classroom;
mod folder;
mod goals;
mod lesson;
mod observed;

use std::io;
use std::path::PathBuf;

pub use classroom::{Classroom, Report};
pub use folder::Folder;
pub use goals::Goal;
pub use lesson::{LESSONS, Lesson};

/// Why a lesson could not be started or judged. A learner's own mistakes are no errors: they go in a [`Report`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Lab(#[from] qibemu_lab::Error),
    #[error("cannot read the server's trace: {0}")]
    Trace(#[from] qibemu_trace::format::ReadError),
    #[error("cannot use {path:?}: {cause}")]
    File { path: PathBuf, cause: io::Error },
}

impl Error {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.into(), cause }
    }
}

//! Why a request cannot be made, or is not answered. Each message gives the cause and what to do.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot reach a server at {path:?}: {cause}. Start `qibemu serve`, or give the --control PATH that it has")]
    NoServer { path: PathBuf, cause: io::Error },
    #[error("no proper answer from {path:?}: {cause}. Check that it is the --control socket of a running server")]
    NoAnswer { path: PathBuf, cause: io::Error },
    #[error("the server refused: {0}")]
    Refused(String),
}

/// Why a well-formed request was not carried out, in words for the user.
pub type Refusal = Box<dyn std::error::Error>;

//! What can be wrong with a topology.

/// An invalid topology, or a name that is not in one. The message gives the file and line, if any, and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

//! Refusals.

use serde_json::{Map, Value};

/// Why a fault, a packet to send or a scenario is refused, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl Error {
    /// Says that no `what` has this name, and lists those that exist.
    pub fn unknown(what: &str, name: &str, choices: impl Iterator<Item = String>) -> Self {
        let name: String = name.chars().take(80).collect();
        Self(format!("unknown {what} {name:?}; the choices are {}", choices.collect::<Vec<_>>().join(", ")))
    }
}

impl From<qibemu_topology::Error> for Error {
    fn from(error: qibemu_topology::Error) -> Self {
        Self(error.to_string())
    }
}

/// Refuses with this message unless the condition holds.
pub fn require(condition: bool, otherwise: impl Into<String>) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error(otherwise.into())) }
}

/// Refuses any `given` key that `read`, the value made from them, lacks once it is serialised with all its fields.
///
/// It stands in for serde's `deny_unknown_fields`, which does not work on a struct with flattened parts.
pub fn refuse_unknown_keys(given: &Map<String, Value>, read: &Value) -> Result<(), Error> {
    let known = || read.as_object().into_iter().flat_map(Map::keys).cloned();
    given.keys().find(|key| read.get(key).is_none()).map_or(Ok(()), |key| Err(Error::unknown("key", key, known())))
}

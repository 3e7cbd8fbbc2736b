//! The keys of JSON objects.

use serde_json::{Map, Value};

use crate::Error;

/// Refuses any `given` key that `read`, the value made from them, lacks once it is serialised with all its fields.
///
/// It stands in for serde's `deny_unknown_fields`, which does not work on a struct with flattened parts.
pub fn refuse_unknown(given: &Map<String, Value>, read: &Value) -> Result<(), Error> {
    let known = || read.as_object().into_iter().flat_map(Map::keys).cloned();
    given.keys().find(|key| read.get(key).is_none()).map_or(Ok(()), |key| Err(unknown("key", key, known())))
}

/// Says that no `what` has this name, and lists those that exist.
pub fn unknown(what: &str, name: &str, choices: impl Iterator<Item = String>) -> Error {
    let name: String = name.chars().take(80).collect();
    Error(format!("unknown {what} {name:?}; the choices are {}", choices.collect::<Vec<_>>().join(", ")))
}

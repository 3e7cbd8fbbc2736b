//! The keys of JSON objects.

use serde_json::{Map, Value};

use crate::Error;

/// Refuses any `given` key that `read`, the value made from them, lacks once it is serialised with all its fields.
///
/// It stands in for serde's `deny_unknown_fields`, which does not work on a struct with flattened parts.
pub fn refuse_unknown_keys(given: &Map<String, Value>, read: &Value) -> Result<(), Error> {
    let known = || read.as_object().into_iter().flat_map(Map::keys).cloned();
    given.keys().find(|key| read.get(key).is_none()).map_or(Ok(()), |key| Err(Error::unknown("key", key, known())))
}

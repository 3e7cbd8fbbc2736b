//! The keys of JSON objects and TOML tables, which are the options of the command line.

use clap::{Arg, Args, Command};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::Error;

/// The key that stands for an option, or for a value that the command line gives by position.
pub(crate) fn key_of(arg: &Arg) -> String {
    arg.get_long().map_or_else(|| arg.get_id().as_str().replace('_', "-"), str::to_owned)
}

/// What a command takes, once it has been built.
pub(crate) fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|arg| arg.get_id() != "help")
}

/// The subcommand that a word names.
pub(crate) fn subcommand<'a>(command: &'a Command, word: &str) -> Result<&'a Command, Error> {
    let all = || command.get_subcommands().filter(|it| it.get_name() != "help");
    all().find(|it| it.get_name() == word).ok_or_else(|| unknown("word", word, all().map(|it| it.get_name().into())))
}

pub(crate) fn unknown(what: &str, name: &str, choices: impl Iterator<Item = String>) -> Error {
    let name: String = name.chars().take(80).collect();
    Error(format!("unknown {what} {name:?}; the choices are {}", choices.collect::<Vec<_>>().join(", ")))
}

/// Reads the JSON object of a `T`, whose `tag` names a subcommand. Serde cannot list the keys of a flattened whole, so
/// the command line's declaration checks them.
pub(crate) fn object_for<'de, T: Args, D: Deserializer<'de>>(
    deserializer: D,
    tag: &'static str,
) -> Result<Value, D::Error> {
    let object = Map::deserialize(deserializer)?;
    let mut command = T::augment_args(Command::new(""));
    command.build();
    let word = object.get(tag).and_then(Value::as_str).ok_or(D::Error::missing_field(tag))?;
    let command = subcommand(&command, word).map_err(D::Error::custom)?;
    let known = || arguments(command).map(key_of);
    match object.keys().find(|key| *key != tag && known().all(|known| known != **key)) {
        Some(key) => Err(D::Error::custom(unknown("key", key, known()))),
        None => Ok(Value::Object(object)),
    }
}

//! A step's request, which is given by the words of `do` and by the step's other keys.
//!
//! Both give values to the arguments that [`Request`] declares. Each value is read by its argument's type, and fills
//! that field of the request, as the socket's JSON does.

use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, Subcommand, value_parser};
use qibemu_faults::Error;
use serde::Deserialize;
use serde_json::Map;
use toml::de::DeValue;

use super::document::{Entry, Table};
use super::value::{self, key_of};
use crate::request::Request;

/// The commands that a step may have. The others only look at the server, or are about scenarios themselves.
const COMMANDS: [&str; 6] = ["fault", "link", "sm", "send", "capture", "trace"];
/// The fields of a request that hold its first words, as in `fault add drop`.
const TAGS: [&str; 3] = ["command", "action", "kind"];

/// The commands that a step may have, with their arguments.
pub(super) fn grammar() -> Command {
    let all = Request::augment_subcommands(Command::new("ctl"));
    let commands = COMMANDS.iter().filter_map(|name| all.find_subcommand(name).cloned());
    let mut root = Command::new("ctl").disable_help_flag(true).disable_help_subcommand(true).subcommands(commands);
    root.build();
    root
}

/// The request that the entry for `do` begins and the `rest` of its step completes, and its command line for people
/// to read. `step_keys` have been taken from the step already.
pub(super) fn read(
    grammar: &Command,
    action: &Entry,
    mut rest: Table,
    step_keys: &[&str],
) -> Result<(Request, String), Error> {
    let mut words = action.parse(shell_words::split)?;
    words.drain(..words.iter().take_while(|word| ["qibemu", "ctl"].contains(&word.as_str())).count());
    let (command, depth) = find(grammar, &mut words).map_err(|cause| action.error(cause))?;
    let in_words = match_words(command, &words[depth..]).map_err(|cause| action.error(cause))?;
    let own_keys = command.get_arguments().map(key_of).filter(|key| !step_keys.contains(key));
    rest.allow(&step_keys.iter().copied().chain(own_keys).collect::<Vec<_>>())?;

    let mut fields: Map<_, _> =
        TAGS.iter().zip(&words[..depth]).map(|(tag, word)| (tag.to_string(), word.as_str().into())).collect();
    for arg in command.get_arguments() {
        let (key, id) = (key_of(arg), arg.get_id().as_str());
        let mut values = Vec::new();
        if in_words.value_source(id) == Some(ValueSource::CommandLine) {
            for text in in_words.get_raw(id).into_iter().flatten() {
                values.push(value::read(arg, &text.to_string_lossy()).map_err(|it| action.error(it))?);
            }
        }
        let entry = rest.take(key)?;
        for (item, text) in entry.as_ref().map(|entry| texts(arg, entry)).transpose()?.unwrap_or_default() {
            for part in text.split(|it| Some(it) == arg.get_value_delimiter()) {
                values.push(value::read(arg, part).map_err(|cause| item.error(cause))?);
            }
            words.push(as_typed(arg, text));
        }
        let place = entry.as_ref().unwrap_or(action);
        let value = match (values.len(), arg.get_action()) {
            (0, _) if arg.is_required_set() => return Err(place.error(format!("the command needs {key}"))),
            (0, _) => continue,
            (_, ArgAction::Append) => values.into(),
            (1, _) => values.remove(0),
            (count, _) => return Err(place.error(format!("{key} takes one value, but the step gives it {count}"))),
        };
        fields.insert(id.replace('_', "-"), value);
    }
    let request = Request::deserialize(fields).map_err(|cause| action.error(cause))?;
    Ok((request, shell_words::join(&words)))
}

/// The command that the first words name, and how many they are. It puts them in lower case.
fn find<'a>(grammar: &'a Command, words: &mut [String]) -> Result<(&'a Command, usize), Error> {
    let (mut command, mut depth) = (grammar, 0);
    while command.has_subcommands() {
        let choices = command.get_subcommands().map(|it| it.get_name().to_owned());
        let Some(word) = words.get_mut(depth) else {
            let choices = choices.collect::<Vec<_>>().join(", ");
            return Err(Error(format!("do needs another word; the choices are {choices}")));
        };
        word.make_ascii_lowercase();
        command = command.find_subcommand(&word).ok_or_else(|| Error::unknown("word", word, choices))?;
        depth += 1;
    }
    Ok((command, depth))
}

/// Sorts the options and values in `do` by their arguments, as text. None is required, since a key may give it.
fn match_words(command: &Command, words: &[String]) -> Result<ArgMatches, String> {
    let as_text = |arg: &Arg| match arg.get_action().takes_values() {
        true => arg.clone().required(false).value_parser(value_parser!(String)),
        false => arg.clone(),
    };
    // Format 1 allows it, though a step prints nothing.
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue);
    let parser = Command::new("do").no_binary_name(true).disable_help_flag(true).arg(json);
    parser.args(command.get_arguments().map(as_text)).try_get_matches_from(words).map_err(|error| {
        let word = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        let choices = command.get_arguments().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let choices = if choices.is_empty() { "nothing more" } else { &choices };
        match error.kind() {
            clap::error::ErrorKind::InvalidValue => format!("{word} needs a value"),
            clap::error::ErrorKind::ArgumentConflict => format!("{word} is given twice"),
            clap::error::ErrorKind::TooManyValues => format!("{word} takes no value"),
            _ => format!("unexpected {word:?}; {} takes {choices}", command.get_name()),
        }
    })
}

/// The values of a key as text, each with the entry that has its line. A table gives `NAME=VALUE` for each of its keys.
fn texts<'a>(arg: &Arg, entry: &Entry<'a>) -> Result<Vec<(Entry<'a>, String)>, Error> {
    if !arg.get_action().takes_values() {
        let is_set = entry.parse(|text| text.to_lowercase().parse::<bool>().or(Err("write true or false")))?;
        return Ok(Vec::from_iter(is_set.then(|| (entry.clone(), "true".into()))));
    }
    match entry.clone().table() {
        Ok(table) => table.entries.iter().map(|it| Ok((it.clone(), format!("{}={}", it.key, it.text()?)))).collect(),
        Err(_) => entry.clone().items().into_iter().map(|item| text(arg, &item).map(|text| (item, text))).collect(),
    }
}

/// Keys, GUIDs and bytes are in hex even without `0x`, so a TOML number for one must not be in decimal.
fn text(arg: &Arg, item: &Entry) -> Result<String, Error> {
    let is_hex = arg.get_value_names().into_iter().flatten().any(|it| ["KEY", "HEX", "GUID"].contains(&it.as_str()));
    match (&item.value, item.text()?) {
        (DeValue::Integer(number), _) if is_hex && number.radix() == 16 => Ok(format!("0x{}", number.as_str())),
        (DeValue::Integer(_), digits) if is_hex && digits.len() > 1 => {
            Err(item.error(format!("{} is in hex, so {digits} is ambiguous; start it with 0x", item.key)))
        }
        (_, text) if arg.is_positional() && text.starts_with('-') => {
            Err(item.error(format!("{} cannot start with a dash", item.key)))
        }
        (_, text) => Ok(text),
    }
}

/// How a status shows the value of a key.
fn as_typed(arg: &Arg, text: String) -> String {
    match arg.get_long() {
        Some(option) if arg.get_action().takes_values() => format!("--{option}={text}"),
        Some(flag) => format!("--{flag}"),
        None => text,
    }
}

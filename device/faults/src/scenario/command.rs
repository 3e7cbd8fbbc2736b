//! A step's command. The declaration of the command line judges it, so the two cannot differ.

use std::marker::PhantomData;

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, Command, Subcommand};
use toml::de::DeValue;

use super::STEP_KEYS;
use super::document::{Entry, Table};
use crate::{Error, keys};

pub(super) struct Grammar<C>(Command, PhantomData<C>);

impl<C: Subcommand> Grammar<C> {
    pub fn new() -> Self {
        let command = Command::new("ctl").no_binary_name(true).disable_help_flag(true).disable_help_subcommand(true);
        let mut command = C::augment_subcommands(command);
        command.build();
        Self(command, PhantomData)
    }

    /// The command that `action` begins and the `rest` of its step completes, and its words.
    pub fn read(&mut self, action: &Entry, rest: &Table) -> Result<(C, String), Error> {
        let mut words = action.parse(shell_words::split)?;
        words.drain(..words.iter().take_while(|word| ["qibemu", "ctl"].contains(&word.as_str())).count());
        let command = self.find(&mut words).map_err(|cause| action.error(cause))?;

        let arguments = || keys::arguments(command).filter(|arg| arg.get_id() != "json");
        let own_keys = arguments().map(keys::key_of).filter(|key| !STEP_KEYS.contains(&key.as_str()));
        rest.allow(&STEP_KEYS.map(String::from).into_iter().chain(own_keys).collect::<Vec<_>>())?;
        let mut given = Vec::new();
        for arg in arguments() {
            if let Some(entry) = rest.clone().take(&keys::key_of(arg))? {
                words.extend(spell(arg, &entry)?);
                given.push((arg.to_string(), entry));
            }
        }
        let parsed = self.0.try_get_matches_from_mut(&words).and_then(|matches| C::from_arg_matches(&matches));
        parsed.map(|command| (command, shell_words::join(&words))).map_err(|error| {
            let is_meant =
                |arg: &str| matches!(error.get(ContextKind::InvalidArg), Some(ContextValue::String(it)) if it == arg);
            given.iter().find(|(arg, _)| is_meant(arg)).map_or(action, |(_, entry)| entry).error(cause_of(&error))
        })
    }

    /// The command that the first words name. It puts them in lower case.
    fn find(&self, words: &mut [String]) -> Result<&Command, Error> {
        let (mut command, mut words) = (&self.0, words.iter_mut());
        while command.has_subcommands() {
            let Some(word) = words.next() else {
                let choices: Vec<_> = command.get_subcommands().map(Command::get_name).collect();
                return Err(Error(format!("do needs another word; the choices are {}", choices.join(", "))));
            };
            word.make_ascii_lowercase();
            command = keys::subcommand(command, word)?;
        }
        Ok(command)
    }
}

/// The words that give an argument the value of an entry.
fn spell(arg: &Arg, entry: &Entry) -> Result<Vec<String>, Error> {
    let option = arg.get_long().map(|long| format!("--{long}"));
    if !arg.get_action().takes_values() {
        let is_set = entry.parse(|text| text.to_lowercase().parse().or(Err("write true or false")))?;
        return Ok(option.filter(|_| is_set).into_iter().collect());
    }
    let values: Result<Vec<_>, _> = match entry.clone().table() {
        Ok(table) => table.entries.iter().map(|it| Ok(format!("{}={}", it.key, it.text()?))).collect(),
        Err(_) => entry.clone().items().iter().map(|item| value(arg, item)).collect(),
    };
    let word = |value: String| match &option {
        Some(option) => Ok(format!("{option}={value}")),
        None if value.starts_with('-') => Err(entry.error(format!("{} cannot start with a dash", entry.key))),
        None => Ok(value),
    };
    values?.into_iter().map(word).collect()
}

fn value(arg: &Arg, item: &Entry) -> Result<String, Error> {
    let is_hex = |name: &clap::builder::Str| ["KEY", "HEX", "GUID"].contains(&name.as_str());
    match &item.value {
        DeValue::Integer(number) if arg.get_value_names().unwrap_or_default().iter().any(is_hex) => {
            match (number.radix(), item.text()?) {
                (16, _) => Ok(format!("0x{}", number.as_str())),
                (_, digit) if digit.len() == 1 => Ok(digit),
                (_, digits) => {
                    Err(item.error(format!("{} is in hex, so {digits} is ambiguous; start it with 0x", item.key)))
                }
            }
        }
        _ => item.text(),
    }
}

/// Clap's message on one line, without its advice for the command line.
fn cause_of(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let cause = text.split("\nUsage:").next().and_then(|it| it.split("\nFor more information").next());
    cause.unwrap_or_default().split_whitespace().skip(1).collect::<Vec<_>>().join(" ")
}

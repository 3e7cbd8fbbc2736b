//! Enums whose variants users give by name, in any letter case: on the command line, and in JSON and TOML.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::{EnumMessage, VariantArray};

use crate::Error;

/// An enum for which strum gives the variants, their names and their doc comments.
pub(crate) trait Word: Copy + Into<&'static str> + EnumMessage + VariantArray + Send + Sync {}

impl<T: Copy + Into<&'static str> + EnumMessage + VariantArray + Send + Sync> Word for T {}

fn name<T: Word>(word: T) -> &'static str {
    word.into()
}

fn parse<T: Word>(text: &str) -> Result<T, Error> {
    let all = || T::VARIANTS.iter().copied();
    let found = all().find(|&word| name(word).eq_ignore_ascii_case(text));
    found.ok_or_else(|| Error::unknown("value", text, all().map(|word| name(word).into())))
}

/// For an argument with `ignore_case`. Its help lists each variant with its doc comment.
pub(crate) fn parser<T: Word>() -> impl TypedValueParser<Value = T> {
    let value = |&word: &T| PossibleValue::new(name(word)).help(word.get_documentation().unwrap_or_default());
    PossibleValuesParser::new(T::VARIANTS.iter().map(value)).try_map(|text| parse::<T>(&text))
}

pub(crate) fn serialize<T: Word, S: Serializer>(word: &Option<T>, serializer: S) -> Result<S::Ok, S::Error> {
    word.map(name).serialize(serializer)
}

pub(crate) fn deserialize<'de, T: Word, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.as_deref().map(parse).transpose().map_err(D::Error::custom)
}

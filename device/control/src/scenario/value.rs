//! One value of a step, read by the type of its argument.

use std::any::TypeId;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use clap::Arg;
use clap::builder::PossibleValue;
use qibemu_faults::names::{AttributeName, Classes, MethodName, Opcodes, StatusName};
use qibemu_faults::values::{HexPKey, Rate, Span, lid, number, pkey};
use qibemu_mad::{Guid, Lid, PKey};
use serde_json::{Value, json};

use super::document::shortened;
use crate::send::Assignment;
use crate::values::{Bytes, MKey, Prefix, Wide};

type Reader = (TypeId, fn(&str) -> Result<Value, String>);

/// The key that stands for an option, or for a value that the command line gives by position.
pub(super) fn key_of(arg: &Arg) -> &str {
    arg.get_long().unwrap_or(arg.get_id().as_str())
}

/// The value that a request's JSON has for this text.
pub(super) fn read(arg: &Arg, text: &str) -> Result<Value, String> {
    let words = arg.get_possible_values();
    let value = match readers().iter().find(|(id, _)| arg.get_value_parser().type_id() == *id) {
        Some((_, read)) => read(text),
        None if words.is_empty() => Ok(text.into()),
        None => choose(text, &words),
    };
    value.map_err(|cause| format!("invalid value {:?} for {}: {cause}", shortened(text), key_of(arg)))
}

fn choose(text: &str, words: &[PossibleValue]) -> Result<Value, String> {
    let found = words.iter().find(|word| word.matches(text, true)).map(|word| word.get_name().into());
    found.ok_or_else(|| format!("the choices are {}", Vec::from_iter(words.iter().map(|it| it.get_name())).join(", ")))
}

/// A type that JSON holds as text works without a line here, but its errors then have the line of `do`.
fn readers() -> [Reader; 23] {
    [
        (TypeId::of::<bool>(), |text| Ok(json!(text == "true"))),
        (TypeId::of::<Lid>(), |text| lid(text).map(|lid| json!(lid))),
        (TypeId::of::<PKey>(), |text| pkey(text).map(|key| json!(key))),
        (TypeId::of::<PathBuf>(), |text| if text.is_empty() { Err("name a file".into()) } else { Ok(text.into()) }),
        as_number::<u8>(),
        as_number::<u16>(),
        as_number::<u32>(),
        as_number::<u64>(),
        as_number::<usize>(),
        as_text::<Assignment>(),
        as_text::<AttributeName>(),
        as_text::<Bytes>(),
        as_text::<Classes>(),
        as_text::<Guid>(),
        as_text::<HexPKey>(),
        as_text::<MKey>(),
        as_text::<MethodName>(),
        as_text::<Opcodes>(),
        as_text::<Prefix>(),
        as_text::<Rate>(),
        as_text::<Span>(),
        as_text::<StatusName>(),
        as_text::<Wide>(),
    ]
}

fn as_number<T: TryFrom<u128> + Into<Value> + 'static>() -> Reader {
    (TypeId::of::<T>(), |text| number::<T>(text).map(Into::into))
}

fn as_text<T: FromStr<Err: Display> + 'static>() -> Reader {
    (TypeId::of::<T>(), |text| text.parse::<T>().map(|_| text.into()).map_err(|cause| cause.to_string()))
}

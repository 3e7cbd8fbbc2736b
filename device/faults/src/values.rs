//! Numbers, keys, times and rates, as people write them.

use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;
use qibemu_mad::{Lid, PKey, parse_hex, parse_number};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Implements serde for a type by its `Display` and `FromStr`, so that JSON holds the text of the command line.
/// With a format, it implements `Display` too, which prints the type's one field.
#[macro_export]
macro_rules! as_text {
    ($name:ty $(, $format:literal)?) => {
        $(impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, $format, self.0)
            }
        })?

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::values::from_text(deserializer)
            }
        }
    };
}

/// Deserialises a value from its text, or from a number.
pub fn from_text<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(deserializer: D) -> Result<T, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        // A JSON number is in decimal, but a key's parser would take the same digits for hex.
        Value::Number(number) if let Some(whole @ 10..) = number.as_u64() => format!("{whole:#x}"),
        other => other.to_string(),
    };
    text.parse().map_err(|cause| D::Error::custom(format!("invalid value {text:?}: {cause}")))
}

/// A whole number in decimal, or in hex after `0x`.
pub fn number<T: TryFrom<u128>>(text: &str) -> Result<T, String> {
    parse_number(text).ok_or_else(|| {
        format!("give a whole number of up to {} bits, in decimal or in hex after 0x", 8 * size_of::<T>())
    })
}

/// A LID, which is written like any other number.
pub fn lid(text: &str) -> Result<Lid, String> {
    parse_number(text)
        .map(Lid)
        .ok_or_else(|| "a LID is a number of up to 16 bits, in decimal or in hex after 0x".into())
}

/// A P_Key, which is in hex with or without `0x`.
pub fn pkey(text: &str) -> Result<PKey, String> {
    parse_hex(text).map(PKey).ok_or_else(|| "a P_Key has up to 4 hex digits".into())
}

/// A length of time, of up to a day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let signed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
        let time = signed.and_then(|signed| Duration::try_from(signed).ok());
        let time = time.filter(|&time| time <= Duration::from_hours(24));
        time.map(Self).ok_or_else(|| "a time has a unit, as in 500us, 20ms, 1.5s or 2m, and is at most 24h".into())
    }
}

as_text!(Span, "{:?}");

/// A probability.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Rate(pub(crate) f64);

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (digits, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
        let rate = digits.trim().parse().ok().map(|part: f64| part / whole).filter(|rate| (0.0..=1.0).contains(rate));
        rate.map(Self).ok_or_else(|| "a rate is from 0 to 1, as in 0.02, or from 0% to 100%".into())
    }
}

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer)
    }
}

/// A P_Key that JSON holds as hex text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HexPKey(pub PKey);

impl FromStr for HexPKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        pkey(text).map(Self)
    }
}

as_text!(HexPKey, "{}");

//! Numbers, times and rates, as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;
use qibemu_mad::{Lid, PKey};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Has JSON hold these types as the text that the command line takes. A number is read as its digits.
macro_rules! as_text {
    ($($name:ty),*) => {$(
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
    )*};
}

pub(crate) fn from_text<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(deserializer: D) -> Result<T, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        other => other.to_string(),
    };
    text.parse().map_err(|cause| D::Error::custom(format!("invalid value {text:?}: {cause}")))
}

pub(crate) fn hex_digits(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or(text.strip_prefix("0X"))
}

/// A whole number in decimal, or in hex after `0x`.
pub fn number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let text = text.trim();
    let wide = hex_digits(text).map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    wide.ok().and_then(|wide| wide.try_into().ok()).ok_or_else(|| {
        format!("give a whole number of up to {} bits, in decimal or in hex after 0x", 8 * size_of::<T>())
    })
}

pub(crate) fn lid(text: &str) -> Result<Lid, String> {
    number(text).map(Lid)
}

/// A P_Key, which is in hex with or without `0x`.
pub fn pkey(text: &str) -> Result<PKey, &'static str> {
    u16::from_str_radix(hex_digits(text).unwrap_or(text), 16).map(PKey).map_err(|_| "a P_Key has up to 4 hex digits")
}

/// A length of time, of up to a day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let signed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
        let time = signed.and_then(|signed| Duration::try_from(signed).ok());
        let time = time.filter(|&time| time <= Duration::from_hours(24));
        time.map(Self).ok_or_else(|| "a time has a unit, as in 500us, 20ms, 1.5s or 2m, and is at most 24h".into())
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

as_text!(Time);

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

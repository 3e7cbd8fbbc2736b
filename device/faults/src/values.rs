//! Numbers, times and rates, as people write them.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;
use qibemu_mad::{Lid, PKey};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::Error;

/// Has JSON hold these types as the text that the command line takes. It may also hold a number.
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
        // A key's bare digits would be read as hex.
        Value::Number(number) if let Some(whole @ 10..) = number.as_u64() => format!("{whole:#x}"),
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

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

as_text!(Span);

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

/// A P_Key. As text it is in hex, with or without `0x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub PKey);

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(pkey(text.trim())?))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The key that a port demands of whoever configures it. As text it is in hex, with or without `0x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MKey(pub u64);

impl FromStr for MKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let key = u64::from_str_radix(hex_digits(text).unwrap_or(text), 16);
        key.map(Self).map_err(|_| "an M_Key has up to 16 hex digits".into())
    }
}

impl fmt::Display for MKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

/// A number of up to 128 bits, which may be written as a GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wide(pub u128);

impl Wide {
    pub(crate) fn as_u64(self, key: &str) -> Result<u64, Error> {
        self.0.try_into().map_err(|_| Error(format!("{key} has 64 bits")))
    }
}

impl FromStr for Wide {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let number = hex_digits(text).map_or_else(|| text.parse(), |digits| u128::from_str_radix(digits, 16));
        let number = number.or_else(|_| text.parse().map(Ipv6Addr::to_bits));
        number.map(Self).map_err(|_| "give a number in decimal or in hex after 0x, or a GID such as fe80::1".into())
    }
}

impl fmt::Display for Wide {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

/// Bytes in hex. Spaces, colons and commas may part them, and each group may start with `0x`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let groups = text.split(|it: char| it.is_whitespace() || ":,".contains(it));
        let bytes = groups.map(|group| hex::decode(hex_digits(group).unwrap_or(group))).collect::<Result<Vec<_>, _>>();
        bytes.map(|bytes| Self(bytes.concat())).map_err(|_| "give two hex digits for each byte".into())
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

as_text!(Key, MKey, Wide, Bytes);

//! The values in requests, as people write them.

use std::net::Ipv6Addr;
use std::str::FromStr;

pub(super) use qibemu_faults::values::pkey;
use qibemu_mad::link::PortState;
use qibemu_mad::{Gid, Guid, Lid};
use serde::{Deserialize, Serialize};

fn hex_digits(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or(text.strip_prefix("0X"))
}

pub(super) fn lid(text: &str) -> Result<Lid, &'static str> {
    let number = hex_digits(text).map_or_else(|| text.parse(), |digits| u16::from_str_radix(digits, 16));
    number.map(Lid).map_err(|_| "a LID is a number from 1 to 49151 (0xbfff)")
}

/// Declares a 64-bit value that JSON holds as hex text, since its numbers would lose bits.
macro_rules! hex_text {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(pub u64);

        impl TryFrom<String> for $name {
            type Error = &'static str;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                format!("{:#018x}", value.0)
            }
        }
    };
}

hex_text! {
    /// The upper half of every GID of a subnet.
    Prefix
}
hex_text! {
    /// The key that a port demands of whoever configures it.
    MKey
}

impl FromStr for Prefix {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let prefix = if text.contains(':') {
            let groups = text.strip_suffix("/64").unwrap_or(text);
            let address = groups.parse::<Ipv6Addr>().or_else(|_| format!("{groups}::").parse());
            address.ok().map(|address| Gid(address.to_bits())).filter(|gid| gid.guid() == Guid(0)).map(Gid::prefix)
        } else {
            u64::from_str_radix(hex_digits(text).unwrap_or(text), 16).ok()
        };
        prefix.map(Self).ok_or("a prefix has 64 bits, as in 0xfec0000000000001 or fec0:0:0:1::")
    }
}

impl FromStr for MKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(hex_digits(text).unwrap_or(text), 16).map(Self).or(Err("an M_Key has up to 16 hex digits"))
    }
}

/// How far the manager takes a port.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum HeldState {
    /// Only subnet management passes
    #[serde(alias = "Init")]
    Init,
    /// It receives data, and sends none
    #[serde(alias = "Armed")]
    Armed,
    /// It works
    #[serde(alias = "Active")]
    Active,
}

impl From<HeldState> for PortState {
    fn from(state: HeldState) -> Self {
        match state {
            HeldState::Init => Self::INIT,
            HeldState::Armed => Self::ARMED,
            HeldState::Active => Self::ACTIVE,
        }
    }
}

#[cfg(test)]
mod tests {
    use qibemu_mad::PKey;

    use super::*;

    #[test]
    fn a_prefix_reads_the_same_in_each_notation() {
        for text in ["0xfec0000000000001", "FEC0000000000001", "fec0:0:0:1", "fec0:0000:0000:0001", "fec0:0:0:1::/64"] {
            assert_eq!(text.parse(), Ok(Prefix(0xfec0_0000_0000_0001)), "{text}");
        }
        assert_eq!("fe80::".parse(), Ok(Prefix(0xfe80 << 48)));
        for text in ["fe80::1", "fe80::/48", "0x1fec0000000000001", ""] {
            assert!(text.parse::<Prefix>().is_err(), "{text}");
        }
    }

    #[test]
    fn lids_are_decimal_and_keys_are_hex_unless_marked() {
        assert_eq!([lid("10"), lid("0x10")], [Ok(Lid(10)), Ok(Lid(16))]);
        assert_eq!([pkey("8001"), pkey("0X8001")], [Ok(PKey(0x8001)); 2]);
    }
}

//! The values that only requests have, as people write them. Those that faults have too are in
//! [`qibemu_faults::values`].
//!
//! JSON holds each of these as text, since its numbers would lose bits.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use qibemu_faults::{Error, as_text};
use qibemu_mad::{Gid, Guid, parse_hex, parse_number};
use serde::{Deserialize, Deserializer};

as_text!(Prefix, "{:#018x}");
as_text!(MKey, "{:#018x}");
as_text!(Wide, "{:#x}");
as_text!(Bytes);

/// Refuses a JSON number, which a client may have rounded.
pub(crate) fn from_string<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(deserializer: D) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

/// The upper half of every GID of a subnet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix(pub u64);

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let prefix = if text.contains(':') {
            let groups = text.strip_suffix("/64").unwrap_or(text);
            let address = groups.parse::<Ipv6Addr>().or_else(|_| format!("{groups}::").parse());
            address.ok().map(|address| Gid(address.to_bits())).filter(|gid| gid.guid() == Guid(0)).map(Gid::prefix)
        } else {
            parse_hex(text)
        };
        prefix.map(Self).ok_or_else(|| "a prefix has 64 bits, as in 0xfec0000000000001 or fec0:0:0:1::".into())
    }
}

/// The key that an SMP must carry to configure a protected port. It is in hex, with or without `0x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MKey(pub u64);

impl FromStr for MKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_hex(text).map(Self).ok_or_else(|| "an M_Key has up to 16 hex digits".into())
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
        let number = parse_number(text).or_else(|| text.trim().parse().ok().map(Ipv6Addr::to_bits));
        number.map(Self).ok_or_else(|| "give a number in decimal or in hex after 0x, or a GID such as fe80::1".into())
    }
}

/// Bytes in hex. Spaces, colons and commas may part them, and each group may start with `0x`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let groups = text.split(|it: char| it.is_whitespace() || ":,".contains(it));
        let bytes: Result<Vec<_>, _> = groups.map(|it| hex::decode(it.strip_prefix("0x").unwrap_or(it))).collect();
        bytes.map(|bytes| Self(bytes.concat())).map_err(|_| "give two hex digits for each byte".into())
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use qibemu_faults::values::{lid, pkey};
    use qibemu_mad::{Lid, PKey};
    use serde_json::json;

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
    fn the_manager_takes_no_key_or_prefix_as_a_json_number() {
        for (action, key) in [("set-mkey", "key"), ("set-prefix", "prefix")] {
            let is_read = |value| crate::SmRequest::deserialize(json!({ "action": action, key: value })).is_ok();
            assert_eq!([json!("0x10"), json!(16)].map(is_read), [true, false]);
        }
    }

    #[test]
    fn lids_are_decimal_and_keys_are_hex_unless_marked() {
        assert_eq!([lid("10"), lid("0x10")], [Ok(Lid(10)), Ok(Lid(16))]);
        assert_eq!([pkey("8001"), pkey("0X8001")], [Ok(PKey(0x8001)), Ok(PKey(0x8001))]);
    }
}

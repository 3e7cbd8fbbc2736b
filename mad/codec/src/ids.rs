//! The numbers that name things on a subnet.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::parse_hex;

/// Text that does not spell an identifier.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseIdError {
    text: String,
    expected: &'static str,
}

/// Declares an identifier that prints by `$format`, for both `Display` and `Debug`.
macro_rules! identifier {
    ($(#[$meta:meta])* $name:ident($integer:ty), $format:literal) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $integer);

        newtype_bits!($name);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!($format, self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    };
}

identifier! {
    /// A local identifier: a port's address within its subnet (4.1.3).
    #[derive(Serialize, Deserialize)]
    Lid(u16), "{}"
}
identifier! {
    /// The number of a port on its node. Ports with cables count from 1; a switch manages itself through port 0.
    #[derive(Serialize, Deserialize)]
    PortNumber(u8), "{}"
}
identifier! {
    /// A virtual lane (7.6).
    #[derive(Serialize, Deserialize)]
    Vl(u8), "{}"
}
identifier! {
    /// A queue pair number, of 24 bits.
    #[derive(Serialize, Deserialize)]
    Qpn(u32), "{:#x}"
}
identifier! {
    /// A partition key: 15 bits that name the partition, under a bit for full membership (10.9.1).
    #[derive(Serialize, Deserialize)]
    PKey(u16), "{:#06x}"
}
identifier! {
    /// What a MAD is about. Each management class gives the numbers its own meanings (13.4.8).
    AttributeId(u16), "{:#06x}"
}
identifier! {
    /// A globally unique identifier. It is serialised as text, since JSON numbers lose 64-bit values.
    Guid(u64), "{:#018x}"
}

impl Lid {
    /// Accepted by every port; directed routes use it.
    pub const PERMISSIVE: Self = Self(0xffff);
    /// The lowest multicast LID.
    pub const FIRST_MULTICAST: Self = Self(0xc000);

    /// Whether it can name a single port.
    pub fn is_unicast(self) -> bool {
        self.0 != 0 && self < Self::FIRST_MULTICAST
    }

    /// Whether it names a multicast group.
    pub fn is_multicast(self) -> bool {
        (Self::FIRST_MULTICAST..Self::PERMISSIVE).contains(&self)
    }
}

impl Vl {
    /// VL15, which carries subnet management and has no flow control.
    pub const MANAGEMENT: Self = Self(15);
}

impl Qpn {
    /// QP0, for subnet management.
    pub const SMI: Self = Self(0);
    /// QP1, for every other management class.
    pub const GSI: Self = Self(1);
    /// The destination of every multicast packet.
    pub const MULTICAST: Self = Self(0xff_ffff);
}

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// The partition, without the membership bit. 0 is no partition.
    pub fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    /// Whether its holder is a full member.
    pub fn is_full_member(self) -> bool {
        self.0 & 0x8000 != 0
    }

    /// The key of a full member of the same partition.
    #[must_use]
    pub fn as_full_member(self) -> Self {
        Self(self.0 | 0x8000)
    }

    /// Whether the holders of two keys may talk: one partition, and not both limited members (10.9.3).
    pub fn matches(self, other: Self) -> bool {
        self.partition() != 0
            && self.partition() == other.partition()
            && (self.is_full_member() || other.is_full_member())
    }
}

/// Reads up to 16 hex digits, with or without `0x` and the colons of sysfs.
impl FromStr for Guid {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        parse_hex(&text.replace(':', ""))
            .map(Self)
            .ok_or_else(|| ParseIdError { text: text.to_owned(), expected: "a GUID of up to 16 hex digits" })
    }
}

impl Serialize for Guid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Guid {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A global identifier: a subnet prefix and a GUID, or a multicast group (4.1.1). It prints as an IPv6 address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Gid(pub u128);

newtype_bits!(Gid);

impl Gid {
    /// The link-local subnet prefix, which a port has until it is given another.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// The GID of a port.
    pub fn new(prefix: u64, guid: Guid) -> Self {
        Self(u128::from(prefix) << 64 | u128::from(guid.0))
    }

    /// Its upper half.
    pub fn prefix(self) -> u64 {
        crate::wire::get(&self.0.to_be_bytes(), 0, 64)
    }

    /// Its lower half.
    pub fn guid(self) -> Guid {
        crate::wire::get(&self.0.to_be_bytes(), 64, 64)
    }

    /// Whether it names a multicast group.
    pub fn is_multicast(self) -> bool {
        self.0.to_be_bytes()[0] == 0xff
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from_bits(self.0).fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! The records of a trace. One declaration serves the writer and the reader.

use std::borrow::Cow;
use std::collections::BTreeMap;

use qibemu_regs::{Location, Target};
use serde::{Deserialize, Serialize};
use strum::{EnumDiscriminants, IntoStaticStr, VariantArray};

use super::hex::{Bytes, Hex};

/// What a trace's first record gives as its `format`.
pub const FORMAT: &str = "qibemu-trace";
/// The version that this program writes, and the newest that it reads.
pub const VERSION: u64 = 1;

/// One of a set of names. It is not an enum, since a newer trace may hold names that this program lacks.
pub type Word = Cow<'static, str>;

/// The fields of a register that are not 0, by the vendor's names.
pub type Fields = BTreeMap<Word, u64>;

/// One line of a trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Nanoseconds since the trace started.
    pub ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u8>,
    #[serde(flatten)]
    pub what: What,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, EnumDiscriminants)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[strum_discriminants(name(Kind), derive(IntoStaticStr, VariantArray), strum(serialize_all = "kebab-case"))]
pub enum What {
    Start(Start),
    Read(Access),
    Write(Access),
    Buffer {
        direction: Word,
        buffer: u8,
        byte: u16,
        offset: Hex,
        size: usize,
        value: Hex,
    },
    Config {
        direction: Word,
        offset: Hex,
        data: Bytes,
    },
    Dma {
        direction: Word,
        purpose: Word,
        address: Hex,
        length: usize,
    },
    Msix {
        vector: u8,
        causes: Fields,
    },
    Intx {
        asserted: bool,
        causes: Fields,
    },
    Pins {
        levels: Hex,
    },
    Link {
        state: String,
        physical: String,
        rate: Option<String>,
    },
    Send {
        path: Word,
        packet: PacketFacts,
    },
    Receive {
        context: u8,
        packet: PacketFacts,
    },
    Drop {
        stage: Word,
        reason: Word,
        text: String,
        packet: PacketFacts,
    },
    Mistake {
        rule: Word,
        text: String,
    },
    Unmodelled {
        register: String,
        field: Option<Word>,
        text: String,
    },
    Freeze {
        errors: Fields,
    },
    Reset,
    Note {
        text: String,
    },
    Fault {
        action: Word,
        /// A pulled cable has none.
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<u64>,
        text: String,
    },
    Kernel {
        level: u8,
        /// The kernel's own stamp.
        uptime_us: u64,
        text: String,
    },
    Command {
        action: Word,
        /// The same at its start and its end.
        id: u64,
        text: String,
        /// An end has none if the guest has ended first.
        #[serde(skip_serializing_if = "Option::is_none")]
        code: Option<i32>,
    },
    Restore,
    Lost {
        count: u64,
        /// What they were, if that is known.
        #[serde(skip_serializing_if = "Option::is_none")]
        of: Option<String>,
    },
    End {
        written: u64,
        lost: u64,
    },
    /// A kind from a newer program.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub format: Word,
    pub version: u64,
    pub program: Word,
    /// Microseconds since 1970, which a JSON number still holds exactly.
    pub unix_us: u64,
    pub adapters: Vec<Adapter>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only_nodes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only_kinds: Vec<Word>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adapter {
    pub name: String,
    pub board: String,
    pub guid: String,
}

/// A read or a write of a register.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub register: String,
    pub offset: Hex,
    pub size: usize,
    /// The `size` bytes at `offset`, as the guest saw them.
    pub value: Hex,
    #[serde(default, skip_serializing_if = "Fields::is_empty")]
    pub fields: Fields,
}

/// A summary of a packet, without its payload. What it is too short to hold is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PacketFacts {
    pub length: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slid: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dlid: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vl: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opcode: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pkey: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub qp: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub psn: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rkey: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mad: Option<MadFacts>,
    pub text: String,
    /// Its headers, and its MAD if it has one.
    pub head: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MadFacts {
    pub class: u8,
    pub method: u8,
    pub attribute: u16,
    pub transaction: Hex,
}

impl Record {
    /// Appends it to `out` as a line.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        serde_json::to_writer(&mut *out, self).expect("a record has only text for keys, and memory takes any write");
        out.push(b'\n');
    }
}

impl Access {
    /// The register, if this program knows one at that offset.
    pub fn location(&self) -> Option<Location> {
        if let Target::Register(location) = Target::at(self.offset.0)? { Some(location) } else { None }
    }

    /// The bytes, where they lie in their 64-bit word.
    pub fn in_place(&self) -> u64 {
        self.value.0 << (self.offset.0 % 8 * 8)
    }
}

impl What {
    pub fn packet(&self) -> Option<&PacketFacts> {
        match self {
            Self::Send { packet, .. } | Self::Receive { packet, .. } | Self::Drop { packet, .. } => Some(packet),
            _ => None,
        }
    }
}

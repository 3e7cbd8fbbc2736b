//! Selects records by node, kind, register and time.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::str::FromStr;

use qibemu_mad::split_port;
use strum::VariantArray;
use thiserror::Error;

use super::record::{Kind, Record, What};
use crate::names::{self, Named, UnknownRegister};

/// Names that stand for several kinds.
const GROUPS: [(&str, &[Kind]); 3] = [
    ("access", &[Kind::Read, Kind::Write]),
    ("interrupt", &[Kind::Msix, Kind::Intx]),
    ("packet", &[Kind::Send, Kind::Receive, Kind::Drop]),
];

#[derive(Clone, Debug, Error)]
pub enum FilterError {
    #[error("there is no kind of record {name:?}; the kinds are {choices}")]
    Kind { name: String, choices: String },
    #[error(transparent)]
    Register(#[from] UnknownRegister),
    #[error("{0:?} is not NODE or NODE:PORT")]
    NodePort(String),
}

/// A record must pass each part. A part that is empty passes all.
#[derive(Clone, Debug)]
pub struct Filter {
    pub nodes: Vec<NodePort>,
    pub kinds: Kinds,
    pub registers: Registers,
    pub ns: RangeInclusive<u64>,
}

impl Filter {
    /// Whether the record passes. A `lost` record always does, since the records that it counts might have.
    pub fn admits(&self, record: &Record) -> bool {
        matches!(record.what, What::Lost { .. })
            || (self.ns.contains(&record.ns)
                && self.kinds.admits(&record.what)
                && (self.nodes.is_empty() || self.nodes.iter().any(|node| node.admits(record)))
                && self.registers.admits(&record.what))
    }
}

/// `NODE[:PORT]`.
#[derive(Clone, Debug)]
pub struct NodePort {
    /// The node's name, in any letter case.
    pub node: String,
    port: Option<u8>,
}

impl NodePort {
    fn admits(&self, record: &Record) -> bool {
        record.node.as_ref().is_some_and(|node| node.eq_ignore_ascii_case(&self.node))
            && self.port.is_none_or(|port| record.port == Some(port))
    }
}

impl FromStr for NodePort {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Self, FilterError> {
        let (node, port) = split_port(text);
        match port.map(u8::try_from).transpose() {
            Ok(port) if !node.contains(':') => Ok(Self { node: node.trim().into(), port }),
            _ => Err(FilterError::NodePort(text.into())),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Kinds(Vec<Kind>);

impl Kinds {
    /// The kinds, and groups of kinds, with these names.
    pub fn named(names: &[String]) -> Result<Self, FilterError> {
        let kinds = Kind::VARIANTS.iter().filter(|&&kind| kind != Kind::Unknown);
        let known: Vec<_> = kinds.map(|kind| (kind.into(), std::slice::from_ref(kind))).chain(GROUPS).collect();
        let mut chosen = Vec::new();
        for name in names {
            let Some((_, kinds)) = known.iter().find(|(it, _)| it.eq_ignore_ascii_case(name.trim())) else {
                let choices = known.iter().map(|(it, _)| *it).collect::<Vec<_>>().join(", ");
                return Err(FilterError::Kind { name: name.clone(), choices });
            };
            chosen.extend_from_slice(kinds);
        }
        Ok(Self(Kind::VARIANTS.iter().copied().filter(|kind| chosen.contains(kind)).collect()))
    }

    /// Whether it is of one of them, or there are none.
    pub fn admits(&self, what: &What) -> bool {
        self.0.is_empty() || self.0.contains(&what.into())
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(Into::into)
    }
}

/// Some registers, by the names of their copies.
#[derive(Clone, Debug, Default)]
pub struct Registers(HashSet<String>);

impl Registers {
    /// Each name is that of one copy, such as `IBCCtrlA_0`, or of them all, such as `IBCCtrlA`.
    pub fn named(names: &[String]) -> Result<Self, FilterError> {
        let mut chosen = HashSet::new();
        for name in names {
            chosen.extend(names::find(name)?.into_iter().flat_map(Named::locations).map(|copy| copy.to_string()));
        }
        Ok(Self(chosen))
    }

    fn admits(&self, what: &What) -> bool {
        match what {
            _ if self.0.is_empty() => true,
            What::Read(access) | What::Write(access) => self.0.contains(&access.register),
            What::Unmodelled { register, .. } => self.0.contains(register),
            What::Mistake { text, .. } => text.split([' ', ',', '.', ';', ':', '(', ')']).any(|it| self.0.contains(it)),
            _ => false,
        }
    }
}

//! The keys of the format.

use qibemu_mad::{Guid, parse_number};
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;

use crate::Error;
use crate::read::source::Place;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    #[serde(rename = "version")]
    _version: IgnoredAny,
    #[serde(default)]
    pub adapters: Vec<Spanned<NodeEntry>>,
    #[serde(default)]
    pub switches: Vec<Spanned<NodeEntry>>,
    #[serde(default)]
    pub routers: Vec<Spanned<NodeEntry>>,
    #[serde(default)]
    pub cables: Vec<Spanned<CableEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { name = \"node1\" }")]
pub(super) struct NodeEntry {
    pub name: String,
    pub ports: Option<Spanned<Scalar>>,
    pub description: Option<String>,
    #[serde(default)]
    pub manager: bool,
    #[serde(default)]
    pub enhanced_port_0: bool,
    pub lid: Option<Spanned<PerPort>>,
    pub guid: Option<Spanned<Scalar>>,
    pub port_guid: Option<Spanned<PerPort>>,
    pub system_guid: Option<Spanned<Scalar>>,
    pub vendor_id: Option<Spanned<Scalar>>,
    pub device_id: Option<Spanned<Scalar>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { from = \"node1:1\", to = \"switch1:1\" }")]
pub(super) struct CableEntry {
    pub from: Spanned<String>,
    pub to: Spanned<String>,
    pub width: Option<Spanned<Scalar>>,
    pub speed: Option<Spanned<Scalar>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a whole number that is not negative")]
pub(super) enum Scalar {
    Number(u64),
    Text(String),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a whole number, or a list with one for each port")]
pub(super) enum PerPort {
    First(Scalar),
    Each(Vec<Scalar>),
}

impl Scalar {
    pub(super) fn text(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.clone(),
        }
    }

    /// Its value if it fits, be it in quotes or not.
    pub(super) fn number<T: TryFrom<u128>>(&self) -> Option<T> {
        parse_number(&self.text())
    }

    pub(super) fn guid(&self, place: &Place) -> Result<Guid, Error> {
        match self {
            Self::Number(number) => Ok(Guid(*number)),
            Self::Text(text) => text.parse().map_err(|error| place.error(error)),
        }
    }
}

//! A fault as the user gives it: where, which packets, how often, and what.

use std::fmt;

use clap::Args;
use qibemu_topology::{Kind, Topology};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};
use strum::VariantNames;

use crate::values::{Rate, number};
use crate::{DeviceAction, Error, Filter, Target, WireAction, refuse_unknown_keys, require};

/// A fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Args)]
#[serde(remote = "Self")]
#[command(subcommand_value_name = "KIND", subcommand_help_heading = "Kinds")]
pub struct Fault {
    #[command(subcommand)]
    #[serde(flatten)]
    pub action: Action,
    /// Only on this node's cables, or on this port's [default: every packet, once, as it sets out]
    #[arg(long, global = true, value_name = "NODE[:PORT]", help_heading = "Where")]
    pub node: Option<String>,
    /// Only this port of the node
    #[arg(long, global = true, value_name = "NUMBER", value_parser = number::<u8>, help_heading = "Where")]
    pub port: Option<u8>,
    /// A name, for `fault clear` and for a scenario's steps
    #[arg(long, global = true)]
    pub name: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub filter: Filter,
    #[command(flatten)]
    #[serde(flatten)]
    pub sampling: Sampling,
}

/// What a fault does.
#[derive(Clone, Debug, PartialEq, Serialize, clap::Subcommand)]
#[serde(untagged)]
pub enum Action {
    /// To packets on a cable.
    #[command(flatten)]
    Wire(WireAction),
    /// To a link or a chip.
    #[command(flatten)]
    Device(DeviceAction),
}

/// Which of its occasions a fault hits. Each rule applies to those that the rule above it leaves. With none, it hits all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Args)]
#[command(next_help_heading = "How often")]
pub struct Sampling {
    /// Let the first N pass
    #[arg(long, global = true, value_name = "N", value_parser = number::<u64>)]
    pub skip: Option<u64>,
    /// Hit every Nth
    #[arg(long, global = true, value_name = "N", value_parser = number::<u64>)]
    pub every: Option<u64>,
    /// Hit at random, from 0 (none) to 1 (all). The server's --seed makes the choices repeat
    #[arg(long, global = true, allow_negative_numbers = true)]
    pub rate: Option<Rate>,
    /// Stop after N hits
    #[arg(long, global = true, value_name = "N", value_parser = number::<u64>)]
    pub first: Option<u64>,
}

impl Fault {
    /// Refuses a fault that makes no sense in this subnet, and finds its target.
    pub fn check(&self, topology: &Topology) -> Result<Option<Target>, Error> {
        self.name.as_deref().map_or(Ok(()), check_name)?;
        require(self.sampling.every != Some(0), "every is 1 or more")?;
        require(self.sampling.first != Some(0), "first is 1 or more")?;
        self.filter.check()?;
        match &self.action {
            Action::Wire(action) => action.check()?,
            Action::Device(action) => {
                let kind = self.kind();
                require(self.node.is_some(), format!("{kind} needs a node"))?;
                let may_filter = action.strikes_packets() || self.filter == Filter::default();
                require(may_filter, format!("{kind} does not choose among packets"))?;
                require(self.filter.direction.is_none(), format!("{kind} has a direction of its own"))?;
                action.check()?;
                let has_occasions = action.chip_fault().is_some() || action.period().is_some();
                let may_sample = has_occasions || self.sampling == Sampling::default();
                require(may_sample, format!("{kind} takes none of skip, every, rate and first"))?;
            }
        }
        self.target(topology)
    }

    fn target(&self, topology: &Topology) -> Result<Option<Target>, Error> {
        let Some(text) = &self.node else {
            require(self.port.is_none() && self.filter.direction.is_none(), "a port or a direction needs a node")?;
            return Ok(None);
        };
        let named = topology.find_port(text)?;
        // `find_node` alone would not do: it reads "a:1" as the GUID 0xa1.
        let names_node = topology.find_node(text) == Ok(named.node);
        let node = topology.node(named.node);
        let port = match self.port {
            None if names_node => return Ok(Some(Target { node: named.node, port: None })),
            None => named,
            Some(number) if names_node || number == named.number.0 => {
                topology.find_port(&format!("{}:{number}", node.name))?
            }
            Some(number) => return Err(Error(format!("the node is {text:?}, but the port is {number}: give one"))),
        };
        require(node.kind != Kind::Switch || port.number.0 != 0, "port 0 of a switch has no cable: leave it out")?;
        let lacks_cable = matches!(self.action, Action::Wire(_)) && topology.port(port).peer.is_none();
        require(!lacks_cable, format!("{} has no cable", topology.port_name(port)))?;
        Ok(Some(Target { node: port.node, port: Some(port.number) }))
    }

    /// The word for its action, such as `drop`.
    pub fn kind(&self) -> String {
        self.options()["kind"].as_str().expect("the tag is text").to_owned()
    }

    /// Its kind and the options that are set, as in its JSON.
    pub(crate) fn options(&self) -> Map<String, Value> {
        let Value::Object(mut options) = self.all_fields() else { unreachable!("a fault is an object") };
        options.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
        options
    }

    fn all_fields(&self) -> Value {
        Self::serialize(self, serde_json::value::Serializer).expect("JSON can hold every field")
    }
}

/// Refuses a name that a fault, or a step of a scenario, cannot have.
pub fn check_name(name: &str) -> Result<(), Error> {
    let is_word = name.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    let is_valid = is_word && name.starts_with(char::is_alphabetic) && name.len() <= 64;
    require(is_valid, "a name starts with a letter, and has up to 64 of A to Z, 0 to 9, - _ and .")
}

/// The words that follow `qibemu ctl fault add`.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind())?;
        let is_plain = |text: &str| text.chars().all(|it| it.is_alphanumeric() || "-_.:".contains(it));
        self.options().iter().filter(|(key, _)| *key != "kind").try_for_each(|(key, value)| match value {
            Value::Bool(_) => write!(f, " --{key}"),
            Value::String(text) if is_plain(text) => write!(f, " --{key} {text}"),
            _ => write!(f, " --{key} {value}"),
        })
    }
}

impl Serialize for Fault {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.options().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Fault {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = Map::deserialize(deserializer)?;
        let fault = Self::deserialize(&given).map_err(D::Error::custom)?;
        refuse_unknown_keys(&given, &fault.all_fields()).map_err(D::Error::custom)?;
        Ok(fault)
    }
}

/// Serde's code for an untagged enum would not say which value is wrong.
impl<'de> Deserialize<'de> for Action {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = Map::deserialize(deserializer)?;
        let kind = given.get("kind").and_then(Value::as_str).ok_or(D::Error::missing_field("kind"))?;
        let action = if WireAction::VARIANTS.contains(&kind) {
            WireAction::deserialize(&given).map(Self::Wire)
        } else if DeviceAction::VARIANTS.contains(&kind) {
            DeviceAction::deserialize(&given).map(Self::Device)
        } else {
            let kinds = WireAction::VARIANTS.iter().chain(DeviceAction::VARIANTS).map(ToString::to_string);
            return Err(D::Error::custom(Error::unknown("kind", kind, kinds)));
        };
        action.map_err(D::Error::custom)
    }
}

//! What a step can wait for.

use qibemu_faults::Error;
use qibemu_faults::names::choose;
use qibemu_faults::values::number;
use qibemu_mad::link::PortState;
use qibemu_regs::{Field, Location, Reg, Target};
use qibemu_topology::{NodeId, PortId, Topology};
use qibemu_trace::names::{self, Named, UnknownRegister, family};

use super::document::{Entry, Table};

#[derive(Clone, Debug)]
pub enum Event {
    /// The port is in this state, or reaches it.
    State { port: PortId, state: PortState },
    /// The node's guest has made such a write `count` times.
    Write { node: NodeId, write: Write, count: u64 },
    /// The fault with this name has made this many hits.
    Hits { fault: String, hits: u64 },
}

/// A kind of write to a register.
#[derive(Clone, Copy, Debug)]
pub struct Write {
    register: Reg,
    /// `None` for any copy or word of the register.
    location: Option<Location>,
    field: Option<&'static Field>,
    /// Of the field, or else of the register. Without one, a field may be anything but 0.
    value: Option<u64>,
}

impl Event {
    pub(super) fn read(mut table: Table, topology: &Topology) -> Result<Self, Error> {
        table.allow(&["port", "state", "node", "register", "field", "value", "count", "fault", "hits"])?;
        let count = |entry: Option<Entry>| {
            let positive = |text: &str| number(text).ok().filter(|&count| count > 0).ok_or("give 1 or more");
            entry.map_or(Ok(1), |entry| entry.parse(positive))
        };
        let (event, keys): (_, &[_]) = if let Some(fault) = table.take("fault")? {
            (Self::Hits { fault: fault.text()?, hits: count(table.take("hits")?)? }, &["fault", "hits"])
        } else if let Some(state) = table.take("state")? {
            let port = table.take_either(["port", "node"])?.ok_or_else(|| table.error("a state needs a port"))?;
            let port = topology.find_port(&port.text()?).map_err(|cause| port.error(cause))?;
            let states = [PortState::DOWN, PortState::INIT, PortState::ARMED, PortState::ACTIVE];
            let state = state.parse(|text| choose(text, states.map(|it| (it.to_string().to_lowercase(), it))))?;
            (Self::State { port, state }, &["port", "state"])
        } else if let Some(register) = table.take("register")? {
            let node = table.take("node")?.ok_or_else(|| table.error("a register needs a node"))?;
            let node = topology.find_node(&node.text()?).map_err(|cause| node.error(cause))?;
            let (write, count) = (Write::read(&register, &mut table)?, count(table.take("count")?)?);
            (Self::Write { node, write, count }, &["node", "register", "field", "value", "count"])
        } else {
            return Err(table.error("on needs one of state, register and fault"));
        };
        table.allow(keys).map(|()| event)
    }

    pub(super) fn describe(&self, topology: &Topology) -> String {
        match self {
            Self::State { port, state } => format!("{} is {state}", topology.port_name(*port)),
            Self::Hits { fault, hits } => format!("{fault} makes hit {hits}"),
            Self::Write { node, write: Write { register, location, field, value }, count } => {
                let mut text = format!("{} writes ", topology.node(*node).name);
                text += &location.map_or_else(|| family(*register), |location| location.to_string());
                text.extend(field.map(|field| format!(".{}", field.name)));
                text.extend(value.map(|value| format!(" = {value:#x}")));
                text.extend((*count > 1).then(|| format!(" {count} times")));
                text
            }
        }
    }
}

/// A name without the number of a port, a context or a word stands for every copy.
fn find_register(text: &str) -> Result<Named, String> {
    match names::find(text) {
        Ok(found) => Ok(found[0]),
        Err(UnknownRegister::Name { nearest, .. }) => Err(format!("the nearest registers are {nearest}")),
        Err(other) => Err(other.to_string()),
    }
}

impl Write {
    fn read(register: &Entry, table: &mut Table) -> Result<Self, Error> {
        let Named { reg: register, only: location } = register.parse(find_register)?;
        let find_field = |text: &str| match register.info().fields {
            [] => Err(format!("{} has no fields", family(register))),
            fields => choose(text, fields.iter().map(|field| (field.name.to_owned(), field))),
        };
        let field = table.take("field")?.map(|entry| entry.parse(find_field)).transpose()?;
        let largest = field.map_or(u64::MAX, |field| field.extract(u64::MAX));
        let fitting = |text: &str| {
            number(text)
                .and_then(|it| if it <= largest { Ok(it) } else { Err(format!("the field holds 0 to {largest}")) })
        };
        let value = table.take("value")?.map(|entry| entry.parse(fitting)).transpose()?;
        Ok(Self { register, location, field, value })
    }

    /// Whether a store of these bytes at this offset of BAR0 is such a write.
    pub fn is_made_by(&self, offset: u64, data: &[u8]) -> bool {
        (offset & !7..offset + data.len() as u64).step_by(8).any(|start| {
            let Some(Target::Register(at)) = Target::at(start) else { return false };
            let (mut word, mut written) = (0, 0);
            for (place, &byte) in (offset..).zip(data).filter(|(place, _)| place & !7 == start) {
                word |= u64::from(byte) << (8 * (place - start));
                written |= 0xff << (8 * (place - start));
            }
            let has_value = match (self.field, self.value) {
                (Some(field), _) if field.mask() & written == 0 => false,
                (Some(field), None) => field.extract(word) != 0,
                (Some(field), Some(value)) => field.extract(word) == value,
                (None, value) => value.is_none_or(|value| value == word),
            };
            at.reg() == self.register && self.location.is_none_or(|location| location == at) && has_value
        })
    }
}

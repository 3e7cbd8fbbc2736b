//! Which random numbers a fault gets for a seed.
//!
//! Users repeat a run by its seed, so this must not change between versions of qibemu or of Rust. That rules
//! out `std::hash`, and any text that is worded for people.

use std::collections::BTreeMap;
use std::time::Duration;

use qibemu_topology::Topology;
use serde_json::{Value, json};

use crate::names::AttributeName;
use crate::random::Stream;
use crate::{Action, DeviceAction, Fault, Target, WireAction};

/// The stream that follows from a seed and from the options that a fault has. An option that is not set, such as one
/// that a later version adds, has no part in it.
pub(crate) fn stream_of(seed: u64, fault: &Fault, target: Option<Target>, topology: &Topology) -> Stream {
    let options = values(fault, target, topology);
    options.iter().fold(Stream(0).branch(seed), |stream, (key, value)| mix_value(mix_text(stream, key), value))
}

fn mix_text(stream: Stream, text: &str) -> Stream {
    text.bytes().map(u64::from).fold(stream.branch(text.len() as u64), Stream::branch)
}

fn mix_value(stream: Stream, value: &Value) -> Stream {
    match value {
        Value::String(word) => mix_text(stream, word),
        Value::Array(items) => items.iter().fold(stream, mix_value),
        // A flag that is set counts as 1.
        other => stream.branch(other.as_u64().or(other.as_f64().map(f64::to_bits)).unwrap_or(1)),
    }
}

/// A fault's options, but for its name, under their keys in the control protocol. Where JSON has text for a number,
/// such as `20ms` or `rc-send-only`, this has the number.
fn values(fault: &Fault, target: Option<Target>, topology: &Topology) -> BTreeMap<String, Value> {
    let time = |time: Duration| [time.as_secs(), time.subsec_nanos().into()];
    let filter = &fault.filter;
    let mut typed = vec![
        ("name", Value::Null),
        ("node", json!(target.map(|it| &topology.node(it.node).name))),
        ("port", json!(target.and_then(|it| it.port))),
        ("opcode", json!(filter.opcode.as_ref().map(|all| Vec::from_iter(all.0.iter().map(|it| it.0))))),
        ("class", json!(filter.class.as_ref().map(|all| Vec::from_iter(all.0.iter().map(|it| it.0))))),
        ("method", json!(filter.method.as_ref().map(|method| method.0.0))),
    ];
    if let Some(AttributeName::Number(id)) = filter.attribute {
        typed.push(("attribute", json!(id.0)));
    }
    match &fault.action {
        Action::Wire(WireAction::Delay { time: span } | WireAction::Reorder { time: Some(span), .. })
        | Action::Device(DeviceAction::Flap { time: Some(span), .. }) => typed.push(("time", json!(time(span.0)))),
        Action::Wire(WireAction::WrongPkey { to: Some(key) }) => typed.push(("to", json!(key.0))),
        Action::Wire(WireAction::Fail { status }) => typed.push(("status", json!(status.0.0))),
        _ => {}
    }
    if let Action::Device(action) = &fault.action {
        typed.push(("period", json!(action.period().map(time))));
    }
    let mut values = BTreeMap::from_iter(fault.options());
    values.extend(typed.into_iter().map(|(key, value)| (key.to_owned(), value)));
    values.retain(|_, value| !value.is_null());
    values
}

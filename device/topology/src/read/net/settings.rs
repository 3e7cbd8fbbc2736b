//! Lines such as `caguid=0x10`, which bear on the nodes after them.

use qibemu_mad::Guid;

use crate::Kind;
use crate::rate::Limit;
use crate::read::cursor::Cursor;

pub(super) fn node_type(word: &str) -> Option<Kind> {
    match word {
        "switch" => Some(Kind::Switch),
        "ca" | "hca" => Some(Kind::Adapter),
        "rt" | "router" => Some(Kind::Router),
        _ => None,
    }
}

/// A width, a speed and an extended speed, where they are stated.
#[derive(Clone, Copy, Default)]
pub(super) struct Limits(pub [Option<Limit>; 3]);

impl Limits {
    /// These, with `defaults` for those that are not stated.
    pub fn or(self, defaults: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index].or(defaults.0[index])))
    }

    pub fn combined(self) -> Limit {
        self.0.into_iter().flatten().fold(Limit::NONE, Limit::and)
    }

    /// Sets one from PortInfo's bits. Returns whether `key` names one.
    pub fn set(&mut self, key: &str, value: &mut Cursor) -> Result<bool, String> {
        let (index, read, name): (_, fn(u64) -> Option<Limit>, _) = match key {
            "w" | "width" => (0, Limit::width_bits, "width: 1 is 1X and 2 is 4X"),
            "s" | "speed" => (1, Limit::speed_bits, "speed: 1 is SDR, 2 is DDR and 4 is QDR"),
            "e" | "extspeed" => (2, Limit::extended_speed_bits, "extended speed"),
            _ => return Ok(false),
        };
        self.0[index] = Some(value.number().and_then(read).ok_or(format!("{key}= is not followed by a {name}"))?);
        Ok(true)
    }
}

/// What settings say of the nodes that follow them.
#[derive(Default)]
pub(super) struct NodeSettings {
    pub vendor_id: Option<u32>,
    pub device_id: Option<u16>,
    pub system_guid: Option<Guid>,
    /// Of a switch's port 0.
    pub port_guid: Option<Guid>,
    /// By [`Kind`].
    guids: [GuidCounter; 3],
    pub limits: Limits,
    pub module: String,
}

/// ibsim numbers the nodes of a type onward from the last GUID that was set.
#[derive(Default)]
struct GuidCounter {
    base: u64,
    next: Option<u64>,
    just_set: bool,
}

impl NodeSettings {
    /// Reads what follows `key` on its line. Returns whether that line is a setting.
    pub fn set(&mut self, key: &str, cursor: &mut Cursor) -> Result<bool, String> {
        let relative = cursor.eat('+');
        if !cursor.eat('=') && !relative {
            return Ok(false);
        }
        let mut number = |bits: u32| {
            let fitting = cursor.number().filter(|number| number.checked_shr(bits).unwrap_or(0) == 0);
            fitting.ok_or(format!("{key}= is not followed by a number of up to {bits} bits, such as 0x2c9"))
        };
        let guid_of = key.trim_end_matches('s').strip_suffix("guid").and_then(node_type);
        match (key, guid_of.map(|kind| &mut self.guids[kind as usize])) {
            (_, Some(counter)) if relative => {
                (counter.next, counter.just_set) = (Some(counter.base.wrapping_add(number(64)?)), true);
            }
            (_, Some(counter)) => {
                let base = number(64)?;
                *counter = GuidCounter { base, next: Some(base), just_set: true };
                self.port_guid = cursor.port_details()?;
            }
            ("sysimgguid", _) => self.system_guid = Some(Guid(number(64)?)),
            ("vendid", _) => self.vendor_id = number(24)?.try_into().ok(),
            ("devid", _) => self.device_id = number(16)?.try_into().ok(),
            ("module", _) => cursor.id()?.clone_into(&mut self.module),
            _ => return self.limits.set(key, cursor),
        }
        Ok(true)
    }

    /// A node's GUID: the one set just before it, or the one in its ID, or the next in line.
    pub fn take_guid(&mut self, kind: Kind, ports: u64, in_id: Option<Guid>) -> Option<Guid> {
        let counter = &mut self.guids[kind as usize];
        let next = counter.next.map(Guid);
        let guid = if std::mem::take(&mut counter.just_set) { next } else { in_id.or(next) };
        let used = if kind == Kind::Switch { 1 } else { ports.wrapping_add(1) };
        counter.next = counter.next.and(guid).map(|guid| guid.0.wrapping_add(used));
        guid
    }
}

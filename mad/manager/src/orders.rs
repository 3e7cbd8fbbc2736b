//! What the user has ordered, and the checks on each new order.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::smp::{GuidInfo, PKeyTable, SlToVl};
use qibemu_mad::{Gid, Guid, Lid, PKey, Vl};

use crate::lids::{LidRange, UNICAST_LIDS};
use crate::view::PortKey;
use crate::{Command, CommandError, ExpectedPort, Manager};

/// About a second, as a power of 2 times 4.096 us. A port sends at most one trap in that time.
const SUBNET_TIMEOUT: u8 = 18;

#[derive(Clone, Copy, Default)]
pub struct MKey {
    pub key: u64,
    pub protection: u8,
    pub lease_seconds: u16,
}

/// A value for all ports, and the exceptions to it.
struct Setting<T> {
    usual: T,
    exceptions: HashMap<Guid, T>,
}

impl<T> Setting<T> {
    fn new(usual: T) -> Self {
        Self { usual, exceptions: HashMap::new() }
    }

    fn get(&self, port: Guid) -> &T {
        self.exceptions.get(&port).unwrap_or(&self.usual)
    }

    fn set(&mut self, port: Option<Guid>, value: T) {
        match port {
            Some(port) => _ = self.exceptions.insert(port, value),
            None => *self = Self::new(value),
        }
    }
}

pub struct Orders {
    pub prefix: u64,
    lmc: Setting<u8>,
    mtu: Setting<Mtu>,
    mkey: Setting<MKey>,
    state: Setting<PortState>,
    pkeys: Setting<Vec<PKey>>,
    aliases: Setting<Vec<Guid>>,
    sm_sl: Setting<u8>,
    subnet_timeout: Setting<u8>,
    /// A port with no order for one of these two keeps what it has.
    sl_to_vl: HashMap<Guid, SlToVl>,
    vl_high_limit: HashMap<Guid, u8>,
    /// What orders are checked against while a port cannot speak for itself.
    expected: HashMap<Guid, ExpectedPort>,
}

impl Default for Orders {
    fn default() -> Self {
        Self {
            prefix: Gid::DEFAULT_PREFIX,
            lmc: Setting::new(0),
            mtu: Setting::new(Mtu::B4096),
            mkey: Setting::new(MKey::default()),
            state: Setting::new(PortState::ACTIVE),
            pkeys: Setting::new(vec![PKey::DEFAULT]),
            aliases: Setting::new(Vec::new()),
            sm_sl: Setting::new(0),
            subnet_timeout: Setting::new(SUBNET_TIMEOUT),
            sl_to_vl: HashMap::new(),
            vl_high_limit: HashMap::new(),
            expected: HashMap::new(),
        }
    }
}

impl Orders {
    pub fn mtu(&self, port: Guid) -> Mtu {
        *self.mtu.get(port)
    }

    pub fn mkey(&self, port: Guid) -> MKey {
        *self.mkey.get(port)
    }

    pub fn state(&self, port: Guid) -> PortState {
        *self.state.get(port)
    }

    pub fn pkeys(&self, port: Guid) -> &[PKey] {
        self.pkeys.get(port)
    }

    pub fn aliases(&self, port: Guid) -> &[Guid] {
        self.aliases.get(port)
    }

    pub fn sm_sl(&self, port: Guid) -> u8 {
        *self.sm_sl.get(port)
    }

    pub fn subnet_timeout(&self, port: Guid) -> u8 {
        *self.subnet_timeout.get(port)
    }

    pub fn sl_to_vl(&self, port: Guid) -> Option<&SlToVl> {
        self.sl_to_vl.get(&port)
    }

    pub fn vl_high_limit(&self, port: Guid) -> Option<u8> {
        self.vl_high_limit.get(&port).copied()
    }
}

impl Command {
    /// Refuses a value that is out of range in any subnet.
    pub fn check(&self) -> Result<(), CommandError> {
        match *self {
            Self::SetLid { lid, .. } => within("a port's LID", lid.0, 1..=UNICAST_LIDS),
            Self::SetLmc { lmc, .. } => within("an LMC", lmc, 0..=7),
            Self::SetMKey { protection, .. } => within("a protection level", protection, 0..=3),
            Self::SetPriority { priority } => within("a priority", priority, 0..=15),
            _ => Ok(()),
        }
    }
}

impl Manager {
    /// Names the end ports that are cabled to its subnet, so that an order is judged alike whether they are up or down.
    pub fn expect_ports(&mut self, ports: HashMap<Guid, ExpectedPort>) {
        self.orders.expected = ports;
    }

    /// Checks an order and notes it down. Returns the port that it is for, or `None` for all.
    pub(crate) fn accept(&mut self, command: Command) -> Result<Option<Guid>, CommandError> {
        command.check()?;
        match command {
            Command::SetLid { port, lid } => self.set_lid(port, lid).map(|()| Some(port)),
            Command::SetLmc { port, lmc } => self.set_lmc(port, lmc).map(|()| port),
            Command::SetPKeys { port, keys } => self.set_pkeys(port, keys).map(|()| Some(port)),
            Command::SetGuids { port, aliases, reregister } => {
                self.set_aliases(port, aliases)?;
                self.call_for_reregistration(Some(port), reregister);
                Ok(Some(port))
            }
            Command::SetMtu { port, mtu } => {
                self.orders.mtu.set(port, mtu);
                Ok(port)
            }
            Command::SetState { port, state } => {
                self.require_adapter(port)?;
                self.orders.state.set(Some(port), state.clamp(PortState::INIT, PortState::ACTIVE));
                Ok(Some(port))
            }
            Command::SetPrefix { prefix, .. } if Gid::new(prefix, Guid(0)).is_multicast() => {
                Err(CommandError::MulticastPrefix)
            }
            Command::SetPrefix { prefix, reregister } => {
                (self.orders.prefix, self.view.prefix) = (prefix, prefix);
                self.call_for_reregistration(None, reregister);
                Ok(None)
            }
            Command::SetMKey { port, key, protection, lease_seconds } => {
                self.orders
                    .mkey
                    .set(port, if key == 0 { MKey::default() } else { MKey { key, protection, lease_seconds } });
                Ok(port)
            }
            Command::SetSmSl { port, sl } => {
                within("a service level", sl, 0..=15)?;
                self.orders.sm_sl.set(port, sl);
                Ok(port)
            }
            Command::SetSubnetTimeout { port, exponent } => {
                within("a subnet timeout", exponent, 0..=31)?;
                self.orders.subnet_timeout.set(port, exponent);
                Ok(port)
            }
            Command::SetSlToVl { port, lanes } => self.set_sl_to_vl(port, lanes).map(|()| Some(port)),
            Command::SetVlHighLimit { port, limit } => {
                self.require_adapter(port)?;
                self.orders.vl_high_limit.insert(port, limit);
                Ok(Some(port))
            }
            Command::Reregister { port: Some(port) } if self.find(port).is_none() => Err(CommandError::Absent(port)),
            Command::Reregister { port } => {
                port.into_iter().try_for_each(|port| self.require_adapter(port))?;
                self.call_for_reregistration(port, true);
                Ok(port)
            }
            Command::SetPriority { priority } => {
                self.set_priority(priority);
                Ok(None)
            }
            Command::Sweep => {
                self.read_everything();
                Ok(None)
            }
        }
    }

    /// A switch has one LID.
    pub(crate) fn wanted_lmc(&self, port: Guid) -> u8 {
        if self.require_adapter(port).is_ok() { *self.orders.lmc.get(port) } else { 0 }
    }

    fn set_lid(&mut self, port: Guid, lid: Lid) -> Result<(), CommandError> {
        let range = LidRange { base: lid, lmc: self.wanted_lmc(port) };
        if !range.is_valid() {
            return Err(CommandError::LidMisaligned { count: range.count() });
        }
        let pinned = self.lids.pin(port, range, |owner| self.view.by_guid.contains_key(&owner));
        pinned.map_err(|(lid, owner)| CommandError::LidTaken { lid, owner })?;
        self.sweep.shape_changed();
        Ok(())
    }

    fn set_lmc(&mut self, port: Option<Guid>, lmc: u8) -> Result<(), CommandError> {
        port.into_iter().try_for_each(|port| self.require_adapter(port))?;
        let is_meant = |guid: Guid| port.is_none_or(|port| port == guid) && self.require_adapter(guid).is_ok();
        let lids_of = |&guid: &Guid| 1_usize << if is_meant(guid) { lmc } else { self.wanted_lmc(guid) };
        let down = self.orders.expected.keys().filter(|guid| !self.view.by_guid.contains_key(guid));
        let needed = self.view.by_guid.keys().chain(down).map(lids_of).sum();
        if needed > UNICAST_LIDS.into() {
            return Err(CommandError::TooFewLids(needed));
        }
        self.orders.lmc.set(port, lmc);
        self.sweep.shape_changed();
        Ok(())
    }

    fn set_pkeys(&mut self, port: Guid, mut keys: Vec<PKey>) -> Result<(), CommandError> {
        // Every port must be able to reach the administrator (10.9.1.2).
        if keys.iter().all(|key| key.partition() != PKey::DEFAULT.partition()) {
            keys.push(PKey(PKey::DEFAULT.partition()));
        }
        if port == self.guid && !keys.contains(&PKey::DEFAULT) {
            return Err(CommandError::OwnKeys);
        }
        let capacity = self.find(port).and_then(|at| self.view.node(at.node)).map(|it| it.info.partition_capacity());
        let capacity = capacity.or_else(|| Some(self.orders.expected.get(&port)?.pkeys));
        let room = capacity.map_or(usize::MAX, usize::from).min(PKeyTable::ENTRIES);
        fits("P_Keys, one of the default partition among them", keys.len(), room)?;
        self.orders.pkeys.set(Some(port), keys);
        self.rewrite_tables(port);
        Ok(())
    }

    fn set_aliases(&mut self, port: Guid, aliases: Vec<Guid>) -> Result<(), CommandError> {
        self.require_adapter(port)?;
        let known = self.find(port).map(|at| &self.view[at]).filter(|port| port.is_read);
        let capacity = known.map(|it| it.info.guid_capacity()).or_else(|| Some(self.orders.expected.get(&port)?.guids));
        let capacity = capacity.map_or(usize::MAX, usize::from);
        fits("alias GUIDs", aliases.len(), capacity.min(GuidInfo::ENTRIES).saturating_sub(1))?;
        let others = self.orders.aliases.exceptions.iter().filter(|(owner, _)| **owner != port);
        for (index, alias) in aliases.iter().enumerate().filter(|(_, alias)| alias.0 != 0) {
            let is_a_port = *alias == port
                || self.find(*alias).is_some()
                || self.orders.expected.contains_key(alias)
                || self.lids.range_of(*alias).is_some();
            if is_a_port || aliases[..index].contains(alias) || others.clone().any(|(_, theirs)| theirs.contains(alias))
            {
                return Err(CommandError::GuidTaken(*alias));
            }
        }
        self.orders.aliases.set(Some(port), aliases);
        self.rewrite_tables(port);
        Ok(())
    }

    fn set_sl_to_vl(&mut self, port: Guid, lanes: Vec<Vl>) -> Result<(), CommandError> {
        self.require_adapter(port)?;
        fits("service levels", lanes.len(), SlToVl::ENTRIES)?;
        lanes.iter().try_for_each(|lane| within("a virtual lane", lane.0, 0..=15))?;
        self.orders.sl_to_vl.insert(port, lanes.into_iter().collect());
        self.rewrite_tables(port);
        Ok(())
    }

    fn rewrite_tables(&mut self, port: Guid) {
        let Some(at) = self.find(port) else { return };
        for end in self.view[at].peer.into_iter().chain([at]) {
            self.view[end].has_tables = false;
        }
    }

    fn call_for_reregistration(&mut self, port: Option<Guid>, is_wanted: bool) {
        let is_meant = |guid: Guid| is_wanted && port.is_none_or(|port| port == guid);
        let ports: Vec<_> = self.view.by_guid.iter().filter(|(guid, _)| is_meant(**guid)).map(|(_, at)| *at).collect();
        ports.into_iter().for_each(|at| self.view[at].owes_reregistration = true);
    }

    pub(crate) fn find(&self, port: Guid) -> Option<PortKey> {
        self.view.by_guid.get(&port).copied()
    }

    fn require_adapter(&self, port: Guid) -> Result<(), CommandError> {
        let expected = || self.orders.expected.get(&port).is_some_and(|it| it.is_switch);
        if self.find(port).map_or_else(expected, |at| at.number.0 == 0) {
            Err(CommandError::Switch(port))
        } else {
            Ok(())
        }
    }
}

fn within<T: Copy + PartialOrd + Into<usize>>(
    what: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), CommandError> {
    let (least, greatest) = ((*range.start()).into(), (*range.end()).into());
    if range.contains(&value) { Ok(()) } else { Err(CommandError::OutOfRange { what, least, greatest }) }
}

fn fits(what: &'static str, given: usize, room: usize) -> Result<(), CommandError> {
    if given <= room { Ok(()) } else { Err(CommandError::NoRoom { what, room, given }) }
}

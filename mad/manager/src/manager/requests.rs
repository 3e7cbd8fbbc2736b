//! Checks each request of the user's, and turns it into settings.

use std::collections::BTreeMap;

use qibemu_mad::link::PortState;
use qibemu_mad::smp::{GuidInfo, PKeyTable, SlToVl};
use qibemu_mad::{Gid, Guid, Lid, PKey, Time, Vl};

use super::state::{Manager, Role};
use crate::lids::{LidRange, UNICAST_LIDS};
use crate::request::{ExpectedPort, Request, RequestError, Ticket, fits, within};
use crate::settings::MKey;
use crate::view::PortKey;

impl Manager {
    /// Names the end ports that are cabled to its subnet, so that a request is checked alike whether they are up or down.
    pub fn expect_ports(&mut self, ports: BTreeMap<Guid, ExpectedPort>) {
        self.settings.expected = ports;
    }

    /// Checks a request, and starts on it.
    pub fn request(&mut self, now: Time, request: Request) -> Result<Ticket, RequestError> {
        self.now = now;
        let needs_subnet = !matches!(request, Request::SetPriority { .. });
        if needs_subnet && !matches!(self.role, Role::Master { .. } | Role::Discovering) {
            return Err(RequestError::NotMaster);
        }
        let port = self.accept(request)?;
        let at = port.and_then(|port| self.find(port));
        let ticket = self.tickets.open(now, port, at.is_some());
        if !needs_subnet {
            self.tickets.succeed(ticket);
            return Ok(ticket);
        }
        let is_meant = |end: &PortKey| port.is_none() || at == Some(*end) || at.is_some() && at == self.view[*end].peer;
        let suspended: Vec<_> = self.suspended.iter().copied().filter(is_meant).collect();
        suspended.into_iter().for_each(|end| self.retry(end));
        self.sweep.wake();
        Ok(ticket)
    }

    /// Remembers a request that another manager has taken, in case this one becomes master.
    pub fn remember(&mut self, request: Request) {
        if !self.is_master() && !matches!(request, Request::Sweep | Request::SetPriority { .. }) {
            self.accept(request).ok();
        }
    }

    /// How a request ended, once the subnet has acknowledged it or failed to. Every request ends.
    pub fn outcome(&mut self, ticket: Ticket) -> Option<Result<(), RequestError>> {
        self.tickets.take(ticket)
    }

    /// Checks a request and changes the settings. Returns the port that it is for, or `None` for all.
    fn accept(&mut self, request: Request) -> Result<Option<Guid>, RequestError> {
        request.check()?;
        match request {
            Request::SetLid { port, lid } => self.set_lid(port, lid).map(|()| Some(port)),
            Request::SetLmc { port, lmc } => self.set_lmc(port, lmc).map(|()| port),
            Request::SetPKeys { port, keys } => self.set_pkeys(port, keys).map(|()| Some(port)),
            Request::SetEnforcement { port, enforcement } => {
                port.into_iter().try_for_each(|port| self.require_adapter(port))?;
                self.settings.enforcement.set(port, enforcement);
                Ok(port)
            }
            Request::SetGuids { port, aliases, reregister } => {
                self.set_aliases(port, aliases)?;
                self.history_mut(port).may_know_old_gids |= reregister;
                Ok(Some(port))
            }
            Request::SetMtu { port, mtu } => {
                self.settings.mtu.set(port, mtu);
                Ok(port)
            }
            Request::SetState { port, state } => {
                self.require_adapter(port)?;
                self.settings.state.set(Some(port), state.clamp(PortState::INIT, PortState::ACTIVE));
                Ok(Some(port))
            }
            Request::SetPrefix { prefix, .. } if Gid::new(prefix, Guid(0)).is_multicast() => {
                Err(RequestError::MulticastPrefix)
            }
            Request::SetPrefix { prefix, reregister } => {
                (self.settings.prefix, self.view.prefix) = (prefix, prefix);
                for port in Vec::from_iter(self.view.by_guid.keys().copied()) {
                    self.history_mut(port).may_know_old_gids |= reregister;
                }
                Ok(None)
            }
            Request::SetMKey { port, key, protection, lease_seconds } => {
                let mkey = if key == 0 { MKey::default() } else { MKey { key, protection, lease_seconds } };
                self.settings.mkey.set(port, mkey);
                Ok(port)
            }
            Request::SetSmSl { port, sl } => {
                within("a service level", sl, 0..=15)?;
                self.settings.sm_sl.set(port, sl);
                Ok(port)
            }
            Request::SetSubnetTimeout { port, exponent } => {
                within("a subnet timeout", exponent, 0..=31)?;
                self.settings.subnet_timeout.set(port, exponent);
                Ok(port)
            }
            Request::SetSlToVl { port, lanes } => self.set_sl_to_vl(port, lanes).map(|()| Some(port)),
            Request::SetVlHighLimit { port, limit } => {
                self.require_adapter(port)?;
                self.settings.vl_high_limit.insert(port, limit);
                Ok(Some(port))
            }
            Request::Reregister { port: Some(port) } if self.find(port).is_none() => Err(RequestError::Absent(port)),
            Request::Reregister { port } => {
                port.into_iter().try_for_each(|port| self.require_adapter(port))?;
                self.request_reregistration(port);
                Ok(port)
            }
            Request::SetPriority { priority } => {
                self.priority = priority;
                self.poll_managers();
                Ok(None)
            }
            Request::Sweep => {
                self.read_everything();
                Ok(None)
            }
        }
    }

    fn set_lid(&mut self, port: Guid, lid: Lid) -> Result<(), RequestError> {
        let range = LidRange { base: lid, lmc: self.wanted_lmc(port) };
        if !range.is_valid() {
            return Err(RequestError::LidMisaligned { count: range.count() });
        }
        let pinned = self.lids.pin(port, range, |owner| self.view.by_guid.contains_key(&owner));
        pinned.map_err(|(lid, owner)| RequestError::LidTaken { lid, owner })?;
        self.sweep.topology_changed();
        Ok(())
    }

    fn set_lmc(&mut self, port: Option<Guid>, lmc: u8) -> Result<(), RequestError> {
        port.into_iter().try_for_each(|port| self.require_adapter(port))?;
        let is_meant = |guid: Guid| port.is_none_or(|port| port == guid) && !self.is_switch_guid(guid);
        let lids_of = |&guid: &Guid| 1_usize << if is_meant(guid) { lmc } else { self.wanted_lmc(guid) };
        let down = self.settings.expected.keys().filter(|guid| !self.view.by_guid.contains_key(guid));
        let needed = self.view.by_guid.keys().chain(down).map(lids_of).sum();
        if needed > UNICAST_LIDS.into() {
            return Err(RequestError::TooFewLids(needed));
        }
        self.settings.lmc.set(port, lmc);
        self.sweep.topology_changed();
        Ok(())
    }

    fn set_pkeys(&mut self, port: Guid, mut keys: Vec<PKey>) -> Result<(), RequestError> {
        // Every port must be able to reach the administrator (10.9.1.2).
        if keys.iter().all(|key| key.partition() != PKey::DEFAULT.partition()) {
            keys.push(PKey(PKey::DEFAULT.partition()));
        }
        if port == self.guid && !keys.contains(&PKey::DEFAULT) {
            return Err(RequestError::OwnKeys);
        }
        let capacity = self.find(port).and_then(|at| self.view.node(at.node)).map(|it| it.info.partition_capacity());
        let capacity = capacity.or_else(|| Some(self.settings.expected.get(&port)?.pkeys));
        let room = capacity.map_or(usize::MAX, usize::from).min(PKeyTable::ENTRIES);
        fits("P_Keys, one of the default partition among them", keys.len(), room)?;
        self.settings.pkeys.set(Some(port), keys);
        self.rewrite_tables(port);
        Ok(())
    }

    fn set_aliases(&mut self, port: Guid, aliases: Vec<Guid>) -> Result<(), RequestError> {
        self.require_adapter(port)?;
        let known = self.find(port).map(|at| &self.view[at]).filter(|port| port.is_read);
        let capacity =
            known.map(|it| it.info.guid_capacity()).or_else(|| Some(self.settings.expected.get(&port)?.guids));
        let capacity = capacity.map_or(usize::MAX, usize::from);
        fits("alias GUIDs", aliases.len(), capacity.min(GuidInfo::ENTRIES).saturating_sub(1))?;
        let others = self.settings.aliases.exceptions.iter().filter(|(owner, _)| **owner != port);
        for (index, alias) in aliases.iter().enumerate().filter(|(_, alias)| alias.0 != 0) {
            let is_a_port = *alias == port
                || self.find(*alias).is_some()
                || self.settings.expected.contains_key(alias)
                || self.lids.range_of(*alias).is_some();
            if is_a_port || aliases[..index].contains(alias) || others.clone().any(|(_, theirs)| theirs.contains(alias))
            {
                return Err(RequestError::GuidTaken(*alias));
            }
        }
        self.settings.aliases.set(Some(port), aliases);
        self.rewrite_tables(port);
        Ok(())
    }

    fn set_sl_to_vl(&mut self, port: Guid, lanes: Vec<Vl>) -> Result<(), RequestError> {
        self.require_adapter(port)?;
        fits("service levels", lanes.len(), SlToVl::ENTRIES)?;
        lanes.iter().try_for_each(|lane| within("a virtual lane", lane.0, 0..=15))?;
        self.settings.sl_to_vl.insert(port, lanes.into_iter().collect());
        self.rewrite_tables(port);
        Ok(())
    }

    fn require_adapter(&self, port: Guid) -> Result<(), RequestError> {
        if self.is_switch_guid(port) { Err(RequestError::Switch(port)) } else { Ok(()) }
    }

    fn rewrite_tables(&mut self, port: Guid) {
        let Some(at) = self.find(port) else { return };
        for end in self.view[at].peer.into_iter().chain([at]) {
            self.view[end].has_tables = false;
        }
    }

    fn request_reregistration(&mut self, port: Option<Guid>) {
        let is_meant = |guid: Guid| port.is_none_or(|port| port == guid);
        let ports: Vec<_> = self.view.by_guid.iter().filter(|(guid, _)| is_meant(**guid)).map(|(_, at)| *at).collect();
        ports.into_iter().for_each(|at| self.view[at].needs_reregistration = true);
    }
}

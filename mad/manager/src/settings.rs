//! What the user has asked the subnet to be.

use std::collections::BTreeMap;

use qibemu_mad::link::{Mtu, PortState};
use qibemu_mad::smp::SlToVl;
use qibemu_mad::{Gid, Guid, PKey};
use serde::{Deserialize, Serialize};

use crate::request::{Enforcement, ExpectedPort};

/// About a second, as a power of 2 times 4.096 us. A port sends at most one trap in that time.
const SUBNET_TIMEOUT: u8 = 18;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct MKey {
    pub key: u64,
    pub protection: u8,
    pub lease_seconds: u16,
}

/// A value for all ports, and the exceptions to it.
#[derive(Clone, Serialize, Deserialize)]
pub struct PerPort<T> {
    usual: T,
    pub exceptions: BTreeMap<Guid, T>,
}

impl<T> PerPort<T> {
    fn new(usual: T) -> Self {
        Self { usual, exceptions: BTreeMap::new() }
    }

    pub fn set(&mut self, port: Option<Guid>, value: T) {
        match port {
            Some(port) => _ = self.exceptions.insert(port, value),
            None => *self = Self::new(value),
        }
    }

    pub fn get(&self, port: Guid) -> &T {
        self.exceptions.get(&port).unwrap_or(&self.usual)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub prefix: u64,
    pub lmc: PerPort<u8>,
    pub mtu: PerPort<Mtu>,
    pub mkey: PerPort<MKey>,
    pub state: PerPort<PortState>,
    pub pkeys: PerPort<Vec<PKey>>,
    /// By the adapter's port, for the switch's port that faces it.
    pub enforcement: PerPort<Enforcement>,
    pub aliases: PerPort<Vec<Guid>>,
    pub sm_sl: PerPort<u8>,
    pub subnet_timeout: PerPort<u8>,
    /// A port with no setting for one of these two keeps what it has.
    pub sl_to_vl: BTreeMap<Guid, SlToVl>,
    pub vl_high_limit: BTreeMap<Guid, u8>,
    /// What requests are checked against while a port is not in the view.
    pub expected: BTreeMap<Guid, ExpectedPort>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            prefix: Gid::DEFAULT_PREFIX,
            lmc: PerPort::new(0),
            mtu: PerPort::new(Mtu::B4096),
            mkey: PerPort::new(MKey::default()),
            state: PerPort::new(PortState::ACTIVE),
            pkeys: PerPort::new(vec![PKey::DEFAULT]),
            enforcement: PerPort::new(Enforcement::BOTH),
            aliases: PerPort::new(Vec::new()),
            sm_sl: PerPort::new(0),
            subnet_timeout: PerPort::new(SUBNET_TIMEOUT),
            sl_to_vl: BTreeMap::new(),
            vl_high_limit: BTreeMap::new(),
            expected: BTreeMap::new(),
        }
    }
}

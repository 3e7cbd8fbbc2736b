//! The M_Key, which protects a port from managers that do not know it (14.2.4).

use std::collections::BTreeMap;
use std::time::Duration;

use qibemu_mad::smp::{PortInfo, Smp};
use qibemu_mad::{Method, PortNumber, Time};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Granted,
    /// It may read all but the key itself.
    KeyHidden,
    Refused,
}

/// When the protection ends, for each port that has seen a wrong key and no right one since.
#[derive(Default)]
pub(crate) struct Leases(BTreeMap<PortNumber, Time>);

impl Leases {
    /// Checks an SMP for an end port. Only an SMP can observe that a lease has expired, so leases need no timer.
    pub fn check(&mut self, now: Time, port: PortNumber, info: &mut PortInfo, smp: &Smp) -> Access {
        if self.0.get(&port).is_some_and(|&end| end <= now) {
            self.0.remove(&port);
            info.set_mkey_protection(0);
        }
        if info.mkey() == 0 || info.mkey() == smp.mkey() {
            self.0.remove(&port);
            return Access::Granted;
        }
        match (smp.method(), info.mkey_protection()) {
            (Method::GET, 0) => Access::Granted,
            (Method::GET, 1) => Access::KeyHidden,
            _ => {
                if let seconds @ 1.. = info.mkey_lease_seconds() {
                    self.0.entry(port).or_insert(now + Duration::from_secs(seconds.into()));
                }
                Access::Refused
            }
        }
    }
}

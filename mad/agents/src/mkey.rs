//! The M_Key, which protects a port from managers that do not know it (14.2.4).

use std::time::Duration;

use qibemu_mad::smp::Smp;
use qibemu_mad::{Method, PortNumber, Time};

use crate::device::Device;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Granted,
    /// It may read all but the key itself.
    KeyHidden,
    Refused,
}

impl Device {
    /// Checks an SMP for an end port. Only an SMP can observe that a lease has expired, so leases need no timer.
    pub(crate) fn check_mkey(&mut self, now: Time, port: PortNumber, smp: &Smp) -> Access {
        if self.leases.get(&port).is_some_and(|&end| end <= now) {
            self.leases.remove(&port);
            self[port].info.set_mkey_protection(0);
        }
        let info = self[port].info;
        if info.mkey() == 0 || info.mkey() == smp.mkey() {
            self.leases.remove(&port);
            return Access::Granted;
        }
        match (smp.method(), info.mkey_protection()) {
            (Method::GET, 0) => Access::Granted,
            (Method::GET, 1) => Access::KeyHidden,
            _ => {
                if let seconds @ 1.. = info.mkey_lease_seconds() {
                    self.leases.entry(port).or_insert(now + Duration::from_secs(seconds.into()));
                }
                Access::Refused
            }
        }
    }
}

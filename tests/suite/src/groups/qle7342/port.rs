//! The four ports, and what their guests and the server say of each.

use std::fmt;

use qibemu_control::PortStatus;
use qibemu_lab::Node;

use super::DEVICE;
use crate::parse::{Counts, counts};
use crate::{Outcome, Shell, Subnet, field};

/// Prints as `ctl` takes it: `node1:2`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Port {
    pub node: usize,
    pub number: u8,
}

pub const FIRST: [Port; 2] = [Port { node: 1, number: 1 }, Port { node: 2, number: 1 }];
pub const SECOND: [Port; 2] = [Port { node: 1, number: 2 }, Port { node: 2, number: 2 }];
pub const ALL: [Port; 4] = [FIRST[0], FIRST[1], SECOND[0], SECOND[1]];

impl fmt::Display for Port {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "node{}:{}", self.node, self.number)
    }
}

impl Port {
    pub fn guest(self, subnet: &Subnet) -> &Node {
        subnet.node(self.node)
    }

    /// The guest at the other side of the switch.
    pub fn other_guest(self, subnet: &Subnet) -> &Node {
        subnet.node(3 - self.node)
    }

    pub fn folder(self) -> String {
        format!("{DEVICE}/ports/{}", self.number)
    }

    pub fn sysfs(self, subnet: &Subnet, name: &str) -> Outcome<String> {
        self.guest(subnet).sysfs(&format!("{}/{name}", self.folder()))
    }

    /// One of the files in `counters`.
    pub fn counter(self, subnet: &Subnet, name: &str) -> Outcome<u64> {
        self.guest(subnet).number(&format!("{}/counters/{name}", self.folder()))
    }

    /// The numbers in one of its folders, such as `counters`, by name.
    pub fn numbers(self, subnet: &Subnet, folder: &str) -> Outcome<Counts> {
        counts(&self.guest(subnet).sh(&format!("cd {}/{folder} && grep '' *", self.folder()))?)
    }

    pub fn status(self, subnet: &Subnet) -> Outcome<PortStatus> {
        subnet.port_status(&format!("node{}", self.node), self.number)
    }

    pub fn lid(self, subnet: &Subnet) -> Outcome<u16> {
        Ok(self.status(subnet)?.lid.0)
    }

    pub fn guid(self, subnet: &Subnet) -> Outcome<u64> {
        Ok(self.status(subnet)?.guid.0)
    }

    /// How many traps of this number the manager has had from it.
    pub fn traps(self, subnet: &Subnet, number: u16) -> Outcome<u64> {
        Ok(self.status(subnet)?.traps.get(&number).copied().unwrap_or(0))
    }

    /// Its PortInfo, as its own guest gets it.
    pub fn port_info(self, subnet: &Subnet) -> Outcome<String> {
        self.guest(subnet).sh(&format!("smpquery --Port {0} --Direct portinfo 0 {0}", self.number))
    }
}

impl Subnet {
    /// Runs [`Self::ctl`] for each port, with its name in the place of `PORT`.
    pub(super) fn ctl_each(&self, ports: &[Port], words: &str) -> Outcome {
        ports.iter().try_for_each(|port| self.ctl(&words.replace("PORT", &port.to_string())).map(drop))
    }

    /// Waits out the SubnetTimeout. Within that time after one trap, the driver drops any other (`qib_send_trap`).
    pub(super) fn await_next_trap_slot(&self) -> Outcome {
        let exponent: i32 = field(&SECOND[0].port_info(self)?, "SubnetTimeout")?.parse()?;
        self.node(1).sh(&format!("sleep {}", 4.096e-6 * 2_f64.powi(exponent))).map(drop)
    }
}

/// Half a GID, as sysfs writes it.
pub fn in_groups(value: u64) -> String {
    [48, 32, 16, 0].map(|shift| format!("{:04x}", value >> shift & 0xffff)).join(":")
}

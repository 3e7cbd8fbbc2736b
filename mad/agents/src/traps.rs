//! Traps, each repeated until a manager represses it (13.4.9, 14.3.2).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use qibemu_mad::link::PortState;
use qibemu_mad::smp::{Attribute, Notice, PortInfo, Smp, Trap};
use qibemu_mad::{Datagram, Method, PortNumber, Time};
use serde::{Deserialize, Serialize};

use crate::device::Device;
use crate::notices;

/// A trap that is under way. A port has at most one of each number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TrapId {
    pub node: usize,
    /// The end port that sends it.
    pub port: PortNumber,
    trap: Trap,
}

#[derive(Clone, Serialize, Deserialize)]
struct Pending {
    notice: Notice,
    transaction: u64,
    due: Time,
}

/// The traps of any number of nodes, on one schedule. The caller numbers the nodes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Traps {
    pending: BTreeMap<TrapId, Pending>,
    schedule: BTreeSet<(Time, TrapId)>,
    /// When each port may next report a wrong key. Senders choose how often that happens, so it needs a limit.
    quiet_until: BTreeMap<(usize, PortNumber), Time>,
    transactions: u64,
}

impl Traps {
    pub(crate) fn raise(&mut self, now: Time, node: usize, port: PortNumber, notice: Notice) {
        let id = TrapId { node, port, trap: notice.trap() };
        let mut due = now;
        if notices::is_about_security(&notice) {
            if self.pending.contains_key(&id) {
                return;
            }
            due = self.quiet_until.get(&(node, port)).map_or(now, |&until| until.max(now));
        }
        // A new transaction, so that a late repress of the earlier trap does not end this one.
        self.transactions += 1;
        self.insert(id, Pending { notice, transaction: self.transactions, due });
    }

    /// Ends the trap with this transaction. Returns whether there was one.
    pub(crate) fn repress(&mut self, node: usize, port: PortNumber, transaction: u64) -> bool {
        let [first, last] = [0, u16::MAX].map(|number| TrapId { node, port, trap: Trap(number) });
        let found = self.pending.range(first..=last).find(|(_, pending)| pending.transaction == transaction);
        found.map(|(&id, _)| id).and_then(|id| self.remove(id)).is_some()
    }

    pub fn deadline(&self) -> Option<Time> {
        self.schedule.first().map(|&(due, _)| due)
    }

    /// The first trap that is due, for [`Self::transmit`].
    pub fn due(&self, now: Time) -> Option<TrapId> {
        self.schedule.first().filter(|(due, _)| *due <= now).map(|&(_, id)| id)
    }

    /// Schedules a trap's next repeat. Returns the datagram to send, unless the port of its `device` is down.
    pub fn transmit(&mut self, now: Time, id: TrapId, device: &Device) -> Option<Datagram> {
        let (pending, info) = (self.remove(id)?, &device[id.port].info);
        let due = now + interval(info);
        if notices::is_about_security(&pending.notice) {
            self.quiet_until.insert((id.node, id.port), due);
        }
        self.insert(id, Pending { due, ..pending });

        let notice = notices::with_sender(pending.notice, device.info.node_type(), info);
        let smp = Smp::lid_routed(Method::TRAP, Notice::ID, 0).with_transaction(pending.transaction);
        let mut datagram = Datagram::new(info.lid(), info.sm_lid(), smp.with_attribute(&notice).into());
        datagram.sl = info.sm_sl();
        (info.state() != PortState::DOWN).then_some(datagram)
    }

    fn insert(&mut self, id: TrapId, pending: Pending) {
        self.remove(id);
        self.schedule.insert((pending.due, id));
        self.pending.insert(id, pending);
    }

    fn remove(&mut self, id: TrapId) -> Option<Pending> {
        let pending = self.pending.remove(&id)?;
        self.schedule.remove(&(pending.due, id));
        Some(pending)
    }
}

/// The port's SubnetTimeout, but not so short that repeats could keep the server busy.
fn interval(port: &PortInfo) -> Duration {
    Duration::from_nanos(4096 << port.subnet_timeout()).max(Duration::from_millis(100))
}

//! Traps, each repeated until a manager represses it (13.4.9, 14.3.2).

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use qibemu_mad::link::PortState;
use qibemu_mad::smp::{Attribute, Notice, PortInfo, Smp, Trap};
use qibemu_mad::{Datagram, Method, Time};
use qibemu_topology::PortId;

use super::notices;
use crate::{Fabric, Sink};

/// A port has at most one trap of each number under way.
type Key = (PortId, Trap);

struct Pending {
    notice: Notice,
    transaction: u64,
    due: Time,
}

#[derive(Default)]
pub(crate) struct Traps {
    pending: BTreeMap<Key, Pending>,
    schedule: BTreeSet<(Time, Key)>,
    /// When each port may next report a wrong key. Senders choose how often that happens, so it needs a limit.
    quiet_until: HashMap<PortId, Time>,
    transactions: u64,
}

impl Traps {
    /// Starts a trap from an end port, if it has a manager to tell.
    pub fn raise(&mut self, now: Time, fabric: &Fabric, port: PortId, notice: Notice) {
        let key = (port, notice.trap());
        let mut due = now;
        if !fabric.own(port.node).read()[port.number].info.sm_lid().is_unicast() {
            return fabric.tally(port).complaining.store(false, Relaxed);
        } else if notices::is_about_security(&notice) {
            if self.pending.contains_key(&key) {
                return;
            }
            due = self.quiet_until.get(&port).map_or(now, |&until| until.max(now));
        }
        // A new transaction, so that the repress of an earlier change does not end the news of this one.
        self.transactions += 1;
        self.insert(key, Pending { notice, transaction: self.transactions, due });
    }

    /// Ends the trap with this transaction. Says whether there was one.
    pub fn repress(&mut self, fabric: &Fabric, port: PortId, transaction: u64) -> bool {
        let mut of_port = self.pending.range((port, Trap(0))..=(port, Trap(u16::MAX)));
        let Some((&key, _)) = of_port.find(|(_, pending)| pending.transaction == transaction) else { return false };
        self.remove(key);
        fabric.tally(port).complaining.store(false, Relaxed);
        true
    }

    pub fn deadline(&self) -> Option<Time> {
        self.schedule.first().map(|&(due, _)| due)
    }

    /// Sends one trap that is due. Says whether there was one.
    pub fn send_next(&mut self, now: Time, fabric: &Fabric, sink: &mut impl Sink) -> bool {
        let key = self.schedule.first().filter(|(due, _)| *due <= now).map(|&(_, key)| key);
        let Some((key @ (port, _), pending)) = key.and_then(|key| Some((key, self.remove(key)?))) else { return false };
        let (producer, info) = {
            let device = fabric.own(port.node).read();
            (device.node_type(), device[port.number].info)
        };
        if info.state() != PortState::DOWN {
            let notice = notices::signed(pending.notice, producer, &info);
            let smp = Smp::lid_routed(Method::TRAP, Notice::ID, 0).with_transaction(pending.transaction);
            let mut datagram = Datagram::new(info.lid(), info.sm_lid(), smp.with_attribute(&notice).into());
            datagram.sl = info.sm_sl();
            fabric.send(port, datagram, sink);
        }
        let due = now + interval(&info);
        if notices::is_about_security(&pending.notice) {
            self.quiet_until.insert(port, due);
        }
        self.insert(key, Pending { due, ..pending });
        true
    }

    fn insert(&mut self, key: Key, pending: Pending) {
        self.remove(key);
        self.schedule.insert((pending.due, key));
        self.pending.insert(key, pending);
    }

    fn remove(&mut self, key: Key) -> Option<Pending> {
        let pending = self.pending.remove(&key)?;
        self.schedule.remove(&(pending.due, key));
        Some(pending)
    }
}

/// The port's SubnetTimeout, but not so short that repeats could keep the server busy.
fn interval(port: &PortInfo) -> Duration {
    Duration::from_nanos(4096 << port.subnet_timeout()).max(Duration::from_millis(100))
}

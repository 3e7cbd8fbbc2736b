//! The traps that the manager itself issues, for the ports and groups that come and go (14.4.9, 14.4.10).

use std::collections::BTreeMap;

use qibemu_mad::link::PortState;
use qibemu_mad::sa::ReportedNotice;
use qibemu_mad::smp::{Notice, Trap};
use qibemu_mad::{Gid, Guid, PKey};
use serde::{Deserialize, Serialize};

use super::query::keys;
use crate::view::{Port, View};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub trap: Trap,
    /// The port or the group.
    pub gid: Gid,
    /// Its partitions, outside which nobody hears of it.
    pub audience: Vec<PKey>,
}

impl Event {
    pub fn notice(&self) -> Notice {
        const SUBNET_MANAGEMENT: u8 = 3;
        const CLASS_MANAGER: u32 = 4;
        let notice = Notice::default().with_generic(true).with_severity(SUBNET_MANAGEMENT);
        notice.with_producer_id(CLASS_MANAGER).with_trap(self.trap).with_gid(self.gid)
    }
}

/// The notice with its issuer as the manager knows it, whatever the issuer says of itself.
pub fn issued_by(view: &View, issuer: &Port, notice: Notice) -> ReportedNotice {
    let report = ReportedNotice::default().with_notice(&notice.with_issuer(issuer.info.lid()));
    report.with_issuer_gid(Gid::new(view.prefix, issuer.guid))
}

/// The GIDs that are known to be in service, by their ports' GUIDs, with their partitions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InService(BTreeMap<(Guid, Gid), Vec<PKey>>);

impl InService {
    /// A GID is in service once its port is Active, so that a subscriber can use it as soon as it hears.
    pub fn follow(&mut self, view: &View) -> Vec<Event> {
        let mut present = BTreeMap::new();
        for (_, port) in view.end_ports().filter(|(at, it)| at.number.0 == 0 || it.info.state() == PortState::ACTIVE) {
            for &guid in [&port.guid].into_iter().chain(&port.aliases).filter(|&&guid| guid != Guid(0)) {
                present.insert((port.guid, Gid::new(view.prefix, guid)), keys(port).collect());
            }
        }
        let old = std::mem::replace(&mut self.0, present);
        let gone = old.iter().filter(|(id, _)| !self.0.contains_key(id)).map(event(Trap::GID_OUT_OF_SERVICE));
        gone.chain(self.0.iter().filter(|(id, _)| !old.contains_key(id)).map(event(Trap::GID_IN_SERVICE))).collect()
    }

    /// For a port that may be back before the sweep ends.
    pub fn remove_port(&mut self, port: Guid) -> Vec<Event> {
        let of_port = self.0.range((port, Gid(0))..=(port, Gid(u128::MAX)));
        let events: Vec<_> = of_port.map(event(Trap::GID_OUT_OF_SERVICE)).collect();
        events.iter().for_each(|event| _ = self.0.remove(&(port, event.gid)));
        events
    }
}

fn event(trap: Trap) -> impl Fn((&(Guid, Gid), &Vec<PKey>)) -> Event {
    move |(&(_, gid), keys)| Event { trap, gid, audience: keys.clone() }
}

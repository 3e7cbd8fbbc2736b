//! The multicast groups and their members.

use std::collections::{BTreeMap, BTreeSet};

use qibemu_mad::sa::{JoinState, McMemberRecord, status};
use qibemu_mad::smp::Trap;
use qibemu_mad::{Gid, Guid, Lid, Status};
use serde::{Deserialize, Serialize};

use super::events::Event;
use super::query::belongs;
use crate::view::View;

const MAX_GROUPS: u16 = 4096;
const MAX_MEMBERSHIPS: usize = 65_536;
/// So that no port can take every group.
const MAX_MEMBERSHIPS_OF_PORT: usize = 512;

/// A port, and the GUID of its own under which it joined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MemberId {
    pub port: Guid,
    pub guid: Guid,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Member {
    pub state: JoinState,
    /// Another port joined it.
    pub proxy: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    /// Its fields about a member are 0.
    pub record: McMemberRecord,
    /// It stays when it has no full member.
    pub permanent: bool,
    pub members: BTreeMap<MemberId, Member>,
}

impl Group {
    /// Whether the port is a member under any of its GUIDs.
    pub fn has_port(&self, port: Guid) -> bool {
        self.members.range(MemberId { port, guid: Guid(0) }..).next().is_some_and(|(id, _)| id.port == port)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Groups {
    by_lid: BTreeMap<Lid, Group>,
    by_gid: BTreeMap<Gid, Lid>,
    /// How many memberships each port has, if any.
    memberships: BTreeMap<Guid, usize>,
    total_memberships: usize,
    /// How many multicast LIDs every switch can forward. `None` if no switch sets a limit.
    capacity: Option<u16>,
    changed: BTreeSet<Lid>,
    /// The creations and deletions that are yet to be reported.
    pub events: Vec<Event>,
}

impl Groups {
    pub fn get(&self, mlid: Lid) -> Option<&Group> {
        self.by_lid.get(&mlid)
    }

    pub fn find(&self, mgid: Gid) -> Option<&Group> {
        self.get(*self.by_gid.get(&mgid)?)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Group> {
        self.by_lid.values()
    }

    /// To change what groups carry, never their addresses or members.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Group> {
        self.by_lid.values_mut()
    }

    /// The GUID of each port in a group, and whether it receives: a send-only member does not. Empty if the group is gone.
    pub fn ports(&self, mlid: Lid) -> BTreeMap<Guid, bool> {
        let mut ports = BTreeMap::new();
        for (id, member) in self.get(mlid).into_iter().flat_map(|group| &group.members) {
            *ports.entry(id.port).or_default() |= member.state.receives();
        }
        ports
    }

    /// A multicast LID whose members have changed since it was last returned.
    pub fn poll_changed(&mut self) -> Option<Lid> {
        self.changed.pop_first()
    }

    pub fn free_lid(&self) -> Result<Lid, Status> {
        let mut used = self.by_lid.keys();
        let capacity = self.capacity.unwrap_or(MAX_GROUPS).min(MAX_GROUPS);
        let mut lids = (0..capacity).map(|index| Lid(Lid::FIRST_MULTICAST.0 + index));
        lids.find(|lid| used.next() != Some(lid)).ok_or(status::NO_RESOURCES)
    }

    /// Adds a group whose MGID and MLID are free.
    pub fn create(&mut self, record: McMemberRecord, permanent: bool) {
        self.events.push(event(Trap::GROUP_CREATED, &record));
        self.by_gid.insert(record.mgid(), record.mlid());
        self.by_lid.insert(record.mlid(), Group { record, permanent, members: BTreeMap::new() });
    }

    pub fn delete(&mut self, mlid: Lid) {
        let Some(group) = self.by_lid.remove(&mlid) else { return };
        self.events.push(event(Trap::GROUP_DELETED, &group.record));
        self.by_gid.remove(&group.record.mgid());
        group.members.keys().for_each(|id| self.uncount(mlid, id.port));
    }

    /// Adds these bits to the member's JoinState.
    pub fn join(&mut self, mlid: Lid, id: MemberId, joining: Member) -> Result<Member, Status> {
        let group = self.by_lid.get_mut(&mlid).ok_or(status::INVALID_REQUEST)?;
        if !group.members.contains_key(&id) {
            let of_port = self.memberships.get(&id.port).copied().unwrap_or_default();
            if of_port >= MAX_MEMBERSHIPS_OF_PORT || self.total_memberships >= MAX_MEMBERSHIPS {
                self.delete_if_abandoned(mlid);
                return Err(status::NO_RESOURCES);
            }
            self.memberships.insert(id.port, of_port + 1);
            self.total_memberships += 1;
        }
        let member = group.members.entry(id).or_insert(Member { state: JoinState::NONE, ..joining });
        if joining.state.0 & !member.state.0 != 0 {
            self.changed.insert(mlid);
        }
        // What a port has joined itself, no other may take away.
        *member = Member { state: JoinState(member.state.0 | joining.state.0), proxy: member.proxy && joining.proxy };
        Ok(*member)
    }

    /// Clears these bits of the member's JoinState.
    pub fn leave(&mut self, mlid: Lid, id: MemberId, leaving: JoinState) {
        let Some(members) = self.by_lid.get_mut(&mlid).map(|group| &mut group.members) else { return };
        let Some(member) = members.get_mut(&id) else { return };
        member.state.0 &= !leaving.0;
        if member.state == JoinState::NONE {
            members.remove(&id);
            self.uncount(mlid, id.port);
        }
        self.changed.insert(mlid);
        self.delete_if_abandoned(mlid);
    }

    pub fn remove_port(&mut self, port: Guid) {
        if self.memberships.contains_key(&port) {
            self.remove_members(|_, id| id.port == port);
        }
    }

    /// Removes members that have lost their port, their GUID or their partition.
    pub fn follow(&mut self, view: &View) {
        let capacities = view.nodes().filter_map(|(_, node)| Some(node.switch.as_ref()?.info.multicast_capacity()));
        // A switch with no multicast table must not take multicast from the rest of the subnet.
        self.capacity = capacities.filter(|&capacity| capacity > 0).min();
        self.remove_members(|group, id| {
            let port = view.find_guid(id.guid).and_then(|key| view.port(key));
            !port.is_some_and(|port| port.guid == id.port && belongs(port, group.pkey()))
        });
    }

    fn remove_members(&mut self, is_void: impl Fn(&McMemberRecord, MemberId) -> bool) {
        let members = self.iter().flat_map(|group| group.members.iter().map(move |member| (&group.record, member)));
        let void = members.filter(|(group, (id, _))| is_void(group, **id));
        let void: Vec<_> = void.map(|(group, (id, member))| (group.mlid(), *id, member.state)).collect();
        void.into_iter().for_each(|(mlid, id, state)| self.leave(mlid, id, state));
    }

    fn delete_if_abandoned(&mut self, mlid: Lid) {
        let is_kept = |group: &Group| group.permanent || group.members.values().any(|member| member.state.is_full());
        if !self.get(mlid).is_some_and(is_kept) {
            self.delete(mlid);
        }
    }

    fn uncount(&mut self, mlid: Lid, port: Guid) {
        self.changed.insert(mlid);
        self.total_memberships -= 1;
        if let Some(count @ 2..) = self.memberships.remove(&port) {
            self.memberships.insert(port, count - 1);
        }
    }
}

fn event(trap: Trap, group: &McMemberRecord) -> Event {
    Event { trap, gid: group.mgid(), audience: vec![group.pkey()] }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NO_RESOURCES: Status = Status(0x0100);

    #[test]
    fn there_are_at_most_4096_groups_and_65536_memberships() {
        let mut groups = Groups::default();
        for nth in 0..4096 {
            let mlid = groups.free_lid().unwrap();
            groups.create(McMemberRecord::default().with_mgid(Gid(nth)).with_mlid(mlid), true);
        }
        assert_eq!(groups.free_lid(), Err(NO_RESOURCES));

        let mut join = |port, group: u16| {
            let id = MemberId { port: Guid(port), guid: Guid(port) };
            groups.join(Lid(0xc000 + group), id, Member { state: JoinState(1), proxy: false }).map(drop)
        };
        assert!((0..256).all(|port| (0..256).all(|group| join(port, group).is_ok())));
        assert_eq!([join(256, 0), join(0, 0)], [Err(NO_RESOURCES), Ok(())]);
    }
}

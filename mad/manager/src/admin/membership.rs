//! MCMemberRecord: finding, creating, joining and leaving multicast groups (15.2.5.17).

use qibemu_mad::sa::{Components, JoinState, McMemberRecord as Membership, Record, status};
use qibemu_mad::{Gid, Status};

use super::broadcast::{LINK_LOCAL_SCOPE, Partitions, broadcast_gid_for, is_ipoib, signature};
use super::groups::{Group, Groups, Member, MemberId};
use super::quality::{Constraints, Quality};
use super::query::{Query, belongs};
use crate::view::{Port, PortKey};

/// Marks the MGIDs that an administrator chooses.
const ADMINISTRATOR_SIGNATURE: u16 = 0xa01b;
/// The flags of an MGID that is not permanently assigned.
const TRANSIENT: u8 = 1;

/// What goes into the headers of a group's packets, besides its addresses.
const HEADER_FIELDS: Components = Components(
    Membership::QKEY.0
        | Membership::PKEY.0
        | Membership::SL.0
        | Membership::TRAFFIC_CLASS.0
        | Membership::FLOW_LABEL.0
        | Membership::HOP_LIMIT.0,
);

/// Whether the group equals the request's record in those of these components that it gives.
fn agrees(query: &Query, group: &Membership, components: Components) -> bool {
    let asked: Membership = query.request.attribute();
    group.matches(&asked.with_pkey(asked.pkey().as_full_member()), query.request.components() & components)
}

/// Whether the request's components that describe a group describe this one.
fn describes(query: &Query, constraints: &Constraints, group: &Membership) -> bool {
    agrees(query, group, HEADER_FIELDS | Membership::MGID | Membership::MLID | Membership::SCOPE)
        && constraints.accepts(Quality::of_group(group))
}

fn with_member(group: Membership, port_gid: Gid, member: Member) -> Membership {
    group.with_port_gid(port_gid).with_join_state(member.state).with_proxy(member.proxy)
}

fn require(query: &Query, components: Components) -> Result<(), Status> {
    if query.gives(components) { Ok(()) } else { Err(status::INSUFFICIENT_COMPONENTS) }
}

/// A trusted requester gets a record for each member. Any other gets one for each group, which names no member.
pub fn search(query: &mut Query, groups: &Groups) -> Result<(), Status> {
    let asked: Membership = query.request.attribute();
    let constraints = Constraints::for_group(query)?;
    let candidates: Vec<&Group> = match query.given(Membership::MGID, asked.mgid()) {
        Some(mgid) => groups.find(mgid).into_iter().collect(),
        None => groups.iter().collect(),
    };
    let about_member = query.request.components() & (Membership::PORT_GID | Membership::JOIN_STATE | Membership::PROXY);
    let by_member = about_member != Components::default();
    for group in candidates {
        query.spend(1)?;
        if !query.sees_partition(group.record.pkey()) || !describes(query, &constraints, &group.record) {
            continue;
        }
        if !by_member && (!query.is_trusted() || group.members.is_empty()) {
            query.add(&group.record)?;
            continue;
        }
        query.spend(group.members.len())?;
        for (id, &member) in &group.members {
            let record = with_member(group.record, Gid::new(query.view.prefix, id.guid), member);
            if !record.matches(&asked, about_member) {
                continue;
            } else if !query.is_trusted() {
                query.add(&group.record)?;
                break;
            }
            query.add(&record)?;
        }
    }
    Ok(())
}

/// The port that a join or a leave is for.
fn member_port<'a>(query: &Query<'a>, gid: Gid) -> Result<(PortKey, &'a Port), Status> {
    require(query, Membership::MGID | Membership::PORT_GID | Membership::JOIN_STATE)?;
    query
        .find_gid(gid)
        .map_err(|status| if gid.prefix() == query.view.prefix { status::INVALID_REQUEST } else { status })
}

/// What a port has joined itself, no other may change (15.2.5.17.4).
fn may_change(query: &Query, id: MemberId, member: Member) -> bool {
    member.proxy || id.port == query.requester.guid
}

pub fn join(query: &mut Query, groups: &mut Groups, partitions: &Partitions) -> Result<(), Status> {
    let asked: Membership = query.request.attribute();
    let (at, port) = member_port(query, asked.port_gid())?;
    let constraints = Constraints::for_group(query)?;
    let capacity = Quality::of_port(at.number, port);

    let (mgid, id) = (asked.mgid(), MemberId { port: port.guid, guid: asked.port_gid().guid() });
    if groups.find(mgid).and_then(|group| group.members.get(&id)).is_some_and(|&old| !may_change(query, id, old)) {
        return Err(status::INVALID_REQUEST);
    }
    let existing = groups.find(mgid).map(|group| group.record);
    let group = match existing {
        Some(group) if describes(query, &constraints, &group) => group,
        Some(_) => return Err(status::INVALID_REQUEST),
        None => {
            let group = new_group(query, groups, mgid)?;
            // A creator that leaves the choice open gets a group that its whole partition can join.
            let common = capacity.limited_by(partitions.common_quality(group.pkey()));
            let quality = constraints.best_within(common).or_else(|| constraints.best_within(capacity));
            quality.ok_or(status::INVALID_REQUEST)?.in_group(group)
        }
    };
    let in_partition = belongs(port, group.pkey()) && query.sees_partition(group.pkey());
    if !in_partition || !Quality::of_group(&group).fits(capacity) || asked.join_state() == JoinState::NONE {
        return Err(status::INVALID_REQUEST);
    }

    if existing.is_none() {
        groups.create(group, false);
    }
    let joining = Member { state: asked.join_state(), proxy: port.guid != query.requester.guid };
    let member = groups.join(group.mlid(), id, joining)?;
    query.add(&with_member(group, asked.port_gid(), member))
}

/// The group that the request would create, but for its MTU, rate and lifetime. An MGID of 0 has one chosen.
fn new_group(query: &Query, groups: &Groups, mgid: Gid) -> Result<Membership, Status> {
    let asked: Membership = query.request.attribute();
    if !asked.join_state().is_full() {
        return Err(status::INVALID_REQUEST);
    }
    let needed = Membership::QKEY | Membership::PKEY | Membership::SL;
    require(query, needed | Membership::FLOW_LABEL | Membership::TRAFFIC_CLASS)?;

    let mlid = groups.free_lid()?;
    let mgid = if mgid == Gid::default() {
        let scope = query.given(Membership::SCOPE, asked.scope()).unwrap_or(LINK_LOCAL_SCOPE);
        let head = 0xff << 24 | u128::from(TRANSIENT << 4 | scope) << 16 | u128::from(ADMINISTRATOR_SIGNATURE);
        Gid(head << 96 | u128::from(query.view.prefix) << 32 | u128::from(mlid.0))
    } else if may_be_created(mgid) && fits_broadcast_group(query, groups, mgid) {
        mgid
    } else {
        return Err(status::INVALID_REQUEST);
    };
    if groups.find(mgid).is_some() {
        return Err(status::NO_RESOURCES);
    }
    let group = Membership::default().with_mgid(mgid).with_mlid(mlid).with_scope(flags_and_scope(mgid).1);
    let group = group.with_qkey(asked.qkey()).with_pkey(asked.pkey().as_full_member()).with_sl(asked.sl());
    let group = group.with_flow_label(asked.flow_label()).with_traffic_class(asked.traffic_class());
    Ok(group.with_hop_limit(query.given(Membership::HOP_LIMIT, asked.hop_limit()).unwrap_or_default()))
}

fn flags_and_scope(mgid: Gid) -> (u8, u8) {
    let [_, byte, ..] = mgid.0.to_be_bytes();
    (byte >> 4, byte & 0xf)
}

/// An MGID that claims to be permanent passes too, as it does with OpenSM. perftest relies on that.
fn may_be_created(mgid: Gid) -> bool {
    let (flags, scope) = flags_and_scope(mgid);
    let is_reserved =
        mgid == broadcast_gid_for(mgid) || (scope, signature(mgid)) == (LINK_LOCAL_SCOPE, ADMINISTRATOR_SIGNATURE);
    mgid.is_multicast() && (flags <= TRANSIENT || is_ipoib(mgid)) && !is_reserved
}

/// A group of IPoIB has the keys and the service level of its partition's broadcast group (RFC 4391).
fn fits_broadcast_group(query: &Query, groups: &Groups, mgid: Gid) -> bool {
    let broadcast = groups.find(broadcast_gid_for(mgid));
    !is_ipoib(mgid) || broadcast.is_some_and(|broadcast| agrees(query, &broadcast.record, HEADER_FIELDS))
}

/// The member must hold every bit that it gives up. The answer has those that remain (15.2.5.17.3).
pub fn leave(query: &mut Query, groups: &mut Groups) -> Result<(), Status> {
    let asked: Membership = query.request.attribute();
    // The prefix is not checked: a port leaves under the GID with which it joined, and the prefix may have changed.
    let (_, port) = member_port(query, Gid::new(query.view.prefix, asked.port_gid().guid()))?;
    Constraints::for_group(query)?;
    let id = MemberId { port: port.guid, guid: asked.port_gid().guid() };
    let found = groups.find(asked.mgid()).and_then(|group| Some((group.record, *group.members.get(&id)?)));
    let (group, member) = found.ok_or(status::INVALID_REQUEST)?;

    let leaving = asked.join_state();
    let holds_all = leaving != JoinState::NONE && leaving.0 & !member.state.0 == 0;
    if !holds_all || !may_change(query, id, member) || !query.sees_partition(group.pkey()) {
        return Err(status::INVALID_REQUEST);
    }
    groups.leave(group.mlid(), id, leaving);
    let remaining = Member { state: JoinState(member.state.0 & !leaving.0), ..member };
    query.add(&with_member(group, asked.port_gid(), remaining))
}

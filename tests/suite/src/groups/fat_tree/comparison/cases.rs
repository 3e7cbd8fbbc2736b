//! The requests that node2 puts to both administrators, in order, and the differences that are meant.

use qibemu_mad::link::Mtu;
use qibemu_mad::rmpp::{Header, Kind};
use qibemu_mad::sa::*;
use qibemu_mad::smp::{NodeDescription, Notice, PortInfo, Trap};
use qibemu_mad::{Attribute, Gid, Guid, Lid, Method, PKey, PortNumber, Qpn};

use super::super::known::{CABLES, NODES, named};

/// A status, and a number of records.
type Summary = (u16, usize);

const ONE: Summary = (0, 1);
const UNSUPPORTED: Summary = (0x000c, 0);
const INVALID: Summary = (0x0200, 0);
const NO_RECORDS: Summary = (0x0300, 0);
const TOO_MANY: Summary = (0x0400, 0);
const INVALID_GID: Summary = (0x0500, 0);
const INSUFFICIENT: Summary = (0x0600, 0);

const NOBODY: Gid = Gid(0xfe80 << 112 | 0x99);
pub(super) const BROADCAST: Gid = Gid(0xff12_401b_ffff << 80 | 0xffff_ffff);
const GROUP: Gid = Gid(0xff12_0001 << 96 | 7);
/// Of the 16 adapters, and of the 6 switches with their ports 0.
const PORTS: usize = 16 + 6 * 9;

#[derive(Clone, Copy, Debug)]
pub(super) enum Expected {
    Same(Summary),
    Different { built_in: Summary, opensm: Summary },
}

/// Gives the part of a record that must be the same.
type Part = Box<dyn Fn(&[u8]) -> Vec<u8>>;

pub(super) struct Case {
    pub name: &'static str,
    pub request: SaMad,
    pub expected: Expected,
    pub compared: Part,
}

fn case<A: Attribute + 'static>(name: &'static str, method: Method, template: A, mask: u64, summary: Summary) -> Case {
    let request = SaMad::request(method, &template, Components(mask));
    Case { name, request, expected: Expected::Same(summary), compared: Box::new(<[u8]>::to_vec) }.comparing(|it: A| it)
}

fn table<A: Attribute + 'static>(name: &'static str, template: A, mask: u64, count: usize) -> Case {
    case(name, Method::GET_TABLE, template, mask, (0, count))
}

impl Case {
    fn comparing<A: Attribute + 'static>(self, part: fn(A) -> A) -> Self {
        Self { compared: Box::new(move |record| part(A::read(record)).bytes().to_vec()), ..self }
    }

    fn trusted(self) -> Self {
        Self { request: self.request.with_sm_key(1), ..self }
    }

    fn but_opensm(self, opensm: Summary) -> Self {
        let (Expected::Same(built_in) | Expected::Different { built_in, .. }) = self.expected;
        Self { expected: Expected::Different { built_in, opensm }, ..self }
    }
}

fn gid(name: &str) -> Gid {
    Gid::new(Gid::DEFAULT_PREFIX, Guid(named(name).guid))
}

pub(super) fn all() -> Vec<Case> {
    [inventory(), paths(), multipaths(), groups(), services(), subscriptions()].into_iter().flatten().collect()
}

fn inventory() -> Vec<Case> {
    let (host, leaf) = (Lid(11), Lid(19));
    // A switch's local port is the one by which its manager reached it.
    let node = |it: NodeRecord| it.with_info(&it.info().with_local_port(PortNumber(0)));
    // The rest of PortInfo is each manager's to set.
    let port = |it: PortInfoRecord| {
        let (info, none) = (it.info(), PortInfo::default());
        let link = none.with_state(info.state()).with_width(info.width()).with_speed(info.speed());
        it.with_info(&link.with_mtu_capacity(info.mtu_capacity()).with_mkey(info.mkey()))
    };
    // Unless it is told to write them, OpenSM never reads the tables of lanes, and reports zeros.
    let lanes = |it: SlToVlRecord| it.with_table(&Default::default());
    let turns = |it: VlArbitrationRecord| it.with_table(&Default::default());
    // Each manager chooses its own routes and timeouts.
    let routes = |it: LinearForwardingRecord| it.with_table(&Default::default());
    let switch = |it: SwitchInfoRecord| it.with_info(&Default::default());
    let keys = PKeyTableRecord::default().with_lid(host);
    vec![
        table("all nodes", NodeRecord::default(), 0, NODES.len()).comparing(node),
        table("a node by LID", NodeRecord::default().with_lid(host), 1, 1),
        table("a LID that nobody has", NodeRecord::default().with_lid(Lid(99)), 1, 0),
        case("a Get of all nodes", Method::GET, NodeRecord::default(), 0, TOO_MANY),
        case("a Get of no node", Method::GET, NodeRecord::default().with_lid(Lid(99)), 1, NO_RECORDS),
        table("all ports", PortInfoRecord::default(), 0, PORTS).comparing(port),
        table("all links", LinkRecord::default(), 0, CABLES.len()),
        table("the links to a switch", LinkRecord::default().with_to_lid(leaf), 8, 8),
        table("all switches", SwitchInfoRecord::default(), 0, 6).comparing(switch),
        table("a switch's routes", LinearForwardingRecord::default().with_lid(leaf), 1, 1).comparing(routes),
        table("a guest's GUIDs", GuidInfoRecord::default().with_lid(Lid(2)), 1, 1),
        table("a host's keys", keys, 1, 1).trusted(),
        case("keys, without the SM_Key", Method::GET_TABLE, keys, 1, INVALID),
        table("a switch's lanes", SlToVlRecord::default().with_lid(leaf), 1, 81).comparing(lanes),
        table("a host's lanes, as port 0", SlToVlRecord::default().with_lid(host), 7, 1).comparing(lanes),
        table("all arbitration tables", VlArbitrationRecord::default(), 0, 4 * PORTS).comparing(turns),
        table("a host's block, as port 0", VlArbitrationRecord::default().with_lid(host).with_block(3), 7, 1)
            .comparing(turns),
    ]
}

fn paths() -> Vec<Case> {
    const GIDS: u64 = 3 << 2;
    const LIDS: u64 = 3 << 4;
    const MTU: u64 = LIDS | 3 << 16;
    const RATE: u64 = LIDS | 3 << 18;
    let path = PathRecord::default().with_slid(Lid(2)).with_dlid(Lid(11));
    let path = path.with_sgid(gid("node2")).with_dgid(gid("node11"));
    let mtu = |selector, mtu| path.with_mtu_selector(selector).with_mtu(Mtu(mtu));
    let rate = |selector, rate| path.with_rate_selector(selector).with_rate(RateCode(rate));
    let get = |name, template, mask, summary| case(name, Method::GET, template, mask, summary);
    let raw = path.with_sgid(gid("node11")).with_raw(true).with_path_count(1);
    // OpenSM leaves these at 0, though the query gives them. The built-in administrator's path agrees with the query.
    let chosen = path.with_service_id(0x0106_1234).with_traffic_class(8).with_pkey(PKey(0xffff)).with_reversible(true);
    let unchosen = |it: PathRecord| it.with_service_id(0).with_traffic_class(0);
    // Each manager numbers its groups.
    let to_group = |it: PathRecord| it.with_dlid(Lid(0));
    vec![
        table("all paths", path, 0, NODES.len().pow(2)),
        table("the paths from a port", path, 1 << 3, NODES.len()),
        get("a path by LIDs", path, LIDS, ONE),
        get("a path by GIDs", path, GIDS, ONE),
        get("a Get of many paths", path, 1 << 3, ONE)
            .comparing(|it: PathRecord| PathRecord::default().with_sgid(it.sgid())),
        get("rdma_cm's path", chosen, 0x2c0f, ONE).comparing(unchosen),
        get("half a service ID", chosen, GIDS | 1, INSUFFICIENT),
        get("srp_daemon's raw path", raw, 0x124c, ONE),
        get("a path on SL 3", path.with_sl(3), LIDS | 1 << 15, ONE),
        get("a path in another partition", path.with_pkey(PKey(0x8001)), LIDS | 1 << 13, NO_RECORDS),
        table("no paths wanted", path, LIDS | 1 << 12, 0),
        table("the paths to an unknown GID", path.with_dgid(NOBODY), GIDS, 0),
        table("the paths from an unknown GID", path.with_sgid(NOBODY), GIDS, 0),
        table("the paths to another subnet", path.with_dgid(Gid(0xfec0 << 112 | 1)), GIDS, 0),
        get("a path to an unknown GID", path.with_dgid(NOBODY), GIDS, NO_RECORDS),
        get("a path to an unknown LID", path.with_dlid(Lid(99)), LIDS, NO_RECORDS),
        get("a GID and another port's LID", path.with_dlid(Lid(12)), GIDS | LIDS, INVALID),
        get("an MTU of exactly 1024", mtu(Selector::EXACTLY, 3), MTU, ONE),
        get("an MTU below 4096", mtu(Selector::LESS, 5), MTU, ONE),
        get("an MTU above 4096", mtu(Selector::GREATER, 5), MTU, NO_RECORDS),
        get("an unknown MTU", mtu(Selector::EXACTLY, 6), MTU, INVALID),
        get("an MTU with no selector", mtu(Selector::EXACTLY, 3), LIDS | 1 << 17, ONE),
        get("a rate below 10 Gb/s", rate(Selector::LESS, 3), RATE, ONE),
        get("a rate below 20 Gb/s", rate(Selector::LESS, 6), RATE, ONE),
        // OpenSM gives 20 Gb/s, though 30 lies between.
        get("a rate below 40 Gb/s", rate(Selector::LESS, 7), RATE, ONE)
            .comparing(|it: PathRecord| it.with_rate(RateCode(0))),
        get("a rate below 600 Gb/s", rate(Selector::LESS, 22), RATE, ONE),
        get("a rate above 40 Gb/s", rate(Selector::GREATER, 7), RATE, NO_RECORDS),
        get("an unknown rate", rate(Selector::LESS, 25), RATE, INVALID),
        // OpenSM 3.3.23 is older than these two codes.
        get("a rate below 800 Gb/s", rate(Selector::LESS, 23), RATE, ONE).but_opensm(INVALID),
        get("a rate below 1200 Gb/s", rate(Selector::LESS, 24), RATE, ONE).but_opensm(INVALID),
        // A sender may go slower than its path. OpenSM allows that for "less than", but not for "exactly".
        get("a rate of exactly 10 Gb/s", rate(Selector::EXACTLY, 3), RATE, ONE).but_opensm(NO_RECORDS),
        get("a member's path to its group", path.with_dgid(BROADCAST), GIDS, ONE).comparing(to_group),
        get("another's path to it", raw.with_dgid(BROADCAST), GIDS, NO_RECORDS),
        get("a path to no group", path.with_dgid(GROUP), GIDS, NO_RECORDS),
    ]
}

fn multipaths() -> Vec<Case> {
    const COUNTS: u64 = 3 << 19;
    let multi = |name, sources: &[Gid], destinations: &[Gid], mask, summary| {
        let count = |gids: &[Gid]| gids.len().try_into().expect("they are few");
        let record = MultiPathRecord::default().with_gids([sources, destinations].concat()).with_path_count(2);
        let record = record.with_source_count(count(sources)).with_destination_count(count(destinations));
        let case = case(name, Method::GET_MULTI, record, mask, summary).comparing(|it: PathRecord| it);
        Case { request: case.request.with_rmpp(Header::new(Kind::DATA)), ..case }
    };
    let [a, b, c, d] = ["node2", "node3", "node11", "node12"].map(gid);
    vec![
        multi("one source and one destination", &[a], &[c], COUNTS, ONE),
        multi("one source and three destinations", &[a], &[b, c, d], COUNTS, (0, 3)),
        // Either way to pair the ends will do, so each end is compared alone.
        multi("two paths from two sources", &[a, b], &[c, d], COUNTS | 1 << 6, (0, 2))
            .comparing(|it: PathRecord| it.with_dgid(Gid(0)).with_dlid(Lid(0))),
        multi("two paths to two destinations", &[a, b], &[c, d], COUNTS | 1 << 6, (0, 2))
            .comparing(|it: PathRecord| it.with_sgid(Gid(0)).with_slid(Lid(0))),
        multi("no count of destinations", &[a], &[c], 1 << 19, INSUFFICIENT),
        multi("no destination", &[a], &[], COUNTS, INVALID),
        multi("an unknown destination", &[a], &[NOBODY], COUNTS, INVALID_GID),
        multi("a group as the source", &[BROADCAST], &[a], COUNTS, INVALID_GID),
    ]
}

fn groups() -> Vec<Case> {
    const JOIN: u64 = 0x1_0003;
    const CREATE: u64 = JOIN | 0x30c4;
    /// With the MTU, the rate and the lifetime, which an administrator may otherwise choose.
    const WHOLE: u64 = CREATE | 0xf30;
    let group = McMemberRecord::default().with_mgid(GROUP).with_port_gid(gid("node2")).with_pkey(PKey(0xffff));
    let group = group.with_qkey(0x1234).with_scope(2).with_mtu_selector(Selector::EXACTLY).with_mtu(Mtu::B1024);
    let group = group.with_rate_selector(Selector::EXACTLY).with_rate(RateCode::GBPS_10);
    let group = group.with_lifetime_selector(Selector::EXACTLY).with_lifetime(18);
    let state = |bits| group.with_join_state(JoinState(bits));
    // Each manager numbers its groups.
    let ask = |name, method, template, mask, summary| {
        case(name, method, template, mask, summary).comparing(|it: McMemberRecord| it.with_mlid(Lid(0)))
    };
    let join = |name, template, mask, summary| ask(name, Method::SET, template, mask, summary);
    let leave = |name, template, summary| ask(name, Method::DELETE, template, JOIN, summary);
    let members = |name, count| ask(name, Method::GET_TABLE, group, 1, (0, count)).trusted();
    // OpenSM puts ProxyJoin in the lowest bit of its byte, and the specification in the highest.
    let by_proxy = |mut it: McMemberRecord| {
        it.as_bytes_mut()[49] = 0;
        it.with_mlid(Lid(0))
    };
    let stand_in = state(2).with_port_gid(gid("node11"));
    let guest = state(2).with_mgid(BROADCAST).with_port_gid(gid("node1"));
    vec![
        ask("the broadcast group", Method::GET, group.with_mgid(BROADCAST), 1, ONE),
        join("a creation without a Q_Key", state(1), CREATE & !4, INSUFFICIENT),
        join("a creation without an MGID", state(1), CREATE & !1, INSUFFICIENT),
        join("a creation by a non-member", state(2), CREATE, INVALID),
        join("a creation for an unknown port", state(1).with_port_gid(NOBODY), CREATE, INVALID),
        join("a creation for another subnet", state(1).with_port_gid(Gid(0xfec0 << 112 | 1)), CREATE, INVALID_GID),
        join("an IPoIB group with another Q_Key", state(1).with_mgid(Gid(BROADCAST.0 - 9)), CREATE, INVALID),
        join("a creation", state(1), WHOLE, ONE),
        leave("a leave with a bit that is not held", state(5), INVALID),
        leave("a leave with no bit", state(0), INVALID),
        members("the membership stays", 1),
        join("a join with another Q_Key", state(2).with_qkey(1), JOIN | 4, INVALID),
        join("a second way to belong", state(4), JOIN, ONE),
        join("a join for a stand-in", stand_in, JOIN, ONE).comparing(by_proxy),
        members("both members", 2).comparing(by_proxy),
        ask("the group, without the SM_Key", Method::GET_TABLE, group, 1, ONE),
        leave("a leave for the stand-in", stand_in, ONE).comparing(by_proxy),
        join("a change to another's own membership", guest, JOIN, INVALID),
        leave("an end to another's own membership", guest.with_join_state(JoinState::FULL), INVALID),
        leave("a leave of one way", state(4), ONE),
        leave("a leave of the last", state(1), ONE),
        members("the group is gone", 0),
    ]
}

fn services() -> Vec<Case> {
    let service = ServiceRecord::default().with_service_id(7).with_gid(gid("node2")).with_pkey(PKey(0xffff));
    let service = service.with_lease(600).with_key(0x55).with_name(&NodeDescription::new("echo")).with_data8(1);
    let other = service.with_service_id(8).with_pkey(PKey(0));
    vec![
        table("no services", service, 0, 0),
        case("a service with no GID", Method::SET, service, 0x75, INVALID),
        case("a service in another partition", Method::SET, service.with_pkey(PKey(0x8001)), 0x77, INVALID),
        case("a service of an unknown port", Method::SET, service.with_gid(NOBODY), 0x77, INVALID),
        case("a service", Method::SET, service, 0x77, ONE),
        case("one with no P_Key and no lease", Method::SET, other, 0x43, ONE),
        table("all services", service, 0, 2),
        table("all services, with their keys", service, 0, 2).trusted(),
        table("a service by its last byte of data", service.with_data8(2), 1 << 22, 0),
        case("a Get by a name that two have", Method::GET, service, 1 << 6, TOO_MANY),
        case("a new name", Method::SET, other.with_name(&NodeDescription::new("discard")), 0x43, ONE),
        case("a Get by name and key", Method::GET, service, 3 << 5, ONE),
        case("a Delete", Method::DELETE, service, 7, ONE),
        case("a second Delete", Method::DELETE, service, 7, NO_RECORDS),
        case("a Delete of the other", Method::DELETE, other, 3, ONE),
    ]
}

fn subscriptions() -> Vec<Case> {
    let to = |trap| InformInfo::everything().with_trap(trap);
    let end = |trap| to(trap).with_subscribe(0).with_qp(Qpn::GSI);
    let set = |name, info, summary| case(name, Method::SET, info, 0, summary);
    let member = McMemberRecord::default().with_mgid(GROUP).with_port_gid(gid("node2")).with_pkey(PKey(0xffff));
    let member = member.with_join_state(JoinState::FULL);
    let change = |name, method| case(name, method, member, 0x1_30c7, ONE).comparing(|_| McMemberRecord::default());
    // Each manager issues them from its own port. OpenSM leaves the unused bytes as they happen to be.
    let report = |name, trap| {
        let notice = ReportedNotice::default().with_notice(&Notice::default().with_trap(trap).with_gid(GROUP));
        case(name, Method::REPORT, notice, 0, ONE).comparing(|it: ReportedNotice| {
            let kind = Notice::read(&it.bytes()[..6]);
            ReportedNotice::default().with_notice(&kind.with_gid(it.notice().gid()))
        })
    };
    let all = InformInfoRecord::default();
    vec![
        case("a Get of InformInfo", Method::GET, to(Trap::GROUP_CREATED), 0, UNSUPPORTED),
        set("an end to no subscription", end(Trap::GROUP_CREATED), INVALID),
        set("neither a start nor an end", to(Trap::GROUP_CREATED).with_subscribe(2), INVALID),
        set("the traps of an unknown port", to(Trap::LOCAL_CHANGE).with_gid(NOBODY), INVALID),
        set("bad M_Keys, without the SM_Key", to(Trap::BAD_MKEY), INVALID),
        set("a subscription to new groups", to(Trap::GROUP_CREATED), ONE),
        set("the same again", to(Trap::GROUP_CREATED), ONE),
        set("a subscription to deleted groups", to(Trap::GROUP_DELETED), ONE),
        table("all subscriptions", all, 0, 2),
        table("all subscriptions, with their queue pairs", all, 0, 2).trusted(),
        table("those of another port", all.with_subscriber(gid("node1")), 1, 0),
        change("a group comes", Method::SET),
        report("its Report", Trap::GROUP_CREATED),
        change("the group goes", Method::DELETE),
        report("the Report of that", Trap::GROUP_DELETED),
        set("an end for another queue pair", end(Trap::GROUP_CREATED).with_qp(Qpn(9)), INVALID),
        set("an end to one subscription", end(Trap::GROUP_CREATED), ONE),
        set("an end to the other", end(Trap::GROUP_DELETED), ONE),
        table("no subscriptions", all, 0, 0),
    ]
}

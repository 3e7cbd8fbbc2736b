//! Path records, each worked out on demand by following the forwarding tables (15.2.5.16).

use qibemu_mad::sa::{Components, PathRecord, Record, status};
use qibemu_mad::{Gid, Lid, Method, PKey, Status, Vl};

use super::broadcast::LINK_LOCAL_SCOPE;
use super::groups::{Group, Groups};
use super::quality::{Constraints, Quality};
use super::query::{Query, belongs, common_key, keys};
use crate::view::{Port, PortKey, View};

/// Tracing a path both ways costs about as much as examining this many records.
const WORK_PER_PATH: usize = 4;

const SERVICE_ID: Components = Components(PathRecord::SERVICE_ID_HIGH.0 | PathRecord::SERVICE_ID_LOW.0);

/// One end of a path, under the names that the request uses for it.
pub struct End<'a> {
    key: PortKey,
    port: &'a Port,
    gid: Gid,
    first_lid: Lid,
    lids: u16,
}

pub fn search(query: &mut Query, groups: &Groups) -> Result<(), Status> {
    let asked: PathRecord = query.request.attribute();
    let constraints = constraints(query)?;
    let (sgid, slid) = (query.given(PathRecord::SGID, asked.sgid()), query.given(PathRecord::SLID, asked.slid()));
    let (dgid, dlid) = (query.given(PathRecord::DGID, asked.dgid()), query.given(PathRecord::DLID, asked.dlid()));

    if dgid.is_some_and(Gid::is_multicast) || dlid.is_some_and(Lid::is_multicast) {
        let group = dgid.map_or_else(|| groups.get(asked.dlid()), |mgid| groups.find(mgid));
        let Some(group) = group.filter(|group| query.sees_partition(group.record.pkey())) else { return Ok(()) };
        if sgid.is_some() || slid.is_some() {
            let is_member = |source: &End| group.has_port(source.port.guid);
            if !ends(query, sgid, slid)?.iter().any(is_member) {
                return Ok(());
            }
        }
        return to_group(query, &constraints, group);
    }

    let (sources, destinations) = (ends(query, sgid, slid)?, ends(query, dgid, dlid)?);
    // A Get is content with the first path.
    let is_get = query.request.method() == Method::GET;
    let wanted = if is_get { Some(1) } else { query.given(PathRecord::PATH_COUNT, asked.path_count().into()) };
    if !is_get {
        query.check_work(sources.len() * destinations.len() * WORK_PER_PATH)?;
    }
    for (source, destination) in sources.iter().flat_map(|source| destinations.iter().map(move |it| (source, it))) {
        let paths = between(query, &constraints, source, destination, wanted.unwrap_or(usize::MAX))?;
        paths.iter().try_for_each(|path| query.add(path))?;
        if is_get && !paths.is_empty() {
            break;
        }
    }
    Ok(())
}

/// What the request asks of each path. The two parts of a service ID go together.
pub fn constraints(query: &Query) -> Result<Constraints, Status> {
    match query.request.components() & SERVICE_ID {
        Components(0) | SERVICE_ID => Constraints::for_path(query),
        _ => Err(status::INSUFFICIENT_COMPONENTS),
    }
}

/// The ports that a GID, a LID, both or neither select. A name that no port has selects none.
pub fn ends<'a>(query: &mut Query<'a>, gid: Option<Gid>, lid: Option<Lid>) -> Result<Vec<End<'a>>, Status> {
    let Ok(named) = gid.map(|gid| query.find_gid(gid)).transpose() else { return Ok(Vec::new()) };
    let ports = query.end_ports(lid.or(named.map(|(_, port)| port.info.lid())))?;
    if named.is_some_and(|(named, _)| ports.iter().any(|&(key, _)| key != named)) {
        return Err(status::INVALID_REQUEST);
    }
    let end = |(key, port): (PortKey, &'a Port)| End {
        key,
        port,
        gid: gid.unwrap_or(Gid::new(query.view.prefix, port.guid)),
        first_lid: lid.unwrap_or(port.info.lid()),
        lids: if lid.is_some() { 1 } else { 1 << port.info.lmc() },
    };
    Ok(ports.into_iter().map(end).collect())
}

/// Each pair of a source and a destination LID, with its preference. The best pairs use every LID once.
fn lid_pairs(source: &End, destination: &End) -> impl Iterator<Item = (Lid, Lid, u8)> {
    let nth = |end: &End, index: u16| Lid(end.first_lid.0.saturating_add(index % end.lids));
    (0..=u8::MAX).take(source.lids.min(destination.lids).into()).flat_map(move |preference| {
        let shift = u16::from(preference);
        let (source_shift, destination_shift) = if source.lids < destination.lids { (shift, 0) } else { (0, shift) };
        (0..source.lids.max(destination.lids)).map(move |index| {
            (nth(source, index + source_shift), nth(destination, index + destination_shift), preference)
        })
    })
}

/// What the route from a port to a LID can carry on this service level, if it arrives.
fn route_capacity(view: &View, from: PortKey, to: Lid, sl: u8) -> Option<Quality> {
    let is_dropped = view.port(from)?.sl_to_vl.entries()[usize::from(sl)] == Vl::MANAGEMENT;
    let route = view.trace(from, to).filter(|_| !is_dropped)?;
    route
        .iter()
        .try_fold(Quality::BEST, |best, &key| Some(best.limited_by(Quality::of_port(key.number, view.port(key)?))))
}

/// A path with the fields that are the requester's to choose, since every path suits any value of them.
fn chosen_fields(query: &Query) -> PathRecord {
    let asked: PathRecord = query.request.attribute();
    PathRecord::default()
        .with_service_id(query.given(SERVICE_ID, asked.service_id()).unwrap_or_default())
        .with_flow_label(query.given(PathRecord::FLOW_LABEL, asked.flow_label()).unwrap_or_default())
        .with_hop_limit(query.given(PathRecord::HOP_LIMIT, asked.hop_limit()).unwrap_or_default())
        .with_traffic_class(query.given(PathRecord::TRAFFIC_CLASS, asked.traffic_class()).unwrap_or_default())
        .with_qos_class(query.given(PathRecord::QOS_CLASS, asked.qos_class()).unwrap_or_default())
        .with_sl(query.given(PathRecord::SL, asked.sl()).unwrap_or_default())
}

/// Whether `path` equals the request's record in those of these components that it gives.
fn agrees(query: &Query, path: &PathRecord, components: Components) -> bool {
    path.matches(&query.request.attribute(), query.request.components() & components)
}

/// The best paths between two ports, up to `wanted` of them.
pub fn between(
    query: &mut Query,
    constraints: &Constraints,
    source: &End,
    destination: &End,
    wanted: usize,
) -> Result<Vec<PathRecord>, Status> {
    let asked: PathRecord = query.request.attribute();
    // Raw packets have no P_Key, so the path has none either.
    let is_raw = query.gives(PathRecord::RAW) && asked.raw();
    let wanted_key = query.given(PathRecord::PKEY, asked.pkey()).filter(|_| !is_raw);
    // A port reaches itself without the link's checks, so a limited member can too.
    let is_loopback = source.key == destination.key;
    let key = match is_loopback {
        true => wanted_key.or(keys(source.port).next()).filter(|&key| belongs(source.port, key)),
        false => common_key(source.port, destination.port, wanted_key),
    };
    let mut paths = Vec::new();
    let Some(key) = key.filter(|_| wanted > 0) else { return query.spend(1).map(|()| paths) };
    let key = if is_raw { PKey(0) } else { wanted_key.unwrap_or(key) };
    let path = chosen_fields(query).with_sgid(source.gid).with_dgid(destination.gid).with_pkey(key);

    let must_reverse = query.gives(PathRecord::REVERSIBLE) && asked.reversible();
    for (slid, dlid, preference) in lid_pairs(source, destination) {
        query.spend(WORK_PER_PATH)?;
        let Some(out) = route_capacity(query.view, source.key, dlid, path.sl()) else { continue };
        let back = route_capacity(query.view, destination.key, slid, path.sl());
        let capacity = out.limited_by(back.unwrap_or(out));
        let capacity = if is_loopback { Quality { lifetime: 0, ..capacity } } else { capacity };
        let Some(quality) = constraints.best_within(capacity) else { continue };
        let path = quality.in_path(path).with_slid(slid).with_dlid(dlid).with_reversible(back.is_some());
        let path = path.with_preference(preference);
        if (path.reversible() || !must_reverse) && agrees(query, &path, PathRecord::PREFERENCE) {
            paths.push(path);
            if paths.len() == wanted {
                break;
            }
        }
    }
    Ok(paths)
}

/// A group has one path, which keeps the request's source.
fn to_group(query: &mut Query, constraints: &Constraints, Group { record: group, .. }: &Group) -> Result<(), Status> {
    let (asked, quality) = (query.request.attribute::<PathRecord>(), Quality::of_group(group));
    let path = quality.in_path(chosen_fields(query)).with_sgid(asked.sgid()).with_slid(asked.slid());
    let path = path.with_dgid(group.mgid()).with_dlid(group.mlid()).with_pkey(group.pkey()).with_sl(group.sl());
    let path = path.with_flow_label(group.flow_label()).with_hop_limit(group.hop_limit());
    let path = path.with_traffic_class(group.traffic_class()).with_path_count(1);

    let in_partition = query.given(PathRecord::PKEY, asked.pkey()).is_none_or(|key| key.matches(group.pkey()));
    let fixed = PathRecord::DLID | PathRecord::SL | PathRecord::FLOW_LABEL;
    let fixed = fixed | PathRecord::HOP_LIMIT | PathRecord::TRAFFIC_CLASS;
    if !in_partition || !constraints.accepts(quality) || !agrees(query, &path, fixed) {
        return Ok(());
    }
    query.add(&if group.scope() == LINK_LOCAL_SCOPE { path } else { path.with_hop_limit(u8::MAX) })
}

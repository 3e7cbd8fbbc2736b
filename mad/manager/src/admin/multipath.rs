//! MultiPathRecord: a number of paths between two sets of ports (15.2.5.20).

use qibemu_mad::Status;
use qibemu_mad::sa::{MultiPathRecord, PathRecord, status};

use super::paths::{self, End};
use super::query::Query;

/// The most that NumbPath can ask for.
const MAX_PATHS: u8 = 127;

pub fn search(query: &mut Query) -> Result<(), Status> {
    let asked: MultiPathRecord = query.request.attribute();
    if !query.request.rmpp().active() {
        return Err(status::INVALID_REQUEST);
    } else if !query.gives(MultiPathRecord::SOURCE_COUNT | MultiPathRecord::DESTINATION_COUNT) {
        return Err(status::INSUFFICIENT_COMPONENTS);
    }
    let wanted = query.given(MultiPathRecord::PATH_COUNT, asked.path_count()).unwrap_or(MAX_PATHS).into();
    let (source_count, destination_count) = (usize::from(asked.source_count()), usize::from(asked.destination_count()));
    if source_count == 0 || destination_count == 0 || source_count + destination_count > MultiPathRecord::MAX_GIDS {
        return Err(status::INVALID_REQUEST);
    }

    // From here on it is a query for paths.
    let (template, components) = asked.as_path(query.request.components());
    query.request = query.request.with_data(template.as_bytes()).with_components(components);
    let constraints = paths::constraints(query)?;
    let mut ends = Vec::new();
    for gid in asked.gids().take(source_count + destination_count) {
        query.find_gid(gid)?;
        ends.push(paths::ends(query, Some(gid), None)?.pop());
    }
    let (sources, destinations) = ends.split_at(source_count);

    let mut by_pair = Vec::new();
    for (source, destination) in pairs(sources, destinations) {
        by_pair.push(paths::between(query, &constraints, source, destination, wanted)?);
    }
    // The pairs take turns, so that the paths have as few ends in common as can be.
    let in_turn = (0..wanted).flat_map(|turn| by_pair.iter().filter_map(move |paths| paths.get(turn)));
    in_turn.take(wanted).try_for_each(|path: &PathRecord| query.add(path))
}

/// Each source with each destination, if the requester sees both. The first pairs use each port once.
fn pairs<'a>(
    sources: &'a [Option<End<'a>>],
    destinations: &'a [Option<End<'a>>],
) -> impl Iterator<Item = (&'a End<'a>, &'a End<'a>)> {
    (0..destinations.len()).flat_map(move |shift| {
        let shifted = destinations.iter().cycle().skip(shift);
        sources.iter().zip(shifted).filter_map(|(source, destination)| source.as_ref().zip(destination.as_ref()))
    })
}

//! The output of `iblinkinfo`, with a heading for each node, and that of `iblinkinfo -l`, with none:
//!
//! ```text
//! CA: ash qib0:
//!     0x00aa000000000110 21 1[  ] ==( 4X 10.0 Gbps Active/ LinkUp)==> 11 1[  ] "edge" ( )
//! Switch: 0x00aa000000000010 edge:
//!     11 2[  ] ==( Down/ Polling)==> [  ] "" ( )
//! 0x00aa000000000110 "ash" 21 1[  ] ==( 4X 10.0 Gbps Active/ LinkUp)==> 0x00aa000000000010 11 1[  ] "edge" ( )
//! ```

mod line;

use std::collections::HashMap;

use qibemu_mad::Guid;

use self::line::{Heading, Peer};
use super::{End, Format, Row, Survey};
use crate::read::cursor::Cursor;
use crate::{Error, Kind};

pub(super) const FORMAT: Format = Format { name: "`iblinkinfo`", resembles, read };

fn resembles(line: &str) -> bool {
    line.contains("==(") || line.contains(")==>") || Heading::new(Cursor(line)).is_some()
}

fn read<'a>(text: &'a str, survey: &mut Survey<'a>) -> Result<(), Error> {
    let mut heading = None;
    survey.each_line(text, |survey, line, text| {
        let Some((near, rate, peer)) = line::port(Cursor(text), heading.as_mut()) else {
            return Heading::new(Cursor(text)).map(|next| heading = Some(next));
        };
        let far = match peer {
            Peer::Found(far) => Some(far),
            Peer::None => None,
            Peer::Silent => {
                survey.warn(line, "a port whose far end did not answer gets no cable");
                None
            }
        };
        survey.rows.push(Row { line, near, far, rate, is_mirrored: true });
        Some(())
    })?;
    identify_far_ends(survey)?;
    find_switches(&mut survey.rows);
    survey.infer_node_guids();
    Ok(())
}

/// Without `-l`, a far end has no GUID. Its own line has, and that is the one which shows the cable the other way round.
fn identify_far_ends<'a>(survey: &mut Survey<'a>) -> Result<(), Error> {
    let key = |ends: [End<'a>; 2]| ends.map(|end| (end.lid, end.number, end.description.trim()));
    let mut rows = HashMap::new();
    for (index, row) in survey.rows.iter().enumerate() {
        let Some(far @ End { port_guid: None, .. }) = row.far else { continue };
        let earlier = &survey.rows[*rows.entry(key([row.near, far])).or_insert(index)];
        if earlier.near.port_guid != row.near.port_guid {
            return Err(survey.place(row.line).error(format!(
                "this cable has the same LIDs, ports and descriptions as that of line {}; run `iblinkinfo -l`, which \
                 gives each end's GUID",
                earlier.line
            )));
        }
    }
    for index in 0..survey.rows.len() {
        let Row { near, far: Some(far @ End { port_guid: None, .. }), .. } = survey.rows[index] else { continue };
        if let Some(&mirror) = rows.get(&key([far, near])) {
            survey.rows[index].far = Some(End { description: far.description, ..survey.rows[mirror].near });
        }
    }
    Ok(())
}

/// Only a heading gives a node's kind. But only a switch has the same GUID, or the same LID, on several ports.
fn find_switches(rows: &mut [Row]) {
    #[derive(PartialEq, Eq, Hash)]
    enum Address {
        Guid(Guid),
        Lid(u16),
    }
    let addresses = |end: &End| [end.port_guid.map(Address::Guid), (end.lid != 0).then_some(Address::Lid(end.lid))];
    // The one port that has an address, or `None` if several have.
    let mut only_port = HashMap::new();
    for end in rows.iter().flat_map(Row::ends) {
        for address in addresses(end).into_iter().flatten() {
            only_port.entry(address).or_insert(Some(end.number)).take_if(|number| *number != end.number);
        }
    }
    for end in rows.iter_mut().flat_map(Row::ends_mut).filter(|end| end.node_guid.is_none()) {
        if addresses(end).into_iter().flatten().next().is_some_and(|address| only_port[&address].is_none()) {
            end.kind = Kind::Switch;
        }
    }
}

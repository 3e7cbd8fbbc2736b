//! OpenSM's `opensm-subnet.lst`, and ibdiagnet's `.lst`. A line is `{ END } { END } PHY=4x LOG=ACT SPD=10`, and an end is:
//!
//! ```text
//! CA Ports:01 SystemGUID:10 NodeGUID:10 PortGUID:11 VenID:0002C9 DevID:1003 Rev:00000001 {ash} LID:0015 PN:01
//! ```

use qibemu_mad::Guid;

use super::{End, Format, NodeInfo, Row, Survey, ports};
use crate::Error;
use crate::read::cursor::Cursor;
use crate::read::shown_rate::ShownRate;

pub(super) const FORMAT: Format = Format { name: "a .lst file", resembles, read };

fn resembles(line: &str) -> bool {
    let mut cursor = Cursor(line);
    let starts_as_end = cursor.eat('{') && ports::kind(&mut cursor).is_some();
    starts_as_end || line.contains(" NodeGUID:") && line.contains('{') || line.trim_start().starts_with("SPD=")
}

fn read<'a>(text: &'a str, survey: &mut Survey<'a>) -> Result<(), Error> {
    // The first versions knew only SDR, and gave no speed.
    let unstated_speed = if text.contains("SPD=") { "" } else { "SDR" };
    survey.each_line(text, |survey, line, text| {
        let (mut row, is_down) = row(line, Cursor(text), unstated_speed)?;
        if !unstated_speed.is_empty() {
            survey.warn(line, "no line shows a speed, so each cable is SDR; are the lines cut short?");
        }
        if is_down {
            survey.warn(line, "links that were down get no cable");
            let near = row.far.take()?;
            survey.rows.push(Row { near, ..row });
        }
        survey.rows.push(row);
        Some(())
    })
}

/// A line's row, and whether its link is down.
fn row<'a>(line: usize, mut cursor: Cursor<'a>, unstated_speed: &'a str) -> Option<(Row<'a>, bool)> {
    let ((near, near_digits), (far, far_digits)) = (end(&mut cursor)?, end(&mut cursor)?);
    // ibdiagnet shows nothing for a width that it cannot name.
    let width = if cursor.expect("PHY=")?.0.starts_with(' ') { "?" } else { cursor.field() };
    let is_down = match cursor.expect("LOG=")?.word().as_str() {
        "act" | "arm" | "ini" => false,
        "dwn" => true,
        _ => return None,
    };
    let rate = ShownRate::new(width, cursor.expect("SPD=").map_or(unstated_speed, Cursor::field))?;
    // Only OpenSM lists each cable from both ends, and only it pads the two vendors differently.
    let is_mirrored = (near_digits, far_digits) == (6, 8);
    cursor.at_end().then_some((Row { line, near, far: Some(far), rate, is_mirrored }, is_down))
}

/// An end, and the number of digits in its vendor.
fn end<'a>(cursor: &mut Cursor<'a>) -> Option<(End<'a>, usize)> {
    let kind = ports::kind(cursor.expect("{")?)?;
    cursor.expect("-SM");
    let port_count = cursor.expect("Ports:")?.hex()?;
    let mut guid = |key| cursor.expect(key)?.hex().map(Guid);
    let (system_guid, node_guid, port_guid) = (guid("SystemGUID:")?, guid("NodeGUID:")?, guid("PortGUID:")?);
    let vendor = cursor.expect("VenID:")?.field();
    let vendor_id = qibemu_mad::parse_hex(vendor).filter(|vendor: &u32| vendor >> 24 == 0)?;
    // OpenSM shows the far end's device in the upper half of 32 bits.
    let device: u32 = cursor.expect("DevID:")?.hex()?;
    let device_id = u16::try_from(if device.trailing_zeros() >= 16 { device >> 16 } else { device }).ok()?;
    cursor.expect("Rev:")?.hex::<u32>()?;
    let description = cursor.expect("{")?.until_first('}', |after| after.expect("LID:").is_some())?;
    let (lid, number) = (cursor.hex()?, cursor.expect("PN:")?.hex()?);
    cursor.expect("}")?;
    let info = Some(NodeInfo { port_count, system_guid, vendor_id, device_id });
    let (node_guid, port_guid) = (Some(node_guid), Some(port_guid));
    Some((End { kind, node_guid, port_guid, lid, number, description, info }, vendor.len()))
}

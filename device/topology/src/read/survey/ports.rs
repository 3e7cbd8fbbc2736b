//! The output of `ibnetdiscover -p`:
//!
//! ```text
//! SW 11 2 0x00aa000000000010 4x SDR 'edge'
//! SW 11 1 0x00aa000000000010 4x QDR - CA 21 1 0x00aa000000000110 ( 'edge' - 'ash qib0' )
//! ```

use super::{End, Format, Row, Survey};
use crate::read::cursor::Cursor;
use crate::read::shown_rate::ShownRate;
use crate::{Error, Kind};

pub(super) const FORMAT: Format = Format { name: "`ibnetdiscover -p`", resembles, read };

fn resembles(line: &str) -> bool {
    let mut cursor = Cursor(line);
    let starts_as_port = kind(&mut cursor).is_some() && cursor.number().is_some() && cursor.number().is_some();
    starts_as_port || line.contains("' - '")
}

fn read<'a>(text: &'a str, survey: &mut Survey<'a>) -> Result<(), Error> {
    survey.each_line(text, |survey, line, text| row(line, Cursor(text)).map(|row| survey.rows.push(row)))?;
    survey.infer_node_guids();
    Ok(())
}

fn row(line: usize, mut cursor: Cursor) -> Option<Row> {
    // A second line that has been joined to it would pass for part of a description.
    if cursor.0.split(['\'', ')']).skip(1).any(|rest| end(&mut Cursor(rest)).is_some()) {
        return None;
    }
    let mut near = end(&mut cursor)?;
    let rate = ShownRate::new(cursor.field(), cursor.field())?;
    if !cursor.eat('-') {
        cursor.expect("'")?;
        near.description = cursor.until_last('\'', |after| after.at_end())?;
        return Some(Row { line, near, far: None, rate, is_mirrored: false });
    }
    let mut far = end(&mut cursor)?;
    cursor.expect("(")?.expect("'")?;
    let both = cursor.until_last('\'', |after| after.eat(')') && after.at_end())?;
    // Descriptions are not escaped. With a second divider, there is no telling where the first of them ends.
    (near.description, far.description) = both.split_once("' - '").filter(|(_, far)| !far.contains("' - '"))?;
    Some(Row { line, near, far: Some(far), rate, is_mirrored: true })
}

fn end<'a>(cursor: &mut Cursor) -> Option<End<'a>> {
    let (kind, lid, number, port_guid) = (kind(cursor)?, cursor.fitting()?, cursor.fitting()?, Some(cursor.guid()?));
    Some(End { kind, node_guid: None, port_guid, lid, number, description: "", info: None })
}

/// `SW`, `CA` or `RT`.
pub(super) fn kind(cursor: &mut Cursor) -> Option<Kind> {
    match cursor.word().as_str() {
        "sw" => Some(Kind::Switch),
        "ca" => Some(Kind::Adapter),
        "rt" => Some(Kind::Router),
        _ => None,
    }
}

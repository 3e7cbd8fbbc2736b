//! How a net file names nodes and ports.

use qibemu_mad::Guid;

use crate::read::cursor::Cursor;

/// `"ID"[PORT]`.
pub(super) struct End {
    /// With its module, as [`qualify`] gives it.
    pub id: String,
    pub number: Option<u64>,
}

impl<'a> Cursor<'a> {
    pub fn id(&mut self) -> Result<&'a str, String> {
        let quoted = self.eat('"').then(|| self.0.split_once('"')).flatten();
        let id;
        (id, self.0) = quoted.ok_or("expected a name in straight double quotes")?;
        if id.len() > 255 { Err("a name may have at most 255 bytes".to_owned()) } else { Ok(id) }
    }

    /// `[PORT]`. It takes nothing if that is not next.
    pub fn port(&mut self) -> Option<u64> {
        let mut ahead = self.clone();
        let number = ahead.eat('[').then(|| ahead.number()).flatten().filter(|_| ahead.eat(']'))?;
        *self = ahead;
        Some(number)
    }

    pub(super) fn end(&mut self, module: &str) -> Result<End, String> {
        Ok(End { id: qualify(module, self.id()?), number: self.port() })
    }

    /// What may follow a port number: `[ext N]`, its label on a chassis, and `(GUID)`. A GUID of 0 is unknown.
    pub fn port_details(&mut self) -> Result<Option<Guid>, String> {
        let mut ahead = self.clone();
        if ahead.eat('[') && ahead.word() == "ext" && ahead.number().is_some() && ahead.eat(']') {
            *self = ahead;
        }
        if !self.eat('(') {
            return Ok(None);
        }
        let digits;
        (digits, self.0) = self.0.split_once(')').ok_or("expected `)` after the port's GUID")?;
        digits.parse().map(|guid: Guid| (guid.0 != 0).then_some(guid)).map_err(|error| error.to_string())
    }
}

/// An ID as seen from outside its module: `MODULE#NODE`, or `MODULE@ALIAS`.
pub(super) fn qualify(module: &str, id: &str) -> String {
    match module {
        _ if id.starts_with('@') => format!("{module}{id}"),
        _ if module.is_empty() || id.contains(['#', '@']) => id.to_owned(),
        _ => format!("{module}#{id}"),
    }
}

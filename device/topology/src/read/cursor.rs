//! The words, numbers and signs that a line is made of.

use qibemu_mad::{Guid, parse_hex, parse_number};

/// The rest of a line. Each method skips white space first, but those that read up to a sign.
#[derive(Clone)]
pub(super) struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// Whether at most a comment is left.
    pub fn at_end(&mut self) -> bool {
        self.0 = self.0.trim_start();
        self.0.is_empty() || self.0.starts_with('#')
    }

    pub fn eat(&mut self, character: char) -> bool {
        self.0.trim_start().strip_prefix(character).map(|rest| self.0 = rest).is_some()
    }

    /// Takes `text`, in any letter case, if that is next.
    pub fn expect(&mut self, text: &str) -> Option<&mut Self> {
        let (_, rest) =
            self.0.trim_start().split_at_checked(text.len()).filter(|(own, _)| own.eq_ignore_ascii_case(text))?;
        self.0 = rest;
        Some(self)
    }

    fn take_while(&mut self, wanted: impl Fn(&char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let taken;
        (taken, self.0) = text.split_at(text.find(|character| !wanted(&character)).unwrap_or(text.len()));
        taken
    }

    /// Letters, in lower case.
    pub fn word(&mut self) -> String {
        self.take_while(char::is_ascii_alphabetic).to_ascii_lowercase()
    }

    /// All up to the next white space or comment.
    pub fn field(&mut self) -> &'a str {
        self.take_while(|&character| !character.is_whitespace() && character != '#')
    }

    pub fn number(&mut self) -> Option<u64> {
        self.fitting()
    }

    /// A number that fits its type.
    pub fn fitting<T: TryFrom<u128>>(&mut self) -> Option<T> {
        parse_number(self.take_while(char::is_ascii_alphanumeric))
    }

    pub fn hex<T: TryFrom<u128>>(&mut self) -> Option<T> {
        parse_hex(self.take_while(char::is_ascii_alphanumeric))
    }

    /// A GUID after `0x`. It takes nothing if that is not next.
    pub fn guid(&mut self) -> Option<Guid> {
        let mut ahead = self.clone();
        let guid = Guid(ahead.expect("0x")?.hex()?);
        *self = ahead;
        Some(guid)
    }

    /// The text up to the first `sign` whose sequel `follows` takes. The tools escape nothing in a description, so
    /// only its sequel tells where it ends.
    pub fn until_first(&mut self, sign: char, follows: impl Fn(&mut Self) -> bool) -> Option<&'a str> {
        self.until(self.0.match_indices(sign), follows)
    }

    pub fn until_last(&mut self, sign: char, follows: impl Fn(&mut Self) -> bool) -> Option<&'a str> {
        self.until(self.0.rmatch_indices(sign), follows)
    }

    fn until(
        &mut self,
        mut signs: impl Iterator<Item = (usize, &'a str)>,
        follows: impl Fn(&mut Self) -> bool,
    ) -> Option<&'a str> {
        let text = self.0;
        signs.find_map(|(at, sign)| {
            let mut after = Self(&text[at + sign.len()..]);
            follows(&mut after).then(|| *self = after).map(|()| &text[..at])
        })
    }
}

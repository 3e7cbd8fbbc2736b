//! The comments in which `ibnetdiscover` gives descriptions, LIDs and rates.

use super::cursor::Cursor;
use crate::rate::Limit;

/// What `ibnetdiscover` puts after the `#`: `[lid N lmc N] "DESCRIPTION" [... port 0] [lid N] [lmc N] [4xQDR]`.
/// A person's remark yields nothing but `bare`, even if it mentions a LID.
#[derive(Default)]
pub(super) struct Comment<'a> {
    /// The addresses before the description, or those of a comment that has none.
    pub before: &'a str,
    pub description: Option<&'a str>,
    /// The addresses after it.
    pub after: &'a str,
    /// Text outside quotes, which is how early versions gave a description.
    pub bare: &'a str,
}

/// Whether words begin as addresses do.
fn is_addresses(words: &str) -> bool {
    let mut cursor = Cursor(words);
    let mut word = cursor.word();
    if word == "base" || word == "enhanced" {
        word = cursor.word();
    }
    matches!(word.as_str(), "lid" | "lmc" | "port") && cursor.number().is_some()
}

/// The text up to a further comment.
fn words(text: &str) -> &str {
    text.split('#').next().unwrap_or_default().trim()
}

impl<'a> Comment<'a> {
    pub fn new(text: &'a str) -> Self {
        let opens =
            |(before, _): &(&str, _)| !before.contains('#') && (before.trim().is_empty() || is_addresses(before));
        let Some((before, rest)) = text.split_once('"').filter(opens) else { return Self::unquoted(words(text)) };
        // Descriptions are not escaped, so the closing quote is known by what follows it.
        let closes = |&end: &usize| Cursor(&rest[end + 1..]).at_end() || is_addresses(&rest[end + 1..]);
        let Some(end) = rest.match_indices('"').map(|(end, _)| end).find(closes).or_else(|| rest.rfind('"')) else {
            return Self::default();
        };
        let after = Some(words(&rest[end + 1..])).filter(|after| is_addresses(after)).unwrap_or_default();
        Self { before: before.trim(), description: Some(&rest[..end]), after, bare: "" }
    }

    fn unquoted(text: &'a str) -> Self {
        let of_switch =
            ["enhanced port 0 lid ", "base port 0 lid ", "port 0 lid "].iter().find_map(|start| text.find(start));
        let (bare, before) = text.split_at(if is_addresses(text) { 0 } else { of_switch.unwrap_or(text.len()) });
        Self { before, bare: bare.trim(), ..Self::default() }
    }

    /// The width and speed in `lid 7 4xQDR`. One that the tool could not name, as in `4x???` or `??SDR`, is `None`.
    pub fn rate(&self) -> Option<[Option<Limit>; 2]> {
        let mut words = Cursor(if self.description.is_some() { self.after } else { self.before });
        while matches!(words.word().as_str(), "lid" | "lmc") {
            words.number();
            let rate = words.0.split_whitespace().next()?;
            if let Some((width, speed)) =
                rate.split_once("??").filter(|(width, _)| width.is_empty()).or(rate.split_once(['x', 'X']))
            {
                return Some([Limit::width(width), Limit::speed(speed)]);
            }
        }
        None
    }
}

/// The number that follows the first `key` among `words`.
pub(super) fn number_after(words: &str, key: &str) -> Option<u64> {
    Cursor(words.split_whitespace().skip_while(|word| !word.eq_ignore_ascii_case(key)).nth(1)?).number()
}

//! The comments in which `ibnetdiscover` gives descriptions, LIDs and rates.

use crate::read::cursor::Cursor;
use crate::read::shown_rate::ShownRate;

/// What `ibnetdiscover` puts after the `#`: `[lid N lmc N] "DESCRIPTION" [... port 0] [lid N] [lmc N] [4xQDR]`.
/// A person's remark yields nothing but `bare`, even if it mentions a LID.
#[derive(Default)]
pub(super) struct Comment<'a> {
    /// Those before the description, or those of a comment that has none.
    pub before: Facts,
    pub description: Option<&'a str>,
    pub after: Facts,
    /// Text outside quotes, which is how early versions gave a description.
    pub bare: &'a str,
    /// All that follows the opening quote.
    pub quoted: Option<&'a str>,
}

/// The words on one side of a description.
#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    pub is_enhanced: bool,
    pub lid: Option<u64>,
    pub lmc: Option<u64>,
    pub rate: Option<ShownRate>,
    /// Whether it has a word that the tool does not print.
    has_stray_words: bool,
    /// Whether it stops amid what the tool prints.
    breaks_off: bool,
}

/// Whether words begin as the tool's do.
fn are_facts(words: &str) -> bool {
    let mut cursor = Cursor(words);
    let mut word = cursor.word();
    if word == "base" || word == "enhanced" {
        word = cursor.word();
    }
    matches!(word.as_str(), "lid" | "lmc" | "port") && cursor.number().is_some()
}

impl Facts {
    /// Reads up to a further comment. In words that do not begin as the tool's, it finds no fact.
    pub fn new(text: &str) -> Self {
        let (mut facts, mut cursor) = (Self::default(), Cursor(text));
        while !cursor.at_end() {
            if facts.take_word(&mut cursor).is_none() {
                facts.has_stray_words = true;
            }
        }
        if facts.has_any() && !are_facts(text) { Self { has_stray_words: true, ..Self::default() } } else { facts }
    }

    /// `None` if the next word is not the tool's.
    fn take_word(&mut self, cursor: &mut Cursor) -> Option<()> {
        let word = cursor.field().to_ascii_lowercase();
        let is_option = |key| word.strip_prefix(key).is_some_and(|value| Cursor(value).number().is_some());
        match word.as_str() {
            "base" | "enhanced" | "port" | "lid" | "lmc" if cursor.at_end() => {
                self.breaks_off = self.is_plain() && !self.are_whole();
                return None;
            }
            "base" | "enhanced" => self.is_enhanced = word == "enhanced" && cursor.clone().word() == "port",
            "port" | "slot" => return cursor.number().map(drop),
            "lid" if self.lid.is_none() => self.lid = Some(cursor.number()?),
            "lmc" if self.lmc.is_none() => self.lmc = Some(cursor.number()?),
            _ if word == "(scp)" || ["s=", "w=", "v="].into_iter().any(is_option) => {}
            _ if self.rate.is_none() => self.rate = Some(ShownRate::joined(&word)?),
            _ => return None,
        }
        Some(())
    }

    pub fn has_any(&self) -> bool {
        self.lid.is_some() || self.lmc.is_some() || self.rate.is_some()
    }

    pub fn is_plain(&self) -> bool {
        !self.has_stray_words
    }

    /// Whether these are all that the tool prints after the description of a switch or of a peer.
    pub fn are_whole(&self) -> bool {
        self.is_plain() && self.lid.is_some() && (self.lmc.is_some() || self.rate.is_some())
    }
}

impl<'a> Comment<'a> {
    pub fn new(text: &'a str) -> Self {
        let opens = |(before, _): &(&str, _)| !before.contains('#') && (before.trim().is_empty() || are_facts(before));
        let Some((before, quoted)) = text.split_once('"').filter(opens) else {
            return Self::unquoted(text.split('#').next().unwrap_or_default().trim());
        };
        let (description, after) = split_description(quoted).unzip();
        Self {
            before: Facts::new(before),
            description,
            after: after.unwrap_or_default(),
            bare: "",
            quoted: Some(quoted),
        }
    }

    fn unquoted(text: &'a str) -> Self {
        let of_switch =
            ["enhanced port 0 lid ", "base port 0 lid ", "port 0 lid "].iter().find_map(|start| text.find(start));
        let (bare, before) = text.split_at(if are_facts(text) { 0 } else { of_switch.unwrap_or(text.len()) });
        Self { before: Facts::new(before), bare: bare.trim(), ..Self::default() }
    }

    /// The facts at its end.
    pub fn last(&self) -> Facts {
        if self.description.is_some() { self.after } else { self.before }
    }

    /// Whether it stops amid a description, or where a number must follow.
    pub fn breaks_off(&self) -> bool {
        self.last().breaks_off || (self.quoted.is_some() && self.description.is_none())
    }
}

/// Descriptions are not escaped, and a person's remark may follow the tool's words. So the closing quote is the first of
/// those with the likeliest sequel.
fn split_description(quoted: &str) -> Option<(&str, Facts)> {
    let count = quoted.matches('"').count();
    let candidates = quoted.match_indices('"').zip((0..count).rev()).map(|((end, _), later_quotes)| {
        let sequel = quoted[end + 1..].split('"').next().unwrap_or_default();
        let (mut facts, ends_words) = (Facts::new(sequel), later_quotes == 0 || sequel.contains('#'));
        facts.has_stray_words |= !ends_words;
        let is_paired = facts.is_plain() && later_quotes % 2 == 0;
        let likelihood = [facts.are_whole(), facts.lid.is_some(), is_paired, ends_words];
        (likelihood, &quoted[..end], facts)
    });
    candidates.min_by_key(|(likelihood, ..)| std::cmp::Reverse(*likelihood)).map(|(_, text, facts)| (text, facts))
}

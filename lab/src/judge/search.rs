//! Looks for a pattern in text of any length, in bounded memory.

use std::collections::HashMap;

use regex::Regex;

/// A match of up to so many bytes is found wherever it lies.
const WINDOW: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Search {
    /// By source, what has not been searched to its end.
    windows: HashMap<String, Vec<u8>>,
    found: Option<String>,
}

impl Search {
    pub fn add(&mut self, pattern: &Regex, source: &str, bytes: &[u8]) {
        if self.found.is_some() {
            return;
        }
        let window = self.windows.entry(source.into()).or_default();
        window.extend(bytes);
        if window.len() > 4 * WINDOW {
            // Cuts fall between lines, so that `^` and `$` match only where they would in the whole.
            let line_before = |end: usize| {
                let start = end - WINDOW;
                window[start..end].iter().rposition(|&byte| byte == b'\n').map_or(end, |newline| start + newline + 1)
            };
            let end = line_before(window.len());
            let kept = line_before(end - WINDOW);
            self.found = find(pattern, window[..end].strip_suffix(b"\n").unwrap_or(&window[..end]));
            window.drain(..kept);
        }
    }

    /// The start of a match, if there was one.
    pub fn finish(self, pattern: &Regex) -> Option<String> {
        self.found.or_else(|| self.windows.values().find_map(|window| find(pattern, window)))
    }
}

fn find(pattern: &Regex, bytes: &[u8]) -> Option<String> {
    pattern.find(&String::from_utf8_lossy(bytes)).map(|found| found.as_str().chars().take(200).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_found_across_any_cut_and_none_is_made_by_one() {
        let filler = "needles\n".repeat(WINDOW / 16);
        for place in 0..12 {
            let text = [filler.repeat(place), "a\nb\n".into(), filler.repeat(12 - place)].concat();
            let found = ["(?m)^a\nb$", "(?m)^e|e$|^$\n"].map(|pattern| {
                let (pattern, mut search) = (Regex::new(pattern).unwrap(), Search::default());
                text.as_bytes().chunks(99_991).for_each(|chunk| search.add(&pattern, "output", chunk));
                assert!(search.windows["output"].len() <= 4 * WINDOW);
                search.finish(&pattern)
            });
            assert_eq!(found, [Some("a\nb".into()), None]);
        }
    }
}

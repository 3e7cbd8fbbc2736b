//! The comment at the top of a user's test, which says what the test needs:
//!
//! ```text
//! # qibemu: nodes = 2
//! ```
//!
//! Each key is an option of `qibemu run`, and that option's own parser checks the value.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use strum::IntoEnumIterator;

const MARKER: &str = "qibemu";
const MAX_SETTINGS: usize = 100;

/// A word, and what follows it with or without a `=` or a `:` between.
static PAIR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^([\w-]*)\s*([=:]?)\s*(.*)$").unwrap());
static REMARK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(^|\s)#(\s.*|$)").unwrap());

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Key {
    Nodes,
    Cpus,
    Memory,
    Disk,
    Package,
    Psm,
    Driver,
    Module,
    Param,
    Append,
    Iommu,
    NoDriver,
    NoWait,
    Board,
    Topology,
    Adapter,
    Sm,
    Scenario,
    Seed,
    Timeout,
    AllowWarning,
    Lenient,
    Unload,
}

impl Key {
    /// A key that can be repeated may be in the plural.
    fn find(word: &str) -> Option<Self> {
        let word = word.to_ascii_lowercase().replace('_', "-");
        Self::iter().find(|key| word == key.to_string() || key.can_repeat() && word == format!("{key}s"))
    }

    fn can_repeat(self) -> bool {
        matches!(
            self,
            Self::Adapter | Self::Disk | Self::Package | Self::Module | Self::Param | Self::Append | Self::AllowWarning
        )
    }

    /// Whether it takes no value.
    pub fn is_switch(self) -> bool {
        matches!(self, Self::Psm | Self::Iommu | Self::NoDriver | Self::NoWait | Self::Lenient | Self::Unload)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// It counts from 1.
    pub line: usize,
    pub key: Key,
    /// Empty for a switch, and only then.
    pub value: String,
}

/// It prints as the lines that it reads from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub settings: Vec<Setting>,
}

#[derive(Debug, thiserror::Error)]
#[error("{line}: {problem}")]
pub struct HeaderError {
    pub line: usize,
    problem: String,
}

impl Header {
    /// Reads the text of a script. A line that was meant as a setting is refused, and never taken for prose.
    pub fn parse(script: &str) -> Result<Self, HeaderError> {
        let (mut header, mut is_top) = (Self::default(), true);
        for (line, text) in (1..).zip(script.lines().map(str::trim)) {
            let refuse = |problem| HeaderError { line, problem };
            let Some(comment) = text.strip_prefix('#') else {
                is_top &= text.is_empty();
                continue;
            };
            let [word, sign, rest] = split(comment.trim_start_matches('#').trim());
            let word = word.to_ascii_lowercase();
            match (word == MARKER && sign == ":", is_top) {
                (true, true) => header.add(line, rest).map_err(refuse)?,
                (true, false) => return Err(refuse("this setting is below the first command; move it up".into())),
                (false, true) if is_near_miss(&word, sign, rest) => {
                    return Err(refuse(format!(
                        "write a setting as `# {MARKER}: KEY = VALUE`, or reword this comment"
                    )));
                }
                (false, _) => {}
            }
        }
        Ok(header)
    }

    pub fn get(&self, key: Key) -> Option<&Setting> {
        self.settings.iter().find(|setting| setting.key == key)
    }

    fn add(&mut self, line: usize, text: &str) -> Result<(), String> {
        let [word, _, value] = split(text);
        let key = Key::find(word).ok_or_else(|| {
            let keys = Vec::from_iter(Key::iter().map(|key| key.to_string()));
            format!("there is no key {:?}; the keys are {}", format!("{word:.40}"), keys.join(", "))
        })?;
        let value = bare(value);
        if key.is_switch() != value.is_empty() {
            return Err(format!("{key} {}", if key.is_switch() { "takes no value" } else { "needs a value" }));
        } else if let Some(first) = self.get(key).filter(|_| !key.can_repeat()) {
            return Err(format!("line {} has set {key} already", first.line));
        } else if self.settings.len() == MAX_SETTINGS {
            return Err(format!("a test may have at most {MAX_SETTINGS} settings"));
        }
        self.settings.push(Setting { line, key, value: value.into() });
        Ok(())
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.iter().try_for_each(|Setting { key, value, .. }| match bare(value) {
            _ if key.is_switch() => writeln!(f, "# {MARKER}: {key}"),
            read if read == value => writeln!(f, "# {MARKER}: {key} = {value}"),
            _ => writeln!(f, "# {MARKER}: {key} = \"{value}\""),
        })
    }
}

fn split(text: &str) -> [&str; 3] {
    PAIR.captures(text).expect("it matches any line").extract().1
}

/// A value, less a remark after it and quotes round it.
fn bare(value: &str) -> &str {
    let value = REMARK.find(value).map_or(value, |remark| &value[..remark.start()]).trim();
    let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    unquoted.unwrap_or(value).trim()
}

/// Whether a comment is a setting whose marker is missing, misspelt or short of its colon.
fn is_near_miss(word: &str, sign: &str, rest: &str) -> bool {
    let is_setting = |[word, sign, value]: [&str; 3]| {
        Key::find(word).is_some() && !sign.is_empty() && bare(value).replace(", ", ",").split_whitespace().count() == 1
    };
    let is_like_marker = word.len() <= MARKER.len() + 1 && strsim::damerau_levenshtein(word, MARKER) <= 1;
    is_setting([word, sign, rest]) || is_like_marker && (sign == ":" || is_setting(split(rest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_way_of_typing_a_setting_reads_the_same() {
        let clean = "# qibemu: nodes = 2\n# qibemu: allow-warning = ib0: a #1 = b\n# qibemu: iommu\n";
        let typed = "#!/bin/sh\r\n# SPDX-License-Identifier: MIT\r\n# Timeout: none of the steps may have one.\r\n\r\n\
            #QIBEMU:\tNodes:2  # Both ends\r\n  ## qibemu : allow_warnings='ib0: a #1 = b' \r\n# qibemu: iommu\r\n\
            # qibemu runs it.\r\ntrue\r\n# nodes: 3\r\n";
        assert_eq!([clean, typed].map(|text| Header::parse(text).unwrap().to_string()), [clean; 2]);
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        let cases = [
            ("# qibemu: ndoes = 2", "2: there is no key \"ndoes\"; the keys are nodes, cpus, memory,"),
            ("# qibemu: allow-warning = ''", "2: allow-warning needs a value"),
            ("# qibemu: iommu = no", "2: iommu takes no value"),
            ("# qibemu: nodes = 2\n# qibemu: nodes = 3", "3: line 2 has set nodes already"),
            ("set -e\n# qibemu: nodes = 2", "3: this setting is below the first command"),
            ("# nodes: 2", "2: write a setting as"),
            ("# packages = fio, nvme-cli", "2: write a setting as"),
            ("# qibmeu: nodes = 2", "2: write a setting as"),
            ("# qibemu nodes=2", "2: write a setting as"),
            (&"# qibemu: disk = 1G\n".repeat(101), "102: a test may have at most 100"),
        ];
        for (text, wanted) in cases {
            let error = Header::parse(&format!("#!/bin/sh\n{text}\n")).unwrap_err().to_string();
            assert!(error.starts_with(wanted), "{error}");
        }
    }
}

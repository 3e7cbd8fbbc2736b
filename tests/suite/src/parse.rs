//! Reads what the diagnostics print.

use std::collections::BTreeMap;

use regex::Regex;

use crate::Outcome;

/// The groups of each match of `pattern`, in which `^` and `$` stand at the ends of lines.
pub(crate) fn rows<'text, const N: usize>(text: &'text str, pattern: &str) -> Vec<[&'text str; N]> {
    let pattern = Regex::new(&format!("(?m){pattern}")).expect("tests write valid patterns");
    pattern.captures_iter(text).map(|found| found.extract().1).collect()
}

/// A number in decimal, or in hexadecimal after `0x`.
#[track_caller]
pub(crate) fn number(text: &str) -> u64 {
    qibemu_mad::parse_number(text).unwrap_or_else(|| panic!("{text:?} is no number"))
}

/// The value in a diagnostic's line such as `Lid:......7`.
pub fn field<'text>(output: &'text str, name: &str) -> Outcome<&'text str> {
    let rest = |line: &'text str| line.trim().strip_prefix(name).filter(|rest| rest.starts_with([':', '.']));
    let value = output.lines().find_map(rest).ok_or_else(|| format!("no {name} in:\n{output}"))?;
    Ok(value.trim_start_matches([':', '.', '\t']))
}

/// Counters by name.
pub(crate) type Counts = BTreeMap<String, u64>;

/// What `grep ''` prints of files that hold a number each.
pub(crate) fn counts(text: &str) -> Outcome<Counts> {
    let lines = text.lines().filter_map(|line| line.split_once(':'));
    lines.map(|(name, count)| Ok((name.into(), count.parse()?))).collect()
}

/// Lines of the form `Name:.....value` or `name.....value`.
#[derive(Debug)]
pub(crate) struct Record(BTreeMap<String, String>);

impl Record {
    pub(crate) fn new(text: &str) -> Self {
        let fields = rows(text, r"^\s*([\w ]+):?\.+(.*)$");
        Self(fields.into_iter().map(|[name, value]| (name.into(), value.into())).collect())
    }

    /// The records of a text in which `heading` starts each.
    pub(crate) fn all(text: &str, heading: &str) -> Vec<Self> {
        text.split(heading).skip(1).map(Self::new).collect()
    }

    #[track_caller]
    pub(crate) fn text(&self, name: &str) -> &str {
        self.0.get(name).unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }

    #[track_caller]
    pub(crate) fn number(&self, name: &str) -> u64 {
        number(self.text(name))
    }

    #[track_caller]
    pub(crate) fn assert_has(&self, wanted: &[(&str, &str)]) {
        for (name, value) in wanted {
            assert_eq!(self.text(name), *value, "{name} in {self:#?}");
        }
    }
}

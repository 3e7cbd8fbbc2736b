//! TOML with the line of each key, for errors. In a key, letter case and punctuation do not count.

use std::fmt;

use qibemu_faults::Error;
use qibemu_trace::names::letters;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(super) struct Document<'a> {
    file: &'a str,
    text: &'a str,
    line_ends: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct Table<'a> {
    document: &'a Document<'a>,
    pub line: usize,
    /// Those that have not been taken, in the order of the file.
    pub entries: Vec<Entry<'a>>,
}

#[derive(Clone)]
pub(super) struct Entry<'a> {
    document: &'a Document<'a>,
    line: usize,
    pub key: String,
    pub value: DeValue<'a>,
}

/// A key in lower case, its value and its line.
#[derive(Debug)]
pub(super) struct Place {
    pub key: String,
    pub value: String,
    pub line: usize,
}

/// An error at a line. The cause may quote the file, so it loses its control characters and is cut short.
pub(super) fn error(file: &str, line: usize, cause: impl fmt::Display) -> Error {
    const LONGEST: usize = 2000;
    let text = format!("{file}:{line}: {cause}").replace(|it| !qibemu_mad::is_plain(it), " ");
    Error(text[..text.floor_char_boundary(LONGEST)].to_owned())
}

pub(super) fn shortened(text: &str) -> String {
    text.chars().take(120).collect()
}

impl<'a> Document<'a> {
    pub fn new(file: &'a str, text: &'a str) -> Self {
        Self { file, text, line_ends: text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    fn line_at(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    pub fn root(&'a self) -> Result<Table<'a>, Error> {
        let root = DeTable::parse(self.text).map_err(|cause| {
            // Quoting the line shows what an editor hides, such as a no-break space.
            let line = self.line_at(cause.span().unwrap_or_default().start);
            let text = shortened(self.text.lines().nth(line - 1).unwrap_or_default());
            error(self.file, line, format!("{text:?} is not TOML: {}", cause.message()))
        })?;
        Ok(self.table(1, root.into_inner()))
    }

    fn table(&'a self, line: usize, table: DeTable<'a>) -> Table<'a> {
        let mut pairs: Vec<_> = table.into_iter().collect();
        pairs.sort_by_key(|(key, _)| key.span().start);
        let entries = pairs.into_iter().map(|(key, value)| Entry {
            document: self,
            line: self.line_at(key.span().start),
            key: key.into_inner().into(),
            value: value.into_inner(),
        });
        Table { document: self, line, entries: entries.collect() }
    }
}

impl<'a> Table<'a> {
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        error(self.document.file, self.line, cause)
    }

    pub fn take(&mut self, key: &str) -> Result<Option<Entry<'a>>, Error> {
        self.take_either([key, key])
    }

    /// Takes the entry that has either key.
    pub fn take_either(&mut self, keys: [&str; 2]) -> Result<Option<Entry<'a>>, Error> {
        let mut found = self.entries.extract_if(.., |entry| keys.iter().any(|key| entry.is(key)));
        match (found.next(), found.next()) {
            (Some(first), Some(second)) => Err(second.error(format!("line {} gives {} too", first.line, first.key))),
            (first, _) => Ok(first),
        }
    }

    /// Refuses any key but these.
    pub fn allow(&self, known: &[impl AsRef<str>]) -> Result<(), Error> {
        let known = || known.iter().map(AsRef::as_ref);
        match self.entries.iter().find(|entry| !known().any(|key| entry.is(key))) {
            Some(entry) => Err(entry.error(Error::unknown("key", &entry.key, known().map(Into::into)))),
            None => Ok(()),
        }
    }

    /// The place of each key, those of inner tables included.
    pub fn places(&self) -> Vec<Place> {
        let places = self.entries.iter().flat_map(|entry| match entry.clone().table() {
            Ok(inner) => inner.places(),
            Err(_) => {
                vec![Place { key: entry.key.to_lowercase(), value: entry.text().unwrap_or_default(), line: entry.line }]
            }
        });
        places.collect()
    }
}

impl<'a> Entry<'a> {
    pub fn is(&self, key: &str) -> bool {
        letters(&self.key) == letters(key)
    }

    pub fn error(&self, cause: impl fmt::Display) -> Error {
        error(self.document.file, self.line, cause)
    }

    /// A single value as the command line would give it. A whole number is in decimal.
    pub fn text(&self) -> Result<String, Error> {
        Ok(match &self.value {
            DeValue::String(text) => text.trim().to_owned(),
            DeValue::Integer(it) => {
                u128::from_str_radix(it.as_str(), it.radix()).map_or(it.to_string(), |it| it.to_string())
            }
            DeValue::Float(number) => number.as_str().to_owned(),
            DeValue::Boolean(flag) => flag.to_string(),
            other => {
                return Err(self.error(format!("{} takes text or a number, and no {}", self.key, other.type_str())));
            }
        })
    }

    pub fn parse<T, E: fmt::Display>(&self, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, Error> {
        let text = self.text()?;
        parse(&text)
            .map_err(|cause| self.error(format!("invalid value {:?} for {}: {cause}", shortened(&text), self.key)))
    }

    /// The items of an array, or else itself.
    pub fn items(self) -> Vec<Self> {
        let DeValue::Array(array) = &self.value else { return vec![self] };
        let item = |it: &Spanned<DeValue<'a>>| Self {
            document: self.document,
            line: self.document.line_at(it.span().start),
            key: self.key.clone(),
            value: it.get_ref().clone(),
        };
        array.iter().map(item).collect()
    }

    pub fn table(self) -> Result<Table<'a>, Error> {
        match self.value {
            DeValue::Table(table) => Ok(self.document.table(self.line, table)),
            _ => Err(self.error(format!("{0} takes a table, as in {0} = {{ key = value }}", self.key))),
        }
    }

    pub fn tables(self) -> Result<Vec<Table<'a>>, Error> {
        self.items().into_iter().map(Self::table).collect()
    }
}

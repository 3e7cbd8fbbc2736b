//! The text of a file: reading it within the size limit, its numbers, and places in it for errors.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

use qibemu_mad::is_plain;

use crate::Error;

/// The most bytes in a file and all that it includes.
pub(super) const MAX_BYTES: usize = 64 << 20;

/// The text of a file, with `\n` between lines. Its size is taken from `budget`.
pub(super) fn read_text(path: &Path, budget: &mut usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(*budget as u64 + 1).read_to_end(&mut bytes)?;
    let too_large = || io::Error::other(format!("a topology may have at most {} MiB", MAX_BYTES >> 20));
    *budget = budget.checked_sub(bytes.len()).ok_or_else(too_large)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Text from a web page has no-break spaces.
pub(super) fn with_plain_spaces(text: String) -> String {
    if text.contains('\u{a0}') { text.replace('\u{a0}', " ") } else { text }
}

/// Each line with its number. Joined files have byte-order marks between them.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}')))
}

#[derive(Clone)]
pub(super) struct Place {
    pub file: Rc<Path>,
    pub line: usize,
}

impl Place {
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        // A cause may quote the file, so its length is limited and its control characters are replaced.
        const KEPT_AT_EACH_END: usize = 300;
        let mut cause = cause.to_string();
        if cause.len() > 3 * KEPT_AT_EACH_END {
            let [start, end] =
                [KEPT_AT_EACH_END, cause.len() - KEPT_AT_EACH_END].map(|at| cause.floor_char_boundary(at));
            cause.replace_range(start..end, " ... ");
        }
        Error(format!("{self}: {cause}").replace(|it| !is_plain(it), " "))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

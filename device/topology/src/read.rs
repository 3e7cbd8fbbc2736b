//! Reading files. Each format fills in a [`Draft`], which checks what they have in common.

mod addresses;
mod draft;
mod index;
mod net;
mod toml;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

use qibemu_mad::{Guid, is_plain};

use self::draft::Draft;
pub(crate) use self::toml::VERSION;
use crate::{Error, Topology};

/// The most bytes in a file and all that it includes.
const MAX_BYTES: usize = 64 << 20;

impl Topology {
    /// Reads a file in any of the formats. Nodes that it gives no GUID get one from the range at `guid_base`.
    pub fn load(path: &Path, guid_base: Guid) -> Result<Self, Error> {
        let mut budget = MAX_BYTES;
        let text =
            read_text(path, &mut budget).map_err(|error| Error(format!("cannot read {}: {error}", path.display())))?;
        let draft = if toml::recognises(&text) { toml::read(path, &text) } else { net::read(path, &text, budget) };
        draft?.finish(path, guid_base)
    }

    /// Reads qibemu's own format from a string.
    pub fn from_toml(text: &str, guid_base: Guid) -> Result<Self, Error> {
        let path = Path::new("topology");
        toml::read(path, text)?.finish(path, guid_base)
    }
}

/// The text of a file, with `\n` between lines. Its size is taken from `budget`.
fn read_text(path: &Path, budget: &mut usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(*budget as u64 + 1).read_to_end(&mut bytes)?;
    let too_large = || io::Error::other(format!("a topology may have at most {} MiB", MAX_BYTES >> 20));
    *budget = budget.checked_sub(bytes.len()).ok_or_else(too_large)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
}

/// A number in decimal, or in hex after `0x`.
fn parse_number(digits: &str) -> Option<u64> {
    match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => digits.parse().ok(),
    }
}

/// A line of a file.
#[derive(Clone)]
struct Place {
    file: Rc<Path>,
    line: usize,
}

impl Place {
    fn error(&self, cause: impl fmt::Display) -> Error {
        // A cause may quote the file, which must neither steer the terminal nor flood it.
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

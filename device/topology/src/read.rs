//! Reading files. Each format fills in a `Draft`, which checks what they have in common.

mod addresses;
mod cursor;
mod draft;
pub(crate) mod names;
mod net;
mod noise;
mod shown_rate;
mod source;
mod survey;
mod toml;

use std::path::Path;

use qibemu_mad::Guid;

use self::source::{MAX_BYTES, read_text, with_plain_spaces};
pub(crate) use self::toml::VERSION;
use crate::{Error, Topology};

impl Topology {
    /// Reads a file in any of the formats. Nodes that it gives no GUID get one from the range at `guid_base`.
    pub fn load(path: &Path, guid_base: Guid) -> Result<Self, Error> {
        let mut budget = MAX_BYTES;
        let text =
            read_text(path, &mut budget).map_err(|error| Error(format!("cannot read {}: {error}", path.display())))?;
        let draft = if toml::recognises(&text) {
            toml::read(path, &text)
        } else {
            let text = with_plain_spaces(text);
            match survey::Format::of(&text) {
                Some(format) => format.read(path, &text),
                None => net::read(path, &text, budget),
            }
        };
        draft?.finish(path, guid_base)
    }

    pub fn from_toml(text: &str, guid_base: Guid) -> Result<Self, Error> {
        let path = Path::new("topology");
        toml::read(path, text)?.finish(path, guid_base)
    }
}

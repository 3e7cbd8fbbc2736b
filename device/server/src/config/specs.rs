//! Sockets, cables and defects, as the command line gives them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::FromStr;

use nix::unistd::Group;
use qibemu_chip::Defect;
use qibemu_control::Role;
use sha2::{Digest, Sha256};
use strum::VariantArray;

use crate::error::Error;
use crate::limits::MAX_PATH_BYTES;

/// `[NODE=]PATH`: an adapter and its socket.
#[derive(Clone, Debug)]
pub struct SocketSpec {
    pub(crate) node: Option<String>,
    pub path: PathBuf,
}

impl From<OsString> for SocketSpec {
    fn from(text: OsString) -> Self {
        let (node, path) = split_label(&text);
        Self { node, path }
    }
}

/// `[NODE:PORT=]PATH`: one of our ports, and the socket that carries its cable.
#[derive(Clone, Debug)]
pub struct CableSpec {
    pub role: Role,
    /// `NODE:PORT`. Without one, the cable takes the first free port of a switch.
    pub port: Option<String>,
    pub path: PathBuf,
}

impl CableSpec {
    /// Reads the value of `--cable-listen` or `--cable-connect`.
    pub fn parse(role: Role, text: &OsStr) -> Result<Self, Error> {
        let (port, path) = split_label(text);
        if path.file_name().is_none() {
            return Err(Error::NoFileName(path));
        }
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Error::PathTooLong(path));
        }
        Ok(Self { role, port, path })
    }
}

/// Splits `[LABEL=]PATH`. After a slash, an equals sign belongs to the path.
fn split_label(text: &OsStr) -> (Option<String>, PathBuf) {
    let bytes = text.as_bytes();
    match bytes.iter().position(|byte| b"=/".contains(byte)).map(|at| bytes.split_at(at)) {
        Some((label, [b'=', path @ ..])) => {
            (Some(String::from_utf8_lossy(label).into()), OsStr::from_bytes(path).into())
        }
        _ => (None, text.into()),
    }
}

/// A Unix group, given by name or by number.
#[derive(Clone, Debug)]
pub struct SocketGroup {
    pub(crate) name: String,
    pub(crate) id: u32,
}

impl FromStr for SocketGroup {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let named = Group::from_name(name).ok().flatten().map(|group| group.gid.as_raw());
        // To chown, the highest number means "leave the group as it is".
        let id = named.or(name.parse().ok()).filter(|&id| id != u32::MAX);
        Ok(Self { name: name.to_owned(), id: id.ok_or_else(|| Error::NoSuchGroup(name.to_owned()))? })
    }
}

/// `[NODE=]DEFECT`: the value of `--broken`.
#[derive(Clone, Debug)]
pub struct BrokenSpec {
    /// With none, the first adapter.
    pub(crate) node: Option<String>,
    /// With none, the seed chooses.
    pub(crate) defect: Option<Defect>,
}

/// The defect that `blind` gives. Seeds in a row give no hint of one another's.
pub fn blind_defect(seed: u64) -> Defect {
    Defect::VARIANTS[usize::from(Sha256::digest(seed.to_le_bytes())[0]) % Defect::VARIANTS.len()]
}

impl FromStr for BrokenSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (node, name) = text.rsplit_once('=').map_or((None, text), |(node, name)| (Some(node.trim().into()), name));
        let defect = if name.trim().eq_ignore_ascii_case("blind") { None } else { Some(defect_named(name)?) };
        Ok(Self { node, defect })
    }
}

/// The defect with this name, however its words are joined.
pub fn defect_named(name: &str) -> Result<Defect, String> {
    name.trim().replace(['_', ' '], "-").parse().map_err(|_| {
        let names: Vec<_> = Defect::VARIANTS.iter().map(Defect::to_string).collect();
        format!("there is no such defect; they are {}", names.join(", "))
    })
}

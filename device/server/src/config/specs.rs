//! Sockets, cables and defects, as the command line gives them.

use std::ffi::{OsStr, OsString};
use std::fmt;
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
    drawn_defect(seed.to_le_bytes())
}

fn drawn_defect(lot: impl AsRef<[u8]>) -> Defect {
    Defect::VARIANTS[usize::from(Sha256::digest(lot)[0]) % Defect::VARIANTS.len()]
}

/// The name of a board that a teacher has handed out. It stands for a defect, and no command says which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoardCode(pub u64);

impl BoardCode {
    const PREFIX: &str = "board-";

    /// Another hash than that of [`blind_defect`], which `learn diagnose` would answer for.
    pub fn defect(self) -> Defect {
        drawn_defect(self.to_string())
    }

    /// With it, a slip of the pen does not give a learner another board than the teacher's.
    fn check_byte(self) -> u8 {
        Sha256::digest(self.0.to_be_bytes())[1]
    }
}

impl fmt::Display for BoardCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:016x}{:02x}", Self::PREFIX, self.0, self.check_byte())
    }
}

impl FromStr for BoardCode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.strip_prefix(Self::PREFIX).and_then(|digits| digits.get(..16));
        let code = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()).map(Self);
        code.filter(|code| code.to_string() == text)
            .ok_or_else(|| "this is no board's code; look for a typing error".into())
    }
}

impl FromStr for BrokenSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (node, name) = text.rsplit_once('=').map_or((None, text), |(node, name)| (Some(node.trim().into()), name));
        let defect = match name.trim().to_ascii_lowercase().as_str() {
            "blind" => None,
            code if code.starts_with(BoardCode::PREFIX) => Some(code.parse::<BoardCode>()?.defect()),
            name => Some(defect_named(name)?),
        };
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

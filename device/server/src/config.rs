//! What the user asks a server to be.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};
use std::str::FromStr;

use nix::unistd::Group;
use qibemu_chip::Board;

use crate::Error;

pub(crate) const MAX_ADAPTERS: usize = 256;
pub(crate) const MAX_NAME_BYTES: usize = 64;

/// The settings of a server.
#[derive(Clone, Debug)]
pub struct Config {
    /// One socket for each adapter.
    pub sockets: Vec<SocketSpec>,
    /// The board of every adapter.
    pub board: Board,
    /// The control socket. Without one, the server takes the default path if that is free.
    pub control: Option<PathBuf>,
    /// Who else may use the adapters' sockets.
    pub socket_group: Option<SocketGroup>,
}

impl Config {
    /// Checks that nothing is given twice, and names each adapter.
    pub(crate) fn names(&self) -> Result<Vec<NodeName>, Error> {
        if self.sockets.len() > MAX_ADAPTERS {
            return Err(Error::TooManyAdapters(self.sockets.len()));
        }
        let mut seen = HashSet::new();
        let mut paths = self.sockets.iter().map(|socket| &socket.path).chain(&self.control);
        if let Some(path) = paths.find(|path| path::absolute(path).is_ok_and(|path| !seen.insert(path))) {
            return Err(Error::DuplicatePath(path.clone()));
        }
        let mut names = Vec::new();
        for (socket, position) in self.sockets.iter().zip(1..) {
            let name = socket.node.clone().unwrap_or_else(|| NodeName(format!("node{position}")));
            if names.contains(&name) {
                return Err(Error::DuplicateName(name));
            }
            names.push(name);
        }
        Ok(names)
    }
}

/// The name of a node. It needs no quoting in a log, a command or `NODE:PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeName(String);

impl FromStr for NodeName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let valid = text.len() <= MAX_NAME_BYTES
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if valid { Ok(Self(text.to_owned())) } else { Err(Error::BadName(text.to_owned())) }
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// `[NODE=]PATH`: an adapter and its socket.
#[derive(Clone, Debug)]
pub struct SocketSpec {
    node: Option<NodeName>,
    pub(crate) path: PathBuf,
}

impl TryFrom<OsString> for SocketSpec {
    type Error = Error;

    fn try_from(text: OsString) -> Result<Self, Error> {
        let bytes = text.as_bytes();
        // After a slash, an equals sign belongs to the path.
        match bytes.iter().position(|byte| b"=/".contains(byte)).map(|at| bytes.split_at(at)) {
            Some((node, [b'=', path @ ..])) => {
                Ok(Self { node: Some(String::from_utf8_lossy(node).parse()?), path: OsStr::from_bytes(path).into() })
            }
            _ => Ok(Self { node: None, path: text.into() }),
        }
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

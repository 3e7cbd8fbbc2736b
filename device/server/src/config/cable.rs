//! A cable as the command line gives it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use qibemu_control::Role;

use super::label::split_label;
use crate::error::Error;
use crate::limits::MAX_PATH_BYTES;

/// `[NODE:PORT=]PATH`: one of our ports, and the socket that carries its cable.
#[derive(Clone, Debug)]
pub struct CableSpec {
    /// Who makes the socket.
    pub role: Role,
    /// `NODE:PORT`. Without one, the cable takes the first free port of a switch.
    pub port: Option<String>,
    /// The socket.
    pub path: PathBuf,
}

impl CableSpec {
    /// Its socket.
    pub fn path(&self) -> &Path {
        &self.path
    }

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

//! The form that sockets and cables share on the command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// Splits `[LABEL=]PATH`. After a slash, an equals sign belongs to the path.
pub(super) fn split_label(text: &OsStr) -> (Option<String>, PathBuf) {
    let bytes = text.as_bytes();
    match bytes.iter().position(|byte| b"=/".contains(byte)).map(|at| bytes.split_at(at)) {
        Some((label, [b'=', path @ ..])) => {
            (Some(String::from_utf8_lossy(label).into()), OsStr::from_bytes(path).into())
        }
        _ => (None, text.into()),
    }
}

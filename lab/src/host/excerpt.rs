//! The end of an output or of a log file, for quoting in a message.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

/// How much output a message quotes.
pub(crate) const LINES: usize = 30;

/// The last lines of some output, indented to stand inside a message.
pub fn tail(text: &str) -> String {
    let lines: Vec<_> = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    if lines.is_empty() {
        return "    (nothing)".into();
    }
    let last = &lines[lines.len().saturating_sub(LINES)..];
    last.iter().map(|line| format!("    {line:.300}")).collect::<Vec<_>>().join("\n")
}

/// The end of a log file, or nothing if it cannot be read.
pub(crate) fn end_of_file(path: &Path) -> String {
    read_end(path, 0, 64 << 10).unwrap_or_default().0
}

/// At most the last `max_bytes` of what follows the offset `start`, and the file's length.
pub(crate) fn read_end(path: &Path, start: u64, max_bytes: u64) -> io::Result<(String, u64)> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(start.max(length.saturating_sub(max_bytes))))?;
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok((String::from_utf8_lossy(&bytes).into(), length))
}

//! Reads a trace a line at a time, so that it may be of any length, or still growing.

use std::io::{self, BufRead, BufReader, Read};

use serde::Deserialize;
use thiserror::Error;

use super::record::{FORMAT, Record, VERSION, What};

/// Far more than the longest record, which is the `start` of a server with every adapter.
const MAX_LINE_BYTES: usize = 1 << 20;
/// How much of a parser's error is shown. It may quote the whole line.
const MAX_CAUSE_CHARS: usize = 160;

/// Why the rest of a trace cannot be read.
#[derive(Debug, Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("line {0} is longer than {MAX_LINE_BYTES} bytes, which no record is")]
    TooLong(u64),
    #[error("line {0} is not UTF-8 text. A capture is for Wireshark; a trace must be unpacked, and in UTF-8")]
    NotText(u64),
    #[error("line {line} is not a record: {cause}. A trace has one JSON object on each line, as `jq -c` prints them")]
    NotRecord { line: u64, cause: String },
    #[error("line {line} starts a trace of format {version}, and this qibemu reads format {VERSION}")]
    Version { line: u64, version: u64 },
    #[error("line {0}, the last, is cut off")]
    CutOff(u64),
}

#[derive(Debug)]
pub struct Line<'a> {
    pub record: Record,
    /// Its JSON, with any fields that this program does not know.
    pub json: &'a str,
}

/// Gives the records of a trace, or of any of its lines: `grep` and `tail` leave no `start`.
pub struct Reader<R> {
    input: BufReader<R>,
    line: Vec<u8>,
    number: u64,
}

/// What the first record holds in every version.
#[derive(Deserialize)]
struct Preamble {
    format: String,
    version: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input: BufReader::with_capacity(1 << 16, input), line: Vec::new(), number: 0 }
    }

    /// Whether the next record may have to be waited for.
    pub fn may_wait(&self) -> bool {
        !self.input.buffer().trim_ascii_start().contains(&b'\n')
    }

    /// The next record, or `None` at the end.
    pub fn next_line(&mut self) -> Result<Option<Line<'_>>, ReadError> {
        loop {
            self.line.clear();
            self.number += 1;
            match self.input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.line)? {
                0 => return Ok(None),
                1..=MAX_LINE_BYTES => {}
                _ => return Err(ReadError::TooLong(self.number)),
            }
            if !matches!(content(&self.line), [] | [b'#', ..] | [b'/', b'/', ..]) {
                return parse(&self.line, self.number).map(Some);
            }
        }
    }
}

fn content(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii()
}

/// It is apart from the generic reader, so that it is compiled in this crate, which is optimised.
fn parse(text: &[u8], line: u64) -> Result<Line<'_>, ReadError> {
    let is_unfinished = !text.ends_with(b"\n") && content(text).starts_with(b"{");
    let json = str::from_utf8(content(text)).map_err(|error| match error.error_len() {
        None if is_unfinished => ReadError::CutOff(line),
        _ => ReadError::NotText(line),
    })?;
    let parsed = serde_json::from_str::<Record>(json);
    // Another version's first record need not fit ours in any other way.
    if matches!(parsed, Err(_) | Ok(Record { what: What::Start(_) | What::Unknown, .. }))
        && let Ok(Preamble { format, version }) = serde_json::from_str(json)
        && format == FORMAT
        && version != VERSION
    {
        return Err(ReadError::Version { line, version });
    }
    match parsed {
        Ok(record) => Ok(Line { record, json }),
        Err(error) if is_unfinished && error.is_eof() => Err(ReadError::CutOff(line)),
        Err(error) => Err(ReadError::NotRecord { line, cause: describe(&error) }),
    }
}

/// The parser saw one line, so its own count of lines would mislead.
fn describe(error: &serde_json::Error) -> String {
    error.to_string().replace(" at line 1 column ", " at column ").chars().take(MAX_CAUSE_CHARS).collect()
}

//! A frame is three little-endian 32-bit words (kind, job, length), then that many bytes. guest/frames.h says what
//! each kind means.

use std::io::ErrorKind::InvalidData;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};

/// The largest payload, in either direction.
pub const MAX_PAYLOAD: usize = 1 << 20;
/// The most input that a stream takes at once.
pub const MAX_FEED: usize = 16 << 10;

// To the guest.
pub const INPUT: u32 = 1;
pub const RUN: u32 = 2;
pub const KILL: u32 = 3;
pub const OPEN: u32 = 4;
pub const FEED: u32 = 5;
pub const TAKEN: u32 = 6;
pub const RESIZE: u32 = 7;
pub const HAND_OVER: u32 = 8;
pub const EXAMINE: u32 = 9;
pub const CLOSE: u32 = 10;
pub const OFFER: u32 = 11;
pub const HOLD: u32 = 12;
pub const RELEASE: u32 = 13;
pub const ABANDON: u32 = 14;
pub const REMOUNT: u32 = 15;
// From the guest.
pub const READY: u32 = 16;
pub const STDOUT: u32 = 17;
pub const STDERR: u32 = 18;
pub const EXIT: u32 = 19;
pub const FED: u32 = 20;
pub const LOG: u32 = 21;
pub const HEALTH: u32 = 22;
pub const ACCEPTED: u32 = 23;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobId(pub(super) u32);

/// The kind, job and payload of the next frame.
pub fn read_frame(reader: &mut impl Read) -> io::Result<(u32, JobId, Vec<u8>)> {
    let mut header = [[0; 4]; 3];
    reader.read_exact(header.as_flattened_mut())?;
    let [kind, job, length] = header.map(u32::from_le_bytes);
    if length as usize > MAX_PAYLOAD {
        return Err(InvalidData.into());
    }
    let mut payload = vec![0; length as usize];
    reader.read_exact(&mut payload)?;
    Ok((kind, JobId(job), payload))
}

/// The words of the command that a frame starts, if it starts one. They leave out a stream's folder and variables.
pub fn command_in(kind: u32, payload: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let mut words = payload.strip_suffix(b"\0")?.split(|&byte| byte == 0);
    // The first word of an OPEN has the mode in it, so the first empty one ends the variables.
    (kind == RUN || kind == OPEN && words.any(<[u8]>::is_empty)).then_some(words)
}

pub fn frame(kind: u32, job: JobId, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).expect("callers keep to MAX_PAYLOAD");
    [[kind, job.0, length].map(u32::to_le_bytes).as_flattened(), payload].concat()
}

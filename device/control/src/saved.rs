//! The saved state of a system and its player, as the bytes of a file.
//!
//! | Bytes | Contents |
//! |---|---|
//! | 12 | `qibemu state` |
//! | 4 | The format version, little-endian |
//! | 4 | The CRC-32 of the rest, little-endian |
//! | The rest | A `Body`, in the encoding of the `postcard` crate |

use std::time::Duration;

use qibemu_mad::Time;
use qibemu_system::{AdapterHost, SavedSystem, System};
use serde::{Deserialize, Serialize};

use crate::error::Refusal;
use crate::player::{Player, SavedPlay};

/// The size of the largest file.
pub const MAX_BYTES: usize = 256 << 20;
const MAGIC: &[u8] = b"qibemu state";
/// The encoding names no field, so this must rise with any change to a type that is saved.
const VERSION: u32 = 3;
/// A century, which leaves a clock of 64 bits of nanoseconds room to run on.
const LATEST: Time = Time(Duration::from_secs(100 * 365 * 24 * 3600));

#[derive(Serialize, Deserialize)]
struct Body {
    now: Time,
    system: SavedSystem,
    play: Option<SavedPlay>,
}

/// One state always gives the same bytes. No other call may change the system meanwhile.
pub fn save(system: &System<impl AdapterHost>, player: &Player, now: Time) -> Result<Vec<u8>, Refusal> {
    encode(&Body { now, system: system.save()?, play: player.save() })
}

/// Returns the time of the save, from which the caller's clock must go on. After an error nothing has changed.
pub fn restore(system: &System<impl AdapterHost>, player: &Player, file: &[u8]) -> Result<Time, Refusal> {
    let Body { now, system: saved_system, play } = decode(file)?;
    player.restore(system, play, saved_system).map(|()| now)
}

// These two are not generic, so that all that serde derives is compiled once, in a crate that is little optimised.

fn encode(body: &Body) -> Result<Vec<u8>, Refusal> {
    let body = postcard::to_allocvec(body).map_err(|cause| cause.to_string())?;
    let file = [MAGIC, &VERSION.to_le_bytes(), &crc32fast::hash(&body).to_le_bytes(), &body].concat();
    check_size(&file).map(|()| file)
}

fn decode(file: &[u8]) -> Result<Body, Refusal> {
    const DAMAGED: &str = "it is damaged or cut short";
    let rest = file.strip_prefix(MAGIC).ok_or("it is not a saved state of qibemu")?;
    let (&version, rest) = rest.split_first_chunk().ok_or(DAMAGED)?;
    let version = u32::from_le_bytes(version);
    if version != VERSION {
        return Err(format!("it has format version {version}, but this qibemu reads only version {VERSION}").into());
    }
    check_size(file)?;
    let is_whole = |(crc, body): &(&[u8; 4], &[u8])| u32::from_le_bytes(**crc) == crc32fast::hash(body);
    let (_, body) = rest.split_first_chunk().filter(is_whole).ok_or(DAMAGED)?;
    match postcard::take_from_bytes::<Body>(body) {
        Ok((body, [])) if body.now <= LATEST => Ok(body),
        _ => Err("its contents are not what this build of qibemu saves".into()),
    }
}

fn check_size(file: &[u8]) -> Result<(), Refusal> {
    if file.len() > MAX_BYTES {
        return Err(format!("a saved state may have at most {} MiB", MAX_BYTES >> 20).into());
    }
    Ok(())
}

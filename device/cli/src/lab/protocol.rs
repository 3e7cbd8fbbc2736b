//! What passes on a holder's socket: a line of JSON for each request, and one for its reply.
//!
//! Only [`Request::Down`] and its reply must stay the same in every build.

use std::io::{self, BufRead, ErrorKind, Write};
use std::time::Duration;

use qibemu_lab::{Ending, Failure, Invocation, Step};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::name::Name;
use crate::run_logs::Conclusion;

/// Above the longest command line, and the longest verdict.
const MAX_LINE_BYTES: u64 = 64 << 20;

/// The first message of a connection.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// After [`Reply::Started`] come [`ExecRequest`]s. Closing the connection kills the command.
    Exec {
        invocation: Invocation,
        allowed: Vec<String>,
        bad_if: Option<String>,
    },
    /// The rest of the connection is that command's standard input. There is no reply.
    Input(ExecId),
    Save(Name),
    Restore(Name),
    Reload,
    /// The verdict goes into the registry.
    Down,
}

#[derive(Serialize, Deserialize)]
pub enum ExecRequest {
    Step(Step),
    /// Kills the command if it still runs, and asks for the verdict. `left` is what is left of its time.
    End {
        ending: Result<Ending, Failure>,
        left: Duration,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Started(ExecId),
    /// So many bytes of each output follow the line.
    Progress {
        stdout: u64,
        stderr: u64,
        code: Option<i32>,
    },
    /// A step has failed.
    Failed(Failure),
    Concluded(Conclusion),
    GoingDown,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ExecId(pub u64);

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

pub fn receive<T: DeserializeOwned>(from: impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    from.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    if line.ends_with(b"\n") { Ok(serde_json::from_slice(&line)?) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

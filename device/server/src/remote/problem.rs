//! Why a cable has no connection. Each message gives the cause and, where there is one, the cure.

use std::io::ErrorKind;

use log::Level;

use super::connection::SILENCE;
use super::frame::VERSION;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("no other server has connected yet")]
    NotYet,
    #[error("nothing listens there yet: start the other server with --cable-listen, or the ssh that leads to it")]
    NobodyListens,
    #[error("cannot use the socket: {0}")]
    Socket(ErrorKind),
    #[error("the far end hung up before it had greeted us; ssh does so while no server listens at its other end")]
    HungUpEarly,
    #[error("the connection was lost")]
    Lost,
    #[error("the far end did not finish its greeting within {SILENCE:?}")]
    NoGreeting,
    #[error("the far end was silent for {SILENCE:?}")]
    Silent,
    #[error("the far end read nothing for {SILENCE:?}")]
    Deaf,
    #[error("the far end is not a cable of qibemu: join a --cable-connect to a --cable-listen")]
    NotACable,
    #[error("the far end speaks version {0} of the protocol and we speak {VERSION}: run one release on both sides")]
    Version(u32),
    #[error("the far end broke the protocol with a frame of kind {kind} and {length} bytes")]
    BadFrame { kind: u8, length: usize },
    #[error("the far end broke the protocol with {0}")]
    Violation(&'static str),
    /// Worded so that it reads right on both sides.
    #[error("{0}: start one of those servers with another range of GUIDs, such as --guid-base {1}")]
    Clash(String, String),
    #[error("the far end refused the cable, and said: {0}")]
    Refused(String),
}

impl Problem {
    pub fn of_socket(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Self::NobodyListens,
            _ => Self::Socket(kind),
        }
    }

    /// Servers come and go in any order, and that is no cause for a warning.
    pub fn level(&self) -> Level {
        match self {
            Self::NotYet | Self::NobodyListens | Self::HungUpEarly | Self::Lost => Level::Info,
            _ => Level::Warn,
        }
    }
}

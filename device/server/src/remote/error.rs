//! Why a cable has no connection. Each message gives the cause and, where there is one, the cure.

use std::io::ErrorKind;
use std::time::Duration;

use log::Level;
use qibemu_system::remote::frame::ProtocolError;

/// A far end that takes this long to greet us, to speak or to read is given up.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CableError {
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
    #[error("the far end did not finish its greeting within {PEER_TIMEOUT:?}")]
    HandshakeTimeout,
    #[error("the far end was silent for {PEER_TIMEOUT:?}")]
    ReadTimeout,
    #[error("the far end read nothing for {PEER_TIMEOUT:?}")]
    WriteTimeout,
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    /// Worded so that it reads right on both sides.
    #[error("{0}: start one of those servers with another range of GUIDs, such as --guid-base {1}")]
    Clash(String, String),
    #[error("the far end refused the cable, and said: {0}")]
    Refused(String),
}

impl CableError {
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

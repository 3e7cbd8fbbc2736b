//! A subnet manager with its administrator, as its host node sees it.

use std::time::Instant;

use qibemu_mad::smp::SmState;
use qibemu_mad::{Datagram, Gid, Guid, Lid};

use crate::{Command, CommandError, ManagedPort, ManagerStatus, Ticket};

/// How a manager starts.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The GUID of its port.
    pub guid: Guid,
    /// Its priority in elections, from 0 to 15.
    pub priority: u8,
    /// The LID that each port should get, by port GUID.
    pub preferred_lids: Vec<(Guid, Lid)>,
}

/// A subnet manager. It knows the subnet only through MADs, does no I/O and reads no clock.
pub struct Manager {
    settings: Settings,
}

impl Manager {
    /// A manager that starts by discovering.
    pub fn new(settings: Settings, _now: Instant) -> Self {
        Self { settings }
    }

    /// Takes an SMP response, a trap, an SMInfo request or a MAD of class SubnAdm that reached its port.
    pub fn receive(&mut self, _now: Instant, _datagram: Datagram) {}

    /// The next datagram to send. A directed-route request has hop pointer 0; a response is as `Smp::response` made it.
    pub fn poll_transmit(&mut self, _now: Instant) -> Option<Datagram> {
        None
    }

    /// Runs timers, and a bounded batch of work.
    pub fn advance(&mut self, _now: Instant) {}

    /// When to call [`Self::advance`]. It may change with any other call, and is in the past while work is left.
    pub fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Checks a command, and starts on it.
    pub fn command(&mut self, _now: Instant, _command: Command) -> Result<Ticket, CommandError> {
        Err(CommandError::NotMaster)
    }

    /// How a command ended, once the subnet has acknowledged it or failed to. Every command ends.
    pub fn outcome(&mut self, _ticket: Ticket) -> Option<Result<(), CommandError>> {
        None
    }

    /// Its state.
    pub fn status(&self) -> ManagerStatus {
        ManagerStatus {
            state: SmState::DISCOVERING,
            guid: self.settings.guid,
            lid: Lid(0),
            priority: self.settings.priority,
            master: None,
            sweeps: 0,
            idle: true,
            nodes: 0,
            prefix: Gid::DEFAULT_PREFIX,
        }
    }

    /// What it last saw of the end port with this GUID.
    pub fn port(&self, _guid: Guid) -> Option<ManagedPort> {
        None
    }

    /// The next line for the log.
    pub fn poll_note(&mut self) -> Option<(log::Level, String)> {
        None
    }
}

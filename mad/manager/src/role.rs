//! A manager's place in the election (14.4.1).

use qibemu_mad::smp::{SmInfo, SmState};
use qibemu_mad::{Guid, Time};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Discovering,
    Standby {
        master: Guid,
        activity: u32,
        stalled_polls: u8,
    },
    Master {
        other_master_since: Option<Time>,
        predecessor: Option<Guid>,
    },
    NotActive,
}

/// A manager that answers, but did not lead the subnet when it should have.
#[derive(Clone, Copy)]
pub struct FailedManager {
    pub last_seen: SmInfo,
    pub ignored_until: Time,
}

impl Role {
    pub fn state(self) -> SmState {
        match self {
            Self::Discovering => SmState::DISCOVERING,
            Self::Standby { .. } => SmState::STANDBY,
            Self::Master { .. } => SmState::MASTER,
            Self::NotActive => SmState::NOT_ACTIVE,
        }
    }
}

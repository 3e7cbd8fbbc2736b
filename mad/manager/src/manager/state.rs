//! All that a manager holds, and the small operations that each of its jobs needs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use qibemu_mad::smp::{Notice, SmInfo, SmState};
use qibemu_mad::{Datagram, Guid, Lid, PortNumber, Time};
use serde::{Deserialize, Serialize};

use crate::admin::Administrator;
use crate::error::PortError;
use crate::exchange::Exchange;
use crate::lids::Lids;
use crate::settings::Settings;
use crate::sweep_state::SweepState;
use crate::tickets::Tickets;
use crate::view::{PortKey, View};

/// OpenSM's default. It ignores a manager that has another.
const SM_KEY: u64 = 1;
/// The replies and log lines that may wait. Their number is up to guests.
const MAX_WAITING: usize = 4096;
/// Twice as many as there are LIDs. Past that, the ports that have left are forgotten.
const MAX_HISTORIES: usize = 2 * Lid::FIRST_MULTICAST.0 as usize;

/// A manager's place in the election (14.4.1).
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    #[default]
    Discovering,
    /// It polls `master`, whose ActCount was last `activity`.
    Standby { master: Guid, activity: u32, stalled_polls: u8 },
    /// `predecessor` has handed over, and is yet to be acknowledged.
    Master { other_master_since: Option<Time>, predecessor: Option<Guid> },
    /// Another manager has disabled it.
    NotActive,
}

/// A manager that answers, but did not lead the subnet when it should have.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct FailedManager {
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

/// What is remembered of an end port even after it has left the view.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct PortHistory {
    pub mkey: u64,
    pub traps: BTreeMap<u16, u64>,
    /// It has yet to answer a ClientReregister that follows a change of its GIDs. Its link may fall before that.
    pub may_know_old_gids: bool,
}

/// A subnet manager. It knows the subnet only through MADs, does no I/O and reads no clock.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Manager {
    pub(super) guid: Guid,
    pub(super) priority: u8,
    pub(super) role: Role,
    pub(super) last_master: Option<Guid>,
    pub(super) failed: Option<FailedManager>,
    /// Another manager's Get of SMInfo, which is answered once that manager's state is known.
    pub(super) held_poll: Option<Datagram>,
    /// Counts the SMPs that it sends.
    pub(super) activity: u32,
    /// The last time that a caller gave.
    pub(super) now: Time,

    pub(super) view: View,
    pub(super) histories: BTreeMap<Guid, PortHistory>,
    /// The GUID last found beyond each port, which tells what M_Key to try there.
    pub(super) last_beyond: BTreeMap<(Guid, PortNumber), Guid>,
    /// The ports that are known to lead to an adapter.
    pub(super) before_adapters: BTreeSet<(Guid, PortNumber)>,
    pub(super) lids: Lids,
    pub(super) settings: Settings,

    pub(super) exchange: Exchange,
    pub(super) sweep: SweepState,
    pub(super) sweeps: u64,
    /// Ports that are left alone until the next periodic sweep.
    pub(super) suspended: BTreeSet<PortKey>,
    pub(super) tickets: Tickets,
    pub(super) admin: Administrator,
    /// Traps that subscribers hear of once their senders have been read again.
    pub(super) held_traps: Vec<(Guid, Notice)>,
    pub(super) ticks: u64,
    pub(super) next_tick: Time,
    pub(super) replies: VecDeque<Datagram>,
    #[serde(skip)]
    pub(super) log_lines: VecDeque<(log::Level, String)>,
}

impl Manager {
    pub(super) fn is_master(&self) -> bool {
        matches!(self.role, Role::Master { .. })
    }

    pub(super) fn sm_info(&self) -> SmInfo {
        let info = SmInfo::default().with_guid(self.guid).with_key(SM_KEY).with_activity(self.activity);
        info.with_priority(self.priority).with_state(self.role.state())
    }

    pub(super) fn find(&self, port: Guid) -> Option<PortKey> {
        self.view.by_guid.get(&port).copied()
    }

    /// Whether this port GUID is a switch's, be it in the view or only expected.
    pub(super) fn is_switch_guid(&self, port: Guid) -> bool {
        let expected = || self.settings.expected.get(&port).is_some_and(|it| it.is_switch);
        self.find(port).map_or_else(expected, |at| at.number.0 == 0)
    }

    /// Leaves a port until the next periodic sweep. `is_its_own` is false if the cause lies beyond it.
    pub(super) fn suspend(&mut self, at: PortKey, error: PortError, is_its_own: bool) {
        let Some(port) = self.view.port_mut(at) else { return };
        let (guid, is_new) = (port.guid, port.error.replace(error) != Some(error));
        port.failed_sets = 0;
        self.suspended.insert(at);
        if is_its_own {
            let facing = port.peer.map(|peer| self.view[peer].guid);
            self.tickets.fail(guid, facing, error);
            self.sweep.wake();
        }
        if is_new {
            self.log(error.level(), format!("port {} of {guid}: {error}", at.number));
        }
    }

    pub(super) fn log(&mut self, level: log::Level, text: String) {
        if self.log_lines.len() < MAX_WAITING {
            self.log_lines.push_back((level, text));
        }
    }

    pub(super) fn reply(&mut self, datagram: Datagram) {
        if self.replies.len() < MAX_WAITING {
            self.replies.push_back(datagram);
        }
    }

    pub(super) fn history_mut(&mut self, guid: Guid) -> &mut PortHistory {
        if self.histories.len() > MAX_HISTORIES + self.view.by_guid.len() {
            self.histories.retain(|guid, _| self.view.by_guid.contains_key(guid));
        }
        self.histories.entry(guid).or_default()
    }
}

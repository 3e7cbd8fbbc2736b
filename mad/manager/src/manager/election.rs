//! Which manager is master (14.4.1): the highest priority, and among equals the lowest GUID.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::time::Duration;

use log::Level;
use qibemu_mad::smp::{Capabilities, SmControl, SmInfo, SmState, Smp};
use qibemu_mad::{Datagram, Guid, Method, Status, Time};

use super::state::{FailedManager, Manager, Role};
use crate::request::RequestError;
use crate::smp::{SmpKind, SmpRequest};
use crate::view::{NodeKey, PortKey, View};

/// The polls in a row after which a manager has failed, if its ActCount stands still or it has not become master.
const MAX_STALLED_POLLS: u8 = 10;
/// How long a manager that would not become master is ignored.
const FAILED_MANAGER_IGNORED: Duration = Duration::from_secs(60);
/// How long this master sends no Sets while another is master too.
const DUAL_MASTER_PAUSE: Duration = Duration::from_secs(10);
/// OpenSM steps down by itself soon after it hands over, and logs an error if it is acknowledged before that.
const ACKNOWLEDGE_DELAY: Duration = Duration::from_secs(2);

fn rank(info: &SmInfo) -> (u8, Reverse<Guid>) {
    (info.priority(), Reverse(info.guid()))
}

impl Manager {
    /// Takes on a role that starts by reading the subnet afresh.
    pub(super) fn start_over(&mut self, role: Role) {
        self.stop_work(role);
        self.view = View { prefix: self.settings.prefix, ..View::default() };
        self.lids.is_taking_over = true;
        self.exchange.ask(NodeKey(0).port(0), SmpKind::OwnNode);
        self.sweep.wake();
    }

    fn stop_work(&mut self, role: Role) {
        self.role = role;
        self.exchange.abandon_all();
        (self.admin, self.sweep, self.suspended) = Default::default();
    }

    fn become_master(&mut self, predecessor: Option<Guid>) {
        self.log(Level::Info, "the built-in subnet manager is master".into());
        self.start_over(Role::Master { other_master_since: None, predecessor });
    }

    fn stand_by(&mut self, master: Guid) {
        if self.last_master.replace(master) != Some(master) || self.is_master() {
            self.log(Level::Info, format!("the built-in subnet manager stands by for the one on port {master}"));
        }
        self.stop_work(Role::Standby { master, activity: 0, stalled_polls: 0 });
        self.tickets.fail_all(&RequestError::NotMaster);
    }

    /// Ends discovery, once every other manager has answered or been given up.
    pub(super) fn elect(&mut self) {
        let own = self.sm_info();
        let is_above = |other: &&SmInfo| match other.state() {
            _ if self.has_failed(other) => false,
            SmState::MASTER => true,
            SmState::NOT_ACTIVE => false,
            _ => rank(other) > rank(&own),
        };
        let above = self.others().filter(is_above).max_by_key(|other| (other.state() == SmState::MASTER, rank(other)));
        match above.map(SmInfo::guid) {
            Some(master) => self.stand_by(master),
            None => self.become_master(None),
        }
    }

    fn others(&self) -> impl Iterator<Item = &SmInfo> {
        self.view.managers.values().filter(|info| info.guid() != self.guid)
    }

    fn has_failed(&self, info: &SmInfo) -> bool {
        self.failed.is_some_and(|FailedManager { last_seen, ignored_until }| {
            let is_idle = info.state() != SmState::MASTER && self.now < ignored_until;
            info.guid() == last_seen.guid() && (info.activity() == last_seen.activity() || is_idle)
        })
    }

    /// Until when the sweep must wait for another master to hand over, or to take this one's handover.
    pub(super) fn pause_end(&self) -> Option<Time> {
        let Role::Master { other_master_since, .. } = self.role else { return None };
        other_master_since
            .filter(|_| self.sees_other_master())
            .map(|since| since + DUAL_MASTER_PAUSE)
            .filter(|&end| end > self.now)
    }

    fn sees_other_master(&self) -> bool {
        self.others().any(|other| other.state() == SmState::MASTER && !self.has_failed(other))
    }

    /// Follows the IsSM bit of an end port that has just been read.
    pub(super) fn look_for_manager(&mut self, at: PortKey) {
        let guid = self.view[at].guid;
        if !self.hosts_another_manager(at) {
            self.view.managers.remove(&guid);
        } else if let Entry::Vacant(place) = self.view.managers.entry(guid) {
            place.insert(SmInfo::default().with_guid(guid));
            // A sweep waits for the first kind, and a guest can lose and regain its manager as often as it likes.
            self.exchange.ask(at, if self.sweep.has_smps_left(at) { SmpKind::Manager } else { SmpKind::Watch });
        } else {
            self.exchange.ask(at, SmpKind::Watch);
        }
    }

    fn hosts_another_manager(&self, at: PortKey) -> bool {
        let capabilities = self.view[at].info.capabilities();
        let hosts = capabilities.contains(Capabilities::IS_SM) && !capabilities.contains(Capabilities::SM_DISABLED);
        hosts && Some(at) != self.view.own
    }

    /// A standby polls its master, and a master every other manager.
    pub(super) fn poll_managers(&mut self) {
        let watched: Vec<_> = match self.role {
            Role::Standby { master, .. } if self.find(master).is_none() => return self.start_over(Role::Discovering),
            Role::Standby { master, .. } => vec![master],
            Role::Master { .. } => self.others().map(SmInfo::guid).collect(),
            Role::Discovering | Role::NotActive => Vec::new(),
        };
        for at in watched.into_iter().filter_map(|guid| self.view.by_guid.get(&guid)) {
            self.exchange.poll(*at, SmpKind::Watch);
        }
    }

    /// `None` is no answer, or a refusal: the port has IsSM, and nothing runs behind it.
    pub(super) fn take_sm_info(&mut self, SmpRequest { at, kind }: SmpRequest, answer: Option<SmInfo>) {
        let guid = self.view[at].guid;
        let info = answer.unwrap_or_default().with_guid(guid).with_key(0);
        self.view.managers.entry(guid).and_modify(|known| *known = info);
        let (is_running, outranks) = (info.state() >= SmState::STANDBY, rank(&info) > rank(&self.sm_info()));
        match (self.role, kind) {
            (Role::Master { .. }, SmpKind::Control(SmControl::HANDOVER)) if answer.is_some() => self.stand_by(guid),
            (Role::Master { other_master_since, predecessor }, SmpKind::Manager | SmpKind::Watch) => {
                let other_master_since = other_master_since.or(Some(self.now)).filter(|_| self.sees_other_master());
                let is_due = other_master_since.is_none_or(|since| since + ACKNOWLEDGE_DELAY <= self.now);
                let acknowledges = predecessor == Some(guid) && is_due;
                self.role = Role::Master { other_master_since, predecessor: predecessor.filter(|_| !acknowledges) };
                if acknowledges {
                    self.exchange.ask(at, SmpKind::Control(SmControl::ACKNOWLEDGE));
                } else if is_running && outranks && !self.has_failed(&info) {
                    self.exchange.poll(at, SmpKind::Control(SmControl::HANDOVER));
                }
            }
            (Role::Standby { master, activity, stalled_polls }, SmpKind::Watch) if master == guid => {
                let leads = info.state() == SmState::MASTER;
                let stalled_polls = if leads && info.activity() != activity { 0 } else { stalled_polls + 1 };
                if stalled_polls >= MAX_STALLED_POLLS {
                    self.failed =
                        Some(FailedManager { last_seen: info, ignored_until: self.now + FAILED_MANAGER_IGNORED });
                    self.start_over(Role::Discovering);
                } else if leads || outranks && info.state() != SmState::NOT_ACTIVE {
                    self.role = Role::Standby { master, activity: info.activity(), stalled_polls };
                } else {
                    self.start_over(Role::Discovering);
                }
            }
            _ => {}
        }
        if !self.is_handing_over()
            && let Some(poll) = self.held_poll.take()
        {
            self.send_sm_info(&poll, Status::OK);
        }
    }

    /// Answers another manager's Get or Set of SMInfo.
    pub(super) fn answer_sm_info(&mut self, datagram: &Datagram) {
        let smp = Smp::from(datagram.mad);
        let sender = if smp.is_directed() { self.view.origin_of(&smp) } else { self.view.find_lid(datagram.slid) };
        // The driver sends a trap once, and none within a second of the last, so this may be the only sign of OpenSM.
        if let Some(at) = sender.filter(|&at| self.is_master() && !self.hosts_another_manager(at)) {
            self.exchange.poll(at, SmpKind::Refresh);
        }
        if smp.method() == Method::SET {
            let is_valid = self.apply_control(SmControl(smp.modifier()), smp.attribute::<SmInfo>().guid());
            self.send_sm_info(datagram, if is_valid { Status::OK } else { Status::INVALID_VALUE });
        } else if let Some(at) = sender.filter(|&at| self.is_master() && self.is_outranked_by(at)) {
            // It may have just become a standby. OpenSM would then send a trap to a master of lower rank, and log an error
            // because `ib_qib` does not pass the repress on (`subn_trap_repress`). So the handover comes before the answer.
            self.exchange.ask(at, SmpKind::Watch);
            self.held_poll.replace(*datagram).into_iter().for_each(|older| self.send_sm_info(&older, Status::OK));
        } else {
            self.send_sm_info(datagram, Status::OK);
        }
    }

    fn is_outranked_by(&self, at: PortKey) -> bool {
        self.view.managers.get(&self.view[at].guid).is_some_and(|other| rank(other) > rank(&self.sm_info()))
    }

    fn send_sm_info(&mut self, request: &Datagram, status: Status) {
        let response = Smp::from(request.mad).response(status).with_attribute(&self.sm_info());
        self.reply(request.reply(response.into()));
    }

    /// Says whether the control is one that this state takes.
    fn apply_control(&mut self, control: SmControl, sender: Guid) -> bool {
        match (self.role, control) {
            (Role::Standby { .. } | Role::Discovering, SmControl::HANDOVER) => self.become_master(Some(sender)),
            // Two subnets have been joined, and the other master may have undone some of this one's work.
            (Role::Master { .. }, SmControl::HANDOVER) => {
                self.role = Role::Master { other_master_since: None, predecessor: Some(sender) };
                self.view.managers.entry(sender).and_modify(|info| info.set_state(SmState::STANDBY));
                self.read_everything();
            }
            (Role::Standby { .. }, SmControl::ACKNOWLEDGE) => {}
            (Role::Master { .. }, SmControl::ACKNOWLEDGE) if self.is_handing_over() => self.stand_by(sender),
            (Role::Standby { .. }, SmControl::DISABLE) => self.stop_work(Role::NotActive),
            (Role::Standby { .. }, SmControl::DISCOVER) => self.start_over(Role::Discovering),
            (Role::NotActive, SmControl::STANDBY) => self.stand_by(sender),
            _ => return false,
        }
        true
    }

    fn is_handing_over(&self) -> bool {
        self.exchange.open().any(|request| request.kind == SmpKind::Control(SmControl::HANDOVER))
    }
}

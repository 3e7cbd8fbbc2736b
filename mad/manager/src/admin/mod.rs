//! The subnet administrator: it answers queries about the subnet, keeps its groups and services, and reports
//! its events (15).

mod arbitration;
mod broadcast;
mod events;
mod groups;
mod inventory;
mod membership;
mod multipath;
mod paths;
mod quality;
mod query;
mod reports;
mod services;
mod subscriptions;
mod transfers;

use std::collections::VecDeque;

use qibemu_mad::sa::{
    self, ClassPortInfo, GuidInfoRecord, InformInfo, InformInfoRecord, LinearForwardingRecord, LinkRecord,
    McMemberRecord, MultiPathRecord, MulticastForwardingRecord, NodeRecord, PKeyTableRecord, PathRecord,
    PortInfoRecord, SaMad, ServiceRecord, SlToVlRecord, SmInfoRecord, SwitchInfoRecord, VlArbitrationRecord, status,
};
use qibemu_mad::smp::Notice;
use qibemu_mad::{Attribute, Datagram, Guid, Mad, Method, Status, Time, rmpp};
use serde::{Deserialize, Serialize};

use self::arbitration::Arbitration;
use self::broadcast::Partitions;
use self::events::{Event, InService, issued_by};
use self::groups::Groups;
use self::query::{Budget, Query, has_wrong_key, keys, reply, response};
use self::services::Services;
use self::subscriptions::Subscriptions;
use self::transfers::Transfers;
use crate::view::{Port, View};

/// Requests that find this many answers waiting are dropped, as by a full receive queue.
const MAX_WAITING_ANSWERS: usize = 4096;

/// The manager makes a new one each time that it becomes master, and calls it only while it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Administrator {
    pub groups: Groups,
    pub arbitration: Arbitration,
    partitions: Partitions,
    services: Services,
    subscriptions: Subscriptions,
    in_service: InService,
    transfers: Transfers,
    budget: Budget,
    answers: VecDeque<Datagram>,
}

impl Administrator {
    /// Takes a MAD of class SubnAdm.
    pub fn receive(&mut self, now: Time, view: &View, datagram: Datagram) {
        let method = datagram.mad.method();
        if has_wrong_key(&datagram) {
            return;
        } else if method == Method::REPORT_RESPONSE {
            return self.subscriptions.acknowledge(view, &datagram);
        }
        let expects_answer = !method.is_response() && !matches!(method, Method::SEND | Method::TRAP);
        if !expects_answer || self.answers.len() >= MAX_WAITING_ANSWERS {
            return;
        }
        if !rmpp::Header::of(&datagram.mad).active() || self.transfers.receive(&datagram, &mut self.answers) {
            self.answer(now, view, &datagram);
        }
    }

    fn answer(&mut self, now: Time, view: &View, request: &Datagram) {
        if !self.transfers.is_answering(request)
            && let Err(status) = self.serve(now, view, request)
        {
            self.answers.push_back(reply(request, response(request, status)));
        }
        self.report(view, Vec::new());
    }

    fn serve(&mut self, now: Time, view: &View, datagram: &Datagram) -> Result<(), Status> {
        if datagram.mad.class_version() != SaMad::CLASS_VERSION {
            return Err(Status::BAD_VERSION);
        }
        let mut query = Query::new(now, view, datagram, self.budget.available(now))?;
        let outcome = self.dispatch(&mut query);
        self.budget.charge(query.spent);
        outcome?;

        let answer = response(datagram, Status::OK).with_record_words(query.record_words());
        if query.is_held {
            Ok(())
        } else if query.wants_table() {
            self.transfers.start(now, reply(datagram, answer), query.table)
        } else if query.table.is_empty() {
            Err(status::NO_RECORDS)
        } else {
            self.answers.push_back(reply(datagram, answer.with_data(&query.table)));
            Ok(())
        }
    }

    fn dispatch(&mut self, query: &mut Query) -> Result<(), Status> {
        match (query.request.method(), query.request.attribute_id()) {
            (Method::GET, ClassPortInfo::ID) => query.add(&class_port_info()),
            (Method::GET | Method::GET_TABLE, attribute) => match attribute {
                NodeRecord::ID => inventory::nodes(query),
                PortInfoRecord::ID => inventory::ports(query),
                SlToVlRecord::ID => inventory::lanes(query),
                SwitchInfoRecord::ID => inventory::switches(query),
                LinearForwardingRecord::ID => inventory::linear_tables(query),
                MulticastForwardingRecord::ID => inventory::multicast_tables(query),
                SmInfoRecord::ID => inventory::managers(query),
                LinkRecord::ID => inventory::links(query),
                GuidInfoRecord::ID => inventory::guids(query),
                PKeyTableRecord::ID => inventory::pkeys(query),
                VlArbitrationRecord::ID => self.arbitration.search(query),
                ServiceRecord::ID => self.services.search(query),
                InformInfoRecord::ID => self.subscriptions.search(query),
                PathRecord::ID => paths::search(query, &self.groups),
                McMemberRecord::ID => membership::search(query, &self.groups),
                _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
            },
            (Method::SET, McMemberRecord::ID) => membership::join(query, &mut self.groups, &self.partitions),
            (Method::DELETE, McMemberRecord::ID) => membership::leave(query, &mut self.groups),
            (Method::SET, ServiceRecord::ID) => self.services.register(query),
            (Method::DELETE, ServiceRecord::ID) => self.services.delete(query),
            (Method::SET, InformInfo::ID) => self.subscriptions.set(query),
            (Method::GET_MULTI, MultiPathRecord::ID) => multipath::search(query),
            (Method::SET | Method::DELETE | Method::GET_MULTI, _) => Err(Status::UNSUPPORTED_ATTRIBUTE),
            _ => Err(Status::UNSUPPORTED_METHOD),
        }
    }

    /// The manager asks only when the switches have every multicast change that it has polled, so the answer to a
    /// join never overtakes the tables.
    pub fn poll_transmit(&mut self, now: Time, view: &View) -> Option<Datagram> {
        let answer = self.answers.pop_front().or_else(|| self.transfers.poll_transmit(now));
        answer.or_else(|| self.subscriptions.poll_transmit(now, view))
    }

    pub fn advance(&mut self, now: Time, view: &View) {
        self.transfers.advance(now, &mut self.answers);
        self.subscriptions.advance(now);
        self.arbitration.advance(now).iter().for_each(|request| self.answer(now, view, request));
    }

    pub fn deadline(&self) -> Option<Time> {
        let timers = [self.transfers.deadline(), self.subscriptions.deadline(), self.arbitration.deadline()];
        timers.into_iter().flatten().min()
    }

    /// Ports came or went, or their LIDs, P_Keys, MTUs or GUIDs changed, or the prefix did. It is called once for a
    /// batch of changes, and before any port of the batch is made Active or told to register again.
    /// Returns the ports that must register again, because a group that they joined has changed.
    pub fn subnet_changed(&mut self, view: &View) -> Vec<Guid> {
        self.groups.follow(view);
        let outdated = self.partitions.follow(view, &mut self.groups);
        self.report(view, Vec::new());
        outdated
    }

    /// Every port that can be Active is.
    pub fn sweep_finished(&mut self, view: &View) {
        let events = self.in_service.follow(view);
        self.report(view, events);
    }

    /// For a port that left the subnet or fell back to Init, which voids its memberships and subscriptions.
    pub fn remove_port(&mut self, view: &View, port: Guid) {
        self.subscriptions.remove_port(port);
        self.groups.remove_port(port);
        let events = self.in_service.remove_port(port);
        self.report(view, events);
    }

    /// Passes a port's trap on to those who have subscribed to it.
    pub fn forward_trap(&mut self, view: &View, sender: &Port, notice: Notice) {
        self.subscriptions.report(view, &issued_by(view, sender, notice), &Vec::from_iter(keys(sender)));
    }

    /// Reports these events of ports, and those of groups since the last call.
    fn report(&mut self, view: &View, of_ports: Vec<Event>) {
        let own = view.own.and_then(|own| view.port(own));
        for event in of_ports.into_iter().chain(self.groups.events.drain(..)) {
            let Some(own) = own else { return };
            self.subscriptions.report(view, &issued_by(view, own, event.notice()), &event.audience);
        }
    }
}

fn class_port_info() -> ClassPortInfo {
    /// About a second.
    const RESPONSE_TIME: u8 = 18;
    ClassPortInfo::default()
        .with_base_version(Mad::BASE_VERSION)
        .with_class_version(SaMad::CLASS_VERSION)
        .with_capability_mask(sa::MULTICAST | sa::MULTIPATH | sa::CAPABILITY_MATCH)
        .with_capability_mask2(sa::MULTICAST_TOP | sa::NEWER_RATES | sa::SEND_ONLY_FULL_MEMBERS)
        .with_response_time(RESPONSE_TIME)
}

//! The subnet administrator: it answers queries about the subnet, and keeps its multicast groups (15).

mod broadcast;
mod groups;
mod inventory;
mod membership;
mod paths;
mod quality;
mod query;
mod transfers;

use std::collections::VecDeque;

use qibemu_mad::sa::{
    self, ClassPortInfo, GuidInfoRecord, LinearForwardingRecord, LinkRecord, McMemberRecord, MulticastForwardingRecord,
    NodeRecord, PKeyTableRecord, PathRecord, PortInfoRecord, SaMad, SlToVlRecord, SmInfoRecord, SwitchInfoRecord,
    status,
};
use qibemu_mad::{Attribute, Datagram, Guid, Mad, Method, Status, Time, rmpp};
use serde::{Deserialize, Serialize};

use self::broadcast::Partitions;
use self::groups::Groups;
use self::query::{Budget, Query, reply, response};
use self::transfers::Transfers;
use crate::view::View;

/// Requests that find this many answers waiting are dropped, as by a full receive queue.
const MAX_WAITING_ANSWERS: usize = 4096;

/// The manager makes a new one each time that it becomes master, and calls it only while it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Administrator {
    pub groups: Groups,
    partitions: Partitions,
    transfers: Transfers,
    budget: Budget,
    answers: VecDeque<Datagram>,
}

impl Administrator {
    /// Takes a MAD of class SubnAdm.
    pub fn receive(&mut self, now: Time, view: &View, datagram: Datagram) {
        let method = datagram.mad.method();
        let expects_answer = !method.is_response() && !matches!(method, Method::SEND | Method::TRAP);
        if !expects_answer || self.answers.len() >= MAX_WAITING_ANSWERS {
            return;
        }
        if rmpp::Header::of(&datagram.mad).active() && !self.transfers.receive(&datagram, &mut self.answers) {
            return;
        }
        if !self.transfers.is_answering(&datagram)
            && let Err(status) = self.serve(now, view, &datagram)
        {
            self.answers.push_back(reply(&datagram, response(&datagram, status)));
        }
    }

    fn serve(&mut self, now: Time, view: &View, datagram: &Datagram) -> Result<(), Status> {
        if datagram.mad.class_version() != SaMad::CLASS_VERSION {
            return Err(Status::BAD_VERSION);
        }
        let mut query = Query::new(view, datagram, self.budget.available(now))?;
        let outcome = self.dispatch(&mut query);
        self.budget.charge(query.spent);
        outcome?;

        let answer = response(datagram, Status::OK).with_record_words(query.record_words());
        if datagram.mad.method() == Method::GET_TABLE {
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
                PathRecord::ID => paths::search(query, &self.groups),
                McMemberRecord::ID => membership::search(query, &self.groups),
                _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
            },
            (Method::SET, McMemberRecord::ID) => membership::join(query, &mut self.groups, &self.partitions),
            (Method::DELETE, McMemberRecord::ID) => membership::leave(query, &mut self.groups),
            (Method::SET | Method::DELETE, _) => Err(Status::UNSUPPORTED_ATTRIBUTE),
            _ => Err(Status::UNSUPPORTED_METHOD),
        }
    }

    /// The manager asks only when the switches have every multicast change that it has polled, so the answer to a
    /// join never overtakes the tables.
    pub fn poll_transmit(&mut self, now: Time) -> Option<Datagram> {
        self.answers.pop_front().or_else(|| self.transfers.poll_transmit(now))
    }

    pub fn advance(&mut self, now: Time) {
        self.transfers.advance(now, &mut self.answers);
    }

    pub fn deadline(&self) -> Option<Time> {
        self.transfers.deadline()
    }

    /// Ports came or went, or their LIDs, P_Keys, MTUs or GUIDs changed, or the prefix did. It is called once for a
    /// batch of changes, and before any port of the batch is made Active or told to register again.
    /// Returns the ports that must register again, because a group that they joined has changed.
    pub fn subnet_changed(&mut self, view: &View) -> Vec<Guid> {
        self.groups.follow(view);
        self.partitions.follow(view, &mut self.groups)
    }
}

fn class_port_info() -> ClassPortInfo {
    /// About a second.
    const RESPONSE_TIME: u8 = 18;
    ClassPortInfo::default()
        .with_base_version(Mad::BASE_VERSION)
        .with_class_version(SaMad::CLASS_VERSION)
        .with_capability_mask(sa::MULTICAST | sa::CAPABILITY_MATCH)
        .with_capability_mask2(sa::SEND_ONLY_FULL_MEMBERS)
        .with_response_time(RESPONSE_TIME)
}

//! InformInfo: who has subscribed to which traps, and so gets a Report of each (13.4.11).

use std::collections::BTreeMap;

use qibemu_mad::sa::{Components, InformInfo, InformInfoRecord, ReportedNotice, status};
use qibemu_mad::smp::Trap;
use qibemu_mad::{Datagram, Gid, Guid, PKey, Qpn, Status, Time};
use serde::{Deserialize, Serialize};

use super::query::{Query, keys};
use super::reports::Reports;
use crate::view::View;

const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_SUBSCRIPTIONS_OF_PORT: usize = 64;
/// The subscribers have equal shares of this.
const MAX_WAITING_REPORTS: usize = 65_536;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Subscription {
    info: InformInfo,
    /// It was made with the SM_Key.
    is_trusted: bool,
}

/// A queue pair that has subscriptions.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Subscriber {
    subscriptions: Vec<Subscription>,
    reports: Reports,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Subscriptions {
    subscribers: BTreeMap<(Guid, Qpn), Subscriber>,
    transactions: u64,
}

/// These traps show keys.
fn is_secret(trap: Trap) -> bool {
    (Trap::BAD_MKEY..=Trap::SWITCH_BAD_PKEY).contains(&trap)
}

impl Subscriptions {
    fn iter(&self) -> impl Iterator<Item = (Guid, &Subscription)> {
        self.subscribers.iter().flat_map(|(&(port, _), it)| it.subscriptions.iter().map(move |each| (port, each)))
    }

    /// Takes a Set of InformInfo.
    pub fn set(&mut self, query: &mut Query) -> Result<(), Status> {
        let asked: InformInfo = query.request.attribute();
        match asked.subscribe() {
            _ if asked.generic() != 0 && is_secret(asked.trap()) && !query.is_trusted() => Err(status::INVALID_REQUEST),
            0 => self.unsubscribe(query.requester.guid, asked.with_subscribe(1)),
            1 => self.subscribe(query, asked.with_qp(query.datagram.source_qp)),
            _ => Err(status::INVALID_REQUEST),
        }?;
        query.add(&asked)
    }

    fn subscribe(&mut self, query: &mut Query, info: InformInfo) -> Result<(), Status> {
        check_sources(query, &info)?;
        let port = query.requester.guid;
        let others = || self.iter().filter(|&(owner, other)| (owner, other.info) != (port, info));
        let of_port = others().filter(|&(owner, _)| owner == port).count();
        if others().count() >= MAX_SUBSCRIPTIONS || of_port >= MAX_SUBSCRIPTIONS_OF_PORT {
            return Err(status::NO_RESOURCES);
        }
        let new = || Subscriber { subscriptions: Vec::new(), reports: Reports::to_sender_of(query.datagram) };
        let Subscriber { subscriptions, reports } = self.subscribers.entry((port, info.qp())).or_insert_with(new);
        reports.readdress(query.datagram);
        subscriptions.retain(|other| other.info != info);
        subscriptions.push(Subscription { info, is_trusted: query.is_trusted() });
        Ok(())
    }

    fn unsubscribe(&mut self, port: Guid, info: InformInfo) -> Result<(), Status> {
        let subscriber = self.subscribers.get_mut(&(port, info.qp())).ok_or(status::INVALID_REQUEST)?;
        let index = subscriber.subscriptions.iter().position(|other| other.info == info);
        subscriber.subscriptions.remove(index.ok_or(status::INVALID_REQUEST)?);
        if subscriber.subscriptions.is_empty() {
            self.subscribers.remove(&(port, info.qp()));
        }
        Ok(())
    }

    /// Its queue pairs may be gone, and their numbers given to others.
    pub fn remove_port(&mut self, port: Guid) {
        self.subscribers.retain(|&(owner, _), _| owner != port);
    }

    /// Only a trusted requester learns the queue pairs (15.4.1.2).
    pub fn search(&self, query: &mut Query) -> Result<(), Status> {
        for (port, &Subscription { info, .. }) in self.iter() {
            let gid = Gid::new(query.view.prefix, port);
            if query.find_guid(port).is_some_and(|port| query.sees(port)) {
                let info = if query.is_trusted() { info } else { info.with_qp(Qpn(0)) };
                query.offer(&InformInfoRecord::default().with_subscriber(gid).with_info(&info), Components(0))?;
            }
        }
        Ok(())
    }

    /// Queues one Report for each subscriber that has asked for this trap, and can talk to a port with `audience`.
    pub fn report(&mut self, view: &View, report: &ReportedNotice, audience: &[PKey]) {
        let (share, notice) = (MAX_WAITING_REPORTS / self.subscribers.len().max(1), report.notice());
        let is_public = !(notice.generic() && is_secret(notice.trap()));
        for (&(port, _), Subscriber { subscriptions, reports }) in &mut self.subscribers {
            let Some(port) = view.find_guid(port).and_then(|at| view.port(at)) else { continue };
            let may_know = is_public && keys(port).any(|own| audience.iter().any(|&key| own.matches(key)));
            let is_due = |it: &Subscription| (may_know || it.is_trusted) && it.info.covers(report);
            if reports.waiting() < share && subscriptions.iter().any(is_due) {
                self.transactions += 1;
                reports.push(self.transactions, *report);
            }
        }
    }

    /// Takes a ReportResp.
    pub fn acknowledge(&mut self, view: &View, response: &Datagram) {
        let Some(port) = view.find_lid(response.slid).and_then(|at| view.port(at)) else { return };
        let of_port = self.subscribers.range_mut((port.guid, Qpn(0))..=(port.guid, Qpn(u32::MAX)));
        of_port.for_each(|(_, subscriber)| subscriber.reports.acknowledge(response.mad.transaction()));
    }

    /// A Report goes between the LIDs that its two ports have now.
    pub fn poll_transmit(&mut self, now: Time, view: &View) -> Option<Datagram> {
        self.subscribers.iter_mut().find_map(|(&(port, _), subscriber)| {
            let mut report = subscriber.reports.poll_transmit(now)?;
            report.slid = view.port(view.own?)?.info.lid();
            report.dlid = view.port(view.find_guid(port)?)?.info.lid();
            Some(report)
        })
    }

    pub fn advance(&mut self, now: Time) {
        self.subscribers.values_mut().for_each(|subscriber| subscriber.reports.advance(now));
    }

    pub fn deadline(&self) -> Option<Time> {
        self.subscribers.values().filter_map(|subscriber| subscriber.reports.deadline()).min()
    }
}

/// A subscription may name only ports that the requester sees (13.4.11).
fn check_sources(query: &mut Query, info: &InformInfo) -> Result<(), Status> {
    let view = query.view;
    let sees_all = if info.gid() != Gid(0) {
        query.find_guid(info.gid().guid()).is_some_and(|port| query.sees(port))
    } else if info.first_lid() == InformInfo::everything().first_lid() || info.lids().is_empty() {
        true
    } else {
        let ports = view.by_lid.range(info.lids()).filter_map(|(_, &at)| view.port(at));
        query.spend(ports.clone().count())?;
        { ports }.all(|port| query.sees(port))
    };
    if sees_all { Ok(()) } else { Err(status::INVALID_REQUEST) }
}

//! One request: who asks, what it may see, the work that it may cause, and its answer.

use qibemu_mad::sa::{Components, MultiPathRecord, PathRecord, Record, SaMad, status};
use qibemu_mad::{Attribute, Datagram, Gid, Guid, Lid, Method, PKey, Status, Time, rmpp};
use serde::{Deserialize, Serialize};

use crate::view::{Port, PortKey, View};

/// The SM_Key that makes a requester trusted: OpenSM's default, which `saquery --smkey 1` sends.
const TRUSTED_KEY: u64 = 1;
const MAX_TABLE_BYTES: usize = 8 << 20;

/// The work of one request, and of all in a second. The unit is one record examined.
const MAX_WORK: usize = 1 << 18;
/// What a request may do however busy the administrator is, so that searches never starve paths and joins.
const ASSURED_WORK: usize = 256;

/// The work done lately. It drains at [`MAX_WORK`] a second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Budget {
    used: usize,
    drained_at: Option<Time>,
}

impl Budget {
    pub fn available(&mut self, now: Time) -> usize {
        let elapsed = now - self.drained_at.replace(now).unwrap_or(now);
        let drained = elapsed.as_micros() * MAX_WORK as u128 / 1_000_000;
        self.used = self.used.saturating_sub(drained.try_into().unwrap_or(usize::MAX));
        (MAX_WORK - self.used).max(ASSURED_WORK)
    }

    pub fn charge(&mut self, work: usize) {
        self.used = (self.used + work).min(MAX_WORK);
    }
}

pub struct Query<'a> {
    pub view: &'a View,
    pub now: Time,
    pub datagram: &'a Datagram,
    pub request: SaMad,
    pub requester: &'a Port,
    allowance: usize,
    pub spent: usize,
    /// The records found: of one kind, each padded to `stride` bytes, which are whole words of 8.
    pub table: Vec<u8>,
    stride: usize,
    /// It has been put aside, and will be served again.
    pub is_held: bool,
}

impl<'a> Query<'a> {
    pub fn new(now: Time, view: &'a View, datagram: &'a Datagram, allowance: usize) -> Result<Self, Status> {
        let request = SaMad::from(datagram.mad);
        let requester = view.find_lid(datagram.slid).and_then(|key| view.port(key)).ok_or(status::DENIED)?;
        let table = Vec::new();
        Ok(Self { view, now, datagram, request, requester, allowance, spent: 0, table, stride: 0, is_held: false })
    }

    pub fn is_trusted(&self) -> bool {
        self.request.sm_key() == TRUSTED_KEY
    }

    /// Whether the request gives all of these components.
    pub fn gives(&self, components: Components) -> bool {
        self.request.components().contains(components)
    }

    /// `value`, if the request gives that component.
    pub fn given<T>(&self, component: Components, value: T) -> Option<T> {
        self.gives(component).then_some(value)
    }

    /// Whether the requester may learn of this end port: it must be able to talk to it (15.4.1.3).
    pub fn sees(&self, port: &Port) -> bool {
        self.is_trusted() || port.guid == self.requester.guid || common_key(self.requester, port, None).is_some()
    }

    /// Whether the requester may learn of a group in this partition.
    pub fn sees_partition(&self, key: PKey) -> bool {
        self.is_trusted() || belongs(self.requester, key)
    }

    /// The end ports that the requester sees: the one with this LID, or else all.
    pub fn end_ports(&mut self, lid: Option<Lid>) -> Result<Vec<(PortKey, &'a Port)>, Status> {
        let view = self.view;
        let mut ports = match lid {
            Some(lid) => Vec::from_iter(view.find_lid(lid).and_then(|key| Some((key, view.port(key)?)))),
            None => {
                self.spend(view.by_lid.len())?;
                view.end_ports().collect()
            }
        };
        ports.retain(|(_, port)| self.sees(port));
        Ok(ports)
    }

    /// The end port that a GID names. The link-local prefix holds whatever the subnet's is (4.1.1).
    pub fn find_gid(&self, gid: Gid) -> Result<(PortKey, &'a Port), Status> {
        let is_local = [self.view.prefix, Gid::DEFAULT_PREFIX].contains(&gid.prefix());
        let key = self.view.find_guid(gid.guid()).filter(|_| is_local);
        key.and_then(|key| Some((key, self.view.port(key)?))).ok_or(status::INVALID_GID)
    }

    /// The end port with this GUID or alias GUID.
    pub fn find_guid(&self, guid: Guid) -> Option<&'a Port> {
        self.view.port(self.view.find_guid(guid)?)
    }

    /// Fails if this much more work is too much.
    pub fn check_work(&self, work: usize) -> Result<(), Status> {
        match self.spent.saturating_add(work) {
            total if total > MAX_WORK => Err(status::NO_RESOURCES),
            total if total > self.allowance => Err(Status::BUSY),
            _ => Ok(()),
        }
    }

    pub fn spend(&mut self, work: usize) -> Result<(), Status> {
        self.check_work(work)?;
        self.spent += work;
        Ok(())
    }

    /// Whether `record` equals the request's in each component given, except those `settled`.
    pub fn asks_for<R: Record>(&self, record: &R, settled: Components) -> bool {
        record.matches(&self.request.attribute(), self.request.components().without(settled))
    }

    /// Adds `record` to the answer if the request [asks for](Self::asks_for) it.
    pub fn offer<R: Record>(&mut self, record: &R, settled: Components) -> Result<(), Status> {
        self.spend(1)?;
        if self.asks_for(record, settled) { self.add(record) } else { Ok(()) }
    }

    pub fn wants_table(&self) -> bool {
        matches!(self.request.method(), Method::GET_TABLE | Method::GET_MULTI)
    }

    pub fn add<A: Attribute>(&mut self, record: &A) -> Result<(), Status> {
        self.stride = record.bytes().len().next_multiple_of(8);
        let length = self.table.len() + self.stride;
        if !self.wants_table() && !self.table.is_empty() {
            return Err(status::TOO_MANY_RECORDS);
        } else if length > MAX_TABLE_BYTES {
            return Err(status::NO_RESOURCES);
        }
        self.table.extend(record.bytes());
        self.table.resize(length, 0);
        Ok(())
    }

    pub fn record_words(&self) -> u16 {
        (self.stride / 8).try_into().unwrap_or_default()
    }
}

/// Whether the request claims a trust that it lacks. It then gets no answer (15.4.1.2).
pub fn has_wrong_key(request: &Datagram) -> bool {
    !matches!(SaMad::from(request.mad).sm_key(), 0 | TRUSTED_KEY)
}

/// The response to a request, with the request's data. Paths answer a MultiPathRecord.
pub fn response(request: &Datagram, status: Status) -> SaMad {
    let response = SaMad::from(request.mad.response(status)).with_rmpp(rmpp::Header::default()).with_sm_key(0);
    if response.attribute_id() == MultiPathRecord::ID { response.with_attribute_id(PathRecord::ID) } else { response }
}

/// Sends `mad` back as a full member, since the requester may be a limited one.
pub fn reply(request: &Datagram, mad: SaMad) -> Datagram {
    let mut reply = request.reply(mad.into());
    reply.pkey = request.pkey.as_full_member();
    reply
}

/// The keys in a port's table, without its empty slots.
pub fn keys(port: &Port) -> impl Iterator<Item = PKey> {
    port.pkeys.iter().copied().filter(|key| key.partition() != 0)
}

/// Whether the port is a member, full or limited, of the key's partition.
pub fn belongs(port: &Port, key: PKey) -> bool {
    keys(port).any(|own| own.partition() == key.partition())
}

/// The first key of `from` with which it can talk to `to`, in the partition of `wanted` if that is given.
pub fn common_key(from: &Port, to: &Port, wanted: Option<PKey>) -> Option<PKey> {
    keys(from)
        .filter(|key| wanted.is_none_or(|wanted| wanted.partition() == key.partition()))
        .find(|&key| keys(to).any(|other| key.matches(other)))
}

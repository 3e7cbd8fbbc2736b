//! ServiceRecord: the services that ports advertise, each until its lease ends (15.2.5.14).

use std::collections::BTreeMap;
use std::time::Duration;

use qibemu_mad::sa::{ServiceRecord, status};
use qibemu_mad::{Gid, Guid, PKey, Status, Time};
use serde::{Deserialize, Serialize};

use super::query::{Query, belongs};

const MAX_SERVICES: usize = 4096;
const MAX_SERVICES_OF_PORT: usize = 256;

type ServiceId = (u64, Gid, PKey);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Service {
    record: ServiceRecord,
    /// The port that registered it, which need not be the one that offers it.
    owner: Guid,
    expires: Option<Time>,
}

impl Service {
    /// A key keeps other ports from changing the record. Its owner needs none, since it cannot read the key back.
    fn check_key(&self, query: &Query, key: u128) -> Result<(), Status> {
        let is_entitled = [0, key].contains(&self.record.key()) || self.owner == query.requester.guid;
        if is_entitled || query.is_trusted() { Ok(()) } else { Err(status::DENIED) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Services(BTreeMap<ServiceId, Service>);

impl Services {
    /// Each request starts here, so leases need no timer.
    fn expire(&mut self, query: &mut Query) -> Result<(), Status> {
        query.spend(self.0.len())?;
        self.0.retain(|_, service| service.expires.is_none_or(|expires| query.now < expires));
        Ok(())
    }

    pub fn search(&mut self, query: &mut Query) -> Result<(), Status> {
        self.expire(query)?;
        for Service { record, .. } in self.0.values() {
            let is_visible = record.pkey().partition() == 0 || query.sees_partition(record.pkey());
            if is_visible && query.asks_for(record, ServiceRecord::LEASE) {
                answer(query, *record)?;
            }
        }
        Ok(())
    }

    /// Adds a service, or replaces the one with its ID, GID and P_Key.
    pub fn register(&mut self, query: &mut Query) -> Result<(), Status> {
        let (id, asked) = named(query)?;
        if !query.gives(ServiceRecord::SERVICE_ID | ServiceRecord::GID) {
            return Err(status::INVALID_REQUEST);
        }
        self.expire(query)?;
        let (owner, old) = (query.requester.guid, self.0.get(&id));
        old.map_or(Ok(()), |old| old.check_key(query, asked.key()))?;
        let others = || self.0.iter().filter(|(other, _)| **other != id).map(|(_, service)| service.owner);
        if others().count() >= MAX_SERVICES || others().filter(|&it| it == owner).count() >= MAX_SERVICES_OF_PORT {
            return Err(status::NO_RESOURCES);
        }
        let lease = query.given(ServiceRecord::LEASE, asked.lease()).unwrap_or(ServiceRecord::FOR_EVER);
        let expires = (lease != ServiceRecord::FOR_EVER).then(|| query.now + Duration::from_secs(lease.into()));
        let record = asked.with_lease(lease);
        self.0.insert(id, Service { record, owner, expires });
        answer(query, if record.pkey().partition() == 0 { record.with_pkey(PKey::DEFAULT) } else { record })
    }

    pub fn delete(&mut self, query: &mut Query) -> Result<(), Status> {
        let (id, asked) = named(query)?;
        self.expire(query)?;
        let service = self.0.get(&id).ok_or(status::NO_RECORDS)?;
        service.check_key(query, asked.key())?;
        answer(query, service.record)?;
        self.0.remove(&id);
        Ok(())
    }
}

/// The service that a Set or a Delete names, whatever its mask says: osmtest deletes with only the name's bit set.
/// If it has a partition, the requester and the service's port must be in that. The GID's prefix is not checked,
/// since osmtest sends it with its bytes reversed.
fn named(query: &Query) -> Result<(ServiceId, ServiceRecord), Status> {
    let asked: ServiceRecord = query.request.attribute();
    if query.gives(ServiceRecord::PKEY) || asked.pkey().partition() != 0 {
        let names_port = query.gives(ServiceRecord::GID) && !asked.gid().is_multicast();
        let port_fits =
            !names_port || query.find_guid(asked.gid().guid()).is_some_and(|port| belongs(port, asked.pkey()));
        if !port_fits || !query.sees_partition(asked.pkey()) {
            return Err(status::INVALID_REQUEST);
        }
    }
    Ok(((asked.service_id(), asked.gid(), asked.pkey()), asked))
}

fn answer(query: &mut Query, record: ServiceRecord) -> Result<(), Status> {
    query.add(&if query.is_trusted() { record } else { record.with_key(0) })
}

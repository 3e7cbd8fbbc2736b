//! The faults that a server has.

use std::sync::Arc;
use std::task::Waker;

use qibemu_fabric::WireFault;
use qibemu_topology::Topology;
use serde::{Deserialize, Serialize};

use crate::armed::SavedFault;
use crate::seed::stream_of;
use crate::{Action, Armed, Error, Fault, require};

/// Every packet is matched against every wire fault, so they must be few.
const MAX_FAULTS: usize = 256;

/// The faults in force, oldest first.
pub struct Table {
    /// Seeds the random numbers of each fault that is added from now on.
    pub seed: u64,
    faults: Vec<Arc<Armed>>,
    added: u64,
    waker: Waker,
}

#[derive(Serialize, Deserialize)]
pub struct SavedTable {
    seed: u64,
    faults: Vec<SavedFault>,
    added: u64,
}

impl Table {
    /// An empty table. See [`Armed::reaches`] for the waker.
    pub fn new(seed: u64, waker: Waker) -> Self {
        Self { seed, faults: Vec::new(), added: 0, waker }
    }

    pub fn save(&self) -> SavedTable {
        SavedTable {
            seed: self.seed,
            faults: self.faults.iter().map(|armed| armed.save()).collect(),
            added: self.added,
        }
    }

    /// The table that was saved, with the waker of this one.
    pub fn restored(&self, saved: SavedTable, topology: &Topology) -> Result<Self, Error> {
        let SavedTable { seed, faults, added } = saved;
        require(faults.len() <= MAX_FAULTS, format!("it has more than {MAX_FAULTS} faults"))?;
        let faults = faults.into_iter().map(|saved| Armed::restored(saved, topology, self.waker.clone()).map(Arc::new));
        Ok(Self { seed, faults: faults.collect::<Result<_, _>>()?, added, waker: self.waker.clone() })
    }

    pub fn faults(&self) -> &[Arc<Armed>] {
        &self.faults
    }

    /// For `Subnet::set_faults`.
    pub fn wire_faults(&self) -> Vec<Arc<dyn WireFault>> {
        let wire = self.faults.iter().filter(|armed| matches!(armed.fault.action, Action::Wire(_)));
        wire.map(|armed| Arc::clone(armed) as _).collect()
    }

    /// Checks a fault, and adds it.
    pub fn add(&mut self, fault: Fault, topology: &Topology) -> Result<Arc<Armed>, Error> {
        let target = fault.check(topology)?;
        require(self.faults.len() < MAX_FAULTS, format!("{MAX_FAULTS} faults are set already: clear some"))?;
        if let Some(name) = &fault.name {
            require(self.find(name).is_err(), format!("a fault is called {name} already: clear it first"))?;
        }
        let mut stream = stream_of(self.seed, &fault, target, topology);
        // Two faults with the same options would otherwise hit the very same occasions.
        while self.faults.iter().any(|twin| twin.stream == stream) {
            stream = stream.branch(1);
        }
        self.added += 1;
        let armed = Arc::new(Armed::new(self.added, fault, target, stream, self.waker.clone()));
        self.faults.push(Arc::clone(&armed));
        Ok(armed)
    }

    /// The fault with this number or name.
    pub fn find(&self, text: &str) -> Result<&Arc<Armed>, Error> {
        let is_named = |it: &Armed| it.fault.name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(text));
        self.faults.iter().find(|it| text.parse() == Ok(it.id) || is_named(it)).ok_or_else(|| {
            let names = self.faults.iter().map(|it| it.fault.name.clone().unwrap_or_else(|| it.id.to_string()));
            match self.faults.len() {
                0 => Error(format!("there is no fault {text:?}, nor any other")),
                _ => Error::unknown("fault", text, names),
            }
        })
    }

    /// Removes the fault with this number or name, or else all of them.
    pub fn clear(&mut self, which: Option<&str>) -> Result<Vec<Arc<Armed>>, Error> {
        let id = which.map(|text| self.find(text)).transpose()?.map(|armed| armed.id);
        Ok(self.faults.extract_if(.., |armed| id.is_none_or(|id| id == armed.id)).collect())
    }
}

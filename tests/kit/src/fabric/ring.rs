//! A ring of four switches with built-in managers, and how to give those requests.

use std::collections::BTreeSet;
use std::time::Duration;

use qibemu_fabric::FabricDrop;
use qibemu_mad::Lid;
use qibemu_mad::link::PortState;
use qibemu_manager::{ManagerStatus, Request, RequestError};

use super::packets::to;
use super::rig::Rig;

/// `a` is the test's, and never answers the manager unless a test makes it.
///
/// ```text
///  a --1 north 3--3 east 1-- one
///          4         4
///          4         4
///        west  3--3 south 1-- two
/// ```
pub const RING: &str = r#"
version = 1
adapters = [{ name = "a" }, { name = "one" }, { name = "two" }]
switches = [
  { name = "north", ports = 4 }, { name = "east", ports = 4 }, { name = "south", ports = 4 }, { name = "west", ports = 4 },
]
cables = [
  { from = "a", to = "north:1" }, { from = "one", to = "east:1" }, { from = "two", to = "south:1" },
  { from = "north:3", to = "east:3" }, { from = "east:4", to = "south:4" },
  { from = "south:3", to = "west:3" }, { from = "west:4", to = "north:4" },
]
"#;

/// Directed routes from `a`.
pub const EAST: &[u8] = &[1, 3];
pub const ONE: &[u8] = &[1, 3, 1];

pub const SECOND: Duration = Duration::from_secs(1);

pub fn ring(managers: &[&str]) -> Rig {
    let mut rig = Rig::with_agents(RING, &["a"], managers, false);
    rig.wait(SECOND);
    rig
}

impl Rig {
    pub fn lid_of(&self, port: &str) -> u16 {
        self.report(port).lid.0
    }

    pub fn manager_status(&self, port: &str) -> ManagerStatus {
        self.subnet.managers().find(|(at, _)| *at == self.port(port)).unwrap().1.status()
    }

    /// Gives a manager a request, and runs the subnet until it has an outcome.
    pub fn request_at(&mut self, manager: &str, request: Request) -> Result<(), RequestError> {
        let at = self.port(manager);
        let ticket = self.subnet.manager_mut(at).unwrap().request(self.now, request.clone())?;
        self.subnet.tell_standbys(&request);
        self.settle();
        for _ in 0..600 {
            match self.subnet.manager_mut(at).unwrap().outcome(ticket) {
                Some(outcome) => return outcome,
                None => self.wait(SECOND / 10),
            }
        }
        panic!("the request never ended");
    }

    pub fn request_north(&mut self, request: Request) -> Result<(), RequestError> {
        self.request_at("north:0", request)
    }

    /// The stand-in's port at which data for this LID arrives. A stand-in has no queue pair for it.
    pub fn destination(&self, from: &str, lid: u16) -> Option<String> {
        let drops = self.carry(from, to(lid)).drops;
        (drops[0].1 == FabricDrop::NoQueuePair).then(|| self.topology.port_name(drops[0].0))
    }

    #[track_caller]
    pub fn assert_all_talk(&self, ports: &[&str]) {
        let lids: BTreeSet<_> = ports.iter().map(|port| self.report(port).lid).collect();
        assert!(lids.len() == ports.len() && lids.iter().copied().all(Lid::is_unicast), "{lids:?}");
        for from in ports {
            assert_eq!(self.report(from).state, PortState::ACTIVE, "{from}");
            for to in ports.iter().filter(|to| *to != from) {
                assert_eq!(self.destination(from, self.lid_of(to)).as_deref(), Some(*to), "from {from}");
            }
        }
    }
}

//! The greeting: each side lists its GUIDs, and accepts the other only if no GUID would be in the subnet twice.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use qibemu_mad::Guid;
use qibemu_system::remote::frame::{self, Frame, GUIDS_PER_FRAME, ProtocolError, ServerId};
use qibemu_topology::{NodeId, PortId, Topology};

use super::error::CableError;

/// Far more than a subnet has LIDs for.
const MAX_GUIDS: u32 = 1 << 20;
/// The size of the range that `--guid-base` starts.
const RANGE: u64 = 1 << 24;

/// The GUIDs of this server, and of those at the ends of its cables. All its cables share it.
pub struct Roster {
    server: ServerId,
    pub topology: Arc<Topology>,
    guids: BTreeMap<Guid, NodeId>,
    /// By our port.
    neighbours: Mutex<BTreeMap<PortId, Peer>>,
}

/// What the far end said of itself.
pub struct Peer {
    server: ServerId,
    pub port: String,
    /// Whether it takes [`Frame::Hops`].
    pub counts_hops: bool,
    guids: HashSet<Guid>,
}

impl Roster {
    /// The `stubs` are left out, since no subnet manager ever sees them.
    pub fn new(topology: Arc<Topology>, stubs: &[PortId]) -> Self {
        let mut guids = BTreeMap::new();
        for (id, node) in topology.entries().filter(|(id, _)| stubs.iter().all(|stub| stub.node != *id)) {
            let cabled = node.ports.iter().filter(|port| port.peer.is_some());
            guids.extend(cabled.map(|port| port.guid).chain([node.guid]).map(|guid| (guid, id)));
        }
        Self { server: ServerId(RandomState::new().hash_one(())), topology, guids, neighbours: Mutex::default() }
    }

    /// All that we say on the cable of `port` before our verdict.
    pub fn greeting(&self, port: PortId) -> Vec<u8> {
        let (mut out, guids) = (frame::preamble(), self.guids.keys().copied().collect::<Vec<_>>());
        let count = u32::try_from(guids.len()).expect("a topology is bounded");
        Frame::Hello { server: self.server, guids: count, port: self.topology.port_name(port) }.encode(&mut out);
        // This offers to count hops, in a way that a server which cannot takes no notice of.
        Frame::Guids(Vec::new()).encode(&mut out);
        guids.chunks(GUIDS_PER_FRAME).for_each(|chunk| Frame::Guids(chunk.to_vec()).encode(&mut out));
        out
    }

    /// Enters the server at the far end of `port`, unless it clashes with us or with another neighbour.
    pub fn admit(&self, port: PortId, peer: Peer) -> Result<(), CableError> {
        let mut neighbours = self.neighbours.lock();
        // A server may be cabled to itself, and to a neighbour many times.
        let ours = self.guids.iter().find(|(guid, _)| peer.server != self.server && peer.guids.contains(guid));
        let ours = ours.map(|(&guid, &node)| {
            (guid, format!("both servers have the GUID {guid} ({})", self.topology.node(node).name))
        });
        let mut others = neighbours.iter().filter(|(_, other)| other.server != peer.server);
        let clash = ours.or_else(|| {
            others.find_map(|(&other_port, other)| {
                let guid = *other.guids.intersection(&peer.guids).min()?;
                let [first, second] = [other_port, port].map(|port| self.topology.port_name(port));
                Some((guid, format!("the servers cabled to {first} and to {second} both have the GUID {guid}")))
            })
        });
        let Some((guid, what)) = clash else {
            neighbours.insert(port, peer);
            return Ok(());
        };
        let known = neighbours.values().chain([&peer]).flat_map(|peer| &peer.guids).chain(self.guids.keys());
        Err(CableError::Clash(what, format!("{:#018x}", free_base(guid, known))))
    }

    pub fn dismiss(&self, port: PortId) {
        self.neighbours.lock().remove(&port);
    }
}

/// The first range above `clash` that holds none of the `known` GUIDs.
fn free_base<'a>(clash: Guid, known: impl Iterator<Item = &'a Guid>) -> u64 {
    let taken: HashSet<u64> = known.map(|guid| guid.0 / RANGE).collect();
    let mut bases = (clash.0 / RANGE..).map(|range| range.wrapping_mul(RANGE));
    bases.find(|base| !taken.contains(&(base / RANGE))).expect("there are more ranges than GUIDs")
}

impl Peer {
    /// Takes the far end's greeting from its frames.
    pub fn read(mut next_frame: impl FnMut() -> Result<Frame, CableError>) -> Result<Self, CableError> {
        let unexpected = |frame| match frame {
            Frame::Refuse(reason) => CableError::Refused(reason),
            _ => ProtocolError::Violation("a greeting that is out of order").into(),
        };
        let (server, port, mut guids_left) = match next_frame()? {
            Frame::Hello { server, port, guids: count @ ..=MAX_GUIDS } => (server, port, count as usize),
            Frame::Hello { .. } => return Err(ProtocolError::Violation("more GUIDs than a subnet can hold").into()),
            other => return Err(unexpected(other)),
        };
        let mut peer = Self { server, port, counts_hops: false, guids: HashSet::new() };
        while guids_left > 0 {
            match next_frame()? {
                Frame::Guids(guids) if guids.len() <= guids_left => {
                    guids_left -= guids.len();
                    peer.counts_hops |= guids.is_empty();
                    peer.guids.extend(guids);
                }
                other => return Err(unexpected(other)),
            }
        }
        Ok(peer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use qibemu_system::remote::frame::Decoder;

    const BASE: u64 = 0x0011_7500_0000_0000;

    /// A server with so many adapters in the `nth` range, and two ports of its switch that have cables.
    fn server(adapters: usize, nth: u64) -> (Roster, [PortId; 2]) {
        let names: Vec<_> = (1..=adapters).map(|n| format!("node{n}")).collect();
        let mut topology = Topology::star(&names, 1, 2, Guid(BASE + nth * RANGE)).unwrap();
        let stubs = ["x", "y"].map(|name| topology.add_stub(name, None).unwrap());
        let ports = stubs.map(|stub| topology.port(stub).peer.unwrap());
        (Roster::new(Arc::new(topology), &stubs), ports)
    }

    fn heard((roster, ports): &(Roster, [PortId; 2])) -> Peer {
        let mut decoder = Decoder::default();
        decoder.feed(&roster.greeting(ports[0]));
        Peer::read(|| Ok(decoder.next_frame()?.unwrap())).unwrap()
    }

    #[test]
    fn a_greeting_has_the_port_and_every_guid_but_the_stubs() {
        let small = heard(&server(2, 0));
        assert_eq!(small.port, "switch1:3");
        assert_eq!(small.guids, [0x10, 0x20, 0x80_0001].map(|low| Guid(BASE + low)).into());
        assert_eq!(heard(&server(3000, 0)).guids.len(), 3000 + 12 + 1);
    }

    #[test]
    fn a_clash_names_the_node_and_a_free_range() {
        let (roster, [first, second]) = server(2, 0);
        roster.admit(first, heard(&server(1, 1))).unwrap();
        let message = roster.admit(second, heard(&server(1, 0))).unwrap_err().to_string();
        assert!(message.contains("(node1)") && message.ends_with("--guid-base 0x0011750002000000"), "{message}");
    }

    #[test]
    fn two_neighbours_clash_only_while_both_are_there() {
        let (roster, [first, second]) = server(2, 1);
        roster.admit(first, heard(&server(1, 0))).unwrap();
        let message = roster.admit(second, heard(&server(1, 0))).unwrap_err().to_string();
        assert!(message.contains("cabled to switch1:3 and to switch1:4"), "{message}");
        roster.dismiss(first);
        roster.admit(second, heard(&server(1, 0))).unwrap();
    }

    #[test]
    fn no_server_clashes_with_itself() {
        let (us, other) = (server(2, 0), server(2, 1));
        for far in [&us, &other] {
            us.1.iter().for_each(|&port| us.0.admit(port, heard(far)).unwrap());
        }
    }

    #[test]
    fn a_greeting_is_held_to_its_own_count_and_to_the_limit() {
        let hello = |guids| Frame::Hello { server: ServerId(1), guids, port: String::new() };
        let two = || Frame::Guids(vec![Guid(1), Guid(2)]);
        for frames in [vec![two()], vec![hello(1), two()], vec![hello(2), hello(2)], vec![hello(MAX_GUIDS + 1)]] {
            let mut frames = frames.into_iter();
            assert!(Peer::read(|| Ok(frames.next().unwrap())).is_err());
        }
    }
}

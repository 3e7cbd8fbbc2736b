//! A subnet with no built-in manager, which the test sets up from port `a`.
//!
//! ```text
//!  a (LID 1) --1 left     7--7 right    17-- c (LID 3)
//!  b (LID 2) --2 (LID 10) 8--8 (LID 11)
//!                3                2
//!                '----2 idle 1----'          a stand-in, LIDs 5 and 4
//! ```

use qibemu_mad::link::{PhysicalState, PortState};
use qibemu_mad::smp::{LinearForwarding, MulticastForwarding, Notice, PKeyTable, PortInfo, Smp, SwitchInfo};
use qibemu_mad::{Attribute, Datagram, Lid, Method, PKey, PortNumber};

use super::packets::{directed, routed, smp};
use super::rig::Rig;

const TOPOLOGY: &str = r#"
version = 1
adapters = [
  { name = "a" },
  { name = "b" },
  { name = "c" },
  { name = "idle", ports = 2, description = "an idle host", guid = 0x400, port_guid = [0x401, 0x402], system_guid = 0x4ff },
]
switches = [
  { name = "left", ports = 8, guid = 0x1000 },
  { name = "right", ports = 20, guid = 0x1100, vendor_id = 0x2c9, device_id = 0xbd36 },
]
cables = [
  { from = "a", to = "left:1" },
  { from = "b", to = "left:2" },
  { from = "c", to = "right:17" },
  { from = "idle:1", to = "right:2" },
  { from = "idle:2", to = "left:3", width = "1X", speed = "DDR" },
  { from = "left:7", to = "right:7" },
  { from = "left:8", to = "right:8" },
]
"#;

/// Directed routes from `a`.
pub const LEFT: &[u8] = &[1];
pub const RIGHT: &[u8] = &[1, 7];
pub const IDLE: &[u8] = &[1, 7, 2];
pub const IDLE_2: &[u8] = &[1, 3];

/// As at power-on, with every link at Init.
pub fn fresh() -> Rig {
    Rig::new(TOPOLOGY, &["a", "b", "c"], &[])
}

/// With LIDs and routes, every link Active, and `a` as the port of the manager.
pub fn active() -> Rig {
    let mut rig = fresh();
    for (path, lid) in [(LEFT, 10), (RIGHT, 11), (IDLE, 4), (IDLE_2, 5)] {
        rig.change_port(path, 0, |info| info.with_lid(Lid(lid)).with_sm_lid(Lid(1))).unwrap();
    }
    for (path, ports) in [(LEFT, [1, 2, 7, 7, 3, 0, 7]), (RIGHT, [7, 7, 17, 2, 7, 7, 0])] {
        rig.change(path, 0, |info: SwitchInfo| info.with_linear_top(Lid(63))).unwrap();
        [1, 2, 3, 4, 5, 10, 11].into_iter().zip(ports).for_each(|(lid, port)| rig.route(path, lid, port));
    }
    let cabled: [(_, &[u32]); 4] = [(LEFT, &[1, 2, 3, 7, 8]), (RIGHT, &[2, 7, 8, 17]), (IDLE, &[0]), (IDLE_2, &[0])];
    for (path, ports) in cabled {
        ports.iter().for_each(|&port| rig.activate(path, port));
    }
    rig
}

/// A Set of PortInfo that changes nothing.
pub fn unchanged(info: PortInfo) -> PortInfo {
    info.with_state(PortState::NO_CHANGE).with_physical_state(PhysicalState::NO_CHANGE)
}

impl Rig {
    pub fn ask_directed(&mut self, request: Smp) -> Option<Smp> {
        self.ask("a", directed(request)).map(|answer| answer.mad.into())
    }

    /// The attribute in the answer, or its status.
    #[track_caller]
    pub fn exchange<A: Attribute>(&mut self, request: Smp) -> Result<A, u16> {
        let answer = self.ask_directed(request).expect("an answer");
        assert_eq!((answer.method().0, answer.returning()), (0x81, true));
        assert_eq!((answer.attribute_id(), answer.modifier()), (request.attribute_id(), request.modifier()));
        if answer.status().0 == 0 { Ok(answer.attribute()) } else { Err(answer.status().0) }
    }

    #[track_caller]
    pub fn get<A: Attribute>(&mut self, path: &[u8], modifier: u32) -> Result<A, u16> {
        self.exchange(smp(Method::GET, A::ID, modifier, path))
    }

    #[track_caller]
    pub fn set<A: Attribute>(&mut self, path: &[u8], modifier: u32, value: &A) -> Result<A, u16> {
        self.exchange(smp(Method::SET, A::ID, modifier, path).with_attribute(value))
    }

    #[track_caller]
    pub fn change<A: Attribute>(&mut self, path: &[u8], modifier: u32, edit: impl FnOnce(A) -> A) -> Result<A, u16> {
        let old = self.get(path, modifier)?;
        self.set(path, modifier, &edit(old))
    }

    #[track_caller]
    pub fn change_port(
        &mut self,
        path: &[u8],
        port: u32,
        edit: impl FnOnce(PortInfo) -> PortInfo,
    ) -> Result<PortInfo, u16> {
        self.change(path, port, |info| edit(unchanged(info)))
    }

    pub fn activate(&mut self, path: &[u8], port: u32) {
        for state in [PortState::ARMED, PortState::ACTIVE] {
            self.change_port(path, port, |info| info.with_state(state)).unwrap();
        }
    }

    pub fn route(&mut self, switch: &[u8], lid: u16, port: u8) {
        let edit = |table: LinearForwarding| {
            let mut entries = table.entries();
            entries[usize::from(lid % 64)] = PortNumber(port);
            entries.into_iter().collect()
        };
        self.change(switch, (lid / 64).into(), edit).unwrap();
    }

    /// Makes these ports the members of the first multicast LID.
    pub fn group(&mut self, switch: &[u8], ports: &[u32]) {
        let mask: u32 = ports.iter().map(|port| 1 << port).sum();
        for position in 0..=u32::from(switch == RIGHT) {
            let table = MulticastForwarding::from_iter(u16::try_from(mask >> (16 * position) & 0xffff));
            self.set(switch, position << 28, &table).unwrap();
        }
    }

    pub fn set_pkeys(&mut self, path: &[u8], port: u32, keys: &[u16]) {
        self.set(path, port << 16, &keys.iter().copied().map(PKey).collect::<PKeyTable>()).unwrap();
    }

    /// Takes the traps that have reached `a`.
    pub fn traps(&mut self) -> Vec<Datagram> {
        self.take_mads("a", |datagram| datagram.mad.method() == Method::TRAP)
    }

    /// Takes the only trap that has reached `a`, and represses it.
    #[track_caller]
    pub fn notice(&mut self) -> Notice {
        let traps = self.traps();
        let [trap] = traps[..] else { panic!("the traps were {traps:?}") };
        self.send("a", repress(&trap, 0).to_packet());
        trap.mad.attribute()
    }
}

pub fn repress(trap: &Datagram, mkey: u64) -> Datagram {
    routed(trap.slid.0, Smp::from(trap.mad).with_method(Method(0x07)).with_mkey(mkey))
}

//! The attributes and tables of one port.

use qibemu_mad::link::{End, Mtu, Offer, PhysicalState, PortState, Rate, Speeds, Widths};
use qibemu_mad::smp::{GuidInfo, PortInfo, SlToVl, VlArbitration, VlCount};
use qibemu_mad::{Guid, Lid, PKey, PortNumber};
use serde::{Deserialize, Serialize};

/// The port by which a switch's agents and manager reach the switch.
pub const MANAGEMENT_PORT: PortNumber = PortNumber(0);
/// The entries in every P_Key table: one block.
pub const PKEY_ENTRIES: u16 = 32;
/// The entries in every GUID table: one block.
pub const GUID_ENTRIES: u8 = 8;
/// The entries in each of a port's two arbitration tables.
pub(crate) const ARBITRATION_ENTRIES: u8 = 8;
/// PortInfo has no code for the rate of a link that is down, so it shows this one.
const IDLE_RATE: Rate = Rate { width: Widths::X4, speed: Speeds::SDR };

/// A port of a switch or an adapter. A table takes no memory until a manager writes it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Port {
    /// Its PortInfo, without the counts of violations and the fields that depend on the request.
    pub info: PortInfo,
    /// By input port; an adapter has only the first. Until written, every service level uses VL0.
    pub sl_to_vl: Vec<SlToVl>,
    /// Its data lanes get no credit. With no buffer to wait in, a packet is discarded at once.
    pub starved: bool,
    pub(crate) guid: Guid,
    /// Without the empty entries at the end.
    pub(crate) pkeys: Option<Box<[PKey]>>,
    /// Low priority, then high.
    pub(crate) arbitration: [Option<Box<VlArbitration>>; 2],
    pub(crate) guids: Option<Box<GuidInfo>>,
}

impl Port {
    /// The MTU capacity of every port.
    pub const LARGEST_MTU: Mtu = Mtu::B4096;

    /// A port as it is at power-on. It supports whatever its cable does, and at least 4X QDR.
    pub fn new(guid: Guid, cable: Offer) -> Self {
        let widths = Widths(Widths::X1_OR_X4.0 | cable.widths.0);
        let speeds = Speeds(Speeds::UP_TO_QDR.0 | cable.speeds.0);
        let info = PortInfo::default()
            .with_widths_supported(widths)
            .with_widths_enabled(widths)
            .with_speeds_supported(speeds)
            .with_speeds_enabled(speeds)
            .with_link_down_state(PhysicalState::POLLING)
            .with_mtu_capacity(Self::LARGEST_MTU)
            .with_neighbor_mtu(Self::LARGEST_MTU)
            .with_vl_capacity(VlCount::EIGHT)
            .with_operational_vls(VlCount::EIGHT)
            .with_low_arbitration_capacity(ARBITRATION_ENTRIES)
            .with_high_arbitration_capacity(ARBITRATION_ENTRIES);
        let mut port = Self { info, guid, ..Self::default() };
        port.link_down(PhysicalState::POLLING);
        port
    }

    pub fn link_up(&mut self, rate: Rate) {
        self.set_link(PortState::INIT, PhysicalState::LINK_UP, rate);
    }

    pub fn link_down(&mut self, to: PhysicalState) {
        self.set_link(PortState::DOWN, to, IDLE_RATE);
    }

    fn set_link(&mut self, state: PortState, physical: PhysicalState, rate: Rate) {
        self.info =
            self.info.with_state(state).with_physical_state(physical).with_width(rate.width).with_speed(rate.speed);
    }

    /// The rate of its link, while that is up.
    pub fn rate(&self) -> Option<Rate> {
        (self.end() == End::Up).then(|| Rate { width: self.info.width(), speed: self.info.speed() })
    }

    /// Its end of the link, as link training sees it.
    pub fn end(&self) -> End {
        match self.info.physical_state() {
            PhysicalState::LINK_UP => End::Up,
            PhysicalState::DISABLED => End::Silent,
            _ => End::Training(Offer { widths: self.info.widths_enabled(), speeds: self.info.speeds_enabled() }),
        }
    }

    /// Whether `lid` is one of this end port's.
    #[inline]
    pub fn owns(&self, lid: Lid) -> bool {
        lid.is_unicast() && self.info.lid().is_unicast() && (lid.0 ^ self.info.lid().0) >> self.info.lmc() == 0
    }

    /// Its P_Key table, without the empty entries at the end.
    #[inline]
    pub fn pkeys(&self) -> &[PKey] {
        self.pkeys.as_deref().unwrap_or(&[PKey::DEFAULT])
    }
}

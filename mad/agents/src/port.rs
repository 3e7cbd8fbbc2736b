//! The attributes and tables of one port.

use qibemu_mad::link::{End, Mtu, Offer, PhysicalState, PortState, Rate, Speeds, Widths};
use qibemu_mad::smp::{GuidInfo, MellanoxPortInfo, PortInfo, SlToVl, VlArbitration, VlCount};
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
    pub vendor_info: MellanoxPortInfo,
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

    /// A port as it is at power-on. It supports whatever its cable does, and at least 4X QDR, so that diagnostics
    /// point out a poor cable. But 2X is a port split in two, not a poor cable.
    pub fn new(guid: Guid, cable: Rate) -> Self {
        let least = Rate { width: if cable.width == Widths::X2 { Widths::X2 } else { Widths::X4 }, speed: Speeds::QDR };
        let has_fdr10 = cable.speed == Speeds::FDR10;
        let vendor_info = MellanoxPortInfo::default().with_fdr10_supported(has_fdr10).with_fdr10_enabled(has_fdr10);
        let info = PortInfo::default()
            .with_offer(Offer::up_to(least).or(Offer::up_to(cable)))
            .with_link_down_state(PhysicalState::POLLING)
            .with_mtu_capacity(Self::LARGEST_MTU)
            .with_neighbor_mtu(Self::LARGEST_MTU)
            .with_vl_capacity(VlCount::EIGHT)
            .with_operational_vls(VlCount::EIGHT)
            .with_low_arbitration_capacity(ARBITRATION_ENTRIES)
            .with_high_arbitration_capacity(ARBITRATION_ENTRIES);
        let mut port = Self { info, vendor_info, guid, ..Self::default() };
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
        self.info = self.info.with_state(state).with_physical_state(physical).with_rate(rate);
        self.vendor_info.set_fdr10_active(rate.speed == Speeds::FDR10);
    }

    /// The rate of its link, while that is up.
    pub fn rate(&self) -> Option<Rate> {
        let rate = (self.end() == End::Up).then(|| self.info.rate())?;
        Some(if self.vendor_info.fdr10_active() { Rate { speed: Speeds::FDR10, ..rate } } else { rate })
    }

    /// Its end of the link, as link training sees it.
    pub fn end(&self) -> End {
        match self.info.physical_state() {
            PhysicalState::LINK_UP => End::Up,
            PhysicalState::DISABLED => End::Silent,
            _ => End::Training(self.info.enabled()),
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

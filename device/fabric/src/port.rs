//! A port of a switch or a stand-in: its settings, and which packets they let in and out.

use qibemu_mad::link::{End, Mtu, Offer, PhysicalState, PortState, Rate, Speeds, Widths};
use qibemu_mad::smp::{GuidInfo, PortInfo, SlToVl, VlArbitration, VlCount};
use qibemu_mad::{Lid, Lrh, PKey, Packet, PortNumber, Vl};
use qibemu_topology::FULL_RATE;
use qibemu_trace::FabricDrop;

/// The entries in each of a port's two arbitration tables.
pub(crate) const ARBITRATION_ENTRIES: u8 = 8;
/// What a packet may have beyond its payload, from the LRH to the ICRC (7.7.8).
const HEADER_ALLOWANCE: usize = 124;
const LARGEST_MTU: Mtu = Mtu::B4096;
/// PortInfo has no code for the rate of a link that is down, so it shows this one.
const IDLE_RATE: Rate = Rate { width: Widths::X4, speed: Speeds::SDR };

/// A table takes no memory until a manager writes it.
pub(crate) struct Port {
    /// All but the fields that depend on who asks, and the counts of violations.
    pub info: PortInfo,
    /// Without the empty entries at the end.
    pub pkeys: Option<Box<[PKey]>>,
    /// By input port; an adapter has only the first. Until written, every service level uses VL0.
    pub sl_to_vl: Vec<SlToVl>,
    /// Low priority, then high.
    pub arbitration: [Option<Box<VlArbitration>>; 2],
    pub guids: Option<Box<GuidInfo>>,
    /// A fault keeps credit from its data lanes. With no buffer to wait in, a packet is discarded at once.
    pub starved: bool,
}

impl Port {
    /// A port as it is at power-on. It can do whatever its cable can, and at least 4X QDR.
    pub fn new(cable: Offer) -> Self {
        let widths = Widths(FULL_RATE.widths.0 | cable.widths.0);
        let speeds = Speeds(FULL_RATE.speeds.0 | cable.speeds.0);
        let info = PortInfo::default()
            .with_widths_supported(widths)
            .with_widths_enabled(widths)
            .with_speeds_supported(speeds)
            .with_speeds_enabled(speeds)
            .with_link_down_state(PhysicalState::POLLING)
            .with_mtu_capacity(LARGEST_MTU)
            .with_neighbor_mtu(LARGEST_MTU)
            .with_vl_capacity(VlCount::EIGHT)
            .with_operational_vls(VlCount::EIGHT)
            .with_low_arbitration_capacity(ARBITRATION_ENTRIES)
            .with_high_arbitration_capacity(ARBITRATION_ENTRIES);
        let mut port =
            Self { info, pkeys: None, sl_to_vl: Vec::new(), arbitration: [None, None], guids: None, starved: false };
        port.fall(PhysicalState::POLLING);
        port
    }

    pub fn rise(&mut self, rate: Rate) {
        self.show(PortState::INIT, PhysicalState::LINK_UP, rate);
    }

    pub fn fall(&mut self, to: PhysicalState) {
        self.show(PortState::DOWN, to, IDLE_RATE);
    }

    fn show(&mut self, state: PortState, physical: PhysicalState, rate: Rate) {
        self.info =
            self.info.with_state(state).with_physical_state(physical).with_width(rate.width).with_speed(rate.speed);
    }

    pub fn rate(&self) -> Option<Rate> {
        (self.end() == End::Up).then(|| Rate { width: self.info.width(), speed: self.info.speed() })
    }

    pub fn end(&self) -> End {
        match self.info.physical_state() {
            PhysicalState::LINK_UP => End::Up,
            PhysicalState::DISABLED => End::Silent,
            _ => End::Training(Offer { widths: self.info.widths_enabled(), speeds: self.info.speeds_enabled() }),
        }
    }

    /// Whether `lid` is one of this end port's.
    pub fn owns(&self, lid: Lid) -> bool {
        lid.is_unicast() && self.info.lid().is_unicast() && (lid.0 ^ self.info.lid().0) >> self.info.lmc() == 0
    }

    pub fn pkeys(&self) -> &[PKey] {
        self.pkeys.as_deref().unwrap_or(&[PKey::DEFAULT])
    }

    /// Whether the holder of this port's keys may hear from the holder of `pkey` (10.9.3).
    pub fn hears(&self, pkey: PKey) -> bool {
        self.pkeys().iter().any(|entry| entry.matches(pkey))
    }

    /// Whether the holder of this port's keys may send with `pkey`: a limited member cannot pass for a full one.
    fn speaks(&self, pkey: PKey) -> bool {
        let allows = |entry: &PKey| entry.is_full_member() || !pkey.is_full_member();
        pkey.partition() != 0 && self.pkeys().iter().any(|entry| entry.partition() == pkey.partition() && allows(entry))
    }

    fn has_lane(&self, vl: Vl) -> bool {
        self.info.operational_vls().lanes().is_some_and(|lanes| vl.0 < lanes)
    }

    /// The link layer's checks on a packet that comes in (7.4), and then a switch's filters (18.2.4).
    pub fn admit(&self, packet: &Packet) -> Result<(), FabricDrop> {
        let management = packet.is_management();
        require(self.info.state().receives(management), FabricDrop::PortNotReady)?;
        require(packet.vcrc_is_valid(), FabricDrop::BadVcrc)?;
        let lrh = packet.lrh().filter(|lrh| describes(lrh, packet)).ok_or(FabricDrop::BadLrh)?;
        if management {
            return Ok(());
        }
        require(self.has_lane(lrh.vl()), FabricDrop::UnsupportedVl)?;
        match packet.bth() {
            Some(bth) => require(!self.info.enforce_inbound() || self.speaks(bth.pkey()), FabricDrop::InboundPartition),
            None => require(!self.info.filter_raw_inbound(), FabricDrop::InboundRaw),
        }
    }

    /// The checks on a packet from the port `input` that is to go out, which also moves to its new lane.
    pub fn emit(&self, input: PortNumber, packet: &mut Packet) -> Result<(), FabricDrop> {
        let lrh = packet.lrh().ok_or(FabricDrop::BadLrh)?;
        let management = lrh.vl() == Vl::MANAGEMENT;
        require(self.info.state() != PortState::DOWN, FabricDrop::LinkDown)?;
        require(self.info.state().sends(management), FabricDrop::NotActive)?;
        require(fits(packet, self.info.neighbor_mtu()), FabricDrop::TooLong)?;
        if management {
            return Ok(());
        }
        match packet.bth() {
            Some(bth) => {
                require(!self.info.enforce_outbound() || self.hears(bth.pkey()), FabricDrop::OutboundPartition)
            }
            None => require(!self.info.filter_raw_outbound(), FabricDrop::OutboundRaw),
        }?;
        let vl = self.sl_to_vl.get(usize::from(input.0)).map_or(Vl(0), |table| table.entries()[usize::from(lrh.sl())]);
        require(self.has_lane(vl), FabricDrop::NoLane)?;
        require(!self.starved, FabricDrop::NoCredit)?;
        if vl != lrh.vl() {
            packet.set_vl(vl);
        }
        Ok(())
    }
}

fn describes(lrh: &Lrh, packet: &Packet) -> bool {
    let length_is_right = usize::from(lrh.packet_words()) * 4 == packet.bytes().len() + 4 && fits(packet, LARGEST_MTU);
    length_is_right && lrh.version() == 0 && lrh.dlid() != Lid(0) && !lrh.slid().is_multicast()
}

fn fits(packet: &Packet, mtu: Mtu) -> bool {
    mtu.bytes().is_some_and(|payload| packet.words() * 4 <= payload + HEADER_ALLOWANCE)
}

pub(crate) fn require<E>(condition: bool, otherwise: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(otherwise) }
}

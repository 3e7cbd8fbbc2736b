//! The performance management agent (16.1).

mod sampling;

use qibemu_mad::pma::{
    ALL_PORT_SELECT, ALL_PORTS, ClassPortInfo, CounterList, EXTENDED_WIDTH, PortCounters, PortCountersExtended,
    PortExtendedSpeedsCounters, PortRcvDataSl, PortRcvErrorDetails, PortSamplesControl, PortSamplesResult,
    PortVlXmitFlowCtlUpdateErrors, PortVlXmitWaitCounters, PortXmitDataSl, PortXmitDiscardDetails, TRANSMIT_WAIT,
};
use qibemu_mad::{Attribute, Mad, Method, PortNumber, Status, Time};

pub use self::sampling::Samples;
use crate::counters::Counter::{self, *};
use crate::counters::{CounterSet, View, saturated};
use crate::device::{Device, RESPONSE_TIME};
use crate::drop::require;

const CLASS_VERSION: u8 = 1;
/// The capability of a PMA that counts dropped MADs for QP1.
const QP1_DROPS: u16 = 1 << 15;
const FULL_NIBBLE: u8 = 15;
/// The optional counters that it has (16.1.3.2): the ten details, the two lists by lane, the counters of extended
/// speeds, and the two lists by service level.
const OPTION_MASK: u64 = 0x3ff << 6 | 0b11 << 22 | 1 << 28 | 0b11 << 55;

/// The bit of CounterSelect that resets each counter, with CounterSelect2 above it.
const BASIC_BITS: [(u32, Counter); 18] = [
    (0, SymbolErrors),
    (1, Recoveries),
    (2, LinkDowned),
    (3, ReceiveErrors),
    (4, RemotePhysicalErrors),
    (5, RelayErrors),
    (6, TransmitDiscards),
    (7, TransmitConstraintErrors),
    (8, ReceiveConstraintErrors),
    (9, IntegrityErrors),
    (10, BufferOverruns),
    (11, Vl15Dropped),
    (12, TransmitWords),
    (13, ReceiveWords),
    (14, TransmitPackets),
    (15, ReceivePackets),
    (16, TransmitWait),
    (17, Qp1Dropped),
];
const EXTENDED_BITS: [(u32, Counter); 8] = [
    (0, TransmitWords),
    (1, ReceiveWords),
    (2, TransmitPackets),
    (3, ReceivePackets),
    (4, TransmitUnicast),
    (5, ReceiveUnicast),
    (6, TransmitMulticast),
    (7, ReceiveMulticast),
];

/// A switch has no buffers, so none overruns, and no packet outstays its lifetime in one.
const ERROR_DETAILS: [Option<Counter>; 6] = [
    Some(PhysicalErrors),
    Some(MalformedPackets),
    None,
    Some(DlidMappingErrors),
    Some(VlMappingErrors),
    Some(LoopingErrors),
];
const DISCARD_DETAILS: [Option<Counter>; 4] =
    [Some(InactiveDiscards), Some(MtuDiscards), None, Some(HeadOfQueueDiscards)];

/// The agent, with a request that came in by the port `input`.
pub(crate) struct Pma<'a> {
    /// Identifies the node in `samples`.
    pub node: usize,
    pub device: &'a mut Device,
    pub counters: &'a [CounterSet],
    pub samples: &'a mut Samples,
    pub input: PortNumber,
    pub mad: &'a Mad,
}

impl Pma<'_> {
    pub fn answer(&mut self, now: Time) -> Result<Mad, Status> {
        require(self.mad.class_version() == CLASS_VERSION, Status::BAD_VERSION)?;
        require(matches!(self.mad.method(), Method::GET | Method::SET), Status::UNSUPPORTED_METHOD)?;
        let ok = self.mad.response(Status::OK);
        let is_get = self.mad.method() == Method::GET;
        let detail = |counter: Option<Counter>| Some((View::Basic, counter?));
        let by_level = |words| (0..16).map(move |sl| Some((View::ServiceLevel(sl), words)));
        match self.mad.attribute_id() {
            ClassPortInfo::ID if is_get => Ok(ok.with_attribute(&class_port_info())),
            PortCounters::ID => Ok(ok.with_attribute(&self.basic(self.mad.attribute())?)),
            PortCountersExtended::ID => Ok(ok.with_attribute(&self.extended(self.mad.attribute())?)),
            PortRcvErrorDetails::ID => self.list::<PortRcvErrorDetails>(ERROR_DETAILS.map(detail)),
            PortXmitDiscardDetails::ID => self.list::<PortXmitDiscardDetails>(DISCARD_DETAILS.map(detail)),
            PortXmitDataSl::ID => self.list::<PortXmitDataSl>(by_level(TransmitWords)),
            PortRcvDataSl::ID => self.list::<PortRcvDataSl>(by_level(ReceiveWords)),
            // A wait comes from a fault, which names no lane.
            PortVlXmitWaitCounters::ID => self.list::<PortVlXmitWaitCounters>([Some((View::Lanes, TransmitWait))]),
            // No credit is ever late, and no block is damaged.
            PortVlXmitFlowCtlUpdateErrors::ID => self.list::<PortVlXmitFlowCtlUpdateErrors>([]),
            PortExtendedSpeedsCounters::ID => Ok(ok.with_attribute(&self.block_errors(self.mad.attribute())?)),
            PortSamplesControl::ID | PortSamplesResult::ID if self.mad.modifier() != 0 => Err(Status::INVALID_VALUE),
            PortSamplesControl::ID => Ok(ok.with_attribute(&self.samples_control(now, self.mad.attribute())?)),
            PortSamplesResult::ID if is_get => Ok(ok.with_attribute(&self.samples.result(self.node))),
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    /// The answer for a list whose first counters have these sources. One with no source stays at 0.
    fn list<A: CounterList>(
        &mut self,
        sources: impl IntoIterator<Item = Option<(View, Counter)>>,
    ) -> Result<Mad, Status> {
        let asked: A = self.mad.attribute();
        let (port, selected) = asked.selection();
        let mut counts = Vec::new();
        self.ports(port)?;
        for (bit, source) in (0..).zip(sources) {
            counts.push(match source {
                Some((view, counter)) => self.reset_and_read(port, view, selected.into(), &[(bit, counter)])?(counter),
                None => 0,
            });
        }
        Ok(self.mad.response(Status::OK).with_attribute(&asked.with_counters(counts)))
    }

    fn block_errors(&self, asked: PortExtendedSpeedsCounters) -> Result<PortExtendedSpeedsCounters, Status> {
        self.ports(asked.port_select())?;
        let none = PortExtendedSpeedsCounters::default();
        Ok(none.with_port_select(asked.port_select()).with_counter_select(asked.counter_select()))
    }

    fn samples_control(&mut self, now: Time, asked: PortSamplesControl) -> Result<PortSamplesControl, Status> {
        let ports = self.ports(asked.port_select())?;
        // A tick is 4 ns at any speed, so a faster lane fits more transfers into one.
        let tick = ports.first().map_or(0, |&port| self.device[port].info.speed().0.saturating_sub(1));
        if self.mad.method() == Method::SET {
            self.samples.order(now, self.node, asked, ports);
        }
        let control = self.samples.control(self.node);
        Ok(control.with_port_select(asked.port_select()).with_tick(tick).with_option_mask(OPTION_MASK))
    }

    fn ports(&self, select: PortNumber) -> Result<Vec<PortNumber>, Status> {
        Ok(match select {
            ALL_PORTS => (1..=self.device.info.port_count()).map(PortNumber).collect(),
            PortNumber(0) => vec![self.device.end_port(self.input)],
            PortNumber(number) => vec![self.device.find(number).ok_or(Status::INVALID_VALUE)?],
        })
    }

    fn basic(&mut self, asked: PortCounters) -> Result<PortCounters, Status> {
        let selected = u32::from(asked.counter_select2()) << 16 | u32::from(asked.counter_select());
        let count = self.reset_and_read(asked.port_select(), View::Basic, selected, &BASIC_BITS)?;
        Ok(PortCounters::default()
            .with_port_select(asked.port_select())
            .with_counter_select(asked.counter_select())
            .with_counter_select2(asked.counter_select2())
            .with_symbol_errors(saturated(count(SymbolErrors), u16::MAX))
            .with_link_error_recoveries(saturated(count(Recoveries), u8::MAX))
            .with_receive_remote_physical_errors(saturated(count(RemotePhysicalErrors), u16::MAX))
            .with_local_link_integrity_errors(saturated(count(IntegrityErrors), u8::MAX).min(FULL_NIBBLE))
            .with_excessive_buffer_overruns(saturated(count(BufferOverruns), u8::MAX).min(FULL_NIBBLE))
            .with_transmit_wait(saturated(count(TransmitWait), u32::MAX))
            .with_link_downed(saturated(count(LinkDowned), u8::MAX))
            .with_receive_errors(saturated(count(ReceiveErrors), u16::MAX))
            .with_receive_switch_relay_errors(saturated(count(RelayErrors), u16::MAX))
            .with_transmit_discards(saturated(count(TransmitDiscards), u16::MAX))
            .with_transmit_constraint_errors(saturated(count(TransmitConstraintErrors), u8::MAX))
            .with_receive_constraint_errors(saturated(count(ReceiveConstraintErrors), u8::MAX))
            .with_qp1_dropped(saturated(count(Qp1Dropped), u16::MAX))
            .with_vl15_dropped(saturated(count(Vl15Dropped), u16::MAX))
            .with_transmit_data(saturated(count(TransmitWords), u32::MAX))
            .with_receive_data(saturated(count(ReceiveWords), u32::MAX))
            .with_transmit_packets(saturated(count(TransmitPackets), u32::MAX))
            .with_receive_packets(saturated(count(ReceivePackets), u32::MAX)))
    }

    fn extended(&mut self, asked: PortCountersExtended) -> Result<PortCountersExtended, Status> {
        let selected = asked.counter_select().into();
        let count = self.reset_and_read(asked.port_select(), View::Extended, selected, &EXTENDED_BITS)?;
        Ok(PortCountersExtended::default()
            .with_port_select(asked.port_select())
            .with_counter_select(asked.counter_select())
            .with_transmit_data(count(TransmitWords))
            .with_receive_data(count(ReceiveWords))
            .with_transmit_packets(count(TransmitPackets))
            .with_receive_packets(count(ReceivePackets))
            .with_unicast_transmit_packets(count(TransmitUnicast))
            .with_unicast_receive_packets(count(ReceiveUnicast))
            .with_multicast_transmit_packets(count(TransmitMulticast))
            .with_multicast_receive_packets(count(ReceiveMulticast)))
    }

    /// Resets what a Set selects, and gives a way to read each counter's sum over the selected ports.
    fn reset_and_read(
        &mut self,
        select: PortNumber,
        view: View,
        selected: u32,
        bits: &[(u32, Counter)],
    ) -> Result<impl Fn(Counter) -> u64, Status> {
        let (counters, ports) = (self.counters, self.ports(select)?);
        if self.mad.method() == Method::SET {
            for &(_, counter) in bits.iter().filter(|(bit, _)| selected >> bit & 1 == 1) {
                ports.iter().for_each(|&port| self.device.resets.reset(counters, port, view, counter));
            }
        }
        let resets = &self.device.resets;
        Ok(move |counter| ports.iter().map(|&port| resets.read(counters, port, view, counter)).sum())
    }
}

fn class_port_info() -> ClassPortInfo {
    let info = ClassPortInfo::default().with_base_version(Mad::BASE_VERSION).with_class_version(CLASS_VERSION);
    info.with_capability_mask(ALL_PORT_SELECT | EXTENDED_WIDTH | TRANSMIT_WAIT | QP1_DROPS)
        .with_response_time(RESPONSE_TIME)
}

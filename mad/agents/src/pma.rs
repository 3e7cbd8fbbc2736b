//! The performance management agent (16.1).

use qibemu_mad::pma::{
    ALL_PORT_SELECT, ALL_PORTS, ClassPortInfo, EXTENDED_WIDTH, PortCounters, PortCountersExtended, TRANSMIT_WAIT,
};
use qibemu_mad::{Attribute, Mad, Method, PortNumber, Status};

use crate::counters::Counter::{self, *};
use crate::counters::{CounterSet, View, saturated};
use crate::device::{Device, RESPONSE_TIME};
use crate::drop::require;

const CLASS_VERSION: u8 = 1;
/// The capability of a PMA that counts dropped MADs for QP1.
const QP1_DROPS: u16 = 1 << 15;
const FULL_NIBBLE: u8 = 15;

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

/// The agent, with a request that came in by the port `input`.
pub(crate) struct Pma<'a> {
    pub device: &'a mut Device,
    pub counters: &'a [CounterSet],
    pub input: PortNumber,
    pub mad: &'a Mad,
}

impl Pma<'_> {
    pub fn answer(&mut self) -> Result<Mad, Status> {
        require(self.mad.class_version() == CLASS_VERSION, Status::BAD_VERSION)?;
        require(matches!(self.mad.method(), Method::GET | Method::SET), Status::UNSUPPORTED_METHOD)?;
        let ok = self.mad.response(Status::OK);
        match self.mad.attribute_id() {
            ClassPortInfo::ID if self.mad.method() == Method::GET => Ok(ok.with_attribute(&class_port_info())),
            PortCounters::ID => Ok(ok.with_attribute(&self.basic(self.mad.attribute())?)),
            PortCountersExtended::ID => Ok(ok.with_attribute(&self.extended(self.mad.attribute())?)),
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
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
        let counters = self.counters;
        let ports: Vec<_> = match select {
            ALL_PORTS => (1..=self.device.info.port_count()).map(PortNumber).collect(),
            PortNumber(0) => vec![self.device.end_port(self.input)],
            PortNumber(number) => vec![self.device.find(number).ok_or(Status::INVALID_VALUE)?],
        };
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

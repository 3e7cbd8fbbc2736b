//! All that belongs to one port, and the rules that its send and receive sides share.

use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_mad::{Bth, Guid, Lid, Lrh, PKey, Packet, Time};
use qibemu_regs::layout::{ExtCtrl, IbcCtrlB, PartitionKeys, RcvBthQp};
use qibemu_regs::{Port, Reg};
use qibemu_trace::{Event, SendPath};
use serde::{Deserialize, Serialize};

use crate::counters::Counters;
use crate::link::Link;
use crate::receive::{Delivery, Receiver};
use crate::registers::RegisterFile;
use crate::send::{SendBuffers, Sender};
use crate::serdes::Serdes;
use crate::step::Step;
use crate::{NoRoom, WhenFull};

/// The bytes of a packet with no payload.
pub(crate) const SHORTEST_PACKET: usize = Lrh::SIZE + Bth::SIZE;

/// The model's own counts for a port. No driver can see or clear them, and they survive resets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Packets sent from send buffers.
    pub pio_packets: u64,
    /// Their bytes, without CRCs.
    pub pio_bytes: u64,
    /// Packets sent by send DMA.
    pub sdma_packets: u64,
    /// Their bytes, without CRCs.
    pub sdma_bytes: u64,
    /// Packets placed whole in guest memory.
    pub received_packets: u64,
    /// Their bytes, without CRCs.
    pub received_bytes: u64,
    /// Packets that the chip lost, on their way out or in.
    pub dropped_packets: u64,
    /// The share of these that programs sent and received themselves.
    #[serde(default)]
    pub kdeth: KdethTraffic,
}

/// Counts of KDETH packets, which go between user contexts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KdethTraffic {
    /// Sent from send buffers.
    pub pio_packets: u64,
    /// Sent by send DMA.
    pub sdma_packets: u64,
    /// Received with no buffer of their own.
    pub eager_packets: u64,
    /// Received into the buffer that they named.
    pub expected_packets: u64,
    /// Those of the expected that got no entry in a header queue.
    pub suppressed_headers: u64,
}

/// A port's two lights. Linux shows a trained link in green, and an Active one in yellow too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is lit or not")]
pub struct Leds {
    pub green: bool,
    pub yellow: bool,
}

/// A port as seen from outside the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortStatus {
    /// Its logical state.
    pub state: PortState,
    /// Its physical state.
    pub physical: PhysicalState,
    /// Whether a driver has turned its link controller on.
    pub enabled: bool,
    /// Whether a driver has turned it away from its cable, to receive what it sends.
    pub looped_back: bool,
    /// Its lights.
    pub leds: Leds,
    /// Its width and speed, while the link is up.
    pub rate: Option<Rate>,
    /// The LID that the driver has given the chip, or 0.
    pub lid: Lid,
    /// Its GUID.
    pub guid: Guid,
    /// What has gone through it.
    pub traffic: Traffic,
}

impl KdethTraffic {
    fn count(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::InfiniBand => {}
            Delivery::Eager => self.eager_packets += 1,
            Delivery::Expected { has_entry } => {
                self.expected_packets += 1;
                self.suppressed_headers += u64::from(!has_entry);
            }
        }
    }
}

pub(crate) struct PortEngines {
    port: Port,
    pub link: Link,
    pub serdes: Serdes,
    pub sender: Sender,
    pub counters: Counters,
    traffic: Traffic,
}

impl PortEngines {
    pub fn new(port: Port) -> Self {
        Self {
            port,
            link: Link::new(port),
            serdes: Serdes::default(),
            sender: Sender::new(port),
            counters: Counters::new(port),
            traffic: Traffic::default(),
        }
    }

    pub fn reset(&mut self, step: &mut Step) {
        let was_up = self.link.rate().is_some();
        *self = Self { traffic: self.traffic(), ..Self::new(self.port) };
        if was_up {
            self.link.report(step);
        }
    }

    #[inline]
    pub fn transmit(&mut self, step: &mut Step, buffers: &mut SendBuffers) -> Option<Packet> {
        let launched = self.sender.pull(step, buffers, self.link.port_state())?;
        let (path, packet) = (launched.path(), launched.packet);
        let traffic = &mut self.traffic;
        let (packets, bytes, kdeth) = match path {
            SendPath::Pio => (&mut traffic.pio_packets, &mut traffic.pio_bytes, &mut traffic.kdeth.pio_packets),
            SendPath::Sdma => (&mut traffic.sdma_packets, &mut traffic.sdma_bytes, &mut traffic.kdeth.sdma_packets),
        };
        *packets += 1;
        *kdeth += u64::from(packet.bth().is_some_and(|bth| is_kdeth(step.regs, self.port, bth)));
        *bytes += packet.bytes().len() as u64;
        self.counters.sent(step, &packet);
        step.report(Event::Sent { port: self.port, path, packet: &packet });
        Some(packet)
    }

    #[inline]
    pub fn receive(
        &mut self,
        step: &mut Step,
        receiver: &mut Receiver,
        packet: &Packet,
        when_full: WhenFull,
    ) -> Result<(), NoRoom> {
        if let Some(delivery) = receiver.receive(step, self.port, self.link.port_state(), packet, when_full)? {
            self.traffic.kdeth.count(delivery);
            self.traffic.received_packets += 1;
            self.traffic.received_bytes += packet.bytes().len() as u64;
        } else {
            self.traffic.dropped_packets += 1;
        }
        // PortRcvPkts and PortRcvData include packets with errors (InfiniBand 16.1.3.5).
        if self.link.rate().is_some() {
            self.counters.received(step, packet);
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Time> {
        [self.link.deadline(), self.sender.sdma.deadline(), self.counters.deadline()].into_iter().flatten().min()
    }

    pub fn advance(&mut self, step: &mut Step) {
        self.link.advance(step);
        self.sender.sdma.advance(step);
        self.counters.advance(step);
    }

    pub fn status(&self, regs: &RegisterFile, node_guid: Guid) -> PortStatus {
        let pins = ExtCtrl(regs[Reg::ExtCtrl]);
        PortStatus {
            looped_back: self.link.control(regs).loopback(),
            leds: match self.port {
                Port::One => Leds { green: pins.green_0(), yellow: pins.yellow_0() },
                Port::Two => Leds { green: pins.green_1(), yellow: pins.yellow_1() },
            },
            state: self.link.port_state(),
            physical: self.link.physical_state(),
            enabled: self.link.control(regs).enabled(),
            rate: self.link.rate(),
            lid: Lid(IbcCtrlB(regs[Reg::IbcCtrlB.of(self.port)]).lid()),
            guid: Guid(node_guid.0.wrapping_add(self.port.index() as u64)),
            traffic: self.traffic(),
        }
    }

    fn traffic(&self) -> Traffic {
        Traffic { dropped_packets: self.traffic.dropped_packets + self.sender.dropped, ..self.traffic }
    }
}

/// Whether a key names one of the port's partitions. Full and limited membership are left to the driver.
///
/// Linux never writes the default key to the chip (`add_pkey`), so that partition always passes.
#[inline]
pub(crate) fn is_member(regs: &RegisterFile, port: Port, key: PKey) -> bool {
    let keys = PartitionKeys(regs[Reg::RcvPartitionKey.of(port)]);
    let held = [PKey::DEFAULT.0, keys.key_0(), keys.key_1(), keys.key_2(), keys.key_3()];
    key.partition() != 0 && held.into_iter().any(|held| PKey(held).partition() == key.partition())
}

/// Whether a packet is for the chip's own KDETH protocol. Until `RcvBTHQP` is set, none is: 0 and 1 are for MADs.
#[inline]
pub(crate) fn is_kdeth(regs: &RegisterFile, port: Port, bth: Bth) -> bool {
    let pair = RcvBthQp(regs[Reg::RcvBthQp.of(port)]).qp() >> 1;
    pair != 0 && bth.destination_qp().0 >> 1 == pair
}

//! One port's link, SerDes, send path and counters.

use qibemu_mad::{Guid, Lid, Packet, Time};
use qibemu_regs::layout::{ExtCtrl, IbcCtrlB, Interrupts};
use qibemu_regs::{Port, Reg};
use qibemu_trace::{Passage, SendPath};
use serde::{Deserialize, Serialize};

use crate::counters::Counters;
use crate::headers::is_kdeth;
use crate::link::Link;
use crate::receive::{Delivery, NoRoom, Receiver, WhenFull};
use crate::registers::RegisterFile;
use crate::send::{SendBuffers, Sender};
use crate::serdes::Serdes;
use crate::status::{KdethTraffic, Leds, PortStatus, Traffic};
use crate::step::Step;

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

#[derive(Clone, Serialize, Deserialize)]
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
        if launched.pbc.interrupt() {
            step.raise(Interrupts::SEND_DONE_0.of(self.port));
        }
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
        step.report_packet(self.port, Passage::Sent(path), &packet);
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
        [self.link.deadline(), self.sender.sdma.idle_at, self.counters.deadline()].into_iter().flatten().min()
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

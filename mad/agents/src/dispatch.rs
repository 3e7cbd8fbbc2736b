//! Which of a node's agents gets each MAD.

use qibemu_mad::smp::{Attribute, Notice, SmInfo, Smp};
use qibemu_mad::{Class, Datagram, Mad, Method, PortNumber, Status, Time};

use crate::counters::CounterSet;
use crate::device::Device;
use crate::drop::FabricDrop;
use crate::mkey::Access;
use crate::pma::{Pma, Samples};
use crate::port::MANAGEMENT_PORT;
use crate::sma::{LinkUpdate, Sma};
use crate::traps::Traps;
use crate::{notices, ping};

/// What the caller must do about a MAD.
#[expect(clippy::large_enum_variant, reason = "most MADs are answered, and an outcome is never stored")]
pub enum Outcome {
    /// Send this response, and then update the link.
    Answer(Mad, Option<LinkUpdate>),
    /// Pass it to the manager on the end port.
    ForManager,
    /// Nothing: it has had its effect, and needs no response.
    Done,
    /// Count it as dropped at this port.
    Drop(PortNumber, FabricDrop),
}

/// The agents of one node, with the state that they act on.
pub struct Agents<'a> {
    /// Identifies the node in `traps` and `samples`.
    pub node: usize,
    pub device: &'a mut Device,
    /// By port number.
    pub counters: &'a [CounterSet],
    pub traps: &'a mut Traps,
    pub samples: &'a mut Samples,
}

impl Agents<'_> {
    /// Acts on a MAD that came in by the port `input`. `has_manager` says whether a manager runs on its end port.
    pub fn receive(&mut self, now: Time, input: PortNumber, datagram: &Datagram, has_manager: bool) -> Outcome {
        let mad = &datagram.mad;
        let answer = match mad.class() {
            class if class.is_subnet_management() => return self.receive_smp(now, input, datagram, has_manager),
            Class::ADMINISTRATION if has_manager => return Outcome::ForManager,
            _ if !wants_answer(mad.method()) => return Outcome::Drop(input, FabricDrop::Unexpected),
            Class::PERFORMANCE => {
                let Self { node, device, counters, samples, .. } = self;
                Pma { node: *node, device, counters, samples, input, mad }.answer(now)
            }
            ping::CLASS => ping::answer(mad, &self.device.description),
            _ => Err(Status::BAD_VERSION),
        };
        Outcome::Answer(answer.unwrap_or_else(|status| mad.response(status)), None)
    }

    /// Starts a trap from an end port, if that has a manager to send it to.
    pub fn raise_trap(&mut self, now: Time, port: PortNumber, notice: Notice) {
        if self.device[port].info.sm_lid().is_unicast() {
            self.traps.raise(now, self.node, port, notice);
        } else {
            self.counters[usize::from(port.0)].end_key_trap();
        }
    }

    /// A link of the node has come up or gone down. A switch tells its manager (14.3.6).
    pub fn link_changed(&mut self, now: Time) {
        if let Some(switch) = &mut self.device.switch {
            switch.info.set_port_state_changed(true);
            self.raise_trap(now, MANAGEMENT_PORT, notices::link_changed());
        }
    }

    fn receive_smp(&mut self, now: Time, input: PortNumber, datagram: &Datagram, has_manager: bool) -> Outcome {
        let (smp, end_port) = (Smp::from(datagram.mad), self.device.end_port(input));
        let for_manager = if has_manager { Outcome::ForManager } else { Outcome::Drop(input, FabricDrop::Unexpected) };
        let is_repress = smp.method() == Method::TRAP_REPRESS;
        if !is_repress && !wants_answer(smp.method()) {
            return for_manager;
        } else if smp.is_directed() && smp.returning() {
            return Outcome::Drop(input, FabricDrop::BadDirectedRoute);
        }

        let access = self.device.check_mkey(now, end_port, &smp);
        if access == Access::Refused {
            self.raise_trap(now, end_port, notices::wrong_mkey(datagram.slid, &smp));
            Outcome::Drop(end_port, FabricDrop::WrongMKey)
        } else if is_repress && self.traps.repress(self.node, end_port, smp.transaction()) {
            self.counters[usize::from(end_port.0)].end_key_trap();
            Outcome::Done
        } else if is_repress || has_manager && smp.attribute_id() == SmInfo::ID {
            for_manager
        } else {
            let (device, counters) = (&mut *self.device, self.counters);
            let mut sma = Sma { device, counters, input, smp: &smp, access, link_update: None };
            Outcome::Answer(sma.answer().unwrap_or_else(|status| smp.response(status)).into(), sma.link_update)
        }
    }
}

/// Whether an agent answers this method, if only to say that it does not know it.
fn wants_answer(method: Method) -> bool {
    !method.is_response() && !matches!(method, Method::SEND | Method::TRAP)
}

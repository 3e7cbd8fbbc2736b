//! The agents of every switch and stand-in, and which of them gets each MAD.

mod mkey;
pub(crate) mod notices;
mod ping;
mod pma;
mod port_info;
mod resets;
mod sma;
mod traps;

use qibemu_mad::smp::{Attribute, SmInfo, Smp};
use qibemu_mad::{Class, Datagram, Mad, Method, Status, Time};
use qibemu_topology::PortId;
use qibemu_trace::FabricDrop;

use self::mkey::{Access, Leases};
use self::resets::Resets;
pub(crate) use self::sma::LinkOrder;
use self::traps::Traps;
use crate::Fabric;

/// What becomes of a MAD.
#[expect(clippy::large_enum_variant, reason = "most MADs are answered, and a verdict is never stored")]
pub(crate) enum Verdict {
    Answer(Mad, Option<LinkOrder>),
    /// It is for the manager on this port.
    Manager,
    /// It has had its effect, and needs no answer.
    Done,
    Drop(PortId, FabricDrop),
}

/// What agents remember and the data path does not need. Only the ports that have something take memory.
#[derive(Default)]
pub(crate) struct Agents {
    pub traps: Traps,
    leases: Leases,
    pub resets: Resets,
}

impl Agents {
    /// Acts on a MAD that came in by the port `at`, whose end port may host a manager.
    pub fn receive(&mut self, now: Time, fabric: &Fabric, at: PortId, datagram: &Datagram, hosts: bool) -> Verdict {
        let mad = &datagram.mad;
        let answer = match mad.class() {
            class if class.is_subnet_management() => return self.receive_smp(now, fabric, at, datagram, hosts),
            Class::ADMINISTRATION if hosts => return Verdict::Manager,
            _ if !wants_answer(mad.method()) => return Verdict::Drop(at, FabricDrop::Unexpected),
            Class::PERFORMANCE => pma::Request { fabric, resets: &mut self.resets, at, mad }.answer(),
            ping::CLASS => ping::answer(mad, &fabric.topology.node(at.node).description),
            _ => Err(Status::BAD_VERSION),
        };
        Verdict::Answer(answer.unwrap_or_else(|status| mad.response(status)), None)
    }

    fn receive_smp(&mut self, now: Time, fabric: &Fabric, at: PortId, datagram: &Datagram, hosts: bool) -> Verdict {
        let (smp, end_port) = (Smp::from(datagram.mad), fabric.end_port(at));
        let for_manager = if hosts { Verdict::Manager } else { Verdict::Drop(at, FabricDrop::Unexpected) };
        let is_repress = smp.method() == Method::TRAP_REPRESS;
        if !is_repress && !wants_answer(smp.method()) {
            return for_manager;
        } else if smp.is_directed() && smp.returning() {
            return Verdict::Drop(at, FabricDrop::BadDirectedRoute);
        }

        let mut device = fabric.own(at.node).write();
        let access = self.leases.check(now, end_port, &mut device[end_port.number].info, &smp);
        if access == Access::Refused {
            drop(device);
            self.traps.raise(now, fabric, end_port, notices::wrong_mkey(datagram.slid, &smp));
            Verdict::Drop(end_port, FabricDrop::WrongMKey)
        } else if is_repress {
            if self.traps.repress(fabric, end_port, smp.transaction()) { Verdict::Done } else { for_manager }
        } else if hosts && smp.attribute_id() == SmInfo::ID {
            Verdict::Manager
        } else {
            let (device, resets) = (&mut *device, &mut self.resets);
            let mut request = sma::Request { fabric, device, resets, at, smp: &smp, access, order: None };
            Verdict::Answer(request.answer().into(), request.order)
        }
    }
}

/// Whether an agent answers this method, if only to say that it does not know it.
fn wants_answer(method: Method) -> bool {
    !method.is_response() && !matches!(method, Method::SEND | Method::TRAP)
}

/// Makes `data` all that a MAD holds from `offset` on.
fn fill(mad: &mut Mad, offset: usize, data: &[u8]) {
    let padded = data.iter().chain(std::iter::repeat(&0));
    mad.as_bytes_mut()[offset..].iter_mut().zip(padded).for_each(|(byte, new)| *byte = *new);
}

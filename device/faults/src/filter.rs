//! Where a fault acts, and which packets it is for.

use qibemu_fabric::Crossing;
use qibemu_mad::{Datagram, Packet, PortNumber};
use qibemu_topology::{NodeId, PortId};
use serde::{Deserialize, Serialize};

use crate::names::{AttributeName, Classes, MethodName, Opcodes};
use crate::values::number;
use crate::{Error, require};

/// What a packet must be. Every part that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Which packets")]
pub struct Filter {
    /// As the node sees it [default: both]
    #[arg(long, global = true, value_enum, ignore_case = true)]
    pub direction: Option<Direction>,
    /// A transport (rc, uc, ud), an opcode's name such as rc-acknowledge, or its number
    #[arg(long, global = true)]
    pub opcode: Option<Opcodes>,
    /// The destination queue pair
    #[arg(long, global = true, value_name = "NUMBER", value_parser = number::<u32>)]
    pub qp: Option<u32>,
    /// The virtual lane on that cable
    #[arg(long, global = true, value_name = "NUMBER", value_parser = number::<u8>)]
    pub vl: Option<u8>,
    /// A MAD's class: sm, sa, pma, cm, or a number
    #[arg(long, global = true)]
    pub class: Option<Classes>,
    /// A MAD's method, such as Get, Set, GetResp or Trap
    #[arg(long, global = true)]
    pub method: Option<MethodName>,
    /// A MAD's attribute, such as PortInfo or PathRecord
    #[arg(long, global = true)]
    pub attribute: Option<AttributeName>,
    /// Only MADs that answer another
    #[arg(long, global = true)]
    #[serde(default)]
    pub replies: bool,
}

/// Which way a packet goes, as a node sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// To the node
    In,
    /// From the node
    Out,
    /// Either way
    Both,
}

impl Filter {
    pub(crate) fn check(&self) -> Result<(), Error> {
        require(self.qp.is_none_or(|qp| qp < 1 << 24), "a qp is from 0 to 0xffffff")?;
        require(self.vl.is_none_or(|vl| vl < 16), "a vl is from 0 to 15")?;
        if let (Some(classes), Some(attribute)) = (&self.class, self.attribute) {
            attribute.id(classes.0[0]).map_err(Error)?;
        }
        let fits = self.method.as_ref().is_none_or(|method| !self.replies || method.0.is_response());
        require(fits, "that method is a request's, so no reply would match: leave out the method, or replies")
    }

    /// Whether a packet matches, whichever cable it is on.
    pub fn matches_packet(&self, packet: &Packet) -> bool {
        self.vl.is_none_or(|vl| packet.lrh().is_some_and(|lrh| lrh.vl().0 == vl))
            && self.qp.is_none_or(|qp| packet.bth().is_some_and(|bth| bth.destination_qp().0 == qp))
            && self.opcode.as_ref().is_none_or(|all| packet.bth().is_some_and(|bth| all.0.contains(&bth.opcode())))
            && self.matches_mad(packet)
    }

    pub(crate) fn matches_crossing(&self, target: Option<Target>, Crossing { from, to, is_first }: Crossing) -> bool {
        target.map_or(is_first, |target| {
            (self.direction != Some(Direction::In) && target.includes(from))
                || (self.direction != Some(Direction::Out) && target.includes(to))
        })
    }

    fn matches_mad(&self, packet: &Packet) -> bool {
        if self.class.is_none() && self.method.is_none() && self.attribute.is_none() && !self.replies {
            return true;
        }
        Datagram::in_packet(packet).is_some_and(|Datagram { mad, .. }| {
            self.class.as_ref().is_none_or(|all| all.0.contains(&mad.class()))
                && self.method.as_ref().is_none_or(|method| method.0 == mad.method())
                && self.attribute.is_none_or(|attribute| attribute.is_of(&mad))
                && (!self.replies || mad.method().is_response())
        })
    }
}

/// The node or the port that a fault acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub node: NodeId,
    /// `None` for all its ports.
    pub port: Option<PortNumber>,
}

impl Target {
    pub fn includes(self, port: PortId) -> bool {
        self.node == port.node && self.port.is_none_or(|number| number == port.number)
    }
}

//! Subnet management packets and their attributes (14.2).

mod node;
mod notice;
mod port_info;
mod speeds;
mod tables;

use std::ops::Range;

pub use self::node::{NodeDescription, NodeInfo, NodeType, SmControl, SmInfo, SmState, SwitchInfo};
pub use self::notice::{Notice, Trap};
pub use self::port_info::{Capabilities, PortInfo, VlCount};
pub use self::speeds::MellanoxPortInfo;
pub use self::tables::{GuidInfo, LinearForwarding, MulticastForwarding, PKeyTable, SlToVl, VlArbitration, VlWeight};
pub use crate::Attribute;
use crate::{AttributeId, Class, Lid, Mad, Method, PortNumber, Status};

const DATA: Range<usize> = 64..128;
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;

wire_format! {
    /// A MAD of either subnet management class. The fields about routes hold only for a directed one (14.2.1).
    pub struct Smp[256] {
        /// [`Class::SUBNET`] or [`Class::SUBNET_DIRECTED`].
        class: Class = 8, 8;
        /// The method.
        method: Method = 24, 8;
        /// The D bit: it is on its way back.
        returning: bool = 32, 1;
        /// The status of a response.
        status: Status = 33, 15;
        /// How far along the path it is.
        hop_pointer: u8 = 48, 8;
        /// The length of the path.
        hop_count: u8 = 56, 8;
        /// Pairs a response with its request.
        transaction: u64 = 64, 64, hex;
        /// What it is about.
        attribute_id: AttributeId = 128, 16;
        /// Which instance of the attribute.
        modifier: u32 = 160, 32;
        /// The key that the agent asks of its manager.
        mkey: u64 = 192, 64, hex;
        /// Where a LID-routed part before the path starts, or [`Lid::PERMISSIVE`] for none.
        directed_slid: Lid = 256, 16;
        /// Where a LID-routed part after the path ends, or [`Lid::PERMISSIVE`] for none.
        directed_dlid: Lid = 272, 16;
    }
}

impl Smp {
    /// The only version of the two classes.
    pub const CLASS_VERSION: u8 = 1;
    /// The longest directed route.
    pub const MAX_HOPS: u8 = 63;

    /// An SMP that switches forward by its LID.
    pub fn lid_routed(method: Method, attribute_id: AttributeId, modifier: u32) -> Self {
        Self::from(Mad::new(Class::SUBNET, Self::CLASS_VERSION, method, attribute_id)).with_modifier(modifier)
    }

    /// An SMP that leaves each node on its way by the next port of `path`. `None` if that is too long.
    pub fn directed(method: Method, attribute_id: AttributeId, modifier: u32, path: &[PortNumber]) -> Option<Self> {
        let hops = u8::try_from(path.len()).ok().filter(|&hops| hops <= Self::MAX_HOPS)?;
        let mut smp = Self::lid_routed(method, attribute_id, modifier).with_class(Class::SUBNET_DIRECTED);
        smp.0[INITIAL_PATH + 1..].iter_mut().zip(path).for_each(|(byte, port)| *byte = port.0);
        Some(smp.with_hop_count(hops).with_directed_slid(Lid::PERMISSIVE).with_directed_dlid(Lid::PERMISSIVE))
    }

    /// Whether it follows a directed route.
    pub fn is_directed(&self) -> bool {
        self.class() == Class::SUBNET_DIRECTED
    }

    /// The port by which it leaves at each hop. Hops count from 1, so the first byte is unused.
    pub fn initial_path(&self) -> &[u8] {
        &self.0[INITIAL_PATH..RETURN_PATH]
    }

    /// The port by which it arrived at each hop, counted in the same way.
    pub fn return_path(&self) -> &[u8] {
        &self.0[RETURN_PATH..]
    }

    /// [`Self::return_path`], to change.
    pub fn return_path_mut(&mut self) -> &mut [u8] {
        &mut self.0[RETURN_PATH..]
    }

    /// The 64 bytes that hold its attribute.
    pub fn data(&self) -> &[u8] {
        &self.0[DATA]
    }

    /// Its data, read as that attribute.
    pub fn attribute<A: Attribute>(&self) -> A {
        A::read(self.data())
    }

    /// A copy that carries this attribute, padded with zeros, and has its ID.
    #[must_use]
    pub fn with_attribute<A: Attribute>(mut self, attribute: &A) -> Self {
        let bytes = attribute.bytes().iter().chain(std::iter::repeat(&0));
        self.0[DATA].iter_mut().zip(bytes).for_each(|(data, byte)| *data = *byte);
        self.with_attribute_id(A::ID)
    }

    /// The answer to this request, with its data unchanged. A directed one is turned round.
    #[must_use]
    pub fn response(&self, status: Status) -> Self {
        Mad::from(*self).response(status).into()
    }
}

impl From<Mad> for Smp {
    fn from(mad: Mad) -> Self {
        Self(*mad.as_bytes())
    }
}

impl From<Smp> for Mad {
    fn from(smp: Smp) -> Self {
        let mut mad = Self::default();
        *mad.as_bytes_mut() = smp.0;
        mad
    }
}

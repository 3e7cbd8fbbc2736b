//! The management datagram, and the header that every class shares (13.4).

use std::fmt;
use std::ops::Range;

use crate::AttributeId;

wire_code! {
    /// A management class: which agent or manager a MAD is for (13.4.4).
    pub struct Class(u8) {
        SUBNET = 0x01, "Subn";
        ADMINISTRATION = 0x03, "SubnAdm";
        PERFORMANCE = 0x04, "Perf";
        BASEBOARD = 0x05, "BM";
        DEVICE = 0x06, "DevMgt";
        CONNECTION = 0x07, "ComMgt";
        SNMP = 0x08, "SNMP";
        CONGESTION = 0x21, "CongestionMgt";
        SUBNET_DIRECTED = 0x81, "SubnDirected";
    }
}

impl Class {
    /// Whether its MADs are SMPs, which travel on VL15 between QP0s. All others use QP1.
    pub fn is_subnet_management(self) -> bool {
        matches!(self, Self::SUBNET | Self::SUBNET_DIRECTED)
    }

    /// Where its MADs hold their attribute, after the headers that the class adds.
    fn data(self) -> Range<usize> {
        match self {
            Self::SUBNET | Self::SUBNET_DIRECTED => 64..128,
            Self::ADMINISTRATION => 56..Mad::SIZE,
            Self::PERFORMANCE | Self::BASEBOARD | Self::DEVICE | Self::SNMP | Self::CONGESTION => 64..Mad::SIZE,
            // These vendor classes have an RMPP header and an OUI.
            Self(0x30..=0x4f) => 40..Mad::SIZE,
            _ => Mad::HEADER_SIZE..Mad::SIZE,
        }
    }
}

wire_code! {
    /// What a MAD asks for. The top bit marks a response (13.4.5, 15.2.2).
    pub struct Method(u8) {
        GET = 0x01, "Get";
        SET = 0x02, "Set";
        SEND = 0x03, "Send";
        TRAP = 0x05, "Trap";
        REPORT = 0x06, "Report";
        TRAP_REPRESS = 0x07, "TrapRepress";
        GET_TABLE = 0x12, "GetTable";
        GET_TRACE_TABLE = 0x13, "GetTraceTable";
        GET_MULTI = 0x14, "GetMulti";
        DELETE = 0x15, "Delete";
        GET_RESPONSE = 0x81, "GetResp";
        REPORT_RESPONSE = 0x86, "ReportResp";
        GET_TABLE_RESPONSE = 0x92, "GetTableResp";
        GET_MULTI_RESPONSE = 0x94, "GetMultiResp";
        DELETE_RESPONSE = 0x95, "DeleteResp";
    }
}

impl Method {
    const RESPONSE_BIT: u8 = 0x80;

    /// Whether it answers another MAD, and so must never be answered.
    pub fn is_response(self) -> bool {
        self.0 & Self::RESPONSE_BIT != 0 || self == Self::TRAP_REPRESS
    }

    /// The method that answers this one.
    #[must_use]
    pub fn response(self) -> Self {
        match self {
            Self::SET => Self::GET_RESPONSE,
            Self::TRAP => Self::TRAP_REPRESS,
            Self::GET_TRACE_TABLE => Self::GET_TABLE_RESPONSE,
            _ => Self(self.0 | Self::RESPONSE_BIT),
        }
    }
}

wire_code! {
    /// How a request ended. The upper byte is for each class to define (13.4.7).
    pub struct Status(u16) {
        OK = 0x0000, "success";
        BUSY = 0x0001, "busy";
        REDIRECT = 0x0002, "redirect";
        BAD_VERSION = 0x0004, "unsupported class or version";
        UNSUPPORTED_METHOD = 0x0008, "unsupported method";
        UNSUPPORTED_ATTRIBUTE = 0x000c, "unsupported method and attribute";
        INVALID_VALUE = 0x001c, "invalid value";
    }
}

wire_format! {
    /// A management datagram of any class: a header of 24 bytes, and 232 that the class defines.
    pub struct Mad[256] {
        /// The version of this header, always 1.
        base_version: u8 = 0, 8;
        /// The management class.
        class: Class = 8, 8;
        /// The version of that class.
        class_version: u8 = 16, 8;
        /// The method.
        method: Method = 24, 8;
        /// The status of a response. In a directed-route SMP its top bit is the direction.
        status: Status = 32, 16;
        /// For the class to define.
        class_specific: u16 = 48, 16;
        /// Pairs a response with its request.
        transaction: u64 = 64, 64, hex;
        /// What it is about.
        attribute_id: AttributeId = 128, 16;
        /// Which instance of the attribute, such as a port or a block of a table.
        modifier: u32 = 160, 32;
    }
}

impl Mad {
    /// The only [`Self::base_version`] that InfiniBand defines.
    pub const BASE_VERSION: u8 = 1;
    /// Where the class's own part starts.
    pub const HEADER_SIZE: usize = 24;

    /// A MAD with this header, and zeros in the rest.
    pub fn new(class: Class, class_version: u8, method: Method, attribute_id: AttributeId) -> Self {
        let mad = Self::default().with_base_version(Self::BASE_VERSION).with_class(class);
        mad.with_class_version(class_version).with_method(method).with_attribute_id(attribute_id)
    }

    /// The bytes in which its class carries an attribute.
    pub fn data(&self) -> &[u8] {
        &self.0[self.class().data()]
    }

    /// [`Self::data`], to change.
    pub fn data_mut(&mut self) -> &mut [u8] {
        let place = self.class().data();
        &mut self.0[place]
    }

    /// Its data, read as an `A` whatever [`Self::attribute_id`] says.
    pub fn attribute<A: Attribute>(&self) -> A {
        A::read(self.data())
    }

    /// A copy that carries this attribute, padded with zeros, and has its ID.
    #[must_use]
    pub fn with_attribute<A: Attribute>(mut self, attribute: &A) -> Self {
        let (place, bytes) = (self.class().data(), attribute.bytes().iter().chain(std::iter::repeat(&0)));
        self.0[place].iter_mut().zip(bytes).for_each(|(data, byte)| *data = *byte);
        self.with_attribute_id(A::ID)
    }

    /// The answer to this request, with its data unchanged. A directed-route SMP is turned round.
    #[must_use]
    pub fn response(&self, status: Status) -> Self {
        const RETURNING: u16 = 0x8000;
        let direction = if self.class() == Class::SUBNET_DIRECTED { RETURNING } else { 0 };
        self.with_method(self.method().response()).with_status(Status(status.0 | direction))
    }
}

/// A structure that MADs of one class carry.
pub trait Attribute: Copy + Default + fmt::Debug {
    /// Its number in that class.
    const ID: AttributeId;

    /// Reads it from the start of `data`. Bytes that are missing count as 0.
    fn read(data: &[u8]) -> Self;

    /// Its bytes in wire order.
    fn bytes(&self) -> &[u8];
}

/// Makes wire formats and tables the attributes with these numbers.
macro_rules! attributes {
    ($($name:ident = $id:literal;)*) => {$(
        impl $crate::Attribute for $name {
            const ID: $crate::AttributeId = $crate::AttributeId($id);

            fn read(data: &[u8]) -> Self {
                let mut attribute = Self::default();
                let length = data.len().min(attribute.0.len());
                attribute.0[..length].copy_from_slice(&data[..length]);
                attribute
            }

            fn bytes(&self) -> &[u8] {
                &self.0
            }
        }
    )*};
}

//! MADs and packets as text: one line with `{}`, and with `{:#}` every field after it.

use std::fmt::{self, Debug, Display, Formatter};

use crate::rmpp::{Kind, Reason};
use crate::sa::SaMad;
use crate::smp::Smp;
use crate::{Attribute, AttributeId, Class, Crcs, Datagram, Deth, Mad, Opcode, Packet, Status, cm, pma, sa, smp};

type Printer = fn(&[u8], &mut Formatter<'_>) -> fmt::Result;

fn fields<A: Attribute>(data: &[u8], f: &mut Formatter<'_>) -> fmt::Result {
    write!(f, "\n{:#?}", A::read(data))
}

fn notice(data: &[u8], f: &mut Formatter<'_>) -> fmt::Result {
    write!(f, "\n{}", smp::Notice::read(data))?;
    hex(data, f)
}

/// Lines of 32 bytes in words of 4, up to the last word that is not 0.
fn hex(data: &[u8], f: &mut Formatter<'_>) -> fmt::Result {
    let used = data.iter().rposition(|&byte| byte != 0).map_or(0, |last| last / 4 + 1);
    for (index, word) in data.chunks(4).take(used).enumerate() {
        if index % 8 == 0 {
            write!(f, "\n{:4}:", index * 4)?;
        }
        f.write_str(" ")?;
        word.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
    }
    Ok(())
}

/// The specification's name for an attribute, and how to print it.
fn look_up(class: Class, id: AttributeId) -> Option<(&'static str, Printer)> {
    fn typed<A: Attribute>(name: &'static str) -> (AttributeId, &'static str, Printer) {
        (A::ID, name, fields::<A>)
    }
    macro_rules! message {
        ($type:ident, $name:literal) => {{
            let printer: Printer = |data, f| {
                fields::<cm::$type>(data, f)?;
                hex(cm::$type::read(data).private_data(), f)
            };
            (cm::$type::ID, $name, printer)
        }};
    }
    let named = |id, name| (AttributeId(id), name, hex as Printer);
    let class_port_info = typed::<pma::ClassPortInfo>("ClassPortInfo");

    let attributes: &[_] = match class {
        Class::SUBNET | Class::SUBNET_DIRECTED => &[
            (smp::Notice::ID, "Notice", notice as Printer),
            typed::<smp::NodeDescription>("NodeDescription"),
            typed::<smp::NodeInfo>("NodeInfo"),
            typed::<smp::SwitchInfo>("SwitchInfo"),
            typed::<smp::GuidInfo>("GUIDInfo"),
            typed::<smp::PortInfo>("PortInfo"),
            typed::<smp::PKeyTable>("P_KeyTable"),
            typed::<smp::SlToVl>("SLtoVLMappingTable"),
            typed::<smp::VlArbitration>("VLArbitrationTable"),
            typed::<smp::LinearForwarding>("LinearForwardingTable"),
            named(0x1a, "RandomForwardingTable"),
            typed::<smp::MulticastForwarding>("MulticastForwardingTable"),
            typed::<smp::SmInfo>("SMInfo"),
            named(0x30, "VendorDiag"),
            named(0x31, "LedInfo"),
        ],
        Class::ADMINISTRATION => &[
            class_port_info,
            (smp::Notice::ID, "Notice", notice as Printer),
            typed::<sa::InformInfo>("InformInfo"),
            typed::<sa::NodeRecord>("NodeRecord"),
            typed::<sa::PortInfoRecord>("PortInfoRecord"),
            typed::<sa::SlToVlRecord>("SLtoVLMappingTableRecord"),
            typed::<sa::SwitchInfoRecord>("SwitchInfoRecord"),
            typed::<sa::LinearForwardingRecord>("LinearForwardingTableRecord"),
            named(0x16, "RandomForwardingTableRecord"),
            typed::<sa::MulticastForwardingRecord>("MulticastForwardingTableRecord"),
            typed::<sa::SmInfoRecord>("SMInfoRecord"),
            typed::<sa::LinkRecord>("LinkRecord"),
            typed::<sa::GuidInfoRecord>("GUIDInfoRecord"),
            typed::<sa::ServiceRecord>("ServiceRecord"),
            typed::<sa::PKeyTableRecord>("P_KeyTableRecord"),
            typed::<sa::PathRecord>("PathRecord"),
            typed::<sa::VlArbitrationRecord>("VLArbitrationTableRecord"),
            typed::<sa::McMemberRecord>("MCMemberRecord"),
            named(0x39, "TraceRecord"),
            typed::<sa::MultiPathRecord>("MultiPathRecord"),
            named(0x3b, "ServiceAssociationRecord"),
            typed::<sa::InformInfoRecord>("InformInfoRecord"),
        ],
        Class::PERFORMANCE => &[
            class_port_info,
            typed::<pma::PortSamplesControl>("PortSamplesControl"),
            typed::<pma::PortSamplesResult>("PortSamplesResult"),
            typed::<pma::PortCounters>("PortCounters"),
            typed::<pma::PortCountersExtended>("PortCountersExtended"),
            typed::<pma::PortSamplesResultExtended>("PortSamplesResultExtended"),
            typed::<pma::PortRcvErrorDetails>("PortRcvErrorDetails"),
            typed::<pma::PortXmitDiscardDetails>("PortXmitDiscardDetails"),
            typed::<pma::PortVlXmitFlowCtlUpdateErrors>("PortVLXmitFlowCtlUpdateErrors"),
            typed::<pma::PortVlXmitWaitCounters>("PortVLXmitWaitCounters"),
            typed::<pma::PortExtendedSpeedsCounters>("PortExtendedSpeedsCounters"),
            typed::<pma::PortXmitDataSl>("PortXmitDataSL"),
            typed::<pma::PortRcvDataSl>("PortRcvDataSL"),
        ],
        Class::CONNECTION => &[
            class_port_info,
            message!(Request, "REQ"),
            message!(MessageReceived, "MRA"),
            message!(Reject, "REJ"),
            message!(Reply, "REP"),
            message!(ReadyToUse, "RTU"),
            message!(DisconnectRequest, "DREQ"),
            message!(DisconnectReply, "DREP"),
            message!(ServiceRequest, "SIDR_REQ"),
            message!(ServiceReply, "SIDR_REP"),
            named(0x19, "LAP"),
            named(0x1a, "APR"),
        ],
        _ if class.name().is_some() => &[class_port_info],
        _ => &[],
    };
    attributes.iter().find(|attribute| attribute.0 == id).map(|&(_, name, printer)| (name, printer))
}

impl Mad {
    /// The specification's name for its attribute, if this crate knows it.
    pub fn attribute_name(&self) -> Option<&'static str> {
        look_up(self.class(), self.attribute_id()).map(|(name, _)| name)
    }

    fn summary(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ", self.class(), self.method())?;
        match self.attribute_name() {
            Some(name) => f.write_str(name)?,
            None => write!(f, "{}", self.attribute_id())?,
        }
        if self.modifier() != 0 {
            write!(f, ", modifier {:#x}", self.modifier())?;
        }
        let (status, name) = match self.class() {
            Class::SUBNET_DIRECTED => (Smp::from(*self).status(), None),
            Class::ADMINISTRATION => (self.status(), sa::status::name(self.status())),
            _ => (self.status(), None),
        };
        if status != Status::OK {
            write!(f, ", status {}", name.map_or_else(|| status.to_string(), str::to_owned))?;
        }
        match self.class() {
            Class::SUBNET_DIRECTED => route(&Smp::from(*self), f),
            Class::ADMINISTRATION => transfer(&SaMad::from(*self), f),
            _ => Ok(()),
        }
    }

    fn details(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "\nversion {}.{}, transaction {:#x}", self.base_version(), self.class_version(), self.transaction())?;
        let printer = look_up(self.class(), self.attribute_id()).map_or(hex as Printer, |(_, printer)| printer);
        if self.class().is_subnet_management() {
            write!(f, ", M_Key {:#x}", Smp::from(*self).mkey())?;
        } else if self.class() == Class::ADMINISTRATION {
            let sa = SaMad::from(*self);
            write!(f, ", SM_Key {:#x}, components {:?}", sa.sm_key(), sa.components())?;
            if sa.rmpp().active() {
                return segment(&sa, printer, f);
            }
        }
        if self.data().iter().all(|&byte| byte == 0) { Ok(()) } else { printer(self.data(), f) }
    }
}

/// The path as the diagnostics write it, with a 0 for its start.
fn route(smp: &Smp, f: &mut Formatter<'_>) -> fmt::Result {
    f.write_str(", path 0")?;
    smp.initial_path().iter().skip(1).take(smp.hop_count().into()).try_for_each(|port| write!(f, ",{port}"))?;
    write!(f, " {} hop {}", if smp.returning() { "returning at" } else { "at" }, smp.hop_pointer())
}

fn transfer(sa: &SaMad, f: &mut Formatter<'_>) -> fmt::Result {
    let header = sa.rmpp();
    if !header.active() {
        return Ok(());
    }
    write!(f, ", RMPP {}", header.kind())?;
    match header.kind() {
        Kind::DATA => write!(f, " {}{}", header.segment(), if header.last() { " (last)" } else { "" })?,
        Kind::ACK => write!(f, " {}, window to {}", header.segment(), header.window_last())?,
        _ => {}
    }
    if header.reason() == Reason::NORMAL { Ok(()) } else { write!(f, ": {}", header.reason()) }
}

/// The records that lie wholly in a segment of a table, with the parts before and after them in hex.
fn segment(sa: &SaMad, printer: Printer, f: &mut Formatter<'_>) -> fmt::Result {
    let (header, stride) = (sa.rmpp(), usize::from(sa.record_words()) * 8);
    if header.kind() != Kind::DATA || stride == 0 {
        return hex(sa.data(), f);
    }
    let length = if header.last() { header.payload_length() as usize } else { usize::MAX };
    let data = &sa.data()[..length.saturating_sub(SaMad::HEADER_SIZE).min(SaMad::DATA_SIZE)];
    let earlier = (header.segment() as usize).saturating_sub(1) % stride * SaMad::DATA_SIZE % stride;
    let (head, rest) = data.split_at(((stride - earlier) % stride).min(data.len()));
    hex(head, f)?;
    let mut records = rest.chunks_exact(stride);
    records.try_for_each(|record| printer(record, f))?;
    hex(records.remainder(), f)
}

/// The class, method and attribute, and what else sets it apart. `{:#}` adds the attribute's fields, or its bytes.
impl Display for Mad {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.summary(f)?;
        if f.alternate() { self.details(f) } else { Ok(()) }
    }
}

impl Display for Datagram {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "LID {} to {}: ", self.slid, self.dlid)?;
        Display::fmt(&self.mad, f)
    }
}

/// Addresses, lane, operation, R_Key, length and any MAD. `{:#}` adds each header, and the MAD's fields or the other bytes.
impl Display for Packet {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(lrh) = self.lrh() {
            write!(f, "LID {} to {}, VL{}, ", lrh.slid(), lrh.dlid(), lrh.vl())?;
        }
        if let Some(bth) = self.bth() {
            write!(f, "{} to QP {}, PSN {}, ", bth.opcode(), bth.destination_qp(), bth.psn())?;
        }
        if let Some(rkey) = self.rkey() {
            write!(f, "R_Key {rkey:#x}, ")?;
        }
        write!(f, "{} bytes", self.bytes().len() + Crcs::SIZE)?;
        let mad = Datagram::in_packet(self).map(|found| found.mad);
        if let Some(mad) = mad {
            f.write_str(": ")?;
            mad.summary(f)?;
        }
        if !f.alternate() {
            return Ok(());
        }
        let rest = self.headers(f)?;
        match mad {
            Some(mad) => mad.details(f),
            None => hex(rest, f),
        }
    }
}

impl Packet {
    /// Prints the headers that it holds whole, and returns the bytes after them.
    fn headers(&self, f: &mut Formatter<'_>) -> Result<&[u8], fmt::Error> {
        let mut rest = self.bytes();
        let mut print = |header: &dyn Debug| {
            rest = &rest[size_of_val(header)..];
            write!(f, "\n{header:?}")
        };
        self.lrh().iter().try_for_each(|lrh| print(lrh))?;
        self.grh().iter().try_for_each(|grh| print(grh))?;
        if let Some((bth, offset)) = self.bth().zip(self.bth_offset()) {
            print(&bth)?;
            let is_datagram = matches!(bth.opcode(), Opcode::UD_SEND_ONLY | Opcode::UD_SEND_ONLY_IMMEDIATE);
            let deth = Deth::parse(&self.bytes()[offset + size_of_val(&bth)..]).filter(|_| is_datagram);
            deth.iter().try_for_each(|deth| print(deth))?;
            self.reth().iter().try_for_each(|reth| print(reth))?;
            self.ieth().iter().try_for_each(|ieth| print(ieth))?;
        }
        Ok(rest)
    }
}

impl Debug for Packet {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Packet({self})")
    }
}

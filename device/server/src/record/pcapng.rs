//! A capture's format: pcapng, with an interface for each port, and each packet in an ERF record.
//!
//! ERF is the one wrapping in which Wireshark dissects InfiniBand unasked. It does not know `LINKTYPE_INFINIBAND`.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::blocks::section_header::{SectionHeaderBlock, SectionHeaderOption};
use pcap_file::pcapng::{PcapNgBlock, PcapNgWriter};
use pcap_file::{DataLink, Endianness};
use qibemu_control::CaptureSpec;
use qibemu_topology::{PortId, Topology};

use super::capture::{Frame, Scope, Way};
use super::run::{Format, PROGRAM, Plan};
use crate::error::RecordingError;

const ERF_HEADER_BYTES: u16 = 16;
const ERF_TYPE_INFINIBAND: u8 = 21;
const ERF_VARYING_LENGTH: u8 = 1 << 2;

const FLAG_INBOUND: u32 = 1;
const FLAG_OUTBOUND: u32 = 2;
const FLAG_CRC_ERROR: u32 = 1 << 24;

pub(crate) struct Pcapng {
    topology: Arc<Topology>,
    /// Since 1970.
    started: Duration,
    blocks: PcapNgWriter<Vec<u8>>,
    /// The ports that this section has described.
    interfaces: HashMap<PortId, u32>,
    /// The next packet tells of these.
    lost: u64,
}

impl Pcapng {
    fn add<'a>(&mut self, block: impl PcapNgBlock<'a>, out: &mut Vec<u8>) {
        self.blocks.write_pcapng_block(block).expect("the block is small, and its interface is described");
        out.append(self.blocks.get_mut());
    }

    /// Describes a port when it is first needed, since a subnet may have very many.
    fn interface(&mut self, port: PortId, out: &mut Vec<u8>) -> u32 {
        let next = u32::try_from(self.interfaces.len()).expect("a subnet has fewer ports");
        let id = *self.interfaces.entry(port).or_insert(next);
        if id == next {
            let options = vec![
                InterfaceDescriptionOption::IfName(self.topology.port_name(port).into()),
                InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
            ];
            self.add(InterfaceDescriptionBlock { linktype: DataLink::ERF, snaplen: 0, options }, out);
        }
        id
    }
}

pub(super) fn plan(spec: &CaptureSpec, topology: &Arc<Topology>) -> Result<Plan<Pcapng>, RecordingError> {
    let (scope, topology) = (Scope::new(topology, &spec.ports)?, Arc::clone(topology));
    let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let format = Pcapng { topology, started, blocks: section(), interfaces: HashMap::new(), lost: 0 };
    Ok(Plan { path: spec.path.clone(), scope, format })
}

impl Format for Pcapng {
    type Item = Frame;
    type Scope = Scope;
    const NAME: &str = "capture";
    const ITEMS: &str = "packets";
    const QUEUE: usize = 8192;

    fn begin(&mut self, out: &mut Vec<u8>) {
        (self.blocks, self.interfaces) = (section(), HashMap::new());
        out.append(self.blocks.get_mut());
        // A live reader waits for the first interface, and libpcap refuses a file with none.
        let first = self.topology.entries().find_map(|(id, _)| self.topology.ports_of(id).next());
        if let Some(port) = first {
            self.interface(port, out);
        }
    }

    fn item(&mut self, time: Duration, Frame { port, way, packet }: Frame, out: &mut Vec<u8>) {
        let comment = |text: String| EnhancedPacketOption::Common(CommonOption::Comment(text.into()));
        let mut options = Vec::new();
        let mut flags = match way {
            Way::In => FLAG_INBOUND,
            Way::Out => FLAG_OUTBOUND,
            Way::Dropped(reason) => {
                options.push(comment(format!("{} dropped it because {reason}", self.topology.port_name(port))));
                0
            }
        };
        // Wireshark shows the CRCs, but does not check them.
        for (name, is_valid) in [("ICRC", packet.icrc_is_valid()), ("VCRC", packet.vcrc_is_valid())] {
            if !is_valid {
                flags |= FLAG_CRC_ERROR;
                options.push(comment(format!("Its {name} is wrong")));
            }
        }
        options.push(EnhancedPacketOption::Flags(flags));
        if let lost @ 1.. = mem::take(&mut self.lost) {
            options.push(EnhancedPacketOption::DropCount(lost));
            options.push(comment(format!("The capture lost {lost} packets before this one")));
        }
        let (interface_id, timestamp) = (self.interface(port, out), self.started + time);
        let data = erf_record(timestamp, &packet.to_wire());
        let original_len = u32::try_from(data.len()).expect("an ERF record's length has 16 bits");
        self.add(EnhancedPacketBlock { interface_id, timestamp, original_len, data: data.into(), options }, out);
    }

    fn gap(&mut self, _: Duration, lost: u64, _: &mut Vec<u8>) {
        self.lost += lost;
    }
}

fn section() -> PcapNgWriter<Vec<u8>> {
    let options = vec![SectionHeaderOption::UserApplication(PROGRAM.into())];
    // Wireshark reads a pipe only in its own byte order.
    let header = SectionHeaderBlock { options, endianness: Endianness::native(), ..Default::default() };
    PcapNgWriter::with_section_header(Vec::new(), header).expect("memory takes any write")
}

fn erf_record(time: Duration, wire: &[u8]) -> Vec<u8> {
    let length = u16::try_from(wire.len()).unwrap_or(u16::MAX);
    let kept = length.min(u16::MAX - ERF_HEADER_BYTES);
    // Seconds, with 32 bits of fraction.
    let stamp = (time.as_nanos() << 32) / 1_000_000_000;
    let lengths = [ERF_HEADER_BYTES + kept, 0, length].map(u16::to_be_bytes);
    let kind = [ERF_TYPE_INFINIBAND, ERF_VARYING_LENGTH];
    [&stamp.to_le_bytes()[..8], &kind, lengths.as_flattened(), &wire[..kept.into()]].concat()
}

//! The headers that start a packet.

use crate::{Gid, Lid, PKey, Qpn, Vl};

wire_code! {
    /// What follows the local route header (7.7.6).
    pub struct NextHeader(u8) {
        RAW = 0, "raw";
        IPV6 = 1, "IPv6";
        BTH = 2, "BTH";
        GRH = 3, "GRH";
    }
}

wire_format! {
    /// The local route header (7.7).
    pub struct Lrh[8] {
        /// The virtual lane on this link.
        vl: Vl = 0, 4;
        /// The link protocol version, always 0.
        version: u8 = 4, 4;
        /// The service level.
        sl: u8 = 8, 4;
        /// What follows this header.
        next_header: NextHeader = 14, 2;
        /// The destination.
        dlid: Lid = 16, 16;
        /// The length from this header to the ICRC inclusive, in 4-byte words.
        packet_words: u16 = 37, 11;
        /// The source.
        slid: Lid = 48, 16;
    }
}

wire_format! {
    /// The global route header (8.3).
    pub struct Grh[40] {
        /// The IP version, always 6.
        ip_version: u8 = 0, 4;
        /// The traffic class.
        traffic_class: u8 = 4, 8;
        /// The flow label.
        flow_label: u32 = 12, 20;
        /// The bytes after this header, up to the ICRC inclusive.
        payload_length: u16 = 32, 16;
        /// What follows; 0x1b is a BTH.
        next_header: u8 = 48, 8;
        /// The routers that the packet may still cross.
        hop_limit: u8 = 56, 8;
        /// The source.
        sgid: Gid = 64, 128;
        /// The destination.
        dgid: Gid = 192, 128;
    }
}

wire_format! {
    /// The base transport header (9.2).
    pub struct Bth[12] {
        /// The transport and the operation.
        opcode: Opcode = 0, 8;
        /// Asks the receiver for an event.
        solicited: bool = 8, 1;
        /// The state of path migration.
        migrated: bool = 9, 1;
        /// The bytes that pad the payload to a whole word.
        pad_count: u8 = 10, 2;
        /// The transport version, always 0.
        version: u8 = 12, 4;
        /// The partition.
        pkey: PKey = 16, 16;
        /// The destination queue pair.
        destination_qp: Qpn = 40, 24;
        /// Asks for an acknowledgement.
        ack_request: bool = 64, 1;
        /// The packet sequence number.
        psn: u32 = 72, 24;
    }
}

wire_format! {
    /// The datagram extended transport header (9.3.2).
    pub struct Deth[8] {
        /// The key that the destination queue pair must hold.
        qkey: u32 = 0, 32, hex;
        /// The source queue pair.
        source_qp: Qpn = 40, 24;
    }
}

wire_format! {
    /// The RDMA extended transport header (9.3.3).
    pub struct Reth[16] {
        /// Where the operation starts, in the responder's memory.
        address: u64 = 0, 64, hex;
        /// The key that grants access to it.
        rkey: u32 = 64, 32, hex;
        /// The bytes of the whole operation.
        length: u32 = 96, 32;
    }
}

wire_format! {
    /// The invalidate extended transport header (9.3.7).
    pub struct Ieth[4] {
        /// The key that the responder is to invalidate.
        rkey: u32 = 0, 32, hex;
    }
}

wire_code! {
    /// A transport in the top three bits, and an operation in the rest (9.2.1).
    pub struct Opcode(u8) {
        RC_SEND_FIRST = 0x00, "RC Send First";
        RC_SEND_MIDDLE = 0x01, "RC Send Middle";
        RC_SEND_LAST = 0x02, "RC Send Last";
        RC_SEND_LAST_IMMEDIATE = 0x03, "RC Send Last with Immediate";
        RC_SEND_ONLY = 0x04, "RC Send Only";
        RC_SEND_ONLY_IMMEDIATE = 0x05, "RC Send Only with Immediate";
        RC_WRITE_FIRST = 0x06, "RC RDMA Write First";
        RC_WRITE_MIDDLE = 0x07, "RC RDMA Write Middle";
        RC_WRITE_LAST = 0x08, "RC RDMA Write Last";
        RC_WRITE_LAST_IMMEDIATE = 0x09, "RC RDMA Write Last with Immediate";
        RC_WRITE_ONLY = 0x0a, "RC RDMA Write Only";
        RC_WRITE_ONLY_IMMEDIATE = 0x0b, "RC RDMA Write Only with Immediate";
        RC_READ_REQUEST = 0x0c, "RC RDMA Read Request";
        RC_READ_RESPONSE_FIRST = 0x0d, "RC RDMA Read Response First";
        RC_READ_RESPONSE_MIDDLE = 0x0e, "RC RDMA Read Response Middle";
        RC_READ_RESPONSE_LAST = 0x0f, "RC RDMA Read Response Last";
        RC_READ_RESPONSE_ONLY = 0x10, "RC RDMA Read Response Only";
        RC_ACKNOWLEDGE = 0x11, "RC Acknowledge";
        RC_ATOMIC_ACKNOWLEDGE = 0x12, "RC Atomic Acknowledge";
        RC_COMPARE_SWAP = 0x13, "RC Compare and Swap";
        RC_FETCH_ADD = 0x14, "RC Fetch and Add";
        RC_SEND_LAST_INVALIDATE = 0x16, "RC Send Last with Invalidate";
        RC_SEND_ONLY_INVALIDATE = 0x17, "RC Send Only with Invalidate";
        UC_SEND_FIRST = 0x20, "UC Send First";
        UC_SEND_MIDDLE = 0x21, "UC Send Middle";
        UC_SEND_LAST = 0x22, "UC Send Last";
        UC_SEND_LAST_IMMEDIATE = 0x23, "UC Send Last with Immediate";
        UC_SEND_ONLY = 0x24, "UC Send Only";
        UC_SEND_ONLY_IMMEDIATE = 0x25, "UC Send Only with Immediate";
        UC_WRITE_FIRST = 0x26, "UC RDMA Write First";
        UC_WRITE_MIDDLE = 0x27, "UC RDMA Write Middle";
        UC_WRITE_LAST = 0x28, "UC RDMA Write Last";
        UC_WRITE_LAST_IMMEDIATE = 0x29, "UC RDMA Write Last with Immediate";
        UC_WRITE_ONLY = 0x2a, "UC RDMA Write Only";
        UC_WRITE_ONLY_IMMEDIATE = 0x2b, "UC RDMA Write Only with Immediate";
        UD_SEND_ONLY = 0x64, "UD Send Only";
        UD_SEND_ONLY_IMMEDIATE = 0x65, "UD Send Only with Immediate";
    }
}

impl Opcode {
    /// The bytes of extended transport headers between the BTH and the payload (9.3). 0 for an unnamed opcode.
    pub fn extended_header_bytes(self) -> usize {
        const IMMEDIATE: usize = 4;
        const AETH: usize = 4;
        const RETH: usize = Reth::SIZE;
        const ATOMIC_ETH: usize = 28;
        const ATOMIC_ACK_ETH: usize = 8;
        match self {
            Self::RC_SEND_LAST_IMMEDIATE | Self::UC_SEND_LAST_IMMEDIATE => IMMEDIATE,
            Self::RC_SEND_ONLY_IMMEDIATE | Self::UC_SEND_ONLY_IMMEDIATE => IMMEDIATE,
            Self::RC_WRITE_LAST_IMMEDIATE | Self::UC_WRITE_LAST_IMMEDIATE => IMMEDIATE,
            Self::RC_WRITE_FIRST | Self::UC_WRITE_FIRST => RETH,
            Self::RC_WRITE_ONLY | Self::UC_WRITE_ONLY | Self::RC_READ_REQUEST => RETH,
            Self::RC_WRITE_ONLY_IMMEDIATE | Self::UC_WRITE_ONLY_IMMEDIATE => RETH + IMMEDIATE,
            Self::RC_READ_RESPONSE_FIRST | Self::RC_READ_RESPONSE_LAST => AETH,
            Self::RC_READ_RESPONSE_ONLY | Self::RC_ACKNOWLEDGE => AETH,
            Self::RC_ATOMIC_ACKNOWLEDGE => AETH + ATOMIC_ACK_ETH,
            Self::RC_COMPARE_SWAP | Self::RC_FETCH_ADD => ATOMIC_ETH,
            Self::RC_SEND_LAST_INVALIDATE | Self::RC_SEND_ONLY_INVALIDATE => Ieth::SIZE,
            Self::UD_SEND_ONLY => Deth::SIZE,
            Self::UD_SEND_ONLY_IMMEDIATE => Deth::SIZE + IMMEDIATE,
            _ => 0,
        }
    }
}

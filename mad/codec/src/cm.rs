//! The messages by which ports set up and end connections, and find datagram services (12.6, 12.11).

use crate::link::Mtu;
use crate::sa::RateCode;
use crate::{Gid, Guid, Lid, PKey, Qpn};

attributes! {
    Request = 0x0010;
    MessageReceived = 0x0011;
    Reject = 0x0012;
    Reply = 0x0013;
    ReadyToUse = 0x0014;
    DisconnectRequest = 0x0015;
    DisconnectReply = 0x0016;
    ServiceRequest = 0x0017;
    ServiceReply = 0x0018;
}

/// Gives messages access to the bytes that end them, which belong to the connection's users.
macro_rules! private_data {
    ($($message:ident = $offset:literal;)*) => {$(
        impl $message {
            /// The bytes that one end's user sends to the other's.
            pub fn private_data(&self) -> &[u8] {
                &self.0[$offset..]
            }
        }
    )*};
}

private_data! {
    Request = 140;
    MessageReceived = 10;
    Reject = 84;
    Reply = 36;
    ReadyToUse = 8;
    DisconnectRequest = 12;
    DisconnectReply = 8;
    ServiceRequest = 16;
    ServiceReply = 96;
}

wire_code! {
    /// The transport of a connection.
    pub struct Transport(u8) {
        RC = 0, "RC";
        UC = 1, "UC";
        RD = 2, "RD";
    }
}

wire_code! {
    /// Which message another one is about.
    pub struct Subject(u8) {
        REQUEST = 0, "REQ";
        REPLY = 1, "REP";
        OTHER = 2, "other";
    }
}

wire_code! {
    /// Why a connection was refused (12.6.7.2).
    pub struct RejectReason(u16) {
        NO_QP = 1, "no QP available";
        NO_RESOURCES = 3, "no resources available";
        TIMEOUT = 4, "timeout";
        UNSUPPORTED = 5, "unsupported request";
        INVALID_COMMUNICATION_ID = 6, "invalid communication ID";
        INVALID_INSTANCE = 7, "invalid communication instance";
        INVALID_SERVICE_ID = 8, "invalid service ID";
        INVALID_TRANSPORT = 9, "invalid transport";
        STALE_CONNECTION = 10, "stale connection";
        INVALID_GID = 12, "GID rejected";
        INVALID_LID = 13, "LID rejected";
        INVALID_SL = 14, "invalid SL";
        INVALID_TRAFFIC_CLASS = 15, "invalid traffic class";
        INVALID_HOP_LIMIT = 16, "invalid hop limit";
        INVALID_RATE = 17, "invalid packet rate";
        PORT_AND_CM_REDIRECT = 24, "port and CM redirection";
        PORT_REDIRECT = 25, "port redirection";
        INVALID_MTU = 26, "invalid path MTU";
        INSUFFICIENT_RESPONDER_RESOURCES = 27, "insufficient responder resources";
        CONSUMER = 28, "rejected by the consumer";
        INVALID_RNR_RETRY = 29, "RNR retry count rejected";
        DUPLICATE_COMMUNICATION_ID = 30, "duplicate communication ID";
        INVALID_CLASS_VERSION = 31, "unsupported class version";
        INVALID_FLOW_LABEL = 32, "invalid flow label";
    }
}

wire_code! {
    /// The outcome of a [`ServiceRequest`].
    pub struct ServiceStatus(u8) {
        FOUND = 0, "found";
        UNSUPPORTED = 1, "service not supported";
        REJECTED = 2, "rejected";
        NO_QP = 3, "no QP available";
        REDIRECT = 4, "redirect";
        INVALID_CLASS_VERSION = 5, "unsupported class version";
    }
}

wire_format! {
    /// REQ: asks for a connection. "Local" is the sender. Each timeout is 4.096 µs times 2 to its power.
    pub struct Request[232] {
        /// The sender's number for the connection.
        local_id: u32 = 0, 32, hex;
        /// The service wanted.
        service_id: u64 = 64, 64, hex;
        /// The sender's node.
        node_guid: Guid = 128, 64;
        /// The sender's queue pair.
        qp: Qpn = 256, 24;
        /// The RDMA reads and atomics that it can serve at once.
        responder_resources: u8 = 280, 8;
        /// Those that it will have outstanding at once.
        initiator_depth: u8 = 312, 8;
        /// How soon the receiver must answer.
        remote_timeout: u8 = 344, 5;
        /// The transport.
        transport: Transport = 349, 2;
        /// Whether the sender uses end-to-end flow control.
        flow_control: bool = 351, 1;
        /// The first packet sequence number.
        starting_psn: u32 = 352, 24;
        /// How soon the sender answers.
        local_timeout: u8 = 376, 5;
        /// The retries after a timeout or a sequence error.
        retries: u8 = 381, 3;
        /// The partition.
        pkey: PKey = 384, 16;
        /// The path's MTU.
        mtu: Mtu = 400, 4;
        /// The retries after "receiver not ready". 7 is no limit.
        rnr_retries: u8 = 405, 3;
        /// How often a message of this class may be sent again.
        message_retries: u8 = 408, 4;
        /// Whether the queue pair uses a shared receive queue.
        shared_receive_queue: bool = 412, 1;
    }
    also primary_path, alternate_path
}

impl Request {
    /// The path that the connection starts on.
    pub fn primary_path(&self) -> Path {
        self.path_at(52)
    }

    /// The path that it may migrate to, if it has one.
    pub fn alternate_path(&self) -> Option<Path> {
        Some(self.path_at(96)).filter(|path| *path != Path::default())
    }

    fn path_at(&self, offset: usize) -> Path {
        Path(std::array::from_fn(|index| self.0[offset + index]))
    }
}

wire_format! {
    /// A path in a [`Request`].
    pub struct Path[44] {
        /// The sender's LID.
        local_lid: Lid = 0, 16;
        /// The receiver's LID.
        remote_lid: Lid = 16, 16;
        /// The sender's GID.
        local_gid: Gid = 32, 128;
        /// The receiver's GID.
        remote_gid: Gid = 160, 128;
        /// The GRH's flow label.
        flow_label: u32 = 288, 20;
        /// The rate.
        rate: RateCode = 314, 6;
        /// The GRH's traffic class.
        traffic_class: u8 = 320, 8;
        /// The GRH's hop limit.
        hop_limit: u8 = 328, 8;
        /// The service level.
        sl: u8 = 336, 4;
        /// Whether both ends are in one subnet.
        subnet_local: bool = 340, 1;
        /// An acknowledgement is due within 4.096 µs times 2 to this power.
        ack_timeout: u8 = 344, 5;
    }
}

wire_format! {
    /// MRA: a message has arrived, but its answer will be late.
    pub struct MessageReceived[232] {
        /// The sender's number for the connection.
        local_id: u32 = 0, 32, hex;
        /// The receiver's.
        remote_id: u32 = 32, 32, hex;
        /// The message that arrived.
        subject: Subject = 64, 2;
        /// The answer comes within 4.096 µs times 2 to this power.
        service_timeout: u8 = 72, 5;
    }
}

wire_format! {
    /// REJ: refuses a connection.
    pub struct Reject[232] {
        /// The sender's number for the connection.
        local_id: u32 = 0, 32, hex;
        /// The receiver's.
        remote_id: u32 = 32, 32, hex;
        /// The message refused.
        subject: Subject = 64, 2;
        /// Why.
        reason: RejectReason = 80, 16;
    }
}

wire_format! {
    /// REP: accepts a connection.
    pub struct Reply[232] {
        /// The sender's number for the connection.
        local_id: u32 = 0, 32, hex;
        /// The receiver's.
        remote_id: u32 = 32, 32, hex;
        /// The sender's queue pair.
        qp: Qpn = 96, 24;
        /// The first packet sequence number.
        starting_psn: u32 = 160, 24;
        /// The RDMA reads and atomics that it can serve at once.
        responder_resources: u8 = 192, 8;
        /// Those that it will have outstanding at once.
        initiator_depth: u8 = 200, 8;
        /// It acknowledges a packet within 4.096 µs times 2 to this power.
        ack_delay: u8 = 208, 5;
        /// 0 if it accepts the alternate path.
        failover: u8 = 213, 2;
        /// Whether it uses end-to-end flow control.
        flow_control: bool = 215, 1;
        /// The retries after "receiver not ready". 7 is no limit.
        rnr_retries: u8 = 216, 3;
        /// Whether the queue pair uses a shared receive queue.
        shared_receive_queue: bool = 219, 1;
        /// The sender's node.
        node_guid: Guid = 224, 64;
    }
}

wire_format! {
    /// RTU: the connection stands.
    pub struct ReadyToUse[232] {
        /// The sender's number for the connection.
        local_id: u32 = 0, 32, hex;
        /// The receiver's.
        remote_id: u32 = 32, 32, hex;
    }
}

wire_format! {
    /// DREQ: ends a connection.
    pub struct DisconnectRequest[232] {
        /// The sender's number for the connection.
        local_id: u32 = 0, 32, hex;
        /// The receiver's.
        remote_id: u32 = 32, 32, hex;
        /// The receiver's queue pair.
        remote_qp: Qpn = 64, 24;
    }
}

wire_format! {
    /// DREP: the connection has ended.
    pub struct DisconnectReply[232] {
        /// The sender's number for the connection.
        local_id: u32 = 0, 32, hex;
        /// The receiver's.
        remote_id: u32 = 32, 32, hex;
    }
}

wire_format! {
    /// SIDR_REQ: asks which datagram queue pair offers a service.
    pub struct ServiceRequest[232] {
        /// Pairs the reply with it.
        request_id: u32 = 0, 32, hex;
        /// The partition.
        pkey: PKey = 32, 16;
        /// The service wanted.
        service_id: u64 = 64, 64, hex;
    }
}

wire_format! {
    /// SIDR_REP: names the queue pair of a service.
    pub struct ServiceReply[232] {
        /// That of the request.
        request_id: u32 = 0, 32, hex;
        /// The outcome.
        status: ServiceStatus = 32, 8;
        /// The queue pair.
        qp: Qpn = 64, 24;
        /// The service.
        service_id: u64 = 96, 64, hex;
        /// The queue pair's key.
        qkey: u32 = 160, 32, hex;
    }
}

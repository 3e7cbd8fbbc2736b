//! The reliable multi-packet protocol, which carries an answer that one MAD cannot hold (13.6).

use crate::Mad;

wire_code! {
    /// What an RMPP packet does.
    pub struct Kind(u8) {
        DATA = 1, "DATA";
        ACK = 2, "ACK";
        STOP = 3, "STOP";
        ABORT = 4, "ABORT";
    }
}

wire_code! {
    /// Why a transfer was stopped or aborted (13.6.2.2).
    pub struct Reason(u8) {
        NORMAL = 0, "normal";
        RESOURCES_EXHAUSTED = 1, "resources exhausted";
        TOO_LONG = 118, "total time too long";
        BAD_LENGTH = 119, "inconsistent Last and PayloadLength";
        BAD_SEGMENT = 120, "inconsistent First and SegmentNumber";
        BAD_KIND = 121, "bad RMPPType";
        WINDOW_TOO_SMALL = 122, "NewWindowLast too small";
        SEGMENT_TOO_BIG = 123, "SegmentNumber too big";
        BAD_STATUS = 124, "illegal status";
        BAD_VERSION = 125, "unsupported version";
        TOO_MANY_RETRIES = 126, "too many retries";
        UNSPECIFIED = 127, "unspecified";
    }
}

wire_format! {
    /// The RMPP header, which follows the common header in the classes that use it (13.6.2.1).
    pub struct Header[12] {
        /// The version of the protocol.
        version: u8 = 0, 8;
        /// What the packet does.
        kind: Kind = 8, 8;
        /// The sender answers within 4.096 µs times 2 to this power. 31 promises nothing.
        response_time: u8 = 16, 5;
        /// Whether it is the last segment.
        last: bool = 21, 1;
        /// Whether it is the first segment.
        first: bool = 22, 1;
        /// Whether the MAD is part of a transfer. If not, the other fields mean nothing.
        active: bool = 23, 1;
        /// The cause of a STOP or an ABORT.
        reason: Reason = 24, 8;
        /// The number of this segment, from 1. In an ACK, the last one that has arrived with all before it.
        segment: u32 = 32, 32;
        /// In DATA, the bytes that follow this header: of all segments in the first, and its own in the last.
        payload_length: u32 = 64, 32;
        /// In an ACK, the last segment that may be sent.
        window_last: u32 = 64, 32;
    }
}

impl Header {
    /// The only [`Self::version`] that is defined.
    pub const VERSION: u8 = 1;

    /// An active header of this kind.
    pub fn new(kind: Kind) -> Self {
        const NO_PROMISE: u8 = 31;
        Self::default().with_version(Self::VERSION).with_kind(kind).with_response_time(NO_PROMISE).with_active(true)
    }

    /// The header of a MAD whose class uses RMPP.
    pub fn of(mad: &Mad) -> Self {
        Self(std::array::from_fn(|index| mad.as_bytes()[Mad::HEADER_SIZE + index]))
    }
}

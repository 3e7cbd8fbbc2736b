//! The structures that the chip and its driver exchange outside registers. All are little-endian.

use crate::ids::Port;

layouts! {
    /// The packet buffer control word, which goes before each packet in a send buffer (`qib_7322_setpbc_control`).
    #[derive(serde::Serialize, serde::Deserialize)]
    Pbc {
        words "Length" 10:0 u16 = "The packet's length in 4-byte words, with the ICRC that the chip adds.";
        trigger_words "LengthP1_trigger" 25:15 u16 = "How much must be in the buffer before the packet starts to leave.", Absent;
        test_marked_bad "TestEbp" 29 = "A test packet ends with the mark of a bad one.", Absent;
        test "Test" 30 = "The packet is a test packet.", Absent;
        interrupt "Intr" 31 = "Raise SendDone once the packet has left.";
        static_rate "StaticRate" 47:32 u16 = "A pause after the packet, to suit a slower receiver.", Inert;
        port_two "Port" 58 = "Send through port 2 rather than port 1.";
        vl "VL" 61:59 u8 = "The data lane whose credits the packet uses.";
        vl15 "VL15" 63 = "The packet is for VL15, and needs no credit.";
    }

    /// The first word of a [`Descriptor`].
    DescriptorControl {
        buffer_offset "BufOffset" 10:0 u16 = "Where this piece goes in the send buffer, in 4-byte words.";
        last "LastDesc" 11 = "This piece ends its packet.";
        first "FirstDesc" 12 = "This piece starts a packet, and so begins with a PBC.";
        head_to_host "HeadToHost" 13 = "Afterwards, store the ring's head at SendDmaHeadAddr.";
        large_buffer "UseLargeBuf" 14 = "The packet needs a large send buffer.";
        interrupt "IntReq" 15 = "Afterwards, raise SDmaInt.";
        words "DwordCount" 26:16 u16 = "The length of this piece in 4-byte words.";
        generation "Generation" 31:30 u8 = "The lap of the ring on which this descriptor was written, modulo 4.";
        address_low "AddrLow" 63:32 u32 = "Bits 31:0 of the piece's address, a multiple of 4.";
    }

    /// The receive header flags, which end each entry of a header queue (`qib_kreceive`).
    Rhf {
        words "PktLen" 10:0 u16 = "The packet's length in 4-byte words, with the ICRC.";
        receive_type "RcvType" 13:11 u8 = "0 expected, 1 eager (both KDETH), 2 plain InfiniBand, 3 error.";
        eager_index "EgrIndex" 27:16 u16 = "Which of the context's eager buffers holds the payload. If none does, the one that was next.";
        uses_eager_buffer "UseEgrBfr" 31 = "The packet took an eager buffer.";
        sequence "RcvSeq" 35:32 u8 = "Counts entries from 1 to 13 and round again, so that software can poll memory.";
        header_offset "HdrqOffset" 46:36 u16 = "Where the LRH starts in the entry, in 4-byte words.";
        flow_sequence_error "TFSeqErr" 53 = "An expected packet came out of sequence in its flow.";
        flow_generation_error "TFGenErr" 54 = "An expected packet belongs to an older use of its flow.";
        ib_error "IBErr" 55 = "The link layer found the packet faulty.";
        mk_error "MKErr" 56 = "A KDETH packet had the wrong key.";
        tid_error "TIDErr" 57 = "No valid buffer was free, so the payload is lost.";
        kdeth_error "KHdrErr" 58 = "The KDETH header is wrong.";
        mtu_error "MTUErr" 59 = "The payload is larger than its buffer.";
        length_error "LenErr" 60 = "The packet's length differs from what its LRH says.";
        parity_error "ParityErr" 61 = "The packet was damaged inside the chip.";
        vcrc_error "VCRCErr" 62 = "The variant CRC is wrong.";
        icrc_error "ICRCErr" 63 = "The invariant CRC is wrong.";
    }

    /// What follows the BTH in a KDETH packet, which is for a user context (PSM's `ips_proto_hdr`).
    Kdeth {
        offset "Offset" 12:0 u16 = "Where an expected payload goes in its buffer, in 4-byte words.";
        tid "TID" 23:13 u16 = "The entry of the TID array that takes the payload, or 0x7ff for an eager buffer.";
        context "Context" 27:24 u8 = "Bits 3:0 of the context. Bit 4 is bit 0 of the destination QP.";
        version "Version" 31:28 u8 = "2.";
        checksum "Checksum" 47:32 u16 = "2 plus the LRH's PktLen, less each of the other three 16-bit words here.";
        urgent "Intr" 48 = "Raise RcvUrg for the context.";
        suppress_header "HdrSupp" 49 = "An expected packet that is in sequence needs no entry in the header queue.";
    }

    /// How an expected packet divides the PSN of its BTH (PSM's `psmi_seqnum_t`).
    FlowPsn {
        sequence "SeqNum" 10:0 u16 = "The packet's place in its flow.";
        generation "GenVal" 18:11 u8 = "Which use of the flow it belongs to.";
        flow "Flow" 23:19 u16 = "Its entry of the context's RcvTIDFlowTable.";
    }

    /// An entry of the eager array or the TID array: one receive buffer (`qib_7322_put_tid`).
    TidEntry {
        page "RT_Addr" 36:0 u64 = "Bits 47:11 of the buffer's address.";
        size_code "RT_BufSize" 39:37 u8 = "The buffer holds 1 KiB times 2 to this power; 0 and 7 mean no buffer.";
    }
}

impl Pbc {
    /// Its length in bytes.
    pub const SIZE: usize = 8;

    /// The port that is to send the packet.
    pub fn port(self) -> Port {
        if self.port_two() { Port::Two } else { Port::One }
    }

    /// The bytes that the PBC and its packet take in a send buffer, where the ICRC has no place.
    pub fn image_bytes(self) -> usize {
        Self::SIZE + usize::from(self.words()) * 4 - 4
    }
}

impl Rhf {
    /// Its length in bytes.
    pub const SIZE: usize = 8;
    /// The [`Self::receive_type`] of a KDETH packet that names an entry of the TID array.
    pub const TYPE_EXPECTED: u8 = 0;
    /// The [`Self::receive_type`] of a KDETH packet that names no buffer of its own.
    pub const TYPE_EAGER: u8 = 1;
    /// The [`Self::receive_type`] of a packet for a verbs queue pair.
    pub const TYPE_INFINIBAND: u8 = 2;
    /// The highest [`Self::sequence`].
    pub const LAST_SEQUENCE: u8 = 13;
}

impl Kdeth {
    /// The [`Self::tid`] of a packet for an eager buffer.
    pub const EAGER: u16 = 0x7ff;
    /// The only [`Self::version`].
    pub const CURRENT_VERSION: u8 = 2;

    /// The [`Self::checksum`] that it should have in a packet whose LRH gives this length (PSM's `ips_kdeth_cksum`).
    pub fn checksum_for(self, packet_words: u16) -> u16 {
        let word = |index: usize| u16::from_le_bytes(self.0.to_le_bytes().as_chunks().0[index]);
        [0, 1, 3].into_iter().map(word).fold(packet_words.wrapping_add(2), u16::wrapping_sub)
    }
}

impl TidEntry {
    /// The buffer's address.
    pub fn address(self) -> u64 {
        self.page() << 11
    }

    /// The buffer's size in bytes, or `None` if the entry names no buffer.
    pub fn size(self) -> Option<usize> {
        (1..=6).contains(&self.size_code()).then(|| 1024 << self.size_code())
    }
}

/// An entry of a send DMA ring: one piece of a packet (`make_sdma_desc`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Descriptor {
    /// The first word.
    pub control: DescriptorControl,
    /// Bits 47:32 of the piece's address, from the low end of the second word.
    pub address_high: u16,
}

impl Descriptor {
    /// Its length in bytes.
    pub const SIZE: usize = 16;

    /// Reads it as it lies in memory.
    pub fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        let [control @ .., high_0, high_1, _, _, _, _, _, _] = bytes;
        Self {
            control: DescriptorControl(u64::from_le_bytes(control)),
            address_high: u16::from_le_bytes([high_0, high_1]),
        }
    }

    /// Its bytes as they lie in memory.
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        (u128::from(self.address_high) << 64 | u128::from(self.control.0)).to_le_bytes()
    }

    /// The address of the piece.
    pub fn address(self) -> u64 {
        u64::from(self.address_high) << 32 | u64::from(self.control.address_low())
    }
}

//! Offsets in BAR0 and their bits, as `ib_qib` knows them. Those of a port are port 1's.

use qibemu_mad::link::{PortState, Rate, Speeds, Widths};

/// Add this to a port's register for port 2's.
pub const PORT_2: u64 = 0x1000;

pub const REVISION: u64 = 0x0;
pub const CONTROL: u64 = 0x8;
pub const SCRATCH: u64 = 0x20;
pub const INT_MASK: u64 = 0x68;
pub const INT_STATUS: u64 = 0x70;
pub const INT_CLEAR: u64 = 0x78;
pub const ERR_MASK: u64 = 0x80;
pub const ERR_STATUS: u64 = 0x88;
pub const ERR_CLEAR: u64 = 0x90;
pub const HW_ERR_MASK: u64 = 0x98;
pub const HW_ERR_CLEAR: u64 = 0xa8;
pub const HW_DIAG_CTRL: u64 = 0xb0;
pub const RCV_CTRL: u64 = 0x100;
pub const RCV_HDR_SIZE: u64 = 0x110;
pub const RCV_HDR_CNT: u64 = 0x118;
pub const RCV_HDR_ENT_SIZE: u64 = 0x120;
pub const SEND_CTRL: u64 = 0x1c0;
pub const SEND_BUF_AVAIL_ADDR: u64 = 0x1e0;
pub const SEND_BUF_ERR: u64 = 0x240;
pub const RCV_HDR_ADDR: u64 = 0x280;
pub const RCV_HDR_TAIL_ADDR: u64 = 0x340;
pub const INT_REDIRECT_0: u64 = 0x540;
pub const RCV_AVAIL_TIMEOUT: u64 = 0xc00;
pub const SEND_BUF_AVAIL: u64 = 0x3000;
pub const EAGER_ARRAY: u64 = 0x1_4000;
pub const TID_ARRAY: u64 = 0x5_0000;
pub const TID_FLOWS: u64 = 0x20_1000;
pub const RCV_HDR_TAIL: u64 = 0x20_0000;
pub const RCV_HDR_HEAD: u64 = 0x20_0008;
pub const RCV_EGR_HEAD: u64 = 0x20_0018;

pub const PORT_ERR_MASK: u64 = 0x1080;
pub const PORT_ERR_STATUS: u64 = 0x1088;
pub const PORT_ERR_CLEAR: u64 = 0x1090;
pub const PORT_RCV_CTRL: u64 = 0x1100;
pub const RCV_PARTITION_KEY: u64 = 0x1168;
pub const PORT_SEND_CTRL: u64 = 0x11c0;
pub const SDMA_BASE: u64 = 0x11f8;
pub const SDMA_LEN_GEN: u64 = 0x1200;
pub const SDMA_TAIL: u64 = 0x1208;
pub const SDMA_HEAD_ADDR: u64 = 0x1218;
pub const IBC_STATUS_A: u64 = 0x1540;
pub const IBC_CTRL_A: u64 = 0x1560;
pub const IBC_CTRL_B: u64 = 0x1568;
pub const PORT_COUNTERS: u64 = 0x1_2000;

// IBCCtrlA.
pub const DISABLE: u64 = 1 << 16;
pub const POLL: u64 = 2 << 16;
pub const SLEEP: u64 = 3 << 16;
pub const DOWN: u64 = 1 << 19;
pub const ARM: u64 = 2 << 19;
pub const ACTIVATE: u64 = 3 << 19;
pub const LINK_ENABLE: u64 = 1 << 61;

// SendCtrl_p.
pub const SEND_ENABLE: u64 = 1 << 3;
pub const SDMA_CLEANUP: u64 = 1 << 8;
pub const SDMA_INT_ENABLE: u64 = 1 << 9;
pub const SDMA_ENABLE: u64 = 1 << 11;
pub const SDMA_HALT: u64 = 1 << 12;

// The first word of a send DMA descriptor.
pub const LAST: u64 = 1 << 11;
pub const FIRST: u64 = 1 << 12;
pub const HEAD_TO_HOST: u64 = 1 << 13;
pub const LARGE_BUFFER: u64 = 1 << 14;

pub const RCV_PORT_ENABLE: u64 = 1 << 39;
pub const SHADOW_UPDATES: u64 = 1 << 2;
pub const PBC_PORT_2: u64 = 1 << 58;
pub const PBC_VL15: u64 = 1 << 63;
pub const INVALID_ADDRESS_ERR: u64 = 1 << 61;

/// The send buffer for port 1's VL15 packets.
pub const VL15_BUFFER: u64 = 160;

pub fn buffer_offset(buffer: u64) -> u64 {
    if buffer < 128 { 0x10_0000 + buffer * 0x1000 } else { 0x18_0000 + (buffer - 128) * 0x2000 }
}

/// The logical state in a value of `IBCStatusA`.
pub fn link_state(status: u64) -> PortState {
    PortState((status >> 5 & 7) as u8 + 1)
}

/// The width and speed in a value of `IBCStatusA`.
pub fn link_rate(status: u64) -> Rate {
    let has = |bit: u32| status >> bit & 1 == 1;
    let speed = [(29, Speeds::QDR), (8, Speeds::DDR)].into_iter().find(|&(bit, _)| has(bit));
    Rate { width: if has(9) { Widths::X4 } else { Widths::X1 }, speed: speed.map_or(Speeds::SDR, |(_, speed)| speed) }
}

//! The rules that a driver can break, each with a message that names the register and the rule.

use qibemu_regs::{Context, Location, Port, SendBuffer};
use thiserror::Error;

use super::transfer::{Direction, DmaPurpose};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Mistake {
    #[error("{direction} at BAR0 offset {offset:#x}, where the chip has no register")]
    NoRegister { direction: Direction, offset: u64 },
    #[error("write to {0}, which is read-only")]
    ReadOnly(Location),
    #[error("write to the counter {0} while HwDiagCtrl.CounterWrEnable is clear")]
    CounterLocked(Location),
    #[error(
        "DMA {direction} of {purpose} at {address:#x} while Bus Master Enable is clear in the PCI command register; \
         set it before starting an engine, and stop them all before clearing it"
    )]
    BusMasterOff { direction: Direction, purpose: DmaPurpose, address: u64 },
    #[error(
        "DMA {direction} of {purpose} failed: the {length} bytes at {address:#x} are not all memory that the adapter may \
         {direction}; keep a buffer mapped for DMA for as long as the chip has its address"
    )]
    #[strum(serialize = "dma-fault")]
    StrayDma { direction: Direction, purpose: DmaPurpose, address: u64, length: usize },
    #[error(
        "write to send buffer {0} while its packet waits to leave; wait for its generation bit in SendBufAvail to flip"
    )]
    BufferBusy(SendBuffer),
    #[error("write at byte {offset:#x} of send buffer {buffer}, which holds only {:#x} bytes", .buffer.size())]
    PastBufferEnd { buffer: SendBuffer, offset: u16 },
    #[error("send buffer {0} was triggered with the wrong word, or without a PBC whose packet fits")]
    BadTrigger(SendBuffer),
    #[error("the PBC in send buffer {0} names port 2, which this board lacks")]
    NoSuchPort(SendBuffer),
    #[error("send DMA of port {port} halted at descriptor {index}: {mistake}")]
    Sdma { port: Port, index: u16, mistake: SdmaMistake },
    #[error(
        "{location} was set to {value}, which is ignored: it counts 4-byte words, and must be a multiple of \
         RcvHdrEntSize ({entry_words}) below RcvHdrCnt times that ({limit})"
    )]
    HeadOutsideRing { location: Location, value: u64, entry_words: u16, limit: u64 },
    #[error(
        "{location} was set to {value}, which is ignored: it must be below the {limit} entries that its context has \
         in RcvEgrArray"
    )]
    EagerHeadOutsideRing { location: Location, value: u64, limit: u64 },
    #[error("context {0} is enabled in both RcvCtrl_0 and RcvCtrl_1, but can serve only one port")]
    ContextShared(Context),
    #[error("{0} was written twice in a row, which the real chip does not allow; write Scratch in between")]
    BackToBack(Location),
}

/// A mistake that halts a send DMA engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum SdmaMistake {
    #[error("SendDmaTail is {tail}, but SendDmaLenGen gives the ring {length} descriptors")]
    TailOutsideRing { tail: u16, length: u16 },
    #[error("it cannot be read")]
    RingUnreadable,
    #[error(
        "its generation is {found}, but this lap of the ring has {expected}; the generation starts as SendDmaLenGen \
         says, and rises by 1 modulo 4 at each wrap"
    )]
    Generation { found: u8, expected: u8 },
    #[error("FirstDesc must be set on a packet's first descriptor, and on no other")]
    FirstDescriptor,
    #[error("its address {0:#x} is not a multiple of 4")]
    Misaligned(u64),
    #[error("its piece ends at byte {end} of a send buffer of {size}; a long packet needs UseLargeBuf")]
    PastBufferEnd { end: usize, size: usize },
    #[error("its piece goes at byte {offset} of the send buffer, but the pieces so far end at {filled}")]
    NotContiguous { offset: usize, filled: usize },
    #[error("its data cannot be read")]
    DataUnreadable,
    #[error("the packet's pieces hold {found} bytes, but the PBC calls for {expected}")]
    WrongTotal { found: usize, expected: usize },
}

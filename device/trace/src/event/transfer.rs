//! The direction of a register access or of DMA, and what DMA is for.

use std::fmt;

use strum::{IntoStaticStr, VariantNames};

/// Which way data moves, as seen by the initiator of the transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Direction {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum DmaPurpose {
    Descriptor,
    /// The piece of a packet that a descriptor names.
    SendData,
    SendHead,
    /// The copy of `SendBufAvail`.
    SendBufferShadow,
    HeaderQueue,
    HeaderTail,
    /// A received payload, in the next free buffer.
    EagerBuffer,
    /// A received payload, in the buffer that its packet names.
    ExpectedBuffer,
}

impl fmt::Display for DmaPurpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Descriptor => "a descriptor (SendDmaBase)",
            Self::SendData => "a descriptor's data",
            Self::SendHead => "the send DMA head (SendDmaHeadAddr)",
            Self::SendBufferShadow => "the send buffer states (SendBufAvailAddr)",
            Self::HeaderQueue => "a header queue entry (RcvHdrAddr)",
            Self::HeaderTail => "a header queue's tail (RcvHdrTailAddr)",
            Self::EagerBuffer => "an eager buffer (RcvEgrArray)",
            Self::ExpectedBuffer => "an expected buffer (RcvTIDArray)",
        })
    }
}

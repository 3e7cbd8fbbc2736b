//! The direction of a register access or of DMA, and what DMA is for.

use strum::{IntoStaticStr, VariantNames};

/// Which way data moves, as seen by the initiator of the transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Direction {
    Read,
    Write,
}

/// A trace gives a variant's name, and a message its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum DmaPurpose {
    #[error("a descriptor (SendDmaBase)")]
    Descriptor,
    #[error("a descriptor's data")]
    SendData,
    #[error("the send DMA head (SendDmaHeadAddr)")]
    SendHead,
    #[error("the send buffer states (SendBufAvailAddr)")]
    SendBufferShadow,
    #[error("a header queue entry (RcvHdrAddr)")]
    HeaderQueue,
    #[error("a header queue's tail (RcvHdrTailAddr)")]
    HeaderTail,
    #[error("an eager buffer (RcvEgrArray)")]
    EagerBuffer,
    #[error("an expected buffer (RcvTIDArray)")]
    ExpectedBuffer,
}

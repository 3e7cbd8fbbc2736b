//! Why a packet did not arrive. Each text completes "dropped because".
//!
//! A trace gives each variant's name, so one that is renamed must keep its old name with `#[strum(serialize)]`.

pub use qibemu_agents::FabricDrop;
use qibemu_regs::layout::SendSymptoms;
use strum::{IntoStaticStr, VariantNames};
use thiserror::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum DropReason {
    #[error(transparent)]
    Send(#[from] SendDrop),
    #[error(transparent)]
    Receive(#[from] ReceiveDrop),
    #[error(transparent)]
    Fabric(#[from] FabricDrop),
}

impl DropReason {
    /// Whether every broadcast ends so at some port, so that nothing is wrong.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::Fabric(FabricDrop::NoOtherMember | FabricDrop::NoQueuePair))
    }

    /// Its fixed word, without its stage.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send(reason) => reason.into(),
            Self::Receive(reason) => reason.into(),
            Self::Fabric(reason) => reason.into(),
        }
    }
}

/// Why a packet never left its adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum SendDrop {
    #[error("its send buffer was disarmed")]
    Disarmed,
    #[error("the port's send queues are being drained")]
    Drained,
    #[error("the link is down")]
    LinkDown,
    #[error("the port is not Active")]
    NotActive,
    #[error("it is too short to hold an LRH and a BTH")]
    TooShort,
    #[error("it is longer than IBCCtrlA.MaxPktLen or its send buffer")]
    TooLong,
    #[error("its PBC and LRH give different lengths")]
    LengthMismatch,
    #[error("its PBC and LRH name different lanes")]
    VlMismatch,
    #[error("its lane is above IBCCtrlA.NumVLane")]
    UnsupportedVl,
    #[error("a VL15 packet must use its port's VL15 buffer")]
    Vl15InDataBuffer,
    #[error("a VL15 buffer may only hold its own port's VL15 packets")]
    WrongVl15Buffer,
    #[error("send DMA cannot send on VL15")]
    SdmaVl15,
    #[error("its PBC names the other port's send DMA")]
    SdmaWrongPort,
    #[error("it failed the header checks {0:?}")]
    HeaderCheck(SendSymptoms),
    #[error("a send-error fault struck it")]
    Injected,
}

/// Why a packet that reached an adapter was not placed whole in a context's queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ReceiveDrop {
    #[error("the chip is frozen")]
    Frozen,
    #[error("the port's state does not let it in")]
    PortNotReady,
    #[error("RcvIBPortEnable is clear")]
    ReceiverOff,
    #[error("it is too short to hold an LRH and a BTH")]
    TooShort,
    #[error("it is longer than IBCCtrlA.MaxPktLen")]
    TooLong,
    #[error("its link version is not 0")]
    BadVersion,
    #[error("it is raw, or ends inside a word or a header")]
    Malformed,
    #[error("its lane is above IBCCtrlA.NumVLane")]
    UnsupportedVl,
    #[error("its DLID is not the port's")]
    WrongDlid,
    #[error("the port is not in its partition")]
    #[strum(serialize = "wrong-pkey")]
    WrongPKey,
    #[error("its KDETH header has a wrong version or checksum")]
    Kdeth,
    #[error("its context is not enabled on this port")]
    ContextDisabled,
    #[error("its headers do not fit the queue that RcvHdrEntSize and RcvHdrCnt describe")]
    HeaderTooLarge,
    #[error("the header queue is full")]
    HeaderQueueFull,
    #[error("guest memory could not be written")]
    DmaFailed,
    #[error("its VCRC is wrong")]
    BadVcrc,
    #[error("its ICRC is wrong")]
    BadIcrc,
    #[error("it is shorter than its LRH says")]
    ShorterThanLrh,
    #[error("it is longer than its LRH says")]
    LongerThanLrh,
    #[error("every eager buffer is in use")]
    EagerFull,
    #[error("the next eager entry names no buffer")]
    NoEagerBuffer,
    #[error("its payload does not fit its buffer")]
    PayloadTooLarge,
    #[error("its TID names no buffer")]
    NoExpectedBuffer,
    #[error("its flow has another generation")]
    FlowGeneration,
    #[error("it is out of sequence in its flow")]
    FlowSequence,
}

//! Why a packet did not arrive. Each text completes "dropped because".
//!
//! A trace gives each variant's name, so one that is renamed must keep its old name with `#[strum(serialize)]`.

use qibemu_mad::MalformedMad;
use strum::{IntoStaticStr, VariantNames};
use thiserror::Error;

/// Why a packet ended at a port of a switch or a stand-in, or on a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, IntoStaticStr, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum FabricDrop {
    #[error("the link is down")]
    LinkDown,
    #[error("the port is not Active")]
    NotActive,
    #[error("the port's state does not let it in")]
    PortNotReady,
    #[error("its LRH has a wrong length, version or LID")]
    BadLrh,
    #[error("its VCRC is wrong")]
    BadVcrc,
    #[error("its ICRC is wrong")]
    BadIcrc,
    #[error("its lane is not among the port's OperationalVLs")]
    UnsupportedVl,
    #[error("it is longer than the port's MTU allows")]
    TooLong,
    #[error("the port gets no credit to send it")]
    NoCredit,
    #[error("the switch has no route to its DLID")]
    NoRoute,
    #[error("no other port of the switch is in its multicast group")]
    NoOtherMember,
    #[error("its route leads back out of the port that it came in by")]
    TurnsBack,
    #[error("the forwarding tables send it round a loop")]
    Loop,
    #[error("its service level maps to no lane that is in use")]
    NoLane,
    #[error("the port does not let its partition in")]
    InboundPartition,
    #[error("the port does not let its partition out")]
    OutboundPartition,
    #[error("the port does not let raw packets in")]
    InboundRaw,
    #[error("the port does not let raw packets out")]
    OutboundRaw,
    #[error("its DLID is not the port's")]
    WrongDlid,
    #[error("the port is not in its partition")]
    #[strum(serialize = "wrong-pkey")]
    WrongPKey,
    #[error("the port has no queue pairs but QP0 and QP1")]
    NoQueuePair,
    #[error(transparent)]
    MalformedMad(#[from] MalformedMad),
    #[error("its directed route is not valid here")]
    BadDirectedRoute,
    #[error("its M_Key is wrong")]
    #[strum(serialize = "wrong-mkey")]
    WrongMKey,
    #[error("nothing at the port expects such a MAD")]
    Unexpected,
    #[error("too many MADs wait for the agents")]
    AgentsBusy,
    #[error("a fault that was set on the cable hit it")]
    Injected,
    #[error("faults hold back too many packets already")]
    TooManyHeld,
}

/// One check of a packet or a request. It fails with `otherwise` unless the condition holds.
#[inline]
pub fn require<E>(condition: bool, otherwise: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(otherwise) }
}

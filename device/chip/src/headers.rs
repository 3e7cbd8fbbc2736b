//! The rules for packet headers that the send and receive checks share.

use qibemu_mad::{Bth, Lrh, PKey};
use qibemu_regs::layout::{PartitionKeys, RcvBthQp};
use qibemu_regs::{Port, Reg};

use crate::registers::RegisterFile;

/// The bytes of a packet with no payload.
pub(crate) const SHORTEST_PACKET: usize = Lrh::SIZE + Bth::SIZE;

#[inline]
pub(crate) fn require<E>(condition: bool, otherwise: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Whether a key names one of the port's partitions. Full and limited membership are left to the driver.
///
/// Linux never writes the default key to the chip (`add_pkey`), so that partition always passes.
#[inline]
pub(crate) fn is_member(regs: &RegisterFile, port: Port, key: PKey) -> bool {
    let keys = PartitionKeys(regs[Reg::RcvPartitionKey.of(port)]);
    let held = [PKey::DEFAULT.0, keys.key_0(), keys.key_1(), keys.key_2(), keys.key_3()];
    key.partition() != 0 && held.into_iter().any(|held| PKey(held).partition() == key.partition())
}

/// Whether a packet is for the chip's own KDETH protocol. Until `RcvBTHQP` is set, none is: 0 and 1 are for MADs.
#[inline]
pub(crate) fn is_kdeth(regs: &RegisterFile, port: Port, bth: Bth) -> bool {
    let pair = RcvBthQp(regs[Reg::RcvBthQp.of(port)]).qp() >> 1;
    pair != 0 && bth.destination_qp().0 >> 1 == pair
}

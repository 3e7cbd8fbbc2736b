//! One check of a request or a packet.

/// Fails with `otherwise` unless the condition holds.
#[inline]
pub fn require<E>(condition: bool, otherwise: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(otherwise) }
}

//! What all agents need to check a request and to answer it.

use qibemu_mad::Mad;

/// Fails with `otherwise` unless the condition holds.
#[inline]
pub fn require<E>(condition: bool, otherwise: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Writes `data` at `offset`, and zeros from there to the end of the MAD.
pub(crate) fn fill(mad: &mut Mad, offset: usize, data: &[u8]) {
    let padded = data.iter().chain(std::iter::repeat(&0));
    mad.as_bytes_mut()[offset..].iter_mut().zip(padded).for_each(|(byte, new)| *byte = *new);
}

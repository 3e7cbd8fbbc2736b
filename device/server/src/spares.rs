//! The buffers of delivered packets, kept for the next ones. The thread that fills a packet also delivers it, so each
//! thread keeps its own, and they stay in its core's cache.

use std::cell::RefCell;

use qibemu_mad::{Packet, PacketBuffer};

/// A batch, and a few more.
const KEPT: usize = 40;

thread_local! {
    static SPARES: RefCell<Vec<PacketBuffer>> = const { RefCell::new(Vec::new()) };
}

/// A buffer that still holds some earlier packet, or an empty one.
#[inline]
pub(crate) fn take() -> PacketBuffer {
    SPARES.with_borrow_mut(Vec::pop).unwrap_or_default()
}

#[inline]
pub(crate) fn keep(packet: Packet) {
    SPARES.with_borrow_mut(|spares| {
        if spares.len() < KEPT {
            spares.push(packet.into_buffer());
        }
    });
}

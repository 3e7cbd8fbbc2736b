//! What the chip's owner can ask about a port.

use qibemu_mad::link::{PhysicalState, PortState, Rate};
use qibemu_mad::{Guid, Lid};
use serde::{Deserialize, Serialize};

/// The model's own counts for a port. No driver can see or clear them, and they survive resets.
/// Bytes are counted without CRCs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub pio_packets: u64,
    pub pio_bytes: u64,
    pub sdma_packets: u64,
    pub sdma_bytes: u64,
    /// Packets placed whole in guest memory.
    pub received_packets: u64,
    pub received_bytes: u64,
    /// Packets that the chip lost, on their way out or in.
    pub dropped_packets: u64,
    /// The KDETH packets among these.
    #[serde(default)]
    pub kdeth: KdethTraffic,
}

/// Counts of KDETH packets, which go between user contexts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KdethTraffic {
    pub pio_packets: u64,
    pub sdma_packets: u64,
    pub eager_packets: u64,
    /// Received into the buffer that their TID names.
    pub expected_packets: u64,
    /// The expected packets that got no entry in a header queue.
    pub suppressed_headers: u64,
}

/// A port's two LEDs. Linux shows a trained link in green, and an Active one in yellow too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leds {
    pub green: bool,
    pub yellow: bool,
}

/// A port as seen from outside the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortStatus {
    pub state: PortState,
    pub physical: PhysicalState,
    /// Whether a driver has turned its link controller on.
    pub enabled: bool,
    pub looped_back: bool,
    pub leds: Leds,
    /// Its width and speed, while the link is up.
    pub rate: Option<Rate>,
    /// The LID that the driver has given the chip, or 0.
    pub lid: Lid,
    pub guid: Guid,
    pub traffic: Traffic,
}

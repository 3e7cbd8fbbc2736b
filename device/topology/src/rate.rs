//! Widths and speeds as files spell them, fitted to what the emulated hardware can do.

use qibemu_mad::link::{Offer, Rate, Speeds, Widths};

use crate::FULL_RATE;

const NEWER_SPEEDS: [&str; 6] = ["FDR10", "FDR", "EDR", "HDR", "NDR", "XDR"];

/// The most that a file allows a cable.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub offer: Offer,
    /// The file names a width or speed that the hardware lacks.
    pub clamped: bool,
}

impl Limit {
    pub const NONE: Self = Self { offer: FULL_RATE, clamped: false };
    pub const CLAMPED: Self = Self { offer: FULL_RATE, clamped: true };

    /// From a number of lanes, such as `4x` or `4`.
    pub fn width(text: &str) -> Option<Self> {
        match text.trim().trim_end_matches(['x', 'X']) {
            "1" => Some(Self { offer: Offer { widths: Widths::X1, ..FULL_RATE }, clamped: false }),
            "4" => Some(Self::NONE),
            "2" | "8" | "12" => Some(Self::CLAMPED),
            _ => None,
        }
    }

    /// From a name such as `QDR`.
    pub fn speed(text: &str) -> Option<Self> {
        let up_to = |speeds| Some(Self { offer: Offer { speeds, ..FULL_RATE }, clamped: false });
        match text.trim().to_ascii_uppercase().as_str() {
            "SDR" => up_to(Speeds::SDR),
            "DDR" => up_to(Speeds::UP_TO_DDR),
            "QDR" => Some(Self::NONE),
            newer => NEWER_SPEEDS.contains(&newer).then_some(Self::CLAMPED),
        }
    }

    /// From the bits of PortInfo's LinkWidthEnabled.
    pub fn width_bits(bits: u64) -> Option<Self> {
        match bits {
            0 | 2 | 3 => Some(Self::NONE),
            1 => Self::width("1"),
            4..=31 => Some(Self::CLAMPED),
            _ => None,
        }
    }

    /// From the bits of PortInfo's LinkSpeedEnabled. A port that runs at a newer speed may show 0.
    pub fn speed_bits(bits: u64) -> Option<Self> {
        match bits {
            1 => Self::speed("SDR"),
            2 | 3 => Self::speed("DDR"),
            0 | 4..=7 => Some(Self::NONE),
            _ => None,
        }
    }

    /// From the bits of PortInfo's LinkSpeedExtEnabled.
    pub fn extended_speed_bits(bits: u64) -> Option<Self> {
        Some(if bits == 0 { Self::NONE } else { Self::CLAMPED })
    }

    /// What both allow. That is never nothing, since every limit allows 1X SDR.
    pub fn and(self, other: Self) -> Self {
        Self { offer: self.offer.and(other.offer), clamped: self.clamped || other.clamped }
    }
}

impl crate::Port {
    /// The rate that its cable trains to, unless one end asks for less.
    pub fn best_rate(&self) -> Rate {
        self.offer.agree(FULL_RATE).unwrap_or(Rate { width: Widths::X1, speed: Speeds::SDR })
    }
}

//! Widths and speeds as files spell them.

use std::cmp::min_by_key;

use qibemu_mad::link::{Rate, Speeds, Widths};

use crate::USUAL_RATE;

/// The most that a file allows a cable, as far as it says.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    width: Option<Widths>,
    speed: Option<Speeds>,
}

impl Limit {
    pub const NONE: Self = Self { width: None, speed: None };

    /// From a number of lanes, such as `4x` or `4`.
    pub fn width(text: &str) -> Option<Self> {
        let lanes = text.trim().trim_end_matches(['x', 'X']).parse().ok()?;
        Widths::EACH.into_iter().find(|width| width.lanes() == Some(lanes)).map(Self::of_width)
    }

    /// From a name such as `QDR`.
    pub fn speed(text: &str) -> Option<Self> {
        let is_named = |speed: &Speeds| speed.name().is_some_and(|name| name.eq_ignore_ascii_case(text.trim()));
        Speeds::EACH.into_iter().find(is_named).map(Self::of_speed)
    }

    /// From the bits of PortInfo's LinkWidthEnabled.
    pub fn width_bits(bits: u64) -> Option<Self> {
        let widths = Widths(bits.try_into().ok().filter(|&bits| bits <= Widths::ALL.0)?);
        Some(Self { width: widths.widest(), ..Self::NONE })
    }

    /// From the bits of PortInfo's LinkSpeedEnabled. A port that runs at an extended speed shows QDR here, or 0.
    pub fn speed_bits(bits: u64) -> Option<Self> {
        match bits {
            1 => Some(Self::of_speed(Speeds::SDR)),
            2 | 3 => Some(Self::of_speed(Speeds::DDR)),
            0 | 4..=7 => Some(Self::NONE),
            _ => None,
        }
    }

    /// From the bits of PortInfo's LinkSpeedExtEnabled. The diagnostics put XDR above them, at 32.
    pub fn extended_speed_bits(bits: u64) -> Option<Self> {
        Some(match bits {
            1 => Self::of_speed(Speeds::FDR),
            2..=3 => Self::of_speed(Speeds::EDR),
            4..=7 => Self::of_speed(Speeds::HDR),
            8..=15 => Self::of_speed(Speeds::NDR),
            32..=47 => Self::of_speed(Speeds::XDR),
            // That includes 30 and 31, the codes for "off" and "all that the port has".
            _ => Self::NONE,
        })
    }

    fn of_width(width: Widths) -> Self {
        Self { width: Some(width), ..Self::NONE }
    }

    fn of_speed(speed: Speeds) -> Self {
        Self { speed: Some(speed), ..Self::NONE }
    }

    /// What both allow. The tools show FDR10 as QDR at an end whose device they do not know, so FDR10 wins over that.
    pub fn and(self, other: Self) -> Self {
        let speeds = [self.speed, other.speed];
        let is_fdr10 = speeds.contains(&Some(Speeds::FDR10)) && speeds.contains(&Some(Speeds::QDR));
        Self {
            width: lower(self.width, other.width, &Widths::EACH),
            speed: if is_fdr10 { Some(Speeds::FDR10) } else { lower(self.speed, other.speed, &Speeds::EACH) },
        }
    }

    pub fn rate(self) -> Rate {
        Rate { width: self.width.unwrap_or(USUAL_RATE.width), speed: self.speed.unwrap_or(USUAL_RATE.speed) }
    }
}

/// Of those that are stated, the one that comes first in `order`.
fn lower<T: PartialEq>(a: Option<T>, b: Option<T>, order: &[T]) -> Option<T> {
    a.into_iter().chain(b).reduce(|a, b| min_by_key(a, b, |value| order.iter().position(|each| each == value)))
}

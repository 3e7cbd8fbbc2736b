//! Link states, widths and speeds, with the codes that PortInfo gives them (14.2.5.6).

use std::fmt;

use serde::{Deserialize, Serialize};

wire_code! {
    /// The logical state of a port, which decides what it may send and receive (7.2).
    pub struct PortState(u8) {
        NO_CHANGE = 0, "NoChange";
        DOWN = 1, "Down";
        INIT = 2, "Init";
        ARMED = 3, "Armed";
        ACTIVE = 4, "Active";
    }
}

impl PortState {
    /// Whether a port in this state sends a packet of VL15 (`management`) or of a data lane.
    pub fn sends(self, management: bool) -> bool {
        self >= if management { Self::INIT } else { Self::ACTIVE }
    }

    /// Whether a port in this state accepts a packet of VL15 (`management`) or of a data lane.
    pub fn receives(self, management: bool) -> bool {
        self >= if management { Self::INIT } else { Self::ARMED }
    }
}

wire_code! {
    /// The state of a port's physical layer.
    pub struct PhysicalState(u8) {
        NO_CHANGE = 0, "NoChange";
        SLEEP = 1, "Sleep";
        POLLING = 2, "Polling";
        DISABLED = 3, "Disabled";
        TRAINING = 4, "PortConfigurationTraining";
        LINK_UP = 5, "LinkUp";
        ERROR_RECOVERY = 6, "LinkErrorRecovery";
    }
}

wire_code! {
    /// A link width, or a set of them with one bit each.
    pub struct Widths(u8) {
        X1 = 1, "1X";
        X4 = 2, "4X";
        X1_OR_X4 = 3, "1X or 4X";
        X8 = 4, "8X";
        X12 = 8, "12X";
        X2 = 0x10, "2X";
    }
}

impl Widths {
    /// Each single width, from the narrowest. Their codes are not in that order.
    pub const EACH: [Self; 5] = [Self::X1, Self::X2, Self::X4, Self::X8, Self::X12];
    /// The set of them all.
    pub const ALL: Self = Self(0x1f);

    /// The lanes of a single width.
    pub fn lanes(self) -> Option<u8> {
        Self::EACH.into_iter().zip([1, 2, 4, 8, 12]).find_map(|(width, lanes)| (width == self).then_some(lanes))
    }

    /// The widest of the set.
    pub fn widest(self) -> Option<Self> {
        Self::EACH.into_iter().rfind(|width| self.0 & width.0 != 0)
    }
}

wire_code! {
    /// A lane speed, or a set of them with one bit each. Up to QDR these are PortInfo's bits.
    ///
    /// FDR10 is one vendor's way to run a QDR link. It has a code but no bit, so only a [`Rate`] can have it.
    pub struct Speeds(u8) {
        SDR = 1, "SDR";
        DDR = 2, "DDR";
        UP_TO_DDR = 3, "SDR or DDR";
        QDR = 4, "QDR";
        UP_TO_QDR = 7, "SDR, DDR or QDR";
        FDR10 = 0x0c, "FDR10";
        FDR = 8, "FDR";
        EDR = 0x10, "EDR";
        HDR = 0x20, "HDR";
        NDR = 0x40, "NDR";
        XDR = 0x80, "XDR";
    }
}

impl Speeds {
    /// Each single speed, from the slowest.
    pub const EACH: [Self; 9] =
        [Self::SDR, Self::DDR, Self::QDR, Self::FDR10, Self::FDR, Self::EDR, Self::HDR, Self::NDR, Self::XDR];
    /// The set of them all.
    pub const ALL: Self = Self(0xff);

    /// The megabits a second on each lane at a single speed, rounded as the rates of paths are.
    pub fn megabits(self) -> Option<u32> {
        let megabits = [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000, 200_000];
        Self::EACH.into_iter().zip(megabits).find_map(|(speed, megabits)| (speed == self).then_some(megabits))
    }

    /// The fastest of the set.
    pub fn fastest(self) -> Option<Self> {
        self.0.checked_ilog2().map(|bit| Self(1 << bit))
    }

    /// A single speed as the specification knows it: QDR for FDR10.
    #[must_use]
    pub fn standard(self) -> Self {
        if self == Self::FDR10 { Self::QDR } else { self }
    }
}

wire_code! {
    /// The largest payload of a packet.
    pub struct Mtu(u8) {
        B256 = 1, "256";
        B512 = 2, "512";
        B1024 = 3, "1024";
        B2048 = 4, "2048";
        B4096 = 5, "4096";
    }
}

impl Mtu {
    /// The MTU of exactly so many bytes, if there is one.
    pub fn from_bytes(bytes: usize) -> Option<Self> {
        (Self::B256.0..=Self::B4096.0).map(Self).find(|mtu| mtu.bytes() == Some(bytes))
    }

    /// Its bytes, or `None` for a code that is not valid.
    pub fn bytes(self) -> Option<usize> {
        self.name().map(|_| 128 << self.0)
    }
}

/// The widths and speeds that a port is willing to train to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The widths.
    pub widths: Widths,
    /// The speeds.
    pub speeds: Speeds,
}

impl Offer {
    /// Every width and every speed.
    pub const ANY: Self = Self { widths: Widths::ALL, speeds: Speeds::ALL };

    /// What a port or a cable of this rate can do: that, and all below it. But only one of 2X does 2X.
    pub fn up_to(rate: Rate) -> Self {
        let and_lower = |bit: u8| bit | bit.saturating_sub(1);
        let widths = if rate.width == Widths::X2 { Widths::X1.0 | Widths::X2.0 } else { and_lower(rate.width.0) };
        Self { widths: Widths(widths), speeds: Speeds(and_lower(rate.speed.standard().0)) }
    }

    /// What either offer allows.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { widths: Widths(self.widths.0 | other.widths.0), speeds: Speeds(self.speeds.0 | other.speeds.0) }
    }

    /// What both offers allow.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self { widths: Widths(self.widths.0 & other.widths.0), speeds: Speeds(self.speeds.0 & other.speeds.0) }
    }

    /// The widest and fastest link that both offers allow.
    pub fn agree(self, other: Self) -> Option<Rate> {
        let both = self.and(other);
        Some(Rate { width: both.widths.widest()?, speed: both.speeds.fastest()? })
    }
}

/// The width and speed of a trained link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    /// One width.
    pub width: Widths,
    /// One speed.
    pub speed: Speeds,
}

impl Rate {
    /// The megabits a second of all its lanes, if it has one width and one speed.
    pub fn megabits(self) -> Option<u32> {
        Some(u32::from(self.width.lanes()?) * self.speed.megabits()?)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.width, self.speed)
    }
}

/// What a port shows to its cable.
///
/// A port reaches `Up` only through [`Change::Trained`]. So the far end cannot miss a drop, however short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    /// It sends no signal.
    Silent,
    /// It is ready to train.
    Training(Offer),
    /// It has trained.
    Up,
}

/// What a cable tells a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Training ended at this rate. A port that no longer offers it stays as it is.
    Trained(Rate),
    /// The far end's signal is gone.
    Lost,
}

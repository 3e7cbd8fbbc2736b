//! The small codes that records share.

use std::cmp::Ordering;

use crate::link::Rate;

/// The statuses that this class adds to those of every MAD (15.2.2).
pub mod status {
    use crate::Status;

    macro_rules! statuses {
        ($($constant:ident = $value:literal, $label:literal;)*) => {
            $(#[doc = concat!("The status \"", $label, "\".")] pub const $constant: Status = Status($value);)*

            /// The name of a status in this class, if it has one.
            pub fn name(status: Status) -> Option<&'static str> {
                match status.0 {
                    $($value => Some($label),)*
                    _ => status.name(),
                }
            }
        };
    }

    statuses! {
        NO_RESOURCES = 0x0100, "no resources";
        INVALID_REQUEST = 0x0200, "invalid request";
        NO_RECORDS = 0x0300, "no records";
        TOO_MANY_RECORDS = 0x0400, "too many records";
        INVALID_GID = 0x0500, "invalid GID";
        INSUFFICIENT_COMPONENTS = 0x0600, "insufficient components";
        DENIED = 0x0700, "request denied";
    }
}

wire_code! {
    /// How a query's MTU, rate or lifetime is meant. A response always says "exactly".
    pub struct Selector(u8) {
        GREATER = 0, "greater than";
        LESS = 1, "less than";
        EXACTLY = 2, "exactly";
        BEST = 3, "best available";
    }
}

impl Selector {
    /// Whether a value that compares so with the query's will do.
    pub fn accepts(self, value_to_query: Ordering) -> bool {
        match self {
            Self::GREATER => value_to_query.is_gt(),
            Self::LESS => value_to_query.is_lt(),
            Self::EXACTLY => value_to_query.is_eq(),
            _ => true,
        }
    }
}

wire_code! {
    /// The signalling rate of a path or a group. The codes are not in order of speed.
    pub struct RateCode(u8) {
        GBPS_2_5 = 2, "2.5 Gb/s";
        GBPS_10 = 3, "10 Gb/s";
        GBPS_30 = 4, "30 Gb/s";
        GBPS_5 = 5, "5 Gb/s";
        GBPS_20 = 6, "20 Gb/s";
        GBPS_40 = 7, "40 Gb/s";
        GBPS_60 = 8, "60 Gb/s";
        GBPS_80 = 9, "80 Gb/s";
        GBPS_120 = 10, "120 Gb/s";
        GBPS_14 = 11, "14 Gb/s";
        GBPS_56 = 12, "56 Gb/s";
        GBPS_112 = 13, "112 Gb/s";
        GBPS_168 = 14, "168 Gb/s";
        GBPS_25 = 15, "25 Gb/s";
        GBPS_100 = 16, "100 Gb/s";
        GBPS_200 = 17, "200 Gb/s";
        GBPS_300 = 18, "300 Gb/s";
        GBPS_28 = 19, "28 Gb/s";
        GBPS_50 = 20, "50 Gb/s";
        GBPS_400 = 21, "400 Gb/s";
        GBPS_600 = 22, "600 Gb/s";
        GBPS_800 = 23, "800 Gb/s";
        GBPS_1200 = 24, "1200 Gb/s";
    }
}

impl RateCode {
    /// Each code with its megabits a second, from the fastest.
    const MEGABITS: [(Self, u32); 23] = [
        (Self::GBPS_1200, 1_200_000),
        (Self::GBPS_800, 800_000),
        (Self::GBPS_600, 600_000),
        (Self::GBPS_400, 400_000),
        (Self::GBPS_300, 300_000),
        (Self::GBPS_200, 200_000),
        (Self::GBPS_168, 168_000),
        (Self::GBPS_120, 120_000),
        (Self::GBPS_112, 112_000),
        (Self::GBPS_100, 100_000),
        (Self::GBPS_80, 80_000),
        (Self::GBPS_60, 60_000),
        (Self::GBPS_56, 56_000),
        (Self::GBPS_50, 50_000),
        (Self::GBPS_40, 40_000),
        (Self::GBPS_30, 30_000),
        (Self::GBPS_28, 28_000),
        (Self::GBPS_25, 25_000),
        (Self::GBPS_20, 20_000),
        (Self::GBPS_14, 14_000),
        (Self::GBPS_10, 10_000),
        (Self::GBPS_5, 5_000),
        (Self::GBPS_2_5, 2_500),
    ];

    /// Every known code, from the fastest.
    pub fn from_fastest() -> impl Iterator<Item = Self> {
        Self::MEGABITS.into_iter().map(|(code, _)| code)
    }

    /// Its megabits a second, if the code is known.
    pub fn megabits(self) -> Option<u32> {
        Self::MEGABITS.iter().find(|(code, _)| *code == self).map(|&(_, megabits)| megabits)
    }

    /// The code of a link, if it has one width and one speed. A link faster than every code gets the fastest.
    pub fn of(link: Rate) -> Option<Self> {
        let of_link = link.megabits()?;
        Self::MEGABITS.iter().find(|&&(_, megabits)| megabits <= of_link).map(|&(code, _)| code)
    }
}

wire_code! {
    /// The ways in which a port belongs to a multicast group, with one bit each (15.2.5.17).
    pub struct JoinState(u8) {
        NONE = 0, "none";
        FULL = 1, "FullMember";
        NON_MEMBER = 2, "NonMember";
        SEND_ONLY = 4, "SendOnlyNonMember";
        SEND_ONLY_FULL = 8, "SendOnlyFullMember";
    }
}

impl JoinState {
    /// Whether the group's packets are sent to the port.
    pub fn receives(self) -> bool {
        self.0 & (Self::FULL.0 | Self::NON_MEMBER.0) != 0
    }

    /// Whether the port may create the group, and the group lasts while it is a member.
    pub fn is_full(self) -> bool {
        self.0 & (Self::FULL.0 | Self::SEND_ONLY_FULL.0) != 0
    }
}

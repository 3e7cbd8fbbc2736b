//! The MTU, rate and packet lifetime of a path or a group, and what a request asks of them.

use std::cmp::min_by_key;

use qibemu_mad::link::Mtu;
use qibemu_mad::sa::{Components, McMemberRecord, PathRecord, RateCode, Selector, status};
use qibemu_mad::{PortNumber, Status};
use serde::{Deserialize, Serialize};

use super::query::Query;
use crate::view::Port;

/// About a second. Queue pairs derive their timeouts from it, and a guest can be that slow.
const LIFETIME: u8 = 18;
const MAX_LIFETIME: u8 = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quality {
    pub mtu: Mtu,
    pub rate: RateCode,
    pub lifetime: u8,
}

impl Quality {
    pub const BEST: Self = Self::new(Mtu::B4096, RateCode::GBPS_1200);

    pub const fn new(mtu: Mtu, rate: RateCode) -> Self {
        Self { mtu, rate, lifetime: LIFETIME }
    }

    /// What a port can carry. A value that it does not state sets no limit.
    pub fn of_port(number: PortNumber, port: &Port) -> Self {
        // A switch's port 0 has no neighbour.
        let mtu = if number.0 == 0 { port.info.mtu_capacity() } else { port.info.neighbor_mtu() };
        let rate = RateCode::of(port.info.rate());
        Self::new(mtu.bytes().map_or(Self::BEST.mtu, |_| mtu), rate.unwrap_or(Self::BEST.rate))
    }

    pub fn of_group(group: &McMemberRecord) -> Self {
        Self { mtu: group.mtu(), rate: group.rate(), lifetime: group.lifetime() }
    }

    /// The lower MTU and the lower rate of the two.
    pub fn limited_by(self, other: Self) -> Self {
        Self { mtu: self.mtu.min(other.mtu), rate: min_by_key(self.rate, other.rate, |rate| rate.megabits()), ..self }
    }

    pub fn fits(self, capacity: Self) -> bool {
        self.limited_by(capacity) == self
    }
}

/// What a request asks for, each value with how it is meant.
pub struct Constraints {
    mtu: (Selector, Mtu),
    rate: (Selector, RateCode),
    lifetime: (Selector, u8),
}

/// Paths and groups have the same six fields, in different places.
macro_rules! carries_quality {
    ($record:ident, $constraints:ident, $apply:ident) => {
        impl Constraints {
            pub fn $constraints(query: &Query) -> Result<Self, Status> {
                let asked: $record = query.request.attribute();
                // A value counts only together with its selector.
                let meaning = |value: Components, selector_given: Components, selector| {
                    query.given(value | selector_given, selector).unwrap_or(Selector::BEST)
                };
                let lifetime = meaning($record::LIFETIME, $record::LIFETIME_SELECTOR, asked.lifetime_selector());
                Self {
                    mtu: (meaning($record::MTU, $record::MTU_SELECTOR, asked.mtu_selector()), asked.mtu()),
                    rate: (meaning($record::RATE, $record::RATE_SELECTOR, asked.rate_selector()), asked.rate()),
                    lifetime: (lifetime, asked.lifetime()),
                }
                .checked()
            }
        }

        impl Quality {
            pub fn $apply(self, record: $record) -> $record {
                record
                    .with_mtu_selector(Selector::EXACTLY)
                    .with_mtu(self.mtu)
                    .with_rate_selector(Selector::EXACTLY)
                    .with_rate(self.rate)
                    .with_lifetime_selector(Selector::EXACTLY)
                    .with_lifetime(self.lifetime)
            }
        }
    };
}
carries_quality!(PathRecord, for_path, in_path);
carries_quality!(McMemberRecord, for_group, in_group);

impl Constraints {
    fn checked(self) -> Result<Self, Status> {
        let mtu_is_valid = self.mtu.0 == Selector::BEST || self.mtu.1.bytes().is_some();
        let rate_is_valid = self.rate.0 == Selector::BEST || self.rate.1.megabits().is_some();
        if mtu_is_valid && rate_is_valid { Ok(self) } else { Err(status::INVALID_REQUEST) }
    }

    fn accepts_mtu(&self, mtu: Mtu) -> bool {
        self.mtu.0.accepts(mtu.cmp(&self.mtu.1))
    }

    fn accepts_rate(&self, rate: RateCode) -> bool {
        self.rate.0.accepts(rate.megabits().cmp(&self.rate.1.megabits()))
    }

    fn accepts_lifetime(&self, lifetime: u8) -> bool {
        self.lifetime.0.accepts(lifetime.cmp(&self.lifetime.1))
    }

    pub fn accepts(&self, quality: Quality) -> bool {
        self.accepts_mtu(quality.mtu) && self.accepts_rate(quality.rate) && self.accepts_lifetime(quality.lifetime)
    }

    /// The best that it accepts of what `capacity` can carry. Cables have no delay, so any lifetime can be promised.
    pub fn best_within(&self, capacity: Quality) -> Option<Quality> {
        let mut rates = RateCode::from_fastest().skip_while(|&rate| rate != capacity.rate);
        let mut lifetimes = (capacity.lifetime..=MAX_LIFETIME).chain((0..capacity.lifetime).rev());
        Some(Quality {
            mtu: (Mtu::B256.0..=capacity.mtu.0).rev().map(Mtu).find(|&mtu| self.accepts_mtu(mtu))?,
            rate: rates.find(|&rate| self.accepts_rate(rate))?,
            lifetime: lifetimes.find(|&lifetime| self.accepts_lifetime(lifetime))?,
        })
    }
}

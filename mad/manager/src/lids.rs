//! Which LIDs belong to which port. A port keeps its LIDs while it is away, unless others need them.

use std::collections::{BTreeMap, BTreeSet};

use qibemu_mad::{Guid, Lid};
use serde::{Deserialize, Serialize};

pub const UNICAST_LIDS: u16 = Lid::FIRST_MULTICAST.0 - 1;

/// The LIDs of one port (7.11.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LidRange {
    pub base: Lid,
    pub lmc: u8,
}

impl LidRange {
    pub fn count(self) -> u16 {
        1 << self.lmc
    }

    pub fn is_valid(self) -> bool {
        self.base.is_unicast() && self.base.0.is_multiple_of(self.count())
    }

    /// Only a valid range has any.
    pub fn lids(self) -> impl Iterator<Item = Lid> {
        (0..if self.is_valid() { self.count() } else { 0 }).map(move |offset| Lid(self.base.0 + offset))
    }
}

/// An end port of the subnet that needs LIDs.
pub struct Claim {
    pub port: Guid,
    pub lmc: u8,
    /// The base LID that it has now.
    pub present: Lid,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lids {
    ranges: BTreeMap<Guid, LidRange>,
    owners: BTreeMap<Lid, Guid>,
    /// The ports whose LIDs the user chose.
    pinned: BTreeSet<Guid>,
    /// Another manager may have given out LIDs since this one last did.
    pub is_taking_over: bool,
}

impl Lids {
    pub fn new(preferred: &[(Guid, Lid)]) -> Self {
        let mut lids = Self::default();
        for &(port, base) in preferred {
            lids.try_take(port, LidRange { base, lmc: 0 });
        }
        lids
    }

    pub fn range_of(&self, port: Guid) -> Option<LidRange> {
        self.ranges.get(&port).copied()
    }

    /// Gives a port the LIDs that the user chose, unless that would take one from a port that is present or pinned.
    pub fn pin(&mut self, port: Guid, range: LidRange, is_present: impl Fn(Guid) -> bool) -> Result<(), (Lid, Guid)> {
        if let Some(clash) = self.conflicts(port, range).find(|&(_, it)| is_present(it) || self.pinned.contains(&it)) {
            return Err(clash);
        }
        self.take(port, range);
        self.pinned.insert(port);
        Ok(())
    }

    /// Settles the LIDs of all the ports of the subnet. Earlier claims win.
    pub fn settle(&mut self, claims: &[Claim]) {
        if std::mem::take(&mut self.is_taking_over) {
            self.adopt(claims);
        }
        let mut unplaced = Vec::new();
        for claim in claims {
            let base = self.range_of(claim.port).map_or(claim.present, |range| range.base);
            if !self.try_take(claim.port, LidRange { base, lmc: claim.lmc }) {
                self.release(claim.port);
                unplaced.push(claim);
            }
        }
        if !self.place(&mut unplaced) {
            let present: BTreeSet<_> = claims.iter().map(|claim| claim.port).collect();
            let absent: Vec<_> = self.ranges.keys().copied().filter(|port| !present.contains(port)).collect();
            absent.into_iter().for_each(|port| self.release(port));
            self.place(&mut unplaced);
        }
    }

    /// Lets ports keep what they have, so that their connections outlast a change of master.
    fn adopt(&mut self, claims: &[Claim]) {
        let mut settled = self.pinned.clone();
        for claim in claims {
            let range = LidRange { base: claim.present, lmc: claim.lmc };
            let is_free = self.conflicts(claim.port, range).all(|(_, owner)| !settled.contains(&owner));
            if range.is_valid() && is_free && settled.insert(claim.port) {
                self.take(claim.port, range);
            }
        }
    }

    /// Gives out the lowest free ranges. Leaves the claims that got none, and says whether all got one.
    fn place(&mut self, claims: &mut Vec<&Claim>) -> bool {
        let mut next_base: BTreeMap<u8, u16> = BTreeMap::new();
        claims.retain(|&&Claim { port, lmc, .. }| {
            let next = next_base.entry(lmc).or_insert(1 << lmc);
            while *next <= UNICAST_LIDS && !self.try_take(port, LidRange { base: Lid(*next), lmc }) {
                *next += 1 << lmc;
            }
            *next > UNICAST_LIDS
        });
        claims.is_empty()
    }

    fn conflicts(&self, port: Guid, range: LidRange) -> impl Iterator<Item = (Lid, Guid)> {
        range.lids().filter_map(move |lid| Some((lid, *self.owners.get(&lid).filter(|&&owner| owner != port)?)))
    }

    fn try_take(&mut self, port: Guid, range: LidRange) -> bool {
        if self.range_of(port) == Some(range) {
            return true;
        }
        let is_free = range.is_valid() && self.conflicts(port, range).next().is_none();
        if is_free {
            self.take(port, range);
        }
        is_free
    }

    fn take(&mut self, port: Guid, range: LidRange) {
        let conflicts: Vec<_> = self.conflicts(port, range).collect();
        conflicts.into_iter().for_each(|(_, owner)| self.release(owner));
        for lid in self.ranges.insert(port, range).into_iter().flat_map(LidRange::lids) {
            self.owners.remove(&lid);
        }
        self.owners.extend(range.lids().map(|lid| (lid, port)));
    }

    fn release(&mut self, port: Guid) {
        self.pinned.remove(&port);
        for lid in self.ranges.remove(&port).into_iter().flat_map(LidRange::lids) {
            self.owners.remove(&lid);
        }
    }
}

//! The IPoIB broadcast group of each partition (RFC 4391), which hosts join but never create.

use std::collections::BTreeMap;

use qibemu_mad::link::Mtu;
use qibemu_mad::sa::{McMemberRecord, RateCode};
use qibemu_mad::{Gid, Guid, PKey};
use serde::{Deserialize, Serialize};

use super::groups::Groups;
use super::quality::Quality;
use super::query::keys;
use crate::view::View;

/// What a broadcast group carries unless a member cannot. It makes IPoIB's MTU the customary 2044 bytes.
const USUAL: Quality = Quality::new(Mtu::B2048, RateCode::GBPS_10);
const QKEY: u32 = 0x0b1b;
pub const LINK_LOCAL_SCOPE: u8 = 2;

fn broadcast_gid(key: PKey) -> Gid {
    Gid(0xff12_401b << 96 | u128::from(key.0) << 80 | 0xffff_ffff)
}

/// The 16 bits of an MGID that say what uses the group.
pub fn signature(mgid: Gid) -> u16 {
    let [_, _, high, low, ..] = mgid.0.to_be_bytes();
    u16::from_be_bytes([high, low])
}

/// Whether it is an IPv4 or IPv6 group of IPoIB.
pub fn is_ipoib(mgid: Gid) -> bool {
    matches!(signature(mgid), 0x401b | 0x601b)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Partitions {
    /// What every adapter of each partition can carry, by the full member's key.
    common: BTreeMap<PKey, Quality>,
}

impl Partitions {
    /// What every adapter in the key's partition can carry.
    pub fn common_quality(&self, key: PKey) -> Quality {
        self.common.get(&key.as_full_member()).copied().unwrap_or(Quality::BEST)
    }

    /// Gives each partition, and no other, a broadcast group that all its adapters can join. Returns the members of
    /// the groups whose MTU or rate this changed.
    pub fn follow(&mut self, view: &View, groups: &mut Groups) -> Vec<Guid> {
        self.common = BTreeMap::from([(PKey::DEFAULT, Quality::BEST)]);
        for (at, port) in view.end_ports().filter(|(at, _)| at.number.0 != 0) {
            for key in keys(port) {
                let common = self.common.entry(key.as_full_member()).or_insert(Quality::BEST);
                *common = common.limited_by(Quality::of_port(at.number, port));
            }
        }

        let gone = groups.iter().filter(|group| !self.common.contains_key(&group.record.pkey()) && group.permanent);
        let gone: Vec<_> = gone.map(|group| group.record.mlid()).collect();
        gone.into_iter().for_each(|mlid| groups.delete(mlid));

        let mut outdated = Vec::new();
        // From the top, so that the default partition gets the first multicast LID.
        for (&key, &common) in self.common.iter().rev() {
            let wanted = USUAL.limited_by(common);
            match groups.find(broadcast_gid(key)).map(|group| Quality::of_group(&group.record)) {
                Some(old) if old == wanted => {}
                Some(old) => outdated.extend(set_quality(groups, key, old, wanted)),
                None => create(groups, key, wanted),
            }
        }
        outdated
    }
}

/// The broadcast group of the partition that an MGID of IPoIB names.
pub fn broadcast_gid_for(mgid: Gid) -> Gid {
    let [_, _, _, _, high, low, ..] = mgid.0.to_be_bytes();
    broadcast_gid(PKey(u16::from_be_bytes([high, low])))
}

/// If no multicast LID is free, the next change to the subnet tries again.
fn create(groups: &mut Groups, key: PKey, quality: Quality) {
    if let Ok(mlid) = groups.free_lid() {
        let record = McMemberRecord::default().with_mgid(broadcast_gid(key)).with_mlid(mlid).with_pkey(key);
        groups.create(quality.in_group(record).with_qkey(QKEY).with_scope(LINK_LOCAL_SCOPE), true);
    }
}

/// Changes the broadcast group, and the groups that hosts created with its MTU and rate. Returns the ports that had joined them.
fn set_quality(groups: &mut Groups, key: PKey, old: Quality, new: Quality) -> Vec<Guid> {
    let is_copy = |group: &McMemberRecord| {
        is_ipoib(group.mgid()) && group.pkey() == key && (group.mtu(), group.rate()) == (old.mtu, old.rate)
    };
    let mut ports = Vec::new();
    for group in groups.iter_mut().filter(|group| is_copy(&group.record)) {
        group.record = group.record.with_mtu(new.mtu).with_rate(new.rate);
        ports.extend(group.members.keys().map(|id| id.port));
    }
    ports
}

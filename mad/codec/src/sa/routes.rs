//! The records that say how to reach a port or a group.

use super::{Components, JoinState, RateCode, Selector};
use crate::link::Mtu;
use crate::{Gid, Lid, PKey, wire};

wire_format! {
    /// What a packet's headers need to get from one port to another (15.2.5.16).
    pub struct PathRecord[64] {
        /// The service that the path is for.
        service_id: u64 = 0, 64, hex;
        /// The destination.
        dgid: Gid = 64, 128;
        /// The source.
        sgid: Gid = 192, 128;
        /// The destination's LID.
        dlid: Lid = 320, 16;
        /// The source's LID.
        slid: Lid = 336, 16;
        /// Whether the path is for raw packets.
        raw: bool = 352, 1;
        /// The GRH's flow label.
        flow_label: u32 = 356, 20;
        /// The GRH's hop limit. Below 2, packets need no GRH.
        hop_limit: u8 = 376, 8;
        /// The GRH's traffic class.
        traffic_class: u8 = 384, 8;
        /// Whether it also works with its ends swapped.
        reversible: bool = 392, 1;
        /// NumbPath: in a query, the most paths wanted for each pair of ports.
        path_count: u8 = 393, 7;
        /// The partition.
        pkey: PKey = 400, 16;
        /// The class of service wanted.
        qos_class: u16 = 416, 12;
        /// The service level.
        sl: u8 = 428, 4;
        /// How the MTU is meant.
        mtu_selector: Selector = 432, 2;
        /// The MTU.
        mtu: Mtu = 434, 6;
        /// How the rate is meant.
        rate_selector: Selector = 440, 2;
        /// The rate.
        rate: RateCode = 442, 6;
        /// How the lifetime is meant.
        lifetime_selector: Selector = 448, 2;
        /// A packet arrives within 4.096 µs times 2 to this power.
        lifetime: u8 = 450, 6;
        /// Its rank among the paths between its ends. 0 is best.
        preference: u8 = 456, 8;
    }
}

record! {
    PathRecord = 0x0035, [8, 56, 128, 128, 16, 16, 1, 3, 20, 8, 8, 1, 7, 16, 12, 4, 2, 6, 2, 6, 2, 6, 8],
    SERVICE_ID_HIGH = 0, SERVICE_ID_LOW = 1, DGID = 2, SGID = 3, DLID = 4, SLID = 5, RAW = 6, FLOW_LABEL = 8,
    HOP_LIMIT = 9, TRAFFIC_CLASS = 10, REVERSIBLE = 11, PATH_COUNT = 12, PKEY = 13, QOS_CLASS = 14, SL = 15,
    MTU_SELECTOR = 16, MTU = 17, RATE_SELECTOR = 18, RATE = 19, LIFETIME_SELECTOR = 20, LIFETIME = 21, PREFERENCE = 22
}

wire_format! {
    /// A query for paths from any of some ports to any of some others, with the GIDs that one MAD can hold
    /// (15.2.5.20). It also has the fields of a [`PathRecord`] that describe a path, which [`Self::as_path`] gives.
    pub struct MultiPathRecord[200] {
        /// NumbPath: the most paths wanted in all.
        path_count: u8 = 41, 7;
        /// 1 asks for paths that have as little in common as can be.
        independence: u8 = 112, 2;
        /// How many of its GIDs are sources. They come first.
        source_count: u8 = 120, 8;
        /// How many are destinations.
        destination_count: u8 = 128, 8;
    }
}

record! {
    MultiPathRecord = 0x003a, [1, 3, 20, 8, 8, 1, 7, 16, 12, 4, 2, 6, 2, 6, 2, 6, 8, 2, 6, 8, 8, 56],
    PATH_COUNT = 6, SERVICE_ID_HIGH = 16, SOURCE_COUNT = 19, DESTINATION_COUNT = 20, SERVICE_ID_LOW = 21
}

impl MultiPathRecord {
    /// How many GIDs it has room for.
    pub const MAX_GIDS: usize = 11;

    const fn gid_offset(index: usize) -> usize {
        192 + 128 * index
    }

    /// Each place for a GID, used or not.
    pub fn gids(&self) -> impl Iterator<Item = Gid> {
        (0..Self::MAX_GIDS).map(|index| wire::get(&self.0, Self::gid_offset(index), 128))
    }

    /// A copy that starts with as many of these GIDs as fit.
    #[must_use]
    pub fn with_gids(mut self, gids: impl IntoIterator<Item = Gid>) -> Self {
        for (index, gid) in (0..Self::MAX_GIDS).zip(gids) {
            wire::set(&mut self.0, Self::gid_offset(index), 128, gid);
        }
        self
    }

    /// The same query as a path's, with no ends. The fields from RawTraffic to the lifetime lie alike in both.
    pub fn as_path(&self, components: Components) -> (PathRecord, Components) {
        let mut path = PathRecord::default();
        path.0[44..57].copy_from_slice(&self.0[..13]);
        path.0[0] = self.0[13];
        path.0[1..8].copy_from_slice(&self.0[17..24]);
        let moved = |from, to| if components.contains(from) { to } else { Components(0) };
        let service = moved(Self::SERVICE_ID_HIGH, PathRecord::SERVICE_ID_HIGH)
            | moved(Self::SERVICE_ID_LOW, PathRecord::SERVICE_ID_LOW);
        (path, Components((components.0 & 0xffff) * PathRecord::RAW.0) | service)
    }
}

wire_format! {
    /// A multicast group, and one port's membership of it (15.2.5.17).
    pub struct McMemberRecord[52] {
        /// The group. A creator gives 0 to have one chosen.
        mgid: Gid = 0, 128;
        /// The member.
        port_gid: Gid = 128, 128;
        /// The group's Q_Key.
        qkey: u32 = 256, 32, hex;
        /// The group's LID.
        mlid: Lid = 288, 16;
        /// How the MTU is meant.
        mtu_selector: Selector = 304, 2;
        /// The MTU.
        mtu: Mtu = 306, 6;
        /// The GRH's traffic class.
        traffic_class: u8 = 312, 8;
        /// The partition.
        pkey: PKey = 320, 16;
        /// How the rate is meant.
        rate_selector: Selector = 336, 2;
        /// The rate.
        rate: RateCode = 338, 6;
        /// How the lifetime is meant.
        lifetime_selector: Selector = 344, 2;
        /// A packet arrives within 4.096 µs times 2 to this power.
        lifetime: u8 = 346, 6;
        /// The service level.
        sl: u8 = 352, 4;
        /// The GRH's flow label.
        flow_label: u32 = 356, 20;
        /// The GRH's hop limit.
        hop_limit: u8 = 376, 8;
        /// How far the group reaches. 2 is this subnet.
        scope: u8 = 384, 4;
        /// How the port belongs, or the ways in which it joins or leaves.
        join_state: JoinState = 388, 4;
        /// Whether another port joined it.
        proxy: bool = 392, 1;
    }
}

record! {
    McMemberRecord = 0x0038, [128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1],
    MGID = 0, PORT_GID = 1, QKEY = 2, MLID = 3, MTU_SELECTOR = 4, MTU = 5, TRAFFIC_CLASS = 6, PKEY = 7,
    RATE_SELECTOR = 8, RATE = 9, LIFETIME_SELECTOR = 10, LIFETIME = 11, SL = 12, FLOW_LABEL = 13, HOP_LIMIT = 14,
    SCOPE = 15, JOIN_STATE = 16, PROXY = 17
}

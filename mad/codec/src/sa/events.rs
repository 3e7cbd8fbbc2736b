//! Subscriptions to traps, and the Reports that they bring (13.4.11).

use crate::smp::{Notice, Trap};
use crate::{Gid, Lid, Qpn};

wire_format! {
    /// Which traps a port wants to hear of (13.4.8.3). A number with all its bits set stands for any.
    pub struct InformInfo[36] {
        /// Only the traps of this port. If it is 0, the range of LIDs counts instead.
        gid: Gid = 0, 128;
        /// Only the traps from this LID on.
        first_lid: Lid = 128, 16;
        /// The end of that range, or 0 for a range of one.
        last_lid: Lid = 144, 16;
        /// 1 for the specification's traps, and 0 for vendors'.
        generic: u8 = 176, 8;
        /// 1 to subscribe, and 0 to end a subscription.
        subscribe: u8 = 184, 8;
        /// Only traps of this [`Notice::severity`].
        severity: u16 = 192, 16;
        /// Only this trap, or for a vendor's traps this device ID.
        trap: Trap = 208, 16;
        /// The queue pair that gets the Reports. A subscriber gives it only to end a subscription.
        qp: Qpn = 224, 24;
        /// The subscriber answers a Report within 4.096 µs times 2 to this power.
        response_time: u8 = 251, 5;
        /// Only traps of this [`Notice::producer_id`].
        producer_id: u32 = 264, 24, hex;
    }
}

impl InformInfo {
    /// A subscription to every trap of the specification, from every port.
    pub fn everything() -> Self {
        let any = Self::default().with_first_lid(Lid::PERMISSIVE).with_severity(u16::MAX).with_trap(Trap(u16::MAX));
        any.with_producer_id(u32::MAX).with_generic(1).with_subscribe(1)
    }

    /// The LIDs whose traps it asks for, if it gives no GID.
    pub fn lids(&self) -> std::ops::RangeInclusive<Lid> {
        match (self.first_lid(), self.last_lid()) {
            (Lid::PERMISSIVE, _) => Lid(0)..=Lid::PERMISSIVE,
            (first, Lid(0)) => first..=first,
            (first, last) => first..=last,
        }
    }

    /// Whether it asks for this trap.
    pub fn covers(&self, report: &ReportedNotice) -> bool {
        let (notice, any) = (report.notice(), Self::everything());
        let is_from_there = match self.gid() {
            Gid(0) => self.lids().contains(&notice.issuer()),
            gid => gid.guid() == report.issuer_gid().guid(),
        };
        is_from_there
            && (self.generic() != 0) == notice.generic()
            && [any.severity(), notice.severity().into()].contains(&self.severity())
            && [any.trap(), notice.trap()].contains(&self.trap())
            && [any.producer_id(), notice.producer_id()].contains(&self.producer_id())
    }
}

wire_format! {
    /// A subscription (15.2.5.12).
    pub struct InformInfoRecord[64] {
        /// The port that has subscribed.
        subscriber: Gid = 0, 128;
        /// Tells one port's subscriptions apart.
        number: u16 = 128, 16;
    }
    also info
}

record! {
    InformInfoRecord = 0x00f3, [128, 16, 48, 128, 16, 16, 16, 8, 8, 16, 16, 24, 3, 5, 8, 24],
    SUBSCRIBER = 0, NUMBER = 1
}

wire_format! {
    /// What a Report carries: a [`Notice`], and after it the field for which an SMP has no room.
    pub struct ReportedNotice[80] {
        /// The port that sent the trap.
        issuer_gid: Gid = 512, 128;
    }
    also notice
}

attributes! {
    InformInfo = 0x0003;
    ReportedNotice = 0x0002;
}

embeds! {
    InformInfoRecord.info: InformInfo = 24;
    ReportedNotice.notice: Notice = 0;
}

//! What a Set of PortInfo may change, and which values are valid (14.2.5.6).

use qibemu_mad::Lid;
use qibemu_mad::link::{Mtu, PhysicalState, PortState, Speeds, Widths};
use qibemu_mad::smp::{PortInfo, VlCount};

/// In a Set: enable all that the port supports.
const ALL_WIDTHS: u8 = 0xff;
const ALL_SPEEDS: u8 = 0xf;
const ALL_EXTENDED_SPEEDS: u8 = 0x1f;
const ALL_EXTENDED_SPEEDS_2: u8 = 7;

/// The fields of an adapter's port, and of a switch's port 0.
pub(crate) fn set_addresses(info: &mut PortInfo, new: &PortInfo) -> Option<()> {
    let lid = |old: Lid, new: Lid| (new.is_unicast() || new == old).then_some(new);
    *info = info
        .with_lid(lid(info.lid(), new.lid())?)
        .with_sm_lid(lid(info.sm_lid(), new.sm_lid())?)
        .with_lmc(new.lmc())
        .with_sm_sl(new.sm_sl())
        .with_prefix(new.prefix())
        .with_subnet_timeout(new.subnet_timeout())
        .with_mkey(new.mkey())
        .with_mkey_protection(new.mkey_protection())
        .with_mkey_lease_seconds(new.mkey_lease_seconds());
    Some(())
}

/// The fields of a switch's other ports.
pub(crate) fn set_filters(info: &mut PortInfo, new: &PortInfo) {
    *info = info
        .with_enforce_inbound(new.enforce_inbound())
        .with_enforce_outbound(new.enforce_outbound())
        .with_filter_raw_inbound(new.filter_raw_inbound())
        .with_filter_raw_outbound(new.filter_raw_outbound())
        .with_vl_stall_count(new.vl_stall_count())
        .with_head_of_queue_life(new.head_of_queue_life());
}

/// The fields of every port that takes a cable. New widths and speeds count from the next training.
pub(crate) fn set_link(info: &mut PortInfo, new: &PortInfo) -> Option<()> {
    let widths = enabled(info.widths_enabled().0, new.widths_enabled().0, info.widths_supported().0, ALL_WIDTHS)?;
    let speeds = enabled(info.speeds_enabled().0, new.speeds_enabled().0, info.speeds_supported().0, ALL_SPEEDS)?;
    let down_state = match new.link_down_state() {
        PhysicalState::NO_CHANGE => info.link_down_state(),
        state @ (PhysicalState::SLEEP | PhysicalState::POLLING) => state,
        _ => return None,
    };
    let lanes = match new.operational_vls() {
        VlCount::NO_CHANGE => info.operational_vls(),
        lanes => (lanes <= info.vl_capacity()).then_some(lanes)?,
    };
    let mtu = Some(new.neighbor_mtu()).filter(|mtu| (Mtu::B256..=info.mtu_capacity()).contains(mtu))?;
    *info = info
        .with_widths_enabled(Widths(widths))
        .with_speeds_enabled(Speeds(speeds))
        .with_link_down_state(down_state)
        .with_operational_vls(lanes)
        .with_neighbor_mtu(mtu)
        .with_vl_high_limit(new.vl_high_limit())
        .with_physical_error_limit(new.physical_error_limit())
        .with_overrun_limit(new.overrun_limit());
    Some(())
}

/// The speeds above QDR. To a port that has none, their fields are reserved.
pub(crate) fn set_extended_speeds(info: &mut PortInfo, new: &PortInfo) -> Option<()> {
    let (old, supported) = (info.extended_speeds_enabled(), info.extended_speeds_supported());
    info.set_extended_speeds_enabled(match new.extended_speeds_enabled() {
        _ if supported == 0 => old,
        off @ PortInfo::EXTENDED_SPEEDS_OFF => off,
        new => enabled(old, new, supported, ALL_EXTENDED_SPEEDS)?,
    });
    let (old, supported) = (info.extended_speeds_enabled_2(), info.extended_speeds_supported_2());
    info.set_extended_speeds_enabled_2(match new.extended_speeds_enabled_2() {
        _ if supported == 0 => old,
        new => enabled(old, new, supported, ALL_EXTENDED_SPEEDS_2)?,
    });
    Some(())
}

/// A set of widths or speeds after a Set.
fn enabled(old: u8, new: u8, supported: u8, all: u8) -> Option<u8> {
    match new {
        0 => Some(old),
        _ if new == all => Some(supported),
        _ => (new & !supported == 0).then_some(new),
    }
}

/// Moves a port up one state (7.2.7), or gives the physical state that it must go down to.
pub(crate) fn set_state(info: &mut PortInfo, new: &PortInfo) -> Option<Option<PhysicalState>> {
    match (info.state(), new.state(), new.physical_state()) {
        (
            _,
            PortState::NO_CHANGE | PortState::DOWN,
            to @ (PhysicalState::SLEEP | PhysicalState::POLLING | PhysicalState::DISABLED),
        ) => Some(Some(to)),
        (_, PortState::NO_CHANGE, PhysicalState::NO_CHANGE)
        | (PortState::DOWN, PortState::DOWN, PhysicalState::NO_CHANGE) => Some(None),
        (_, PortState::DOWN, PhysicalState::NO_CHANGE) => Some(Some(info.link_down_state())),
        // Asking for the present state succeeds, because a manager repeats a Set whose answer was lost.
        (PortState::INIT | PortState::ARMED, to @ PortState::ARMED, PhysicalState::NO_CHANGE)
        | (PortState::ARMED | PortState::ACTIVE, to @ PortState::ACTIVE, PhysicalState::NO_CHANGE) => {
            info.set_state(to);
            Some(None)
        }
        _ => None,
    }
}

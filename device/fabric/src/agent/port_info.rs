//! Get and Set of PortInfo (14.2.5.6). A Set with any value that is not valid changes nothing.

use qibemu_mad::link::{Mtu, PhysicalState, PortState, Speeds, Widths};
use qibemu_mad::smp::{PortInfo, Smp, VlCount};
use qibemu_mad::{Lid, Status};
use qibemu_topology::PortId;

use super::mkey::Access;
use super::resets::{View, saturated};
use super::sma::{LinkOrder, Request};
use crate::device::MANAGEMENT_PORT;
use crate::tally::Counter;

/// In the modifier: the manager knows speeds above QDR.
const KNOWS_EXTENDED_SPEEDS: u32 = 1 << 31;
/// In a Set: enable all that the port supports.
const ALL_WIDTHS: u8 = 0xff;
const ALL_SPEEDS: u8 = 0xf;

impl Request<'_> {
    pub fn port_info(&mut self) -> Result<Smp, Status> {
        let number = match self.smp.modifier() & !KNOWS_EXTENDED_SPEEDS {
            0 => self.device.end_port(self.at.number),
            number => self.device.find(number).ok_or(Status::INVALID_VALUE)?,
        };
        let port = self.at.node.port(number.0);
        let written = self.written::<PortInfo>();
        // The M_Key that was checked is that of the port by which the SMP came. An adapter's others have their own.
        let key = self.device[number].info.mkey();
        let is_locked = number != self.device.end_port(self.at.number) && key != 0 && key != self.smp.mkey();
        let accepted = written.is_none_or(|new| !is_locked && self.set(port, &new).is_some());

        let violations = |counter| saturated(self.resets.read(self.fabric, port, View::Basic, counter), u16::MAX);
        let mut info = self.device[number]
            .info
            .with_local_port(self.at.number)
            .with_mkey_violations(violations(Counter::MKeyViolations))
            .with_pkey_violations(violations(Counter::PKeyViolations))
            .with_qkey_violations(violations(Counter::QKeyViolations))
            .with_client_reregister(accepted && written.is_some_and(|new| new.client_reregister()));
        if self.access == Access::KeyHidden || is_locked && info.mkey_protection() > 0 {
            info.set_mkey(0);
        }
        if let Some(LinkOrder { fall_to: Some(physical), .. }) = self.order {
            info = info.with_state(PortState::DOWN).with_physical_state(physical);
        }
        Ok(self.smp.response(if accepted { Status::OK } else { Status::INVALID_VALUE }).with_attribute(&info))
    }

    fn set(&mut self, port: PortId, new: &PortInfo) -> Option<()> {
        let mut info = self.device[port.number].info;
        let is_end_port = self.device.end_port(port.number) == port.number;
        if is_end_port {
            set_addresses(&mut info, new)?;
        } else {
            set_filters(&mut info, new);
        }
        if port.number != MANAGEMENT_PORT {
            set_link(&mut info, new)?;
            let fall_to = set_state(&mut info, new)?;
            if fall_to.is_some() || info.state() == PortState::DOWN {
                self.order = Some(LinkOrder { port, fall_to });
            }
        }
        self.device[port.number].info = info;

        let violations = [
            (Counter::MKeyViolations, new.mkey_violations()),
            (Counter::PKeyViolations, new.pkey_violations()),
            (Counter::QKeyViolations, new.qkey_violations()),
        ];
        for (counter, _) in violations.into_iter().filter(|&(_, value)| value == 0) {
            self.resets.reset(self.fabric, port, View::Basic, counter);
        }
        Some(())
    }
}

/// The fields of an adapter's port, and of a switch's port 0.
fn set_addresses(info: &mut PortInfo, new: &PortInfo) -> Option<()> {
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
fn set_filters(info: &mut PortInfo, new: &PortInfo) {
    *info = info
        .with_enforce_inbound(new.enforce_inbound())
        .with_enforce_outbound(new.enforce_outbound())
        .with_filter_raw_inbound(new.filter_raw_inbound())
        .with_filter_raw_outbound(new.filter_raw_outbound())
        .with_vl_stall_count(new.vl_stall_count())
        .with_head_of_queue_life(new.head_of_queue_life());
}

/// The fields of every port that takes a cable. New widths and speeds count from the next training.
fn set_link(info: &mut PortInfo, new: &PortInfo) -> Option<()> {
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

/// A set of widths or speeds after a Set.
fn enabled(old: u8, new: u8, supported: u8, all: u8) -> Option<u8> {
    match new {
        0 => Some(old),
        _ if new == all => Some(supported),
        _ => (new & !supported == 0).then_some(new),
    }
}

/// Moves a port up one state (7.2.7), or gives the physical state that it is to fall to.
fn set_state(info: &mut PortInfo, new: &PortInfo) -> Option<Option<PhysicalState>> {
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

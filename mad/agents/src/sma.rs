//! The subnet management agent: Get and Set of each attribute (14.2.5).

use qibemu_mad::link::{PhysicalState, PortState};
use qibemu_mad::smp::{
    Attribute, GuidInfo, LinearForwarding, MellanoxPortInfo, MulticastForwarding, NodeDescription, NodeInfo, PKeyTable,
    PortInfo, SlToVl, Smp, SwitchInfo, VlArbitration, VlWeight,
};
use qibemu_mad::{Lid, Mad, Method, PKey, PortNumber, Status, Vl};

use crate::counters::{Counter, CounterSet, View, saturated};
use crate::device::Device;
use crate::drop::require;
use crate::mkey::Access;
use crate::port::{ARBITRATION_ENTRIES, MANAGEMENT_PORT};
use crate::port_info::{set_addresses, set_extended_speeds, set_filters, set_link, set_state};
use crate::switch::Switch;

/// In the modifier of PortInfo: the manager knows speeds above QDR.
const KNOWS_EXTENDED_SPEEDS: u32 = 1 << 31;
/// Mellanox and Bull. OpenSM and ibportstate count on [`MellanoxPortInfo`] once they see one of these IDs.
const VENDORS_WITH_PORT_INFO: [u32; 2] = [0x00_02c9, 0x00_119f];

/// What a Set of PortInfo does to a link. The caller applies it once the response has gone out over that link.
pub struct LinkUpdate {
    pub port: PortNumber,
    /// The state that it first goes down to. With none it is down already, and may offer other widths or speeds.
    pub down_to: Option<PhysicalState>,
}

/// The agent, with a request that has passed the M_Key check.
pub(crate) struct Sma<'a> {
    pub device: &'a mut Device,
    pub counters: &'a [CounterSet],
    /// The port that the request came in by.
    pub input: PortNumber,
    pub smp: &'a Smp,
    pub access: Access,
    pub link_update: Option<LinkUpdate>,
}

impl Sma<'_> {
    pub fn answer(&mut self) -> Result<Smp, Status> {
        let smp = self.smp;
        require(Mad::from(*smp).class_version() == Smp::CLASS_VERSION, Status::BAD_VERSION)?;
        require(matches!(smp.method(), Method::GET | Method::SET), Status::UNSUPPORTED_METHOD)?;
        let (ok, is_get) = (smp.response(Status::OK), smp.method() == Method::GET);
        Ok(match smp.attribute_id() {
            NodeDescription::ID if is_get => ok.with_attribute(&self.device.description),
            NodeInfo::ID if is_get => ok.with_attribute(&self.node_info()),
            SwitchInfo::ID => ok.with_attribute(&self.switch_info()?),
            GuidInfo::ID => ok.with_attribute(&self.guids()?),
            PortInfo::ID => self.port_info()?,
            PKeyTable::ID => ok.with_attribute(&self.pkeys()?),
            SlToVl::ID => ok.with_attribute(&self.sl_to_vl()?),
            VlArbitration::ID => ok.with_attribute(&self.arbitration()?),
            LinearForwarding::ID => ok.with_attribute(&self.linear()?),
            MulticastForwarding::ID => ok.with_attribute(&self.multicast()?),
            MellanoxPortInfo::ID if VENDORS_WITH_PORT_INFO.contains(&self.device.info.vendor_id()) => {
                ok.with_attribute(&self.vendor_port_info()?)
            }
            _ => return Err(Status::UNSUPPORTED_ATTRIBUTE),
        })
    }

    /// What a Set carries. `None` for a Get.
    fn written<A: Attribute>(&self) -> Option<A> {
        (self.smp.method() == Method::SET).then(|| self.smp.attribute())
    }

    fn switch(&mut self) -> Result<&mut Switch, Status> {
        self.device.switch.as_deref_mut().ok_or(Status::UNSUPPORTED_ATTRIBUTE)
    }

    /// The port whose table is meant: the one that a switch is given, or the one by which an adapter was reached.
    fn table_port(&self, number: u32) -> Result<PortNumber, Status> {
        match self.device.switch {
            Some(_) => self.device.find(number).ok_or(Status::INVALID_VALUE),
            None => Ok(self.input),
        }
    }

    fn node_info(&self) -> NodeInfo {
        let end_port = &self.device[self.device.end_port(self.input)];
        self.device.info.with_port_guid(end_port.guid).with_local_port(self.input)
    }

    /// The port that the modifier of PortInfo names, and whether its M_Key is not the request's.
    fn named_port(&self) -> Result<(PortNumber, bool), Status> {
        let end_port = self.device.end_port(self.input);
        let port = match self.smp.modifier() & !KNOWS_EXTENDED_SPEEDS {
            0 => end_port,
            number => self.device.find(number).ok_or(Status::INVALID_VALUE)?,
        };
        // Only the M_Key of `end_port` has been checked. An adapter's other ports have their own.
        let key = self.device[port].info.mkey();
        Ok((port, port != end_port && key != 0 && key != self.smp.mkey()))
    }

    fn vendor_port_info(&mut self) -> Result<MellanoxPortInfo, Status> {
        let ((port, is_locked), written) = (self.named_port()?, self.written::<MellanoxPortInfo>());
        let info = &mut self.device[port].vendor_info;
        if let Some(new) = written.filter(MellanoxPortInfo::changes_fdr10) {
            require(!is_locked && (info.fdr10_supported() || !new.fdr10_enabled()), Status::INVALID_VALUE)?;
            info.set_fdr10_enabled(new.fdr10_enabled());
        }
        Ok(*info)
    }

    fn port_info(&mut self) -> Result<Smp, Status> {
        let ((port, is_locked), written) = (self.named_port()?, self.written::<PortInfo>());
        let accepted = written.is_none_or(|new| !is_locked && self.set_port_info(port, &new).is_some());

        let violations =
            |counter| saturated(self.device.resets.read(self.counters, port, View::Basic, counter), u16::MAX);
        let mut info = self.device[port]
            .info
            .with_local_port(self.input)
            .with_mkey_violations(violations(Counter::MKeyViolations))
            .with_pkey_violations(violations(Counter::PKeyViolations))
            .with_qkey_violations(violations(Counter::QKeyViolations))
            .with_client_reregister(accepted && written.is_some_and(|new| new.client_reregister()));
        if self.access == Access::KeyHidden || is_locked && info.mkey_protection() > 0 {
            info.set_mkey(0);
        }
        if let Some(LinkUpdate { down_to: Some(physical), .. }) = self.link_update {
            info = info.with_state(PortState::DOWN).with_physical_state(physical);
        }
        Ok(self.smp.response(if accepted { Status::OK } else { Status::INVALID_VALUE }).with_attribute(&info))
    }

    /// Changes nothing if any value is not valid.
    fn set_port_info(&mut self, port: PortNumber, new: &PortInfo) -> Option<()> {
        let mut info = self.device[port].info;
        if self.device.end_port(port) == port {
            set_addresses(&mut info, new)?;
        } else {
            set_filters(&mut info, new);
        }
        if port != MANAGEMENT_PORT || self.switch().is_ok_and(|switch| switch.info.enhanced_port_0()) {
            set_link(&mut info, new)?;
            if self.smp.modifier() & KNOWS_EXTENDED_SPEEDS != 0 {
                set_extended_speeds(&mut info, new)?;
            }
        }
        if port != MANAGEMENT_PORT {
            let down_to = set_state(&mut info, new)?;
            if down_to.is_some() || info.state() == PortState::DOWN {
                self.link_update = Some(LinkUpdate { port, down_to });
            }
        }
        self.device[port].info = info;

        let violations = [
            (Counter::MKeyViolations, new.mkey_violations()),
            (Counter::PKeyViolations, new.pkey_violations()),
            (Counter::QKeyViolations, new.qkey_violations()),
        ];
        for (counter, _) in violations.into_iter().filter(|&(_, value)| value == 0) {
            self.device.resets.reset(self.counters, port, View::Basic, counter);
        }
        Some(())
    }

    fn switch_info(&mut self) -> Result<SwitchInfo, Status> {
        let written = self.written::<SwitchInfo>();
        let info = &mut self.switch()?.info;
        if let Some(new) = written {
            require(new.linear_top().0 < info.linear_capacity(), Status::INVALID_VALUE)?;
            // The LID just below the multicast range says that the table is empty.
            let top = new.multicast_top();
            let is_multicast_top = (Lid::FIRST_MULTICAST.0 - 1..Lid::PERMISSIVE.0).contains(&top.0);
            require(top == Lid(0) || is_multicast_top, Status::INVALID_VALUE)?;
            *info = info
                .with_linear_top(new.linear_top())
                .with_multicast_top(top)
                .with_default_port(new.default_port())
                .with_default_multicast_primary_port(new.default_multicast_primary_port())
                .with_default_multicast_other_port(new.default_multicast_other_port())
                .with_life_time(new.life_time())
                .with_port_state_changed(info.port_state_changed() && !new.port_state_changed());
        }
        Ok(*info)
    }

    fn guids(&mut self) -> Result<GuidInfo, Status> {
        require(self.smp.modifier() == 0, Status::INVALID_VALUE)?;
        let (end_port, written) = (self.device.end_port(self.input), self.written());
        let stored = &mut self.device[end_port].guids;
        if let Some(new) = written {
            *stored = Some(Box::new(new));
        }
        let mut guids = stored.as_deref().copied().unwrap_or_default().entries();
        guids[0] = self.device[end_port].guid;
        Ok(guids.into_iter().collect())
    }

    fn pkeys(&mut self) -> Result<PKeyTable, Status> {
        let (port, block) = (self.table_port(self.smp.modifier() >> 16)?, self.smp.modifier() & 0xffff);
        require(block == 0, Status::INVALID_VALUE)?;
        if let Some(entries) = self.written().as_ref().map(PKeyTable::entries) {
            let used = entries.iter().rposition(|&key| key != PKey(0)).map_or(0, |last| last + 1);
            self.device[port].pkeys = Some(entries[..used].into());
        }
        Ok(self.device[port].pkeys().iter().copied().collect())
    }

    fn sl_to_vl(&mut self) -> Result<SlToVl, Status> {
        let output = self.table_port(self.smp.modifier() & 0xff)?;
        let input =
            if self.device.switch.is_some() { self.table_port(self.smp.modifier() >> 8)? } else { MANAGEMENT_PORT };
        let (input, written) = (usize::from(input.0), self.written());
        let tables = &mut self.device[output].sl_to_vl;
        if let Some(new) = written {
            tables.resize(tables.len().max(input + 1), SlToVl::default());
            tables[input] = new;
        }
        Ok(tables.get(input).copied().unwrap_or_default())
    }

    fn arbitration(&mut self) -> Result<VlArbitration, Status> {
        let port = self.table_port(self.smp.modifier() & 0xffff)?;
        // At first the lanes take equal turns at low priority.
        let (priority, weight) = match self.smp.modifier() >> 16 {
            1 => (0, 1),
            3 => (1, 0),
            _ => return Err(Status::INVALID_VALUE),
        };
        let written = self.written::<VlArbitration>();
        let stored = &mut self.device[port].arbitration[priority];
        if let Some(new) = written {
            *stored = Some(Box::new(new.entries().into_iter().take(ARBITRATION_ENTRIES.into()).collect()));
        }
        let initial = || (0..ARBITRATION_ENTRIES).map(|vl| VlWeight { vl: Vl(vl), weight }).collect();
        Ok(stored.as_deref().copied().unwrap_or_else(initial))
    }

    fn linear(&mut self) -> Result<LinearForwarding, Status> {
        let (block, written) = (self.smp.modifier() as usize, self.written());
        self.switch()?.linear_block(block, written).ok_or(Status::INVALID_VALUE)
    }

    fn multicast(&mut self) -> Result<MulticastForwarding, Status> {
        let (block, position) = (self.smp.modifier() as usize & 0x1ff, self.smp.modifier().to_be_bytes()[0] >> 4);
        let written = self.written();
        self.switch()?.multicast_block(block, position, written).ok_or(Status::INVALID_VALUE)
    }
}

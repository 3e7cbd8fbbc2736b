//! Traps: each is counted and repressed, and the port or switch that sent it is read again (14.4.8).

use log::Level;
use qibemu_mad::smp::{Notice, Smp, Trap};
use qibemu_mad::{Datagram, Status};

use super::state::Manager;
use crate::smp::SmpKind;

/// A guest chooses the numbers of its traps.
const MAX_KINDS_COUNTED: usize = 32;

impl Manager {
    pub(super) fn take_trap(&mut self, datagram: &Datagram) {
        let smp = Smp::from(datagram.mad);
        let notice: Notice = smp.attribute();
        // Without a repress the trap comes again, by when its sender may be known.
        let Some(at) = self.view.find_lid(datagram.slid) else { return };
        let (guid, mkey) = (self.view[at].guid, self.view[at].info.mkey());
        self.reply(datagram.reply(smp.response(Status::OK).with_mkey(mkey).into()));
        self.log(Level::Debug, notice.to_string());
        if !notice.generic() || !self.is_master() {
            return;
        }
        let counts = &mut self.history_mut(guid).traps;
        if counts.len() < MAX_KINDS_COUNTED || counts.contains_key(&notice.trap().0) {
            *counts.entry(notice.trap().0).or_default() += 1;
        }
        match notice.trap() {
            Trap::LINK_CHANGED if self.view.is_switch(at.node) => self.exchange.ask(at, SmpKind::SwitchInfo),
            Trap::LOCAL_CHANGE => {
                self.exchange.ask(at, SmpKind::Refresh);
                self.exchange.ask(at, SmpKind::Description);
            }
            _ => self.exchange.ask(at, SmpKind::Refresh),
        }
    }
}

//! Pauses a server, and saves or restores its state meanwhile.

use parking_lot::{RwLockReadGuard, RwLockWriteGuard};
use qibemu_chip::{Host, PortStatus};
use qibemu_control::{Refusal, saved};
use qibemu_trace::Event;

use super::batching::Batching;
use super::state::Runtime;

impl Runtime {
    /// `None` during a pause. Otherwise no pause begins until the guard is dropped. A thread may hold only one.
    #[inline]
    pub fn unless_paused(&self) -> Option<RwLockReadGuard<'_, bool>> {
        Some(self.is_paused.read()).filter(|is_paused| !**is_paused)
    }

    /// Waits for each turn of a task and each round that has begun.
    pub fn pause(&self) -> Result<(), Refusal> {
        // A cable's thread does not pause, and its far end would take silence for a broken link.
        self.system.check_can_save()?;
        let mut is_paused = self.is_paused.write();
        *is_paused = true;
        self.clock.stop_at(self.clock.now());
        for adapter in &self.system.network.adapters {
            // A doorbell that waited for the end of the round stays in its register, for the adapter's task.
            adapter.with_host(|bus| {
                bus.batching = Batching::default();
                bus.interrupts.set_paused(true);
            });
        }
        Ok(())
    }

    pub fn resume(&self) {
        let Ok(mut is_paused) = self.while_paused() else { return };
        *is_paused = false;
        self.clock.run();
        for adapter in &self.system.network.adapters {
            adapter.with_host(|bus| {
                // It may hold a time from before a restore.
                bus.batching = Batching::default();
                bus.lag = self.clock.lag();
                bus.interrupts.set_paused(false);
            });
        }
        self.timers.expire_all();
    }

    pub fn save(&self) -> Result<Vec<u8>, Refusal> {
        let _paused = self.while_paused()?;
        saved::save(&self.system, &self.player, self.clock.now())
    }

    /// Clients keep their DMA maps and eventfds.
    pub fn restore(&self, file: &[u8]) -> Result<(), Refusal> {
        let _paused = self.while_paused()?;
        self.clock.stop_at(saved::restore(&self.system, &self.player, file)?);
        for adapter in &self.system.network.adapters {
            // QEMU's own saved state lacks the interrupts that were on their way. They go out with `resume`.
            adapter.with_host(|bus| {
                bus.interrupts.reset();
                bus.lag = self.clock.lag();
            });
            adapter.replay_interrupts();
            // Otherwise a trace would show each link as it was before the restore.
            for &port in adapter.identity.board.ports() {
                let PortStatus { physical, state, rate, .. } = adapter.port_status(port);
                adapter.with_host(|bus| bus.report(&Event::Link { port, physical, state, rate }));
            }
        }
        Ok(())
    }

    /// The pause lasts at least until the guard is dropped.
    fn while_paused(&self) -> Result<RwLockWriteGuard<'_, bool>, Refusal> {
        Ok(Some(self.is_paused.write()).filter(|is_paused| **is_paused).ok_or("the server is not paused")?)
    }
}

//! What QEMU knows of an adapter and leaves out of a migration: configuration space and the MSI-X table.
//!
//! Both are read from a stopped guest's address space, and written to a new QEMU's as a driver would write them. QEMU
//! then maps the BAR, and sends the server its eventfds again.

use serde::{Deserialize, Serialize};

use super::qtest::Qtest;
use crate::error::Result;
use crate::qemu_args::root_port_slot;

/// Where q35's firmware maps configuration space.
const ECAM: u64 = 0xb000_0000;
/// In a root port's header.
const SECONDARY_BUS: u64 = 0x19;

const COMMAND: usize = 0x04;
const COMMAND_MEMORY: u8 = 1 << 1;
const COMMAND_BUS_MASTER: u8 = 1 << 2;
const CACHE_LINE_SIZE: usize = 0x0c;
const BAR0: usize = 0x10;
// The card has MSI-X here, and ends with the masks of AER.
const MSIX: usize = 0xb0;
const CONFIG_END: usize = 0x118;
const MSIX_ENABLE: u64 = 1 << 31;
const MSIX_ENTRY_BYTES: usize = 16;

#[derive(Serialize, Deserialize)]
pub(super) struct PciState {
    config: Vec<u8>,
    /// Empty while MSI-X is off. A driver fills it before it turns MSI-X on.
    msix_table: Vec<u8>,
}

impl PciState {
    /// Reads the state of the adapter with this number. Once it returns, the server has had all the guest's writes.
    pub fn read(qtest: &mut Qtest, number: usize) -> Result<Self> {
        let base = config_address(qtest, number)?;
        let config = qtest.read(base, CONFIG_END)?;
        let mut state = Self { config, msix_table: Vec::new() };
        if state.config[COMMAND] & COMMAND_MEMORY != 0 {
            // On any access to the BAR, QEMU lowers INTx. It would otherwise save the line as high with no device behind it.
            qtest.read(state.bar(), 8)?;
            if state.word(MSIX) & MSIX_ENABLE != 0 {
                let entries = usize::from(state.config[MSIX + 2]) + 1;
                state.msix_table = qtest.read(state.msix_table_address(), entries * MSIX_ENTRY_BYTES)?;
            }
        }
        Ok(state)
    }

    /// The BAR must be placed before it is decoded, and decoded before the table can be reached. MSI-X is enabled last.
    pub fn write(&self, qtest: &mut Qtest, number: usize) -> Result<()> {
        let base = config_address(qtest, number)?;
        for range in [CACHE_LINE_SIZE..MSIX, MSIX + 4..CONFIG_END, COMMAND..COMMAND + 2] {
            qtest.write(base + range.start as u64, &self.config[range])?;
        }
        if !self.msix_table.is_empty() {
            qtest.write(self.msix_table_address(), &self.msix_table)?;
        }
        qtest.write(base + MSIX as u64, &self.config[MSIX..][..4])
    }

    /// Whether a driver has taken the adapter.
    pub fn is_bus_master(&self) -> bool {
        self.config[COMMAND] & COMMAND_BUS_MASTER != 0
    }

    fn bar(&self) -> u64 {
        self.word(BAR0 + 4) << 32 | self.word(BAR0) & !0xf
    }

    fn msix_table_address(&self) -> u64 {
        self.bar().wrapping_add(self.word(MSIX + 4) & !0x7)
    }

    fn word(&self, offset: usize) -> u64 {
        u32::from_le_bytes(*self.config[offset..].first_chunk().expect("the offset is ours")).into()
    }
}

fn config_address(qtest: &mut Qtest, number: usize) -> Result<u64> {
    let root_port = ECAM | (root_port_slot(number) as u64) << 15;
    Ok(ECAM | u64::from(qtest.read(root_port + SECONDARY_BUS, 1)?[0]) << 20)
}

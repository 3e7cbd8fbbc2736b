//! Guest RAM and interrupts, with a record of all that the chip does to them.

use std::ops::Range;

use qibemu_chip::{DmaError, Fault, Host, Occasion, Vector};
use qibemu_trace::{DmaPurpose, Event};

use crate::driver::{RAM, RAM_SIZE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Read(u64, usize),
    Write(u64, usize),
    Msix(u8),
    Intx(bool),
}

/// An event about a packet or a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Sent,
    Received,
    Dropped,
    Dma(DmaPurpose, u64, usize),
}

pub struct FakeHost {
    memory: Vec<u8>,
    pub actions: Vec<Action>,
    pub reports: Vec<Report>,
    pub mistakes: Vec<String>,
    pub notices: Vec<String>,
    /// Faults to inject. Each is used once, on the first occasion that it fits.
    pub armed: Vec<Fault>,
}

impl Default for FakeHost {
    fn default() -> Self {
        Self {
            memory: vec![0; RAM_SIZE as usize],
            actions: vec![],
            reports: vec![],
            mistakes: vec![],
            notices: vec![],
            armed: vec![],
        }
    }
}

impl FakeHost {
    fn range(address: u64, length: usize) -> Result<Range<usize>, DmaError> {
        let start = address.checked_sub(RAM).filter(|start| start.saturating_add(length as u64) <= RAM_SIZE);
        start.map(|start| start as usize..start as usize + length).ok_or(DmaError)
    }

    pub fn bytes(&self, address: u64, length: usize) -> &[u8] {
        &self.memory[Self::range(address, length).unwrap()]
    }

    pub fn word(&self, address: u64) -> u64 {
        u64::from_le_bytes(self.bytes(address, 8).try_into().unwrap())
    }

    pub fn put(&mut self, address: u64, data: &[u8]) {
        self.memory[Self::range(address, data.len()).unwrap()].copy_from_slice(data);
    }

    /// The actions since the last call.
    pub fn take(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }
}

impl Host for FakeHost {
    fn dma_read(&mut self, address: u64, data: &mut [u8]) -> Result<(), DmaError> {
        self.actions.push(Action::Read(address, data.len()));
        data.copy_from_slice(&self.memory[Self::range(address, data.len())?]);
        Ok(())
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaError> {
        self.actions.push(Action::Write(address, data.len()));
        self.memory[Self::range(address, data.len())?].copy_from_slice(data);
        Ok(())
    }

    fn signal_msix(&mut self, vector: Vector) {
        self.actions.push(Action::Msix(vector.0));
    }

    fn set_intx(&mut self, asserted: bool) {
        self.actions.push(Action::Intx(asserted));
    }

    fn strike(&mut self, occasion: Occasion<'_>) -> Option<Fault> {
        self.armed.iter().position(|fault| fault.fits(occasion)).map(|position| self.armed.remove(position))
    }

    fn report(&mut self, event: &Event<'_>) {
        // Formatting every event tests that too.
        let text = event.to_string();
        match *event {
            Event::Sent { .. } => self.reports.push(Report::Sent),
            Event::Received { .. } => self.reports.push(Report::Received),
            Event::Dropped { .. } => self.reports.push(Report::Dropped),
            Event::Dma { purpose, address, length, .. } => self.reports.push(Report::Dma(purpose, address, length)),
            Event::Mistake(_) => self.mistakes.push(text),
            Event::NotModelled { .. } => self.notices.push(text),
            _ => {}
        }
    }
}

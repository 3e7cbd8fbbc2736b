//! Two chips, a switch and the built-in manager, in virtual time.

mod back_pressure;
mod flaps;
mod saved;
mod scenarios;
mod transfer;

use std::ops::Range;
use std::time::Duration;

use qibemu_chip::Traffic;
use qibemu_kit::driver::Driver;
use qibemu_kit::simulation::SimulatedBus;
use qibemu_regs::Port;

type Guest<'a> = Driver<SimulatedBus<'a>>;

const TX_FLOW_STALL_CNT: u64 = 0x1_2050;

const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Words that differ within a packet and between packets.
fn payload(number: u32) -> Vec<u8> {
    (0..64).flat_map(|index: u32| (number << 16 | index).to_le_bytes()).collect()
}

fn send(guest: &mut Guest, numbers: Range<u32>) {
    numbers.for_each(|number| guest.queue(&payload(number)));
    guest.ring_doorbell();
}

fn traffic(guest: &Guest) -> Traffic {
    guest.bus.adapter.port_status(Port::One).traffic
}

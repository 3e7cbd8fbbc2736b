//! The registers of a port's SerDes, behind the chip's internal AHB bus (`ahb_mod`).
//!
//! They shape analogue signals, so they only keep their values. The exception is each lane's calibration status.

use qibemu_regs::Port;
use qibemu_regs::layout::{AhbAccess, AhbTransaction};
use serde::{Deserialize, Serialize};
use serde_big_array::Array;

const CHANNELS: usize = 8;
const REGISTERS_PER_CHANNEL: usize = 64;
const LANES: [u8; 4] = [0, 1, 3, 4];
const CALIBRATION_STATUS: u8 = 25;
/// Calibration is done, and has not failed (`serdes_7322_init_new`).
const CALIBRATED: u16 = 0x0200;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Serdes(Box<[Array<u16, REGISTERS_PER_CHANNEL>; CHANNELS]>);

/// The port whose SerDes is selected. The other targets are the PCIe SerDes, which is not modelled.
pub(crate) fn selected_port(access: AhbAccess) -> Option<Port> {
    match (access.enabled(), access.target()) {
        (true, 2) => Some(Port::One),
        (true, 3) => Some(Port::Two),
        _ => None,
    }
}

/// Runs a transaction to its end at once, since drivers poll for `ahb_rdy` only a few times.
pub(crate) fn transact(serdes: Option<&mut Serdes>, mut transaction: AhbTransaction) -> AhbTransaction {
    transaction.set_ready(true);
    transaction.set_failed(serdes.is_none());
    let Some(Serdes(channels)) = serdes else { return transaction };

    let register = &mut channels[usize::from(transaction.channel())][usize::from(transaction.register())];
    if transaction.write() {
        let [low, high, ..] = transaction.data().to_le_bytes();
        *register = u16::from_le_bytes([low, high]);
    } else if transaction.register() == CALIBRATION_STATUS && LANES.contains(&transaction.channel()) {
        transaction.set_data(CALIBRATED.into());
    } else {
        transaction.set_data((*register).into());
    }
    transaction
}

impl Default for Serdes {
    fn default() -> Self {
        Self(Box::new([Array([0; REGISTERS_PER_CHANNEL]); CHANNELS]))
    }
}

//! The board around the chip, and the GPIO pins through which the chip reaches it.

mod eeprom;
mod i2c;
mod qsfp;

use qibemu_mad::Guid;
use qibemu_regs::layout::{ExtCtrl, ExtStatus, Features, Pins, Revision};
use qibemu_regs::{Port, Reg};
use serde::{Deserialize, Serialize};

use self::i2c::{Bus, Memory};
use self::qsfp::Module;
use crate::defect::Defect;
use crate::registers::RegisterFile;

/// The board ID with [`Defect::WrongStraps`].
const UNKNOWN_BOARD: u8 = 0x41;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString, Serialize, Deserialize)]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive, parse_err_ty = String, parse_err_fn = unknown_board)]
pub enum Board {
    /// One port.
    #[default]
    Qle7340,
    /// Two ports.
    Qle7342,
}

impl Board {
    pub fn ports(self) -> &'static [Port] {
        match self {
            Self::Qle7340 => &[Port::One],
            Self::Qle7342 => &Port::ALL,
        }
    }

    pub(crate) fn has(self, port: Port) -> bool {
        self.ports().contains(&port)
    }
}

fn unknown_board(name: &str) -> String {
    format!("{name:?} is not a board; the boards are qle7340 and qle7342")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub board: Board,
    /// The GUID of the node and of port 1. Port 2 has the next one.
    pub guid: Guid,
    pub defect: Option<Defect>,
}

/// The parts that are not in the chip, and so keep their state when it is reset.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Wiring {
    board: Board,
    defect: Option<Defect>,
    bus: Bus,
    eeprom: Memory,
    modules: Vec<Module>,
    /// The pins after `GPIOInvert`, for finding edges.
    sensed: u16,
}

impl Wiring {
    pub fn new(Identity { board, guid, defect }: Identity) -> Self {
        let modules = board.ports().iter().map(|&port| Module::new(guid, port)).collect();
        Self { board, defect, bus: Bus::default(), eeprom: eeprom::new(guid, defect), modules, sensed: 0 }
    }

    /// Sets the board's ID, features and pin levels in a register file that has just been reset.
    pub fn strap(&mut self, regs: &mut RegisterFile) {
        let mut revision = Revision(regs[Reg::Revision]);
        if self.board == Board::Qle7342 {
            revision.set_board(2);
            for features in [Reg::FeatureMask, Reg::ActiveFeatureMask] {
                regs[features] |= (Features::SDR_1 | Features::DDR_1 | Features::QDR_1).0;
            }
        }
        match self.defect {
            Some(Defect::WrongStraps) => revision.set_board(UNKNOWN_BOARD),
            Some(Defect::FailedMemoryTest) => regs[Reg::ExtStatus] &= !ExtStatus::MEMORY_TEST_DONE.0,
            _ => {}
        }
        regs[Reg::Revision] = revision.0;
        self.bus = Bus::default();
        self.update_pins(regs);
        regs[Reg::GpioStatus] = 0;
    }

    pub fn seat_module(&mut self, regs: &mut RegisterFile, port: Port, seated: bool) {
        if let Some(module) = self.modules.get_mut(port.index()) {
            module.seated = seated;
            self.update_pins(regs);
        }
    }

    /// Follows a write to `EXTCtrl` or `GPIOOut`.
    pub fn update_pins(&mut self, regs: &mut RegisterFile) {
        let control = ExtCtrl(regs[Reg::ExtCtrl]);
        let mut pins = Pins(regs[Reg::GpioOut] | u64::from(!control.driven()));
        if self.defect != Some(Defect::OpenPresencePin) {
            self.modules.iter().for_each(|module| module.pull_presence_pin(&mut pins));
        }
        pins.set_scl(pins.scl() && self.defect != Some(Defect::StuckI2cClock));

        self.eeprom.write_protected = pins.write_protect();
        let selected = self.modules.iter_mut().find(|module| module.is_selected(pins));
        let mut memories = [Some(&mut self.eeprom), selected.map(|module| &mut module.memory)];
        pins.set_sda(self.bus.drive(pins.scl(), pins.sda(), &mut memories));

        let [low, high, ..] = pins.0.to_le_bytes();
        let mut status = ExtStatus(regs[Reg::ExtStatus]);
        status.set_pins(u16::from_le_bytes([low, high]));
        regs[Reg::ExtStatus] = status.0;

        // Setting an invert bit makes an edge too. That is how Linux learns of a module that was in before it loaded.
        let sensed = status.pins() ^ control.inverted();
        regs[Reg::GpioStatus] |= u64::from(sensed & !std::mem::replace(&mut self.sensed, sensed));
    }
}

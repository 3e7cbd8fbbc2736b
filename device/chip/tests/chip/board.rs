//! The GPIO pins, and the EEPROM and cable modules on the I2C bus that two of them make.

use qibemu_chip::Injection;
use qibemu_kit::chip::*;

const EXT_STATUS: u64 = 0xc0;
const EXT_CTRL: u64 = 0xc8;
const GPIO_OUT: u64 = 0xe0;
const GPIO_MASK: u64 = 0xe8;
const GPIO_STATUS: u64 = 0xf0;
const GPIO_CLEAR: u64 = 0xf8;
const SCL: u64 = 0;
const SDA: u64 = 1;
const WRITE_ENABLE: u64 = 14;
const EEPROM: u8 = 0xa2;
const QSFP: u8 = 0xa0;

/// An I2C master that pulls a line low by enabling its output, as the driver does.
struct Master(Rig);

impl Master {
    fn line(&mut self, pin: u64, high: bool) {
        if high {
            self.0.clear(EXT_CTRL, 1 << (48 + pin))
        } else {
            self.0.set(EXT_CTRL, 1 << (48 + pin))
        }
        self.0.write(GPIO_OUT, 0);
    }

    fn lines(&mut self, steps: &[(u64, bool)]) {
        steps.iter().for_each(|&(pin, high)| self.line(pin, high));
    }

    fn clock(&mut self, bit: bool) -> bool {
        self.lines(&[(SDA, bit), (SCL, true)]);
        let level = self.0.read(EXT_STATUS) >> (48 + SDA) & 1 == 1;
        self.line(SCL, false);
        level
    }

    fn stop(&mut self) {
        self.lines(&[(SCL, false), (SDA, false), (SCL, true), (SDA, true)]);
    }

    /// Nine idle clocks, then an empty START and STOP.
    fn recover(&mut self) {
        self.line(SDA, true);
        (0..9).for_each(|_| self.lines(&[(SCL, false), (SCL, true)]));
        self.lines(&[(SDA, false), (SDA, true)]);
    }

    /// START, then bytes. Returns whether each was acknowledged.
    fn start(&mut self, bytes: &[u8]) -> bool {
        self.lines(&[(SDA, true), (SCL, true), (SDA, false), (SCL, false)]);
        bytes.iter().all(|byte| {
            (0..8).rev().for_each(|bit| _ = self.clock(byte >> bit & 1 == 1));
            !self.clock(true)
        })
    }

    fn read(&mut self, device: u8, offset: u8, length: usize) -> Option<Vec<u8>> {
        self.recover();
        let answered = self.start(&[device, offset]) && self.start(&[device + 1]);
        let byte = |index| {
            let byte = (0..8).fold(0, |byte, _| byte << 1 | u8::from(self.clock(true)));
            self.clock(index == length);
            byte
        };
        let bytes = answered.then(|| (1..=length).map(byte).collect());
        self.stop();
        bytes
    }

    fn write_eeprom(&mut self) {
        assert!(self.start(&[EEPROM, 100, 1, 2, 3, 4]));
        self.stop();
    }
}

fn sum(bytes: &[u8]) -> u8 {
    bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>() as u8
}

#[test]
fn the_eeprom_holds_what_the_driver_checks() {
    let flash = Master(Rig::powered(Board::Qle7340)).read(EEPROM, 0, 128).unwrap();
    assert_eq!((flash[0], flash[2], flash[11]), (2, 128, 1));
    assert_eq!(flash[1], !sum(&[&flash[..1], &flash[2..]].concat()));
    assert_eq!(flash[3..11], [0x00, 0x11, 0x75, 0x00, 0x00, 0xab, 0xcd, 0xef]);
    assert!(flash[12..24].iter().all(u8::is_ascii_alphanumeric));
    assert!(flash[46..78].starts_with(b"Tested successfully\0"));
}

#[test]
fn the_eeprom_takes_writes_only_while_enabled_and_keeps_them_over_a_reset() {
    let mut bus = Master(Rig::powered(Board::Qle7340));
    bus.write_eeprom();
    assert_eq!(bus.read(EEPROM, 100, 4).unwrap(), [0; 4]);
    bus.line(WRITE_ENABLE, false);
    bus.write_eeprom();
    bus.0.write(CONTROL, 1);
    assert_eq!(bus.read(EEPROM, 99, 6).unwrap(), [0, 1, 2, 3, 4, 0]);
}

#[test]
fn a_transfer_that_was_cut_off_does_not_block_the_bus() {
    let mut bus = Master(Rig::powered(Board::Qle7340));
    assert!(bus.start(&[EEPROM, 3]) && bus.start(&[EEPROM + 1]));
    assert_eq!(bus.read(EEPROM, 4, 2).unwrap(), [0x11, 0x75]);
    assert_eq!(bus.read(0x98, 0, 1), None);
}

#[test]
fn each_module_answers_only_while_selected() {
    let mut bus = Master(Rig::powered(Board::Qle7342));
    let serials = [2, 7].map(|select| {
        assert_eq!(bus.read(QSFP, 0, 1), None);
        bus.line(select, false);
        let page = bus.read(QSFP, 0, 256).unwrap();
        bus.line(select, true);
        assert_eq!([page[0], page[128], page[2] & 4, page[147], page[164]], [0x0c, 0x0c, 4, 0xa0, 7]);
        assert_eq!((page[191], page[223]), (sum(&page[128..191]), sum(&page[192..223])));
        page[196..212].to_vec()
    });
    assert_ne!(serials[0], serials[1]);
}

#[test]
fn inverting_the_presence_pin_makes_one_edge() {
    const PRESENT: u64 = 1 << 3;
    let mut rig = Rig::enabled(Board::Qle7340);
    assert_eq!(rig.read(GPIO_STATUS), 0);
    rig.write(EXT_CTRL, PRESENT << 32);
    assert_eq!(rig.read(EXT_STATUS) >> 48, 0xfff7, "raw pins, with only port 1's module in");
    assert_eq!((rig.read(GPIO_STATUS), rig.read(INT_STATUS)), (PRESENT, 0));
    rig.write(GPIO_MASK, PRESENT);
    assert_eq!(rig.read(INT_STATUS), 1 << 28);
    rig.write(GPIO_CLEAR, PRESENT);
    rig.write(EXT_CTRL, PRESENT << 32);
    assert_eq!((rig.read(GPIO_STATUS), rig.read(INT_STATUS)), (0, 0));
}

#[test]
fn a_pulled_module_is_absent_and_silent_and_interrupts_only_on_its_return() {
    const PRESENT: u64 = 1 << 8;
    let mut bus = Master(Rig::enabled(Board::Qle7342));
    bus.0.write(EXT_CTRL, PRESENT << 32);
    bus.0.write(GPIO_CLEAR, !0);
    bus.line(7, false);
    bus.0.inject(Injection::PullModule(Port::Two));
    assert_eq!((bus.0.read(EXT_STATUS) >> 48 & 0x108, bus.0.read(GPIO_STATUS) & PRESENT), (PRESENT, 0));
    assert_eq!(bus.read(QSFP, 0, 1), None);
    bus.0.inject(Injection::InsertModule(Port::Two));
    assert_eq!((bus.0.read(EXT_STATUS) >> 48 & 0x108, bus.0.read(GPIO_STATUS) & PRESENT), (0, PRESENT));
    assert_eq!(bus.read(QSFP, 0, 1), Some(vec![0x0c]));
}

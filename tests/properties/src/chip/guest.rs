//! What the guest and the cable do. Most of it is what a driver would, so that the odd accesses find a busy chip.

use std::sync::LazyLock;
use std::time::Duration;

use qibemu_chip::{Cause, Fault, Injection, Lanes, Queue, SdmaError, SendError, Unit, Vector, WhenFull};
use qibemu_kit::chip::*;
use qibemu_mad::Packet;
use qibemu_mad::link::{Change, End, Rate, Speeds, Widths};
use qibemu_regs::{Access, BAR0_SIZE, Fidelity, Reg};
use strum::VariantArray;

use super::watch::Watch;
use crate::input::Input;

const KDETH_QP: u64 = 0x40;
const EXT_CTRL: u64 = 0xc8;

/// The registers whose value changes what the chip does.
static LIVE: LazyLock<Vec<Reg>> = LazyLock::new(|| {
    let is_writable = |reg: &Reg| !matches!(reg.info().access, Access::ReadOnly | Access::Counter);
    Reg::ALL.iter().copied().filter(|reg| reg.info().fidelity == Fidelity::Modelled && is_writable(reg)).collect()
});

pub struct Guest {
    pub watch: Watch,
    /// By port: the descriptors since its ring was loaded.
    posted: [u64; 2],
}

impl Guest {
    pub fn bring_up(board: Board, mut rig: Rig) -> Self {
        rig.bring_up(board);
        rig.host.reports.clear();
        Self { watch: Watch { history: rig.host.take(), rig, board, has_arbitrated: [false; 2] }, posted: [0; 2] }
    }

    pub fn act(&mut self, input: &mut Input) {
        let port = input.pick(self.watch.board.ports());
        match input.below(40) {
            0..6 => self.arrive(input, port),
            6..10 => self.pull(input, port),
            10..13 => self.launch(input, port),
            13..17 => self.post(input, port),
            17..21 => {
                let (offset, value) = (offset(input), value(input).to_le_bytes());
                self.store(offset, &[value; 2].as_flattened()[..size(input)]);
            }
            21..26 => self.change_field(input),
            26 => {
                let (offset, size) = (offset(input), size(input));
                self.call(|rig| rig.chip.read_bar(rig.now, &mut rig.host, offset, &mut [0; 16][..size]));
            }
            27 => {
                let offset = if input.any() { input.pick(&[0x04, 0xb2]) } else { input.within(0..0x1010) };
                let (size, value) = (input.pick(&[1, 2, 4]), input.number());
                self.call(|rig| rig.write_config(offset, size, value));
            }
            28 | 29 => self.handle_interrupt(),
            30 => self.restart_sdma(port),
            31 => self.open_context(input, port),
            32 | 33 => self.cable(input, port),
            34 | 35 => {
                let span = Duration::from_nanos(1 << input.below(36));
                self.call(|rig| rig.wait(span));
            }
            36 => self.watch.rig.host.armed.push(fault(input)),
            37 => {
                let injection = injection(input, port);
                self.call(|rig| rig.inject(injection));
            }
            38 => self.talk_on_i2c(input),
            _ => self.act_rarely(input, port),
        }
    }

    fn act_rarely(&mut self, input: &mut Input, port: Port) {
        let page = port.index() as u64 * PORT_2;
        match input.below(7) {
            0 => {
                let rings = self.watch.rig.chip.rings();
                assert!(rings.iter().all(|ring| ring.used() < ring.size), "{rings:?}");
            }
            1 => {
                let wait = Duration::from_nanos(input.number());
                self.call(|rig| rig.chip.waited_for_credit(rig.now, &mut rig.host, port, wait));
            }
            2 => self.write(SEND_CTRL, self.watch.peek(SEND_CTRL) & 0xffff | 1 << 31 | buffer(input) << 16),
            3 => self.watch.rig.host.put(RING + input.within(0..0x1080), input.bytes(16)),
            // The arbiter, with an entry in each table and some buffers to fetch ahead into.
            4 => {
                for (register, values) in [(0x1c00, 0..3), (0x1e00, 0..3), (0x1230, 0..16)] {
                    self.write(register + page, input.within(values));
                }
                self.write(PORT_SEND_CTRL + page, self.watch.peek(PORT_SEND_CTRL + page) | 1 << 15);
            }
            // Loopback.
            5 => self.write(IBC_CTRL_A + page, self.watch.peek(IBC_CTRL_A + page) ^ 1 << 63),
            _ => {
                self.call(|rig| rig.chip.reset(rig.now, &mut rig.host));
                if input.any() {
                    let Watch { rig, board, .. } = &mut self.watch;
                    rig.bring_up(*board);
                    rig.host.take();
                    rig.host.reports.clear();
                    self.posted = [0; 2];
                }
            }
        }
    }

    fn arrive(&mut self, input: &mut Input, port: Port) {
        let mut packet = Packet::new(packet_bytes(input));
        if input.one_in(16) {
            let mut wire = packet.to_wire();
            input.damage(&mut wire, 2);
            packet = Packet::from_wire(&wire).expect("it has its CRCs");
        }
        let when_full = input.pick(&[WhenFull::Wait, WhenFull::Overflow]);
        (0..input.pick(&[1, 1, 1, 1, 1, 2, 5, 33])).for_each(|_| self.watch.offer(port, &packet, when_full));
    }

    /// What leaves may come straight back.
    fn pull(&mut self, input: &mut Input, port: Port) {
        let (lanes, loops_back) = (input.pick(&[Lanes::All, Lanes::All, Lanes::Management]), input.any());
        for _ in 0..input.pick(&[1, 4]) {
            if let Some(packet) = self.watch.pull(port, lanes).filter(|_| loops_back) {
                self.watch.offer(port, &packet, WhenFull::Overflow);
            }
        }
    }

    /// Fills a send buffer. Of a long packet only the ends are stored, which is all that the chip looks at.
    fn launch(&mut self, input: &mut Input, port: Port) {
        let (buffer, image) = (buffer(input), send_image(input, port));
        let pieces = image.len().div_ceil(8);
        let stored = if input.one_in(8) { input.below(pieces) } else { pieces };
        for (index, piece) in image.chunks(8).enumerate().take(stored).filter(|(it, _)| *it < 12 || it + 2 > pieces) {
            self.store(buffer_offset(buffer) + index as u64 * 8, piece);
        }
        if input.one_in(4) {
            let trigger = buffer_offset(buffer) + if buffer < 128 { 0xffc } else { 0x1ffc };
            self.store(trigger, &0xaebe_cede_u32.to_le_bytes());
        }
    }

    /// Posts a packet in pieces, and rings the doorbell.
    fn post(&mut self, input: &mut Input, port: Port) {
        let (page, image) = (port.index() as u64 * PORT_2, send_image(input, port));
        let data = SEND_DATA + self.posted[port.index()] % RING_SIZE * 0x2000;
        self.watch.rig.host.put(data, &image);
        let (words, pieces, mut done) = (image.len() as u64 / 4, input.within(1..4), 0);
        for piece in 1..=pieces {
            let count = &mut self.posted[port.index()];
            let (address, length) = (data + done * 4, if piece == pieces { words - done } else { (words - done) / 3 });
            let flags = u64::from(piece == 1) << 12 | u64::from(piece == pieces) << 11 | input.within(0..8) << 13;
            let first = address << 32 | (*count / RING_SIZE % 4) << 30 | length << 16 | flags | done;
            let flip = if input.one_in(12) { 1 << input.below(80) } else { 0 };
            let descriptor = (u128::from(address >> 32) << 64 | u128::from(first)) ^ flip;
            self.watch.rig.host.put(RING + page + *count % RING_SIZE * 16, &descriptor.to_le_bytes());
            (*count, done) = (*count + 1, done + length);
        }
        self.write(SDMA_TAIL + page, self.posted[port.index()] % RING_SIZE);
    }

    fn restart_sdma(&mut self, port: Port) {
        let (page, running) = (port.index() as u64 * PORT_2, SEND_ENABLE | SDMA_INT_ENABLE | SDMA_ENABLE);
        self.write(PORT_SEND_CTRL + page, SEND_ENABLE | SDMA_HALT);
        self.call(|rig| rig.load_ring(page));
        self.write(PORT_SEND_CTRL + page, SEND_ENABLE | SDMA_HALT | SDMA_CLEANUP);
        self.write(PORT_SEND_CTRL + page, running);
        self.posted[port.index()] = 0;
    }

    /// Unmasks and clears every cause, and empties the kernel's contexts.
    fn handle_interrupt(&mut self) {
        for register in [INT_MASK, ERR_MASK, PORT_ERR_MASK, HW_ERR_CLEAR, ERR_CLEAR, PORT_ERR_CLEAR, INT_CLEAR] {
            self.write(register, !0);
        }
        self.write(CONTROL, 0);
        for page in [0, 0x1_0000] {
            self.write(RCV_EGR_HEAD + page, self.watch.peek(RCV_HDR_TAIL + 0x10 + page));
            self.write(RCV_HDR_HEAD + page, 4 << 32 | self.watch.peek(RCV_HDR_TAIL + page));
        }
    }

    /// A user context, for KDETH packets.
    fn open_context(&mut self, input: &mut Input, port: Port) {
        let context = input.pick(&[2, 2, 3, 5, 6, 17]);
        self.write(RCV_HDR_SIZE, 2);
        self.write(0x1108 + port.index() as u64 * PORT_2, KDETH_QP);
        self.write(RCV_HDR_TAIL_ADDR + context * 8, SDMA_HEADS + 0x40 + context * 4);
        let first = 2048 + (context - 2) * self.watch.peek(Reg::RcvEgrCnt.info().offset);
        self.call(|rig| rig.open_context(port.index() as u64, context, first.min(18_400)));
        self.write(RCV_CTRL, self.watch.peek(RCV_CTRL) | 1 << 43);
        self.write(TID_ARRAY + context * 0x1000 + input.within(0..2) * 8, 2 << 37 | EAGER >> 11);
        self.write(TID_FLOWS + context * 0x1_0000, 3 << 27 | input.within(0..16) << 19);
    }

    fn cable(&mut self, input: &mut Input, port: Port) {
        let is_up = self.watch.rig.chip.link_end(port) == End::Up;
        if is_up && input.one_in(3) {
            return self.call(|rig| rig.tell_link(port, Change::Lost));
        }
        let width = input.pick(&[Widths::X4, Widths::X4, Widths::X1]);
        let speed = input.pick(&[Speeds::QDR, Speeds::DDR, Speeds::SDR]);
        self.call(|rig| rig.wait(input.pick(&[10 * SECOND, Duration::ZERO])));
        self.call(|rig| rig.tell_link(port, Change::Trained(Rate { width, speed })));
        let control = IBC_CTRL_A + port.index() as u64 * PORT_2;
        [ARM, ACTIVATE].into_iter().for_each(|command| self.write(control, self.watch.peek(control) | command));
    }

    /// A START, a device's address, and bytes to or from it. A line falls when its output is enabled.
    fn talk_on_i2c(&mut self, input: &mut Input) {
        let others = input.within(0..0x4000) << 50;
        let mut lines =
            |scl: bool, sda: bool| self.write(EXT_CTRL, others | u64::from(!sda) << 49 | u64::from(!scl) << 48);
        [(true, true), (true, false), (false, false)].into_iter().for_each(|(scl, sda)| lines(scl, sda));
        let (device, acknowledges) = (input.pick(&[0xa0, 0xa1, 0xa2, 0xa3, 0x98]), input.any::<bool>());
        for &byte in [device].iter().chain(input.bytes(3)) {
            for sda in (0..8).rev().map(|bit| byte >> bit & 1 == 1).chain([!acknowledges]) {
                [false, true, false].into_iter().for_each(|scl| lines(scl, sda));
            }
        }
        if input.any() {
            [(false, false), (true, false), (true, true)].into_iter().for_each(|(scl, sda)| lines(scl, sda));
        }
    }

    /// Changes one field of a register, and keeps the rest.
    fn change_field(&mut self, input: &mut Input) {
        let reg = input.pick(&LIVE);
        let (offset, fields) = (offset_of(input, reg), reg.info().fields);
        let (mask, shift) = match fields.get(input.below(fields.len() + 1)) {
            Some(field) => (field.mask(), field.lsb),
            None => (!0, 0),
        };
        self.write(offset, self.watch.peek(offset) & !mask | value(input) << shift & mask);
    }

    fn write(&mut self, offset: u64, value: u64) {
        self.store(offset, &value.to_le_bytes());
    }

    fn store(&mut self, offset: u64, data: &[u8]) {
        self.call(|rig| rig.store(offset, data));
    }

    fn call(&mut self, call: impl FnOnce(&mut Rig)) {
        self.watch.call(call);
    }
}

fn offset_of(input: &mut Input, reg: Reg) -> u64 {
    let (info, mut index) = (reg.info(), |count: u64| if input.one_in(4) { input.within(0..count) } else { 0 });
    info.offset + index(info.scope.copies().into()) * info.scope.stride() + index(info.words.into()) * 8
}

fn offset(input: &mut Input) -> u64 {
    let reg = match input.below(12) {
        0..7 => input.pick(&LIVE),
        7 | 8 => input.pick(Reg::ALL),
        9 => return buffer_offset(buffer(input)) + input.pick(&[0, 0x870, 0xff0, 0x1ff0]) + input.within(0..32),
        10 => return input.within(0..BAR0_SIZE + 16),
        _ => return input.number(),
    };
    offset_of(input, reg) + input.pick(&[0, 0, 0, 0, 0, 0, 4, 1])
}

fn size(input: &mut Input) -> usize {
    input.pick(&[8, 8, 8, 8, 4, 4, 2, 1, 0, 16])
}

/// Some are addresses near what the driver keeps in RAM, or near its end.
fn value(input: &mut Input) -> u64 {
    let areas = [RAM, QUEUES, SEND_DATA, EAGER, RAM + RAM_SIZE - 0x2_0000];
    if input.one_in(6) { input.pick(&areas) + input.within(0..0x2_0000) } else { input.number() }
}

fn buffer(input: &mut Input) -> u64 {
    if input.one_in(8) { input.within(0..162) } else { input.pick(&[0, 1, 128, 129, 160, 161]) }
}

fn packet_bytes(input: &mut Input) -> Vec<u8> {
    let words = if input.one_in(4) { input.below(2100) } else { input.below(80) };
    let mut bytes = match input.below(8) {
        0..3 => send(words * 4),
        3 => smp(),
        4 => with_grh(&packet(input.any(), words * 4)),
        5 => {
            let target = input.pick(&[0x7ff << 13, 0, 1 << 13 | 1000]);
            let route = (2 << 28 | input.pick(&[2, 2, 3, 1, 15]) << 24 | target) ^ input.mostly(0);
            let bytes = patched(send(8 + words * 4), 15, &[KDETH_QP as u8 | u8::from(input.one_in(4))]);
            // The first generation or the second, and one of the first packets.
            let bytes = patched(bytes, 18, &[input.pick(&[0, 0, 8]), input.pick(&[0, 0, 1, 2])]);
            with_kdeth(bytes, route as u32, input.pick(&[0, 1, 2]))
        }
        6 => patched(packet(0x64, 8 + words * 4), 13, &[0xff; 3]),
        _ => packet(input.any(), words * 4),
    };
    if input.one_in(4) {
        input.damage(&mut bytes[..20], 2);
    }
    if input.one_in(16) {
        bytes.truncate(input.below(64));
    }
    bytes
}

fn send_image(input: &mut Input, port: Port) -> Vec<u8> {
    let mut bytes = packet_bytes(input);
    bytes.truncate(0x1ff0);
    let lane = if bytes.first().is_some_and(|first| first >> 4 == 15) { PBC_VL15 } else { 0 };
    image((lane | if port == Port::Two { PBC_PORT_2 } else { 0 }) ^ input.mostly(0), &bytes)
}

fn fault(input: &mut Input) -> Fault {
    match input.below(7) {
        0 => Fault::SdmaHalt(SdmaError::ReplyTag),
        1 => Fault::SdmaStall,
        2 => Fault::SendError(input.pick(SendError::VARIANTS)),
        3 => Fault::ReceiveOverflow(Queue::Header),
        4 => Fault::ReceiveOverflow(Queue::Eager),
        5 => Fault::LostInterrupt(input.one_in(2).then(|| input.pick(Cause::VARIANTS))),
        _ => Fault::FailedDma(None),
    }
}

fn injection(input: &mut Input, port: Port) -> Injection {
    match input.below(9) {
        0 => Injection::ParityError(input.pick(Unit::VARIANTS), port),
        1 => Injection::SpuriousInterrupt(Vector(input.any())),
        2 => Injection::RepeatInterrupts,
        3 => Injection::ResumeSdma(port),
        4 => Injection::ErrorRecovery(port),
        5 => Injection::SymbolErrors(port, input.any()),
        6 => Injection::SetCounter(input.pick(&[Reg::TxDwordCnt, Reg::RxDataPktCnt]).of(port), input.number()),
        7 => Injection::PullModule(port),
        _ => Injection::InsertModule(port),
    }
}

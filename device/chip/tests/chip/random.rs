//! A guest that does anything at all to a working chip.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use qibemu_chip::{Fault, Injection, Lanes, SendError, Vector, WhenFull};
use qibemu_mad::Packet;
use qibemu_mad::link::Change;
use qibemu_regs::layout::{HardwareErrors, Interrupts, PortErrors};
use qibemu_regs::{Access, Fidelity, Reg};

use crate::rig::*;

#[derive(Clone, Debug)]
enum Act {
    Store(u64, u64, usize),
    Toggle(u64, u32),
    Load(u64, usize),
    Configure(u64, u64),
    Pio(u64, Vec<u8>),
    Post(Vec<u8>, u64),
    Arrive(Port, Vec<u8>, WhenFull),
    Pull(Port, Lanes),
    Cable(Port, Change),
    Wait(u64),
    Arm(Fault),
    Inject(Injection),
}

const FAULTS: [Fault; 7] = [
    Fault::SdmaHalt(PortErrors::SDMA_REPLY_TAG),
    Fault::SdmaStall,
    Fault::SendError(SendError::Length),
    Fault::HeaderQueueOverflow,
    Fault::EagerOverflow,
    Fault::LostInterrupt(Interrupts(!0)),
    Fault::FailedDma(None),
];
const INJECTIONS: [Injection; 6] = [
    Injection::HardwareError(HardwareErrors::MEMORY),
    Injection::SpuriousInterrupt(Vector(200)),
    Injection::RepeatInterrupts,
    Injection::ResumeSdma(Port::One),
    Injection::ErrorRecovery(Port::One),
    Injection::ErrorRecovery(Port::Two),
];

fn act() -> impl Strategy<Value = Act> {
    let acts = |reg: &&Reg| {
        reg.info().fidelity == Fidelity::Modelled && !matches!(reg.info().access, Access::ReadOnly | Access::Counter)
    };
    let live = Reg::ALL.iter().filter(acts).flat_map(|reg| reg.locations().take(2)).map(|at| at.offset());
    let rings = vec![RCV_HDR_CNT, RCV_HDR_ENT_SIZE, RCV_HDR_HEAD, RCV_EGR_HEAD, SDMA_LEN_GEN, SDMA_TAIL, SEND_CTRL];
    let register = prop_oneof![3 => select(live.collect::<Vec<_>>()), 1 => select(rings)];
    let buffer = select(vec![0, 1, 128, 160, 161]);
    let in_buffer = (buffer.clone(), prop_oneof![0..64_u64, 0x870..0x890_u64, 0xff0..0x1000_u64]);
    let offset = prop_oneof![
        8 => register.clone(),
        2 => in_buffer.prop_map(|(buffer, at)| buffer_offset(buffer) + at),
        1 => 0..0x40_0010_u64,
        1 => u64::MAX - 16..,
    ];
    let value = prop_oneof![any::<u64>(), 0..70_u64, RAM..RAM + RAM_SIZE, (0..64_u32).prop_map(|bits| !0 >> bits)];
    let size = select(vec![0, 1, 2, 4, 8, 8, 8, 8, 16]);
    let lengths = prop_oneof![0..80_usize, 0..1100_usize];
    let bytes =
        (any::<u8>(), lengths, vec(any::<(u8, u8)>(), 0..2), 0..40_usize).prop_map(|(op, words, flips, cut)| {
            let mut bytes = packet(op, words * 4);
            flips.into_iter().for_each(|(at, flip)| bytes[usize::from(at % 20)] ^= flip);
            bytes.truncate(if cut < 4 { cut * 7 } else { usize::MAX });
            bytes
        });
    let control = select(vec![0, 0, 0, PBC_PORT_2, PBC_VL15, 7 << 59]);
    let image = (control, bytes.clone()).prop_map(|(control, bytes)| image(control, &bytes));
    let port = select(Port::ALL.to_vec());
    let when_full = select(vec![WhenFull::Wait, WhenFull::Overflow]);
    prop_oneof![
        8 => (offset.clone(), value.clone(), size.clone()).prop_map(|(at, value, size)| Act::Store(at, value, size)),
        4 => (register, 0..64_u32).prop_map(|(at, bit)| Act::Toggle(at, bit)),
        1 => (offset, size).prop_map(|(at, size)| Act::Load(at, size)),
        1 => (0..0x1010_u64, value).prop_map(|(at, value)| Act::Configure(at, value)),
        2 => (buffer, image.clone()).prop_map(|(buffer, image)| Act::Pio(buffer, image)),
        2 => (image, prop_oneof![3 => Just(1 << 14), 1 => 0..1_u64 << 32]).prop_map(|(a, b)| Act::Post(a, b)),
        6 => (port.clone(), bytes, when_full).prop_map(|(port, bytes, full)| Act::Arrive(port, bytes, full)),
        4 => (port.clone(), select(vec![Lanes::All, Lanes::Management])).prop_map(|(a, b)| Act::Pull(a, b)),
        1 => (port, select(vec![QDR_4X, QDR_4X, QDR_4X, Change::Lost])).prop_map(|(a, b)| Act::Cable(a, b)),
        1 => (0..36_u64).prop_map(Act::Wait),
        1 => select(&FAULTS[..]).prop_map(Act::Arm),
        1 => select(&INJECTIONS[..]).prop_map(Act::Inject),
    ]
}

fn run(rig: &mut Rig, act: Act) {
    match act {
        Act::Store(at, value, size) => rig.store(at, &[value.to_le_bytes(); 2].as_flattened()[..size]),
        Act::Toggle(at, bit) => rig.write(at, rig.chip.peek(at) ^ 1 << bit),
        Act::Load(at, size) => rig.chip.read_bar(rig.now, &mut rig.host, at, &mut [0; 16][..size]),
        Act::Configure(at, value) => rig.write_config(at, 4, value),
        Act::Pio(buffer, image) => rig.fill(buffer, &image),
        Act::Post(image, flags) => crate::sdma::post(rig, 0, rig.chip.peek(SDMA_TAIL) & 0xffff, &image, flags),
        Act::Arrive(port, bytes, when_full) => _ = rig.offer(port, &Packet::new(bytes), when_full),
        Act::Pull(port, lanes) => _ = rig.chip.transmit(rig.now, &mut rig.host, port, lanes),
        Act::Cable(port, change) => rig.tell_link(port, change),
        Act::Wait(power) => rig.wait(Duration::from_nanos(1 << power)),
        Act::Arm(fault) => rig.host.armed.push(fault),
        Act::Inject(injection) => rig.inject(injection),
    }
}

proptest! {
    #![proptest_config(Config { cases: 96, rng_seed: RngSeed::Fixed(7322), failure_persistence: None, ..Config::default() })]

    #[test]
    fn nothing_panics_work_is_bounded_and_a_reset_undoes_it_all(
        board in select(vec![Board::Qle7340, Board::Qle7342]),
        acts in vec(act(), 0..300),
    ) {
        let mut rig = Rig::active_on(board);
        for act in acts {
            run(&mut rig, act);
            let actions = rig.host.take();
            prop_assert!(actions.len() < 256);
            for action in actions {
                prop_assert!(!matches!(action, Action::Read(_, 0x1081..) | Action::Write(_, 0x2001..) | Action::Msix(32..)));
            }
        }
        rig.chip.reset(rig.now, &mut rig.host);
        let new = Rig::powered(board);
        prop_assert!(rig.registers() == new.registers());
        prop_assert!((0..4096).all(|at| rig.config(at, 1) == new.config(at, 1)));
        prop_assert_eq!(rig.chip.deadline(), None);
    }
}

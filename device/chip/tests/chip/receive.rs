//! Header queues, eager buffers, steering, checks and the receive interrupt.

use std::time::Duration;

use qibemu_chip::{NoRoom, WhenFull};
use qibemu_kit::chip::Action::{Msix, Write};
use qibemu_kit::chip::*;
use qibemu_mad::Packet;
use qibemu_mad::link::Change;

pub const USES_EAGER: u64 = 1 << 31;
pub const RHF_TID_ERROR: u64 = 1 << 57;
const FLAGS: u64 = 0x7ff << 53;
pub const CONTEXT_0_OVERFLOWS: u64 = 0x1_10e8;

fn entries(rig: &mut Rig, context: u64) -> u64 {
    rig.read(RCV_HDR_TAIL + context * 0x1_0000) / 32
}

/// The RHF of a plain InfiniBand packet, without an eager buffer.
fn rhf(packet: &[u8], header_bytes: usize, sequence: u64) -> u64 {
    (30 - header_bytes as u64 / 4) << 36 | sequence << 32 | 2 << 11 | (packet.len() as u64 / 4 + 1)
}

#[test]
fn each_opcodes_headers_end_at_the_rhf_and_its_payload_starts_a_buffer() {
    let extended: [(usize, &[u8]); 7] = [
        (0, &[0x00, 0x01, 0x02, 0x04, 0x07, 0x08, 0x0e, 0x20, 0x21, 0x22, 0x24, 0x27, 0x28]),
        (4, &[0x03, 0x05, 0x09, 0x0d, 0x0f, 0x10, 0x11, 0x23, 0x25, 0x29]),
        (8, &[0x64]),
        (12, &[0x12, 0x65]),
        (16, &[0x06, 0x0a, 0x0c, 0x26, 0x2a]),
        (20, &[0x0b, 0x2b]),
        (28, &[0x13, 0x14]),
    ];
    for (bytes, opcodes) in extended {
        for &opcode in opcodes {
            let mut rig = Rig::active();
            let local = packet(opcode, bytes + 4096);
            for (entry, packet, headers) in [(0, with_grh(&local), 60 + bytes), (1, local, 20 + bytes)] {
                rig.arrive(&packet);
                assert_eq!(rig.rhf(0, entry), rhf(&packet, headers, entry + 1) | USES_EAGER | entry << 16, "{opcode}");
                assert_eq!(rig.host.bytes(QUEUES + entry * 128 + 120 - headers as u64, headers), &packet[..headers]);
                assert_eq!(rig.host.bytes(EAGER + entry * 4096, 4096), &packet[headers..]);
            }
        }
    }
}

#[test]
fn an_empty_payload_takes_no_buffer_except_for_a_datagram_with_immediate_data() {
    let mut rig = Rig::active();
    let (ack, datagram) = (packet(0x11, 4), packet(0x65, 12));
    rig.arrive(&ack);
    rig.arrive(&datagram);
    assert_eq!((rig.rhf(0, 0), rig.rhf(0, 1)), (rhf(&ack, 24, 1), rhf(&datagram, 32, 2) | USES_EAGER));
}

fn interrupting(packets: u64, timeout: u64) -> Rig {
    let mut rig = Rig::active();
    rig.write(INT_MASK, 1);
    rig.write(0xc00, timeout);
    rig.write(RCV_CTRL, 1 << 20);
    rig.write(RCV_HDR_HEAD, packets << 32);
    rig
}

#[test]
fn payload_headers_rhf_tail_and_interrupt_come_in_that_order() {
    let mut rig = interrupting(1, 375);
    rig.write(0x340, RAM + 0x204);
    rig.set(RCV_CTRL, 1 << 47);
    rig.arrive(&send(8));
    let order = [Write(EAGER, 8), Write(QUEUES + 100, 20), Write(QUEUES + 120, 8), Write(RAM + 0x204, 4), Msix(0)];
    assert_eq!((rig.host.take(), rig.host.word(RAM + 0x200)), (order.to_vec(), 32 << 32));
}

#[test]
fn a_ring_of_eight_short_entries_wraps_while_the_sequence_counts_to_13() {
    let mut rig = Rig::active();
    rig.write(RCV_HDR_CNT, 8);
    rig.write(RCV_HDR_ENT_SIZE, 16);
    for count in 0..30 {
        rig.offer(Port::One, &Packet::new(send(0)), WhenFull::Wait).unwrap();
        assert_eq!(rig.host.word(QUEUES + count % 8 * 64 + 56) >> 32, 9 << 4 | (count % 13 + 1));
        rig.write(RCV_HDR_HEAD, (count + 1) % 8 * 16);
    }
    rig.arrive(&with_grh(&send(0)));
    assert_eq!(rig.errors(), (0, 1 << 15), "these headers do not fit");
}

#[test]
fn enabling_a_context_again_starts_it_afresh() {
    let mut rig = Rig::active();
    (0..3).for_each(|_| rig.arrive(&send(8)));
    rig.write(RCV_HDR_HEAD, 32);
    rig.clear(PORT_RCV_CTRL, 1);
    rig.set(PORT_RCV_CTRL, 1);
    rig.arrive(&send(4));
    assert_eq!((rig.rhf(0, 0), entries(&mut rig, 0)), (rhf(&send(4), 20, 1) | USES_EAGER, 1));
}

#[test]
fn a_full_queue_holds_data_back_or_loses_it() {
    let mut rig = Rig::active();
    let data = Packet::new(send(0));
    (0..31).for_each(|_| rig.offer(Port::One, &data, WhenFull::Wait).unwrap());
    let before = rig.registers();
    assert_eq!(rig.offer(Port::One, &data, WhenFull::Wait), Err(NoRoom));
    assert!(rig.registers() == before);
    rig.arrive(&send(0));
    assert_eq!((rig.errors(), rig.read(CONTEXT_0_OVERFLOWS), rig.rhf(0, 31)), ((1 << 13, 0), 1, 0));
    assert_eq!((rig.offer(Port::One, &Packet::new(smp()), WhenFull::Wait), rig.counter(0x1c8)), (Ok(()), 1));
    rig.write(RCV_HDR_HEAD, 32);
    assert_eq!((rig.offer(Port::One, &data, WhenFull::Wait), entries(&mut rig, 0)), (Ok(()), 0));
}

#[test]
fn a_full_eager_ring_still_delivers_headers() {
    let mut rig = Rig::active();
    rig.write(RCV_EGR_HEAD, 2);
    rig.arrive(&send(8));
    assert_eq!(rig.offer(Port::One, &Packet::new(send(8)), WhenFull::Wait), Err(NoRoom));
    rig.arrive(&send(8));
    assert_eq!(rig.rhf(0, 1), rhf(&send(8), 20, 2) | RHF_TID_ERROR | 1 << 16);
    assert_eq!((rig.errors(), rig.read(CONTEXT_0_OVERFLOWS)), ((1 << 12, 0), 1));
}

#[test]
fn the_qp_map_and_the_multicast_register_pick_the_context() {
    for (config, share) in [(0, 4096), (1, 2048), (2, 1024)] {
        let mut rig = Rig::active();
        rig.write(RCV_CTRL, config << 41);
        assert_eq!(rig.read(0x140), share);
        rig.open_context(0, 2, 2048);
        rig.open_context(0, 3, 2048 + share);
        // QP 0x10 is entry 8, the third of the second word; QP 0x7f is entry 31.
        rig.write(0x1118, 2 << 10);
        rig.write(0x1138, 3 << 5);
        rig.write(0x1170, 3);
        rig.arrive(&send(8));
        rig.set(PORT_RCV_CTRL, 1 << 40);
        rig.arrive(&send(8));
        rig.arrive(&patched(send(8), 15, &[0x7f]));
        rig.write(0x1138, 0);
        rig.arrive(&with_grh(&patched(patched(packet(0x64, 16), 2, &[0xc0, 1]), 13, &[0xff; 3])));
        assert_eq!(([0, 2, 3].map(|context| entries(&mut rig, context)), rig.errors()), ([1, 1, 2], (0, 0)));
    }
}

#[test]
fn each_check_drops_counts_and_raises_its_own_error() {
    for (packet, error, counter) in [
        (send(0)[..16].to_vec(), 1 << 3, 0x88),
        (send(4204), 1 << 4, 0x88),
        (patched(send(8), 0, &[0x01]), 1 << 11, 0xa8),
        (patched(send(8), 0, &[0x20]), 1 << 8, 0x1b8),
        (packet(0x0a, 12), 1, 0xb0),
        (patched(send(8), 3, &[5]), 0, 0x1c0),
        (patched(send(8), 10, &[0x80, 2]), 0, 0xe0),
        (patched(send(8), 10, &[0x80, 0]), 0, 0xe0),
    ] {
        let mut rig = Rig::active();
        rig.arrive(&packet);
        assert_eq!((rig.errors(), rig.counter(counter), rig.host.take()), ((0, error), 1, vec![]), "{counter:#x}");
    }
}

#[test]
fn lids_within_the_mask_and_keys_in_the_table_pass() {
    let mut rig = Rig::active();
    rig.clear(IBC_CTRL_B, 3 << 48);
    rig.write(0x1168, 0x8002 << 16);
    rig.arrive(&patched(send(8), 3, &[7]));
    rig.arrive(&patched(send(8), 10, &[0x00, 2]));
    rig.arrive(&patched(send(8), 10, &[0x7f, 0xff]));
    rig.arrive(&patched(smp(), 10, &[0x12, 0x34]));
    assert_eq!(entries(&mut rig, 0), 4);
}

#[test]
fn damage_is_flagged_in_the_entry() {
    let flipped = |at: usize| {
        let mut wire = Packet::new(send(8)).to_wire();
        wire[at] ^= 0x10;
        Packet::from_wire(&wire).unwrap()
    };
    // A switch that damages a payload gives it a fresh VCRC, so only the ICRC is wrong.
    let in_a_switch = (0..=u16::MAX)
        .map(|vcrc| Packet::from_wire(&patched(flipped(24).to_wire(), 32, &vcrc.to_le_bytes())).unwrap())
        .find(Packet::vcrc_is_valid);
    for (packet, flag, error, counter) in [
        (flipped(33), 62, 1, 0x98),
        (in_a_switch.unwrap(), 63, 2, 0x90),
        (Packet::new(patched(send(8), 5, &[7])), 60, 5, 0x80),
        (Packet::new(patched(send(8), 5, &[9])), 60, 6, 0x80),
    ] {
        let mut rig = Rig::active();
        rig.offer(Port::One, &packet, WhenFull::Wait).unwrap();
        assert_eq!((rig.rhf(0, 0) & FLAGS, rig.errors(), rig.counter(counter)), (1 << flag, (0, 1 << error), 1));
    }
}

#[test]
fn a_missing_small_or_unreachable_buffer_loses_only_the_payload() {
    for (entry, flag, errors) in [
        (0, RHF_TID_ERROR | USES_EAGER, (0, 1 << 14)),
        (1 << 37 | EAGER >> 11, 1 << 59, (0, 0)),
        (2 << 37 | 1, RHF_TID_ERROR, (INVALID_ADDRESS_ERR, 0)),
    ] {
        let mut rig = Rig::active();
        rig.write(EAGER_ARRAY, entry);
        rig.arrive(&send(2052));
        assert_eq!((rig.rhf(0, 0), rig.errors()), (rhf(&send(2052), 20, 1) | flag, errors));
        assert_eq!(rig.host.word(EAGER), 0);
    }
}

#[test]
fn down_passes_nothing_init_only_vl15_and_armed_all() {
    let mut rig = Rig::active();
    let passed = |rig: &mut Rig| {
        rig.arrive(&smp());
        rig.arrive(&send(8));
        entries(rig, 0)
    };
    rig.tell_link(Port::One, Change::Lost);
    assert_eq!(passed(&mut rig), 0);
    rig.wait(SECOND * 10);
    rig.tell_link(Port::One, QDR_4X);
    assert_eq!(passed(&mut rig), 1);
    rig.set(IBC_CTRL_A, ARM);
    assert_eq!(passed(&mut rig), 3);
}

#[test]
fn packets_share_an_interrupt_until_the_count_or_the_timeout_is_reached() {
    let mut rig = interrupting(16, 375);
    (0..15).for_each(|_| rig.arrive(&send(0)));
    rig.wait(Duration::from_nanos(100));
    assert_eq!(rig.read(INT_STATUS), 0);
    (0..2).for_each(|_| rig.arrive(&send(0)));
    assert_eq!(rig.read(INT_STATUS), 1);

    // A count of 0 asks for no interrupt. The last head write finds one entry left.
    rig.write(INT_CLEAR, 1);
    rig.write(RCV_HDR_HEAD, 16 * 32);
    rig.wait(SECOND);
    rig.write(RCV_HDR_HEAD, 16 << 32 | (16 * 32));
    assert_eq!(rig.read(INT_STATUS), 0);
    rig.wait(SECOND);
    assert_eq!(rig.read(INT_STATUS), 1);
    rig.write(INT_CLEAR, 1);
    rig.write(RCV_HDR_HEAD, 16 << 32 | (17 * 32));
    assert_eq!((rig.read(INT_STATUS), rig.chip.deadline()), (0, None));
}

#[test]
fn data_that_can_wait_leaves_room_for_vl15_in_a_large_queue() {
    let mut rig = Rig::active();
    rig.write(RCV_HDR_CNT, 512);
    let data = Packet::new(send(0));
    let taken = (0..512).take_while(|_| rig.offer(Port::One, &data, WhenFull::Wait).is_ok()).count() as u64;
    rig.arrive(&smp());
    assert!(taken > 500, "{taken}");
    assert_eq!((entries(&mut rig, 0), rig.errors()), (taken + 1, (0, 0)));
}

#[test]
fn an_entry_stays_inside_a_queue_that_changes_shape_while_in_use() {
    let mut rig = Rig::active();
    rig.arrive(&send(0));
    // The tail, at word 32, is now in the middle of the last entry.
    rig.write(RCV_HDR_ENT_SIZE, 24);
    rig.write(RCV_HDR_CNT, 2);
    rig.write(RCV_HDR_HEAD, 24);
    rig.host.take();
    rig.arrive(&send(0));
    let end = QUEUES + 2 * 24 * 4;
    assert_eq!((rig.host.take(), rig.read(RCV_HDR_TAIL)), (vec![Write(end - 28, 20), Write(end - 8, 8)], 0));
}

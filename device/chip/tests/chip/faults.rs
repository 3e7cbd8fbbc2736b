//! Faults on demand: what each leaves in the registers, and that a driver's recovery works.

use std::time::Duration;

use qibemu_chip::{Cause, Fault, Injection, Queue, SdmaError, SendError, Transfer, Unit, Vector};
use qibemu_kit::chip::Action::{Intx, Msix, Write};
use qibemu_kit::chip::*;
use qibemu_mad::link::{Change, End};
use qibemu_regs::Reg;

use crate::interrupts::{CLEANUP_DONE, pulse};
use crate::receive::{CONTEXT_0_OVERFLOWS, RHF_TID_ERROR};
use crate::sdma::{HALT_ERR, HEAD, assert_sends, describe, post, restart};

const LINK_CHANGED: u64 = 1 << 58;

/// An Active port, and a fault that is injected once.
fn armed(fault: Fault) -> Rig {
    let mut rig = Rig::active();
    rig.host.armed.push(fault);
    rig
}

#[track_caller]
fn assert_injected_with_no_mistake(rig: &Rig) {
    assert_eq!((&rig.host.armed, &rig.host.mistakes), (&vec![], &vec![]));
}

#[test]
fn an_sdma_halt_keeps_the_packet_back_and_a_restart_recovers() {
    for (reported, error) in [(SdmaError::None, 0), (SdmaError::ReplyTag, 1 << 44)] {
        let mut rig = Rig::active();
        assert_sends(&mut rig, 0);
        rig.host.armed.push(Fault::SdmaHalt(reported));
        post(&mut rig, 0, 1, &image(0, &send(8)), 0);
        assert_eq!((rig.sent(), rig.errors(), rig.read(HEAD) & 0xffff), (vec![], (0, HALT_ERR | error), 1));
        restart(&mut rig);
        assert_injected_with_no_mistake(&rig);
    }
}

#[test]
fn a_stall_shows_no_error_spares_pio_and_loses_nothing() {
    let mut rig = armed(Fault::SdmaStall);
    let pieces = image(0, &send(64));
    rig.host.put(SEND_DATA, &pieces);
    describe(&mut rig, 0, 0, SEND_DATA, 28, FIRST);
    describe(&mut rig, 0, 1, SEND_DATA + 28, 64, LAST | HEAD_TO_HOST | 7);
    post(&mut rig, 0, 2, &image(0, &send(8)), 0);
    assert_eq!((rig.sent(), rig.errors(), rig.host.word(SDMA_HEADS)), (vec![], (0, 0), 0));
    rig.fill(0, &image(0, &send(4)));
    rig.wait(SECOND);
    assert_eq!(rig.sent(), [send(4)]);

    rig.inject(Injection::ResumeSdma(Port::One));
    assert_eq!((rig.sent(), rig.errors(), rig.host.word(SDMA_HEADS)), (vec![send(64), send(8)], (0, 0), 3));
    assert_injected_with_no_mistake(&rig);
}

#[test]
fn a_stall_also_ends_with_the_drivers_restart() {
    let mut rig = armed(Fault::SdmaStall);
    post(&mut rig, 0, 0, &image(0, &send(8)), 0);
    assert!(rig.sent().is_empty());
    rig.set(PORT_SEND_CTRL, SDMA_HALT);
    assert_eq!(rig.errors(), (0, HALT_ERR));
    restart(&mut rig);
}

#[test]
fn each_send_error_has_its_bit_and_counter_and_frees_the_buffer() {
    for (error, bit, counter) in [
        (SendError::Length, 32, 0x38),
        (SendError::TooShort, 29, 0x40),
        (SendError::TooLong, 30, 0x40),
        (SendError::Underrun, 31, 0x48),
        (SendError::UnsupportedVl, 37, 0x18),
    ] {
        let mut rig = armed(Fault::SendError(error));
        rig.fill(1, &image(0, &send(8)));
        assert_eq!((rig.sent(), rig.errors(), rig.counter(counter)), (vec![], (0, 1 << bit), 1), "{error:?}");
        assert_eq!((rig.read(SEND_BUF_ERR), rig.host.word(SHADOW)), (0b10, 0b0100));
        rig.fill(1, &image(0, &send(8)));
        assert_eq!(rig.sent(), [send(8)]);
        assert_injected_with_no_mistake(&rig);
    }
}

#[test]
fn a_send_error_leaves_sdma_running_and_marks_no_buffer() {
    let mut rig = armed(Fault::SendError(SendError::Length));
    post(&mut rig, 0, 0, &image(0, &send(4)), 0);
    assert_eq!((rig.sent(), rig.errors()), (vec![], (0, 1 << 32)));
    assert_eq!([0, 8, 16].map(|word| rig.read(SEND_BUF_ERR + word)), [0; 3]);
    assert_sends(&mut rig, 1);
}

#[test]
fn a_header_queue_overflow_loses_the_whole_packet() {
    let mut rig = armed(Fault::ReceiveOverflow(Queue::Header));
    rig.arrive(&send(8));
    assert_eq!((rig.errors(), rig.read(CONTEXT_0_OVERFLOWS), rig.host.take()), ((1 << 13, 0), 1, vec![]));
    rig.arrive(&send(8));
    assert_eq!((rig.errors(), rig.read(RCV_HDR_TAIL)), ((0, 0), 32));
}

#[test]
fn an_eager_overflow_waits_for_a_payload_and_flags_its_header() {
    let mut rig = armed(Fault::ReceiveOverflow(Queue::Eager));
    [0, 8, 8].into_iter().for_each(|payload| rig.arrive(&send(payload)));
    assert_eq!([0, 1, 2].map(|entry| rig.rhf(0, entry) & RHF_TID_ERROR != 0), [false, true, false]);
    assert_eq!((rig.errors(), rig.read(CONTEXT_0_OVERFLOWS), rig.read(0x1_10d0)), ((1 << 12, 0), 1, 1));
}

#[test]
fn a_parity_error_freezes_only_if_enabled_and_until_the_driver_unfreezes() {
    const MEMORY: u64 = 1 << 48;
    let mut rig = Rig::active();
    rig.inject(Injection::ParityError(Unit::Memory, Port::One));
    assert_eq!((rig.read(0xa0), rig.read(CONTROL)), (MEMORY, 0));
    rig.write(HW_ERR_MASK, !0);
    assert_eq!((rig.read(CONTROL), rig.read(ERR_STATUS)), (0b10, 1 << 62));

    rig.fill(0, &image(0, &send(8)));
    rig.arrive(&send(8));
    rig.write(HW_ERR_CLEAR, MEMORY);
    assert_eq!((rig.sent(), rig.read(RCV_HDR_TAIL)), (vec![], 0));
    rig.write(CONTROL, 0);
    assert_eq!(rig.sent(), [send(8)]);
}

/// With MSI-X, or with INTx.
fn unmasked(msix: bool) -> Rig {
    let mut rig = Rig::enabled(Board::Qle7340);
    rig.write_config(0xb2, 2, u64::from(msix) << 15);
    rig.write(INT_MASK, !0);
    rig
}

#[test]
fn a_lost_interrupt_stays_pending_and_unannounced_until_it_is_repeated() {
    for (msix, announcement) in [(true, Msix(0)), (false, Intx(true))] {
        for by_driver in [true, false] {
            let mut rig = unmasked(msix);
            rig.host.armed.push(Fault::LostInterrupt(Some(Cause::Sdma)));
            pulse(&mut rig, SDMA_CLEANUP);
            pulse(&mut rig, SDMA_CLEANUP);
            assert_eq!((rig.read(INT_STATUS), rig.host.take()), (CLEANUP_DONE, vec![]));
            if by_driver {
                rig.write(INT_CLEAR, 0)
            } else {
                rig.inject(Injection::RepeatInterrupts)
            }
            assert_eq!(rig.host.take(), [announcement]);
        }
    }
}

#[test]
fn an_interrupt_for_another_cause_is_not_lost() {
    let mut rig = unmasked(true);
    rig.host.armed.push(Fault::LostInterrupt(Some(Cause::Receive)));
    pulse(&mut rig, SDMA_CLEANUP);
    assert_eq!(rig.host.take(), [Msix(0)]);
}

#[test]
fn a_spurious_interrupt_has_no_cause() {
    for (msix, expected) in [(true, vec![Msix(5)]), (false, vec![Intx(true), Intx(false)])] {
        let mut rig = unmasked(msix);
        rig.inject(Injection::SpuriousInterrupt(Vector(5)));
        assert_eq!((rig.host.take(), rig.read(INT_STATUS)), (expected, 0));
    }
}

#[test]
fn a_failed_read_halts_sdma_and_is_no_mistake_of_the_guests() {
    for (transfer, error) in [(Transfer::Descriptor, 42), (Transfer::SendData, 46)] {
        let mut rig = armed(Fault::FailedDma(Some(transfer)));
        post(&mut rig, 0, 0, &image(0, &send(8)), 0);
        assert_eq!((rig.sent(), rig.errors()), (vec![], (0, HALT_ERR | 1 << error)));
        assert_eq!(rig.config(0x06, 2), 0x2010, "Received Master Abort");
        restart(&mut rig);
        assert_injected_with_no_mistake(&rig);
    }
}

#[test]
fn a_failed_write_touches_no_memory_and_the_next_packet_arrives() {
    for (transfer, entries) in [(Transfer::Payload, 1), (Transfer::Header, 0)] {
        let mut rig = armed(Fault::FailedDma(Some(transfer)));
        rig.arrive(&send(8));
        assert_eq!((rig.errors(), rig.read(RCV_HDR_TAIL)), ((INVALID_ADDRESS_ERR, 0), entries * 32));
        assert_eq!(rig.host.take().contains(&Write(EAGER, 8)), transfer == Transfer::Header);
        rig.arrive(&send(8));
        assert_eq!(rig.rhf(0, entries) >> 32 & 0xffe0_000f, entries + 1, "no error, and the next sequence number");
        assert_injected_with_no_mistake(&rig);
    }
}

#[test]
fn error_recovery_holds_packets_back_and_ends_in_the_same_state() {
    let mut rig = Rig::active();
    let active = rig.read(IBC_STATUS_A);
    rig.inject(Injection::ErrorRecovery(Port::One));
    rig.fill(0, &image(0, &send(8)));
    assert_eq!((rig.read(IBC_STATUS_A) & 0xff, rig.errors(), rig.sent()), (0x0c, (0, LINK_CHANGED), vec![]));
    assert_eq!(rig.chip.link_end(Port::One), End::Up);
    rig.wait(Duration::from_millis(50));
    assert_eq!((rig.read(IBC_STATUS_A), rig.errors(), rig.sent()), (active, (0, LINK_CHANGED), vec![send(8)]));
    assert_eq!((rig.counter(0x198), rig.counter(0x180)), (1, 0));
}

#[test]
fn a_link_that_falls_is_not_in_recovery() {
    let mut rig = Rig::active();
    rig.inject(Injection::ErrorRecovery(Port::One));
    rig.tell_link(Port::One, Change::Lost);
    rig.inject(Injection::ErrorRecovery(Port::One));
    rig.errors();
    rig.wait(SECOND);
    assert_eq!((rig.read(IBC_STATUS_A), rig.errors(), rig.counter(0x198)), (2, (0, 0), 1));
}

#[test]
fn a_counter_goes_on_from_the_value_that_it_is_set_to() {
    let mut rig = Rig::active_on(Board::Qle7342);
    rig.inject(Injection::SymbolErrors(Port::Two, 9));
    rig.inject(Injection::SetCounter(Reg::SymbolErrCnt.of(Port::Two), 100));
    rig.inject(Injection::SymbolErrors(Port::Two, 5));
    assert_eq!((rig.counter(0x188), rig.counter(0x188 + PORT_2)), (0, 105));
}

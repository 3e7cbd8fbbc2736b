//! Traffic counters and timed samples.

use std::time::Duration;

use qibemu_kit::chip::*;

/// Sends 8 words and receives 10, counted from LRH to ICRC.
fn traffic(rig: &mut Rig) {
    rig.fill(0, &image(0, &send(8)));
    rig.sent();
    rig.arrive(&send(16));
}

#[test]
fn packets_and_words_are_counted_and_reading_clears_nothing() {
    let mut rig = Rig::active();
    traffic(&mut rig);
    crate::sdma::post(&mut rig, 0, 0, &image(0, &send(100)), 0);
    rig.sent();
    for _ in 0..2 {
        assert_eq!([0x20, 0x30, 0x68, 0x78].map(|counter| rig.counter(counter)), [2, 8 + 31, 1, 10]);
    }
    rig.write(CONTROL, 1);
    let kept = rig.chip.port_status(Port::One).traffic;
    assert_eq!((rig.counter(0x20), kept.pio_bytes, kept.sdma_bytes, kept.received_bytes), (0, 28, 120, 36));
}

#[test]
fn diagnostic_bits_unlock_and_stop_the_counters() {
    let mut rig = Rig::active();
    for (control, count) in [(0, 1), (1 << 61, 8), (1 << 60, 8)] {
        rig.write(HW_DIAG_CTRL, control);
        rig.write(PORT_COUNTERS + 0x20, 7);
        traffic(&mut rig);
        assert_eq!(rig.counter(0x20), count);
    }
}

#[test]
fn a_sample_counts_only_while_it_runs() {
    let mut rig = Rig::active();
    for _ in 0..2 {
        // In ticks of 4 ns: wait 1 ms, then run for 2 ms.
        rig.write(0x1150, 500_000);
        rig.write(0x1148, 250_000);
        for state in [1, 2, 2, 0] {
            assert_eq!(rig.read(0x1140), state);
            traffic(&mut rig);
            rig.chip.waited_for_credit(rig.now, &mut rig.host, Port::One, Duration::from_nanos(400));
            rig.wait(Duration::from_millis(1));
        }
        assert_eq!([0x218, 0x220, 0x228, 0x230, 0x238].map(|counter| rig.counter(counter)), [20, 2, 16, 2, 200]);
    }
}

#[test]
fn a_sample_keeps_its_times_when_the_timer_is_late() {
    let mut rig = Rig::active();
    for is_polled in [false, true] {
        rig.write(0x1150, 250_000);
        rig.write(0x1148, 250_000);
        for state in [2, 0] {
            rig.now += Duration::from_millis(1);
            if is_polled {
                assert_eq!(rig.read(0x1140), state);
            }
            traffic(&mut rig);
        }
        assert_eq!([0x220, 0x230].map(|counter| rig.counter(counter)), [1, 1]);
    }
}

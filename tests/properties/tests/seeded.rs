//! Each target on seeded inputs: random bytes, or a sample with a few edits.

use std::cell::RefCell;
use std::sync::Once;
use std::{panic, process, thread};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use qibemu_kit::samples;
use qibemu_properties::{Cable, Chip, Control, Files, Kmsg, Saved, Script, Subnet, Target, Vfio};

fn check<T: Target>(cases: u32, inputs: impl Strategy<Value = Vec<u8>>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        // A server outlives a panic on one of its threads, so no test would notice.
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            if !thread::current().name().is_some_and(|name| name.starts_with("any_") || name == "main") {
                process::abort();
            }
        }));
    });
    let rng_seed = RngSeed::Fixed(7322);
    let config = Config { cases, rng_seed, failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    let target = RefCell::new(T::default());
    let run = |bytes: Vec<u8>| {
        target.borrow_mut().run(&bytes);
        Ok(())
    };
    TestRunner::new(config).run(&inputs, run).unwrap();
}

fn random(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..most)
}

fn edited(samples: Vec<&'static str>) -> impl Strategy<Value = Vec<u8>> {
    let edit = (any::<Index>(), 0..12usize, "[\\[\\]{}\"#(),:=@ \n0-9xé\x1b-]{0,3}|f{16}|9{19,21}|\\\\u001b");
    (select(samples), vec(edit, 0..3)).prop_map(|(sample, edits)| {
        let mut bytes = sample.as_bytes().to_vec();
        for (at, length, text) in edits {
            let start = at.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + length), text.bytes());
        }
        bytes
    })
}

#[test]
fn any_guest_of_a_chip() {
    check::<Chip>(300, random(3000));
}

#[test]
fn any_packets_in_a_subnet() {
    check::<Subnet>(300, random(2000));
}

#[test]
fn any_vfio_user_client() {
    check::<Vfio>(300, random(1000));
}

#[test]
fn any_far_end_of_a_cable() {
    check::<Cable>(100, random(500));
}

#[test]
fn any_control_client() {
    check::<Control>(200, edited(samples::CONTROL_REQUESTS.split("\n\n").collect()));
}

#[test]
fn any_file() {
    let files = vec![
        samples::TOPOLOGY_FORMAT_1,
        samples::IBNETDISCOVER,
        samples::NET_FILE,
        samples::PORTS,
        samples::LINKINFO,
        samples::LINKINFO_LINES,
        samples::LST,
        samples::SCENARIO_FORMAT_1,
        samples::TRACE_FORMAT_1,
    ];
    check::<Files>(1000, edited(files));
}

#[test]
fn any_saved_state() {
    check::<Saved>(150, random(60));
}

#[test]
fn any_kernel_log() {
    check::<Kmsg>(600, edited(vec![samples::KERNEL_LOG]));
}

#[test]
fn any_test_of_a_user() {
    let script = include_str!("../../../qemu-configs/tests/pulled-cable.sh");
    let output =
        "KTAP version 1\n1..3\n  1..2\n  ok 1 - a\n  not ok 2 b # TODO c\nok 1 d\n# e\nnot ok 2 f\nok 3 # SKIP g\n";
    check::<Script>(300, edited(vec![script, output]));
    let line = " {0,4}((not )?ok( 1)?( a)?|1\\.\\.[0-2])( # (SKIP|TODO|XFAIL))?\n";
    check::<Script>(1000, vec(line, 0..12).prop_map(|lines| lines.concat().into_bytes()));
}

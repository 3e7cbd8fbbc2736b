//! Fast registration and invalidation on the extended driver. The checks themselves are in `lab/guest/keycheck/`.
//!
//! One guest has both ends: on its two ports, and then in loopback on the first.

use qibemu_lab::Module;

use crate::{Driver, Group, Layout, Machine, Outcome, Shell, Subnet, Test, tests};

const PARAMETERS: &str = "/sys/module/keycheck/parameters";

/// Send Last with Invalidate, and Send Only with Invalidate (InfiniBand 9.2.1).
const INVALIDATING_OPCODES: [&str; 2] = ["0x16", "0x17"];

pub(super) fn group() -> Group {
    let layout = Layout {
        driver: Driver::Extended,
        serve_args: &["--board", "qle7342"],
        prepare,
        ..Layout::of([Machine { cpus: 2, ..Machine::NEW }])
    };
    let mut tests = vec![
        Test::new("every_byte_lands_in_any_layout_of_pages", |it| check(it, "layouts")),
        Test::new("pages_may_be_larger_than_those_of_the_cpu", |it| check(it, "large-pages")),
        Test::new("atomics_and_immediate_data_work_too", |it| check(it, "other-operations")),
        Test::new("a_key_opens_only_what_was_registered", |it| check(it, "access")),
        Test::new("local_invalidation_ends_access", |it| check(it, "local-invalidation")),
        Test::new("send_with_invalidate_ends_access", |it| check(it, "remote-invalidation")),
        Test::new("a_bad_key_fails_a_local_request_in_its_turn", |it| check(it, "bad-local-keys")),
        Test::new("a_bad_key_fails_a_send_with_invalidate", |it| check(it, "bad-remote-keys")),
        Test::new("invalidation_cuts_a_write_short", |it| check(it, "cut-write")),
        Test::new("invalidation_cuts_a_read_short_unless_fenced", |it| check(it, "cut-read")),
        Test::new("completions_keep_their_order", |it| check(it, "order")),
        Test::new("a_fenced_invalidation_waits", |it| check(it, "fence")),
        Test::new("a_flushed_request_leaves_its_key_alone", |it| check(it, "flush")),
        Test::new("keys_outlast_a_reset_and_requests_do_not", |it| check(it, "reset")),
    ];
    tests.extend(tests![
        threads_share_the_keys_in_loopback,
        lost_packets_are_made_up_for,
        duplicates_have_no_effect,
        overtaken_packets_are_sent_again,
        a_second_rnr_nak_does_not_stall_the_sender,
        #[Long]
        a_long_run_outlasts_all_three_faults,
    ]);
    Group::Shared { name: "registration", layout, tests }
}

fn prepare(subnet: &Subnet) -> Outcome {
    let node = subnet.node(1);
    node.sh(&format!("insmod {}", subnet.put_module(1, &Module::KEY_CHECK)?))?;
    node.await_sysfs("../2/state", "4: ACTIVE")
}

/// The kernel's log tells why a check has failed.
fn run(subnet: &Subnet, words: &str, threads: u32) -> Outcome {
    let script = format!("cd {PARAMETERS} && echo {threads} >threads && echo {words} >run");
    subnet.node(1).sh(&script).map(drop)
}

fn check(subnet: &Subnet, name: &str) -> Outcome {
    ["wire", "loopback"].iter().try_for_each(|route| run(subnet, &format!("{route} {name}"), 1))
}

/// Three threads, each with batches of eight commands.
fn load(subnet: &Subnet, route: &str, batches: u32) -> Outcome {
    subnet.node(1).sh(&format!("echo {batches} >{PARAMETERS}/batches"))?;
    run(subnet, &format!("{route} load"), 3)
}

/// Each kind of fault hits packets of any opcode, and then each of the two new opcodes for certain.
fn load_with_faults(subnet: &Subnet, kinds: &[&str], rate: f64, batches: u32) -> Outcome {
    for kind in kinds {
        subnet.ctl(&format!("fault add {kind} --opcode rc --rate {rate}"))?;
        for opcode in INVALIDATING_OPCODES {
            subnet.ctl(&format!("fault add {kind} --opcode {opcode} --every 23"))?;
        }
    }
    load(subnet, "wire", batches)?;
    let hits = subnet.hits()?;
    assert!(hits.len() == 3 * kinds.len() && hits.values().all(|&count| count >= 3), "{hits:?}");
    subnet.ctl("fault clear").map(drop)
}

fn threads_share_the_keys_in_loopback(subnet: &mut Subnet) -> Outcome {
    load(subnet, "loopback", 20)
}

fn lost_packets_are_made_up_for(subnet: &mut Subnet) -> Outcome {
    load_with_faults(subnet, &["drop"], 0.003, 12)
}

fn duplicates_have_no_effect(subnet: &mut Subnet) -> Outcome {
    load_with_faults(subnet, &["duplicate"], 0.05, 12)
}

fn overtaken_packets_are_sent_again(subnet: &mut Subnet) -> Outcome {
    load_with_faults(subnet, &["reorder --by 3"], 0.005, 12)
}

/// The stock driver would wait for ever.
fn a_second_rnr_nak_does_not_stall_the_sender(subnet: &mut Subnet) -> Outcome {
    subnet.ctl("fault add duplicate --opcode rc-acknowledge")?;
    subnet
        .node(1)
        .assert_prints("! qibemu-post --receives 0 --rnr-retries 6 send 2>&1", "RNR retry counter exceeded")?;
    assert!(subnet.first_hits()? > 0);
    subnet.ctl("fault clear").map(drop)
}

fn a_long_run_outlasts_all_three_faults(subnet: &mut Subnet) -> Outcome {
    load_with_faults(subnet, &["drop", "duplicate", "reorder --by 3"], 0.003, 60)
}

//! Plans, shrinking and causes, with no lab.

use std::collections::BTreeSet;
use std::convert::Infallible;

use qibemu_explore::{Cause, Choices, KNOWN_BUGS, Kind, LIBRARY, Plan, Workload, shrink};
use strum::VariantArray;

fn draw(seed: u32, steps: u16, kinds: &[Kind]) -> Plan {
    Plan::draw(seed, &Choices { nodes: 3, steps, kinds: kinds.into(), workloads: Workload::VARIANTS.into() })
}

#[test]
fn a_seed_fixes_the_steps_and_a_longer_plan_begins_with_them() {
    let plans = BTreeSet::from_iter((0..100).map(|seed| draw(seed, 20, Kind::VARIANTS).to_string()));
    assert_eq!(plans.len(), 100);
    for seed in 0..100 {
        assert_eq!(draw(seed, 20, Kind::VARIANTS).steps, draw(seed, 50, Kind::VARIANTS).steps[..20]);
    }
}

#[test]
fn only_the_chosen_kinds_are_drawn() {
    for step in (0..20).flat_map(|seed| draw(seed, 20, &[Kind::Pkey, Kind::Kill]).steps) {
        assert!(step.commands.contains("set-pkeys") || step.commands.contains(" kill_"), "{step:?}");
    }
}

#[test]
fn a_few_plans_have_every_kind_and_workload_between_them() {
    let plans = Vec::from_iter((0..20).map(|seed| draw(seed, 20, Kind::VARIANTS)));
    assert!(Kind::VARIANTS.iter().all(|&kind| plans.iter().flat_map(|plan| &plan.steps).any(|step| step.kind == kind)));
    assert!(Workload::VARIANTS.iter().all(|workload| plans.iter().any(|plan| plan.workloads.contains(workload))));
    assert!(plans.iter().all(|plan| !plan.workloads.is_empty()));
}

#[test]
fn a_plan_calls_only_what_the_library_has() {
    let is_defined = |name: &str| LIBRARY.contains(&format!("\n{name}() {{"));
    assert!(Workload::VARIANTS.iter().all(|workload| is_defined(&format!("turn_{workload}"))));
    for step in (0..50).flat_map(|seed| draw(seed, Choices::MAX_STEPS, Kind::VARIANTS).steps) {
        assert!(!step.commands.contains('\''), "{step:?}");
        for words in step.commands.split([';', '&']).map(|command| Vec::from_iter(command.split_whitespace())) {
            let name = match words[0] {
                "within" => words[2],
                "on_each" => words[1],
                first => first,
            };
            assert!(name == "sleep" || is_defined(name), "{step:?}");
        }
    }
}

/// Shrinks a plan that can fail if it has the steps at these places and the workload `verbs`. `fails` has the last word,
/// given how many passes there have been of such plans.
fn cut_down(needed: &[usize], fails: fn(usize) -> bool) -> (bool, Plan, usize) {
    let plan = Plan { workloads: Workload::VARIANTS[..3].into(), ..draw(7, 20, Kind::VARIANTS) };
    let (mut tries, mut due) = (0, 0);
    let needed = Vec::from_iter(needed.iter().map(|&at| plan.steps[at].clone()));
    let is_enough =
        |plan: &Plan| needed.iter().all(|step| plan.steps.contains(step)) && plan.workloads.contains(&Workload::Verbs);
    let Ok(short) = shrink(plan, |plan| {
        tries += 1;
        let pass = |_| {
            due += 1;
            fails(due)
        };
        Ok::<_, Infallible>(is_enough(plan) && (0..plan.passes).any(pass))
    });
    (is_enough(&short), short, tries)
}

#[test]
fn shrinking_leaves_just_what_a_failure_needs() {
    for needed in [&[0][..], &[19], &[3, 4], &[0, 19], &[2, 9, 17]] {
        let (still_fails, short, tries) = cut_down(needed, |_| true);
        assert_eq!((still_fails, short.steps.len(), &*short.workloads), (true, needed.len(), &[Workload::Verbs][..]));
        assert!(tries <= 8 + 10 * needed.len(), "{tries} tries for {needed:?}");
    }
}

#[test]
fn shrinking_bears_a_failure_that_does_not_always_come_and_ends_if_nothing_can_go() {
    for fails in [|pass| pass % 2 == 0, |pass| pass % 4 == 0] {
        let (still_fails, short, _) = cut_down(&[5, 11], fails);
        assert!(still_fails && short.steps.len() <= 5, "{short}");
    }
    let (_, whole, tries) = cut_down(&Vec::from_iter(0..20), |_| true);
    assert_eq!((whole.steps.len(), whole.passes, tries), (20, 1, 24));
}

#[test]
fn one_bug_has_one_cause_on_any_node_cpu_and_task() {
    for (first, again, cause) in [
        (
            "WARNING: CPU: 0 PID: 33 at drivers/infiniband/core/cm.c:1102 cm_destroy_id+0x2f/0x5a0 [ib_cm]\nRIP: 0010:cm_destroy_id+0x2f/0x5a0 [ib_cm]",
            "WARNING: CPU: 1 PID: 4711 at drivers/infiniband/core/cm.c:1102 cm_destroy_id+0x2f/0x5a0 [ib_cm]",
            "WARNING: at drivers/infiniband/core/cm.c:, in cm_destroy_id",
        ),
        (
            "INFO: task kworker/u8:2:51 blocked for more than 120 seconds.\n schedule+0x27/0xf0\n mcast_remove_one+0x8c/0xc0 [ib_core]",
            "INFO: task rmmod:912 blocked for more than 241 seconds.\n __schedule+0x1/0x2\n mcast_remove_one+0x8c/0xc0 [ib_core]",
            "INFO: blocked for more than seconds., in mcast_remove_one",
        ),
        (
            "BUG: unable to handle page fault for address: ffffdeadbeef0008\nRIP: 0010:ipoib_flush_paths.cold+0x1/0x9",
            "BUG: unable to handle page fault for address: 00000000000000a0\nRIP: 0010:ipoib_flush_paths+0x71/0x140",
            "BUG: unable to handle page fault for address, in ipoib_flush_paths",
        ),
        (
            "rmmod hangs on node1\n[<0>] cma_remove_one+0x1/0x2 [rdma_cm]",
            "rmmod hangs on node2\n[<0>] cma_remove_one+0x1/0x2 [rdma_cm]",
            "rmmod hangs on, in cma_remove_one",
        ),
    ] {
        assert_eq!(Cause::of(first), Cause::of(again));
        assert_eq!(
            Cause::of(first).to_string().replace([':', '.', ','], ""),
            cause.replace([':', '.', ','], "").replace(" on in", " in")
        );
    }
    let oops =
        |function| Cause::of(&format!("BUG: kernel NULL pointer dereference\nRIP: 0010:{function}+0x1/0x9 [ib_cm]"));
    assert_ne!(oops("cm_req_handler"), oops("cm_rep_handler"));
}

#[test]
fn a_hang_is_named_after_the_cpu_that_spins_whichever_watchdog_speaks() {
    let stall = "rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:\n on_each_cpu_cond_mask+0x24/0x40\n";
    let spinner = "NMI backtrace for cpu 1\n ? ib_pack+0x1/0x9 [ib_core]\n join_handler+0x3c/0x1d0 [ib_core]\n";
    let harmless = "WARNING: CPU: 1 PID: 2 at qib_verbs.c:186 qib_verbs_send+0x1/0x9 [ib_qib]\n";
    let hang = Cause::of_hang(&[harmless, stall, spinner].concat()).unwrap();
    assert_eq!(hang.to_string(), "a CPU hangs, in join_handler");
    for first in [stall, "watchdog: BUG: soft lockup - CPU#0 stuck for 44s!", "node2 does not answer"] {
        assert!(Cause::of(first).resembles(&hang), "{first}");
    }
    assert!(Cause::of_hang(harmless).is_none() && !Cause::of(harmless).resembles(&hang));
}

#[test]
fn each_known_bug_is_in_the_manual() {
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/linux-bugs.md")).unwrap();
    for bug in KNOWN_BUGS {
        assert!(page.contains(&format!("\n### {}\n", bug.title)), "{}", bug.title);
        regex::Regex::new(bug.pattern).unwrap();
    }
}

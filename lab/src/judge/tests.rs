//! Records of `/dev/kmsg` and the server's incidents go in, and a verdict comes out.

use qibemu_trace::IncidentKind;

use super::Verdict::*;
use super::*;

const SITE: &str = "WARNING: CPU: 0 PID: 1 at mm/slub.c:1 kfree+0x1/0x2";
const END: &str = "---[ end trace 0000000000000000 ]---";
const DRIVER_OOPS: [&str; 2] = ["BUG: kernel NULL pointer dereference", "RIP: 0010:qib_init_one+0x1/0x2"];

/// A guest that has booted.
struct Kernel {
    judge: Judge,
    log: KernelLog,
    next: u64,
}

impl Kernel {
    fn under(rules: Rules) -> Self {
        let judge = Judge::new(rules);
        let kernel = Self { log: KernelLog::unsaved("node1", judge.clone()), judge, next: 0 };
        kernel.logs(4, &["ACPI: a loud line of the boot"]).counts(0, 0)
    }

    fn logs(mut self, priority: u16, lines: &[&str]) -> Self {
        for line in lines {
            self.log.add(format!("{priority},{},1000000,-,caller=T7;{line}\n SUBSYSTEM=pci\n", self.next).as_bytes());
            self.next += 1;
        }
        self
    }

    fn counts(mut self, taint: u64, warnings: u64) -> Self {
        self.log.compare(taint, warnings);
        self
    }

    fn loses_a_record(mut self) -> Self {
        self.next += 1;
        self.logs(6, &["after the gap"])
    }

    fn verdict(self, failure: Option<Verdict>) -> Verdict {
        self.verdict_if_paused(failure, false)
    }

    fn verdict_if_paused(self, failure: Option<Verdict>, was_paused: bool) -> Verdict {
        let Self { judge, .. } = self.counts(0, 0);
        let failure = failure.map(|verdict| Failure { verdict, reason: "it failed".into() });
        mem::take(&mut *judge.record.lock()).weigh(&judge.rules, failure, was_paused).verdict
    }
}

fn plain() -> Kernel {
    Kernel::under(Rules::default())
}

fn strict() -> Kernel {
    Kernel::under(Rules { is_strict: true, is_known_to_boot: true, ..Rules::default() })
}

fn allowing(pattern: &str) -> Kernel {
    Kernel::under(Rules { allowed: vec![Regex::new(pattern).unwrap()], ..Rules::default() })
}

fn seeking(pattern: &str) -> Kernel {
    Kernel::under(Rules { bad_if: Regex::new(pattern).ok(), ..Rules::default() })
}

#[test]
fn a_report_is_bad_at_any_level_unless_it_is_allowed() {
    let verdicts = [plain(), allowing("slub"), allowing("slab")].map(|kernel| kernel.logs(7, &[SITE]).verdict(None));
    assert_eq!(verdicts, [Bad, Passed, Bad]);
    assert_eq!(plain().logs(4, &[&format!(r"two lines\x0a{SITE}")]).verdict(None), Bad);
}

#[test]
fn each_of_two_reports_with_one_headline_must_be_allowed_by_its_own_stack() {
    let log =
        [SITE, " first+0x1/0x2", END, SITE, "Modules linked in: first", " ? first+0x1/0x2", " second+0x1/0x2", END];
    assert_eq!(["first", "first|second"].map(|it| allowing(it).logs(4, &log).verdict(None)), [Bad, Passed]);
}

#[test]
fn a_gap_is_never_a_pass_or_a_skip() {
    let verdicts = [None, Some(Untestable), Some(Bad)].map(|failure| allowing(".").loses_a_record().verdict(failure));
    assert_eq!(verdicts, [RigBroken, RigBroken, Bad]);
    assert_eq!(seeking("sought").loses_a_record().verdict(Some(Bad)), RigBroken);
}

#[test]
fn a_taint_or_a_count_that_no_report_explains_is_bad() {
    let (warned, out_of_tree) = (1 << 9, 1 << 12);
    assert_eq!([warned, out_of_tree].map(|taint| plain().counts(taint, 0).verdict(None)), [Bad, Passed]);
    let after_one_report = |count| allowing("slub").logs(4, &[SITE, END]).counts(warned, count).verdict(None);
    assert_eq!([1, 2].map(after_one_report), [Passed, Bad]);
}

#[test]
fn only_the_suite_minds_a_loud_line_and_not_that_of_a_busy_host() {
    assert_eq!([plain(), strict()].map(|it| it.logs(4, &["ib0: transmit timeout"]).verdict(None)), [Passed, Bad]);
    let notices = [
        "sched: DL replenish lagged too much",
        "NOHZ tick-stop error: local softirq work is pending, handler #08!!!",
        "hrtimer: interrupt took 9440429 ns",
        "overlayfs: failed to set xattr on upper",
        "overlayfs: ...falling back to uuid=null.",
        "ib_qib 0000:01:00.0: qib0: Performance problem: bandwidth to PIO buffers is only 2 MiB/sec",
    ];
    assert_eq!(strict().logs(4, &notices).logs(6, &["quiet"]).logs(12, &["a program's"]).verdict(None), Passed);
}

#[test]
fn a_strict_run_does_not_blame_a_kernel_that_cannot_boot_for_its_complaints() {
    let run = || Kernel::under(Rules { is_strict: true, ..Rules::default() });
    for lines in [&["virtio_blk: probe failed"][..], &[SITE, END]] {
        assert_eq!([None, Some(Untestable)].map(|failure| run().logs(4, lines).verdict(failure)), [Bad, Untestable]);
        assert_eq!(strict().logs(4, lines).verdict(Some(Untestable)), Bad);
    }
}

#[test]
fn the_suite_passes_a_false_alarm_and_none_of_its_near_misses() {
    let verdict = |field, file, priority| {
        let site = format!("drivers/infiniband/hw/qib/{file}:20");
        let alarm =
            format!("memcpy: detected field-spanning write (size 9) of single field \"{field}\" at {site} (size 4)");
        let start =
            ["------------[ cut here ]------------", &alarm, &format!("WARNING: CPU: 0 PID: 9 at {site} f+0x1/0x2")];
        strict().logs(4, &start).logs(priority, &["Call Trace:"]).logs(4, &[END]).counts(1 << 9, 1).verdict(None)
    };
    assert_eq!(verdict("data", "qib_verbs.c", 4), Passed);
    assert_eq!(
        [verdict("hdr", "qib_verbs.c", 4), verdict("data", "qib_sdma.c", 4), verdict("data", "qib_verbs.c", 3)],
        [Bad; 3]
    );
}

#[test]
fn a_crash_at_boot_is_bad_only_in_the_infiniband_code() {
    assert_eq!(
        [&[SITE][..], &DRIVER_OOPS].map(|log| plain().logs(1, log).verdict(Some(Untestable))),
        [Untestable, Bad]
    );
}

#[test]
fn a_skipped_test_hides_no_report() {
    assert_eq!(strict().logs(4, &[SITE]).verdict(Some(Untestable)), Bad);
}

#[test]
fn bad_if_blames_only_what_it_matches() {
    let verdict = |log: &[&str], failure| seeking("qib_init_one|lost").logs(6, log).verdict(failure);
    assert_eq!([verdict(&DRIVER_OOPS, Some(Bad)), verdict(&[SITE], Some(Bad))], [Bad, Untestable]);
    assert_eq!([verdict(&["3 lost"], None), verdict(&["all there"], None)], [Bad, Passed]);
    assert_eq!(verdict(&["3 lost"], Some(RigBroken)), RigBroken);
    assert_eq!(["(?m)^mine$", r"<6>.*\] mine"].map(|it| seeking(it).logs(6, &["mine"]).verdict(None)), [Bad; 2]);
}

#[test]
fn incidents_count_even_if_their_words_are_gone() {
    let verdict = |kernel: Kernel, kind, count| {
        let latest = vec![Incident { number: count, kind, text: "node1: guest mistake: DMA read failed".into() }];
        kernel.judge.add_incidents(&Incidents::default(), &Incidents { counts: [(kind, count)].into(), latest });
        kernel.verdict(None)
    };
    assert_eq!(verdict(plain(), IncidentKind::StrayDma, 1), Bad);
    assert_eq!([1, 2].map(|count| verdict(allowing("DMA read"), IncidentKind::StrayDma, count)), [Passed, Bad]);
    assert_eq!([plain(), strict()].map(|kernel| verdict(kernel, IncidentKind::Mistake, 1)), [Passed, Bad]);
    assert_eq!(verdict(allowing(".").logs(1, &DRIVER_OOPS), IncidentKind::Failure, 1), RigBroken);
}

#[test]
fn after_a_pause_only_a_report_makes_a_kernel_bad() {
    assert_eq!([None, Some(Bad)].map(|failure| plain().verdict_if_paused(failure, true)), [Passed, RigBroken]);
    assert_eq!(plain().logs(4, &[SITE]).verdict_if_paused(None, true), Bad);
}

#[test]
fn a_protocol_that_refuses_the_stock_driver_points_to_the_extended_one() {
    let notes = |is_extended, line| {
        Kernel::under(Rules { is_extended, ..Rules::default() }).logs(3, &[line]).judge.rule(None).notes.join("\n")
    };
    for line in ["infiniband qib0: Memory registrations not supported.", "Registered RDS/infiniband transport"] {
        assert!(notes(false, line).ends_with("add --driver extended"), "{line}");
        assert_eq!(notes(true, line), "");
    }
    assert_eq!(notes(false, "Registered RDS/tcp transport"), "");
}

#[test]
fn the_first_report_with_a_stack_is_quoted_whole_and_later_ones_in_short() {
    const STACKLESS: &str = "NETDEV WATCHDOG: ib0 (ib_qib): transmit queue 0 timed out";
    let report = |name: &str| {
        let frames = (0..100).map(|depth| format!(" {name}{depth}+0x1/0x2"));
        Vec::from_iter(
            [SITE.into(), format!("Modules linked in: {name}")].into_iter().chain(frames).chain([END.into()]),
        )
    };
    let [first, second] = ["first", "second"].map(report);
    let judge =
        plain().logs(4, &[STACKLESS]).logs(4, &Vec::from_iter(first.iter().chain(&second).map(String::as_str))).judge;
    for mut reasons in [judge.reasons(), judge.rule(None).reasons] {
        assert!(reasons.remove(0).ends_with(STACKLESS));
        assert_eq!(reasons[0], format!("node1: the kernel reported:\n    {}", first.join("\n    ")));
        assert!(reasons[1].contains("second9+") && !reasons[1].contains("second99+"), "{}", reasons[1]);
    }
}

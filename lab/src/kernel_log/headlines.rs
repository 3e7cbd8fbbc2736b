//! What the first words of a kernel's line mean, in Linux 5.10 to 7.3.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use self::Cause::{Bug, Lockdep, Time};
use self::End::{AtOnce, Mark, Quiet, Rule, Stack};

/// What ends a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// It is one line.
    AtOnce,
    /// The end of its stack, or else a while with no line.
    Stack,
    /// A line that starts `---[ end`.
    Mark,
    /// A line of `=`.
    Rule,
    /// Nothing but a while with no line.
    Quiet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Cause {
    #[default]
    Bug,
    /// A report after which lockdep checks nothing more.
    Lockdep,
    /// Something took too long, which a pause of the host can cause too.
    Time,
}

/// An oops has its cause, an error code and a count in one line. Older kernels put no word before the cause.
const OOPS_LINE: &str = r"Oops|\S.*: [0-9a-f]{4} \[#\d+\]";
/// The line of a WARN that names its place. From Linux 6.19 on, it names the CPU last.
const WARN: &str = r"WARNING: (CPU: \d|.*, CPU#\d)";

/// The first that matches counts. Lists, reference counts, debug objects and the DMA API report through a WARN.
const HEADLINES: &[(&str, End, Cause)] = &[
    (WARN, Mark, Bug),
    (OOPS_LINE, Mark, Bug),
    ("kernel BUG at |Kernel panic - |(traps: )?PANIC: |Fixing recursive fault", Mark, Bug),
    ("(general protection fault|invalid opcode|divide error|stack segment|double fault)[:,]", Mark, Bug),
    ("BUG: K(ASAN|FENCE|CSAN|MSAN)|UBSAN: ", Rule, Bug),
    // Hangs and watchdogs
    ("(watchdog: )?BUG: soft lockup", Stack, Time),
    (r"((NMI )?watchdog: )?(CPU\d+: )?Watchdog detected hard LOCKUP", Stack, Time),
    (r"INFO: task \S.* blocked (in I/O wait )?for more than", Stack, Time),
    (r"(rcu: )?INFO: rcu\w+ .*stall|rcu: \w+ kthread (starved|timer wakeup)", Quiet, Time),
    ("BUG: workqueue lockup|Freezing .*failed after ", Quiet, Time),
    (r"(smp: )?csd: \w+ non-responsive CSD lock|BUG: spinlock lockup", Stack, Time),
    (r"(\S+( \S+ \S+)?: )?NETDEV WATCHDOG: ", AtOnce, Time),
    // Locking
    (r"WARNING: .*(lock|RCU usage)|INFO: trying to register non-static key", Stack, Lockdep),
    (r"\[ BUG: Invalid wait context|BUG: (spinlock|rwlock|MAX_\w+ too low)", Stack, Lockdep),
    // Corruption
    (r"BUG \S+ \((Not tainted|Tainted: ).*\): |[Ss]lab( corruption| error in|:? double free)", Quiet, Bug),
    ("pagealloc: (memory corruption|single bit error)", Stack, Bug),
    (r"\S+:\d+: bad p(te|md|ud|4d|gd) |(\w+: )?(Bad|Unused) swap (file|offset) entry", AtOnce, Bug),
    (r".+: dma_pool_\w+ .*(\(corrupted\)|\(bad dma\)|already free|busy)", AtOnce, Bug),
    (r"rcu: \w+\(\): Double-freed CB|kmemleak: (Cannot insert|Found object by alias|Trying to color)", Stack, Bug),
    (r"mce: \[Hardware Error\]|DMAR: \[(DMA (Read|Write)|INTR-REMAP)|.*AMD-Vi: Event logged", AtOnce, Bug),
    // Leaks
    (r"kmemleak: \d+ new suspected memory leaks|unregister_netdevice: waiting for ", AtOnce, Bug),
    (r"(kmemleak: )?unreferenced object 0x", Quiet, Bug),
    (r"ref_tracker: .*(users at|already released)|leaked reference\.|reference already released", Quiet, Bug),
    (
        r"(\w+: )?(Attempt to release (alive|TCP socket)|Freeing alive |Destroying alive |neighbour leakage)",
        AtOnce,
        Bug,
    ),
    (r"dst_release: dst:\S+ refcnt:-|Leaked (locks|\w+ lock) on dev|VFS: Busy inodes after", AtOnce, Bug),
    (r"page_pool_release_retry\(\) stalled", AtOnce, Time),
    // Misuse
    (r"sysfs: cannot create duplicate filename|irq \d+: nobody cared|irq event \d+: bogus return", Stack, Bug),
    (r"(kobject: )?kobject.*\): (tried to (init|add) |must have a ktype)|schedule_timeout: wrong", Stack, Bug),
    (r"softirq: huh, entered softirq|note: .+ exited with (irqs disabled|preempt_count)", AtOnce, Bug),
    ("WARNING: |BUG: ", Stack, Bug),
];

/// Lines that start like a report and are none: advice, or an unwinder that cannot follow a valid stack.
const NO_HEADLINES: &str = "^WARNING: (Flushing system-wide workqueues|'bootconfig' found|[Tt]he mand mount option\
    |can't (access|dereference) (iret )?registers|stack going in the wrong direction|missing R10 value|stack recursion\
    |kernel stack (regs|frame pointer) at)";

/// Lines at warning level that do not show a bug.
const HARMLESS_LINES: &[&str] = &[
    // `qib_verify_pioperf` wants 1 GiB/s, which no trapped BAR can give.
    r"ib_qib [0-9a-f:.]+: qib[0-9]+: Performance problem: bandwidth to PIO buffers is only [0-9]+ MiB/sec$",
    // The network core says this when four packets reach `ipoib_rx_poll` just as it is finishing, on any adapter.
    r"ib[0-9]+: Budget exhausted after napi rescheduled$",
    // A carried driver causes this, and so does each module of the suite or of the user.
    r"\w+: loading out-of-tree module taints kernel\.$",
    // These say only that the host took a vCPU away for a while.
    r"hrtimer: interrupt took [0-9]+ ns$",
    "clocksource: |tsc: Marking TSC unstable |TSC found unstable after boot|sched_clock: Marking unstable",
    r"workqueue: \S+( \[\w+\])? hogged CPU for >[0-9]+us ",
    "sched: (DL replenish lagged too? much|RT throttling activated)",
    "NOHZ( tick-stop error: |: local_softirq_pending)",
    r"perf: interrupt took too long|INFO: NMI handler \(.*\) took too long",
    // The lines round a report, which is judged by itself.
    r"=*$|Disabling lock debugging due to kernel taint$|\[[\w ]+ overwritten\] 0x",
    // A restored guest mounts its overlays anew, and a small kernel has no extended attributes for them.
    r"overlayfs: (failed to set xattr on upper|\.\.\.falling back to )",
];

pub(crate) static HARMLESS: LazyLock<RegexSet> = LazyLock::new(|| at_start(HARMLESS_LINES.iter().copied()));
pub(crate) static OOPS: LazyLock<RegexSet> = LazyLock::new(|| at_start([OOPS_LINE]));
/// The line of a WARN or a BUG that names the place. The message comes before it.
pub(crate) static SITE: LazyLock<RegexSet> = LazyLock::new(|| at_start([WARN, "kernel BUG at ", "UBSAN: "]));

/// The fortified `memcpy` raises these two on a real card too. Each is the message of a WARN.
pub(crate) static FALSE_ALARM: LazyLock<Regex> = LazyLock::new(|| {
    let sites = r#""&wqe->wr" at \S*drivers/infiniband/sw/rdmavt/qp\.c|"data" at (\S*/)?qib_verbs\.c"#;
    Regex::new(&format!(r"^memcpy: detected field-spanning write \(size [0-9]+\) of single field ({sites}):")).unwrap()
});

fn at_start(patterns: impl IntoIterator<Item = &'static str>) -> RegexSet {
    RegexSet::new(patterns.into_iter().map(|pattern| format!("(?R)^(?:{pattern})").replace(r"\w", "[[:word:]]")))
        .expect("the patterns are ours")
}

/// The kind of report that this line starts, if it starts one.
pub(crate) fn classify(text: &str) -> Option<(End, Cause)> {
    static ALL: LazyLock<RegexSet> = LazyLock::new(|| at_start(HEADLINES.iter().map(|&(pattern, ..)| pattern)));
    static EXCEPT: LazyLock<Regex> = LazyLock::new(|| Regex::new(NO_HEADLINES).unwrap());
    let (_, end, cause) = HEADLINES[ALL.matches(text).iter().next()?];
    (!EXCEPT.is_match(text)).then_some((end, cause))
}

//! Who is to blame for a run: the kernel, or the rig. The exit codes are those that `git bisect run` reads.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::error::Error;
use crate::reports::{Report, reports};

/// How much of each log is read.
const MAX_LOG_BYTES: u64 = 128 << 20;
/// How many reports are quoted, and how many lines of each. The first report is nearly always the cause.
const QUOTED_REPORTS: usize = 3;
const QUOTED_LINES: usize = 40;

/// The server's own failures, and QEMU's when it has lost the server or its memory.
static SERVER_TROUBLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^\[(\S+ )?ERROR\b.*|^.*panicked at.*").unwrap());
static QEMU_TROUBLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?mi)^.*(timed out waiting for reply|vfio_wait_reqs|cannot allocate|terminating on signal).*").unwrap()
});
/// The server's words for DMA that misses its memory. The guest's IOMMU never sees it, so its kernel logs nothing.
static STRAY_DMA: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)\] (\S+): guest mistake: (DMA \w+ of .* failed: .*)").unwrap());
/// Lines of a stack that show the InfiniBand code at work.
static DRIVER_AT_WORK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b(qib|rvt|ib|ipoib)_\w+\+0x").unwrap());
/// The driver's own words when it gives up, which matter when there is no report.
static COMPLAINT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^<[0-4]>\[[ \d.]+\] ((ib_|infiniband |rdma|ib\d).*)").unwrap());

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// All is well.
    Passed,
    /// The kernel does not boot, or lacks something.
    Untestable,
    /// The kernel is at fault.
    Bad,
    /// qibemu, QEMU, the host or the command line is.
    RigBroken,
}

impl Verdict {
    /// The exit code. That of a broken rig is above 128, which ends a bisect, and is that of no signal.
    pub fn code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Bad => 1,
            Self::Untestable => 125,
            Self::RigBroken => 200,
        }
    }
}

/// What went wrong in a run, before its logs have been read.
#[derive(Clone, Debug)]
pub struct Failure {
    /// Who seems to be to blame.
    pub verdict: Verdict,
    /// In words.
    pub reason: String,
}

impl Failure {
    /// `guests` is the verdict if the error arose in a guest: [`Verdict::Bad`] once the driver is in play.
    pub fn of(error: &Error, guests: Verdict) -> Self {
        let verdict = match error {
            Error::NoDriver { .. }
            | Error::NotCarried { .. }
            | Error::NoCoverage
            | Error::NoIommu
            | Error::UnfitKernel { .. }
            | Error::MissingOptions { .. }
            | Error::ModuleBuild { .. } => Verdict::Untestable,
            // The kernel's build is at odds with itself.
            Error::CommandFailed { output, .. }
                if ["Exec format error", "Key was rejected"].iter().any(|it| output.contains(it)) =>
            {
                Verdict::Untestable
            }
            Error::Guest { .. }
            | Error::Timeout { .. }
            | Error::CommandFailed { .. }
            | Error::ProbeFailed { .. }
            | Error::NotUp { .. } => guests,
            _ => Verdict::RigBroken,
        };
        Self { verdict, reason: error.to_string() }
    }
}

/// A verdict, with its grounds.
#[derive(Debug)]
pub struct Ruling {
    /// The verdict.
    pub verdict: Verdict,
    /// Each a paragraph.
    pub reasons: Vec<String>,
    /// A line for each report that was let pass.
    pub excused: Vec<String>,
}

/// The user's rules.
#[derive(Clone, Debug, Default)]
pub struct Judge {
    /// Reports that match one of these are let pass.
    pub allowed: Vec<Regex>,
    /// If set, the one thing that makes a kernel bad.
    pub bad_if: Option<Regex>,
    /// The names of the module parameters that were set.
    pub parameters: Vec<String>,
}

impl Judge {
    /// Rules on a run from how it ended, and from the logs in its folder.
    pub fn rule(&self, failure: Option<Failure>, folder: &Path) -> Ruling {
        let kernels = [logs(folder, ".kernel.log"), logs(folder, ".console.log")].concat();
        let mut ruling = Ruling { verdict: Verdict::Passed, reasons: Vec::new(), excused: Vec::new() };
        if let Some(Failure { verdict, reason }) = failure {
            ruling.add(verdict, reason);
        }
        if !self.weigh_reports(&kernels, &mut ruling) && ruling.verdict == Verdict::Bad {
            ruling.reasons.extend(kernels.iter().filter_map(|(node, log)| complaints(node, log)));
        }
        self.weigh_stray_dma(&logs(folder, "server.log"), &mut ruling);
        if let Some(pattern) = self.bad_if.as_ref().filter(|_| ruling.verdict != Verdict::RigBroken) {
            let texts = [kernels.clone(), logs(folder, "command.log")].concat();
            let texts = texts.iter().map(|(_, text)| text).chain(&ruling.reasons);
            let found = texts
                .filter_map(|text| pattern.find(text))
                .map(|it| it.as_str().chars().take(200).collect::<String>())
                .next();
            match found {
                Some(text) => ruling.add(Verdict::Bad, format!("--bad-if matches {text:?}")),
                None if ruling.verdict == Verdict::Bad => {
                    ruling.overrule("--bad-if matches nothing, so this is another failure".into())
                }
                None => {}
            }
        }
        // Without the parameter, the run was not the one that was asked for.
        let is_ignored = |name: &&String| {
            kernels.iter().any(|(_, log)| log.contains(&format!("unknown parameter '{name}' ignored")))
        };
        if let Some(name) = self.parameters.iter().find(is_ignored).filter(|_| ruling.verdict != Verdict::RigBroken) {
            ruling.overrule(format!("this kernel has no module parameter {name:?}"));
        }
        if ruling.verdict != Verdict::Passed {
            let sources = [(&*SERVER_TROUBLE, logs(folder, "server.log")), (&*QEMU_TROUBLE, logs(folder, ".qemu.log"))];
            for line in sources.iter().filter_map(|(trouble, logs)| logs.iter().find_map(|(_, log)| trouble.find(log)))
            {
                ruling.add(Verdict::RigBroken, format!("the rig has failed: {}", line.as_str()));
            }
        }
        ruling
    }

    fn weigh_stray_dma(&self, servers: &[(String, String)], ruling: &mut Ruling) {
        let all = servers.iter().flat_map(|(_, log)| STRAY_DMA.captures_iter(log)).map(|parts| parts.extract().1);
        let (allowed, counted): (Vec<_>, Vec<_>) = all
            .map(|[node, what]| format!("{node}: {what}"))
            .partition(|line| self.allowed.iter().any(|pattern| pattern.is_match(line)));
        ruling
            .excused
            .extend(allowed.iter().take(QUOTED_REPORTS).map(|it| format!("allowed by --allow-warning: {it}")));
        counted.into_iter().take(QUOTED_REPORTS).for_each(|line| ruling.add(Verdict::Bad, line));
    }

    /// Says whether any counts against the kernel.
    fn weigh_reports(&self, kernels: &[(String, String)], ruling: &mut Ruling) -> bool {
        let (mut seen, mut counted) = (BTreeSet::new(), 0);
        // The console has what a dead kernel logged, and `dmesg` what a quiet one did. Most reports are in both.
        for (node, report) in kernels.iter().flat_map(|(node, log)| reports(log).into_iter().map(move |it| (node, it)))
        {
            let (headline, text) = (report.headline.unwrap_or_default(), report.lines.join("\n"));
            if !seen.insert((node, headline)) {
                continue;
            } else if let Some(message) = report.false_alarm {
                ruling.excused.push(format!("{node}: a known false alarm: {message}"));
            } else if self.allowed.iter().any(|pattern| pattern.is_match(&text)) {
                ruling.excused.push(format!("{node}: allowed by --allow-warning: {headline}"));
            } else {
                // A kernel that cannot boot is bad only if it is the InfiniBand code that stops it.
                let is_beside_the_point = ruling.verdict == Verdict::Untestable && !DRIVER_AT_WORK.is_match(&text);
                ruling.verdict =
                    ruling.verdict.max(if is_beside_the_point { Verdict::Untestable } else { Verdict::Bad });
                counted += 1;
                let is_quoted = ruling.reasons.iter().any(|reason| reason.contains(headline));
                ruling.reasons.extend((counted <= QUOTED_REPORTS && !is_quoted).then(|| quote(node, &report)));
            }
        }
        counted > 0
    }
}

impl Ruling {
    fn add(&mut self, verdict: Verdict, reason: String) {
        self.verdict = self.verdict.max(verdict);
        self.reasons.push(reason);
    }

    fn overrule(&mut self, reason: String) {
        self.verdict = Verdict::Untestable;
        self.reasons.push(reason);
    }
}

fn quote(node: &str, report: &Report) -> String {
    // Registers, code bytes and guesses at the stack would crowd out the stack itself.
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(R[A-Z0-9]{2}: [0-9a-f]{16}|RSP: |[CFG]S: |[CD]R\d: |Code: |Modules linked| +\? )").unwrap()
    });
    let lines = report.lines.iter().filter(|line| !NOISE.is_match(line)).take(QUOTED_LINES);
    lines.fold(format!("{node}: the kernel reported:"), |text, line| format!("{text}\n    {line:.300}"))
}

fn complaints(node: &str, log: &str) -> Option<String> {
    let lines = COMPLAINT.captures_iter(log).map(|parts| parts.extract::<2>().1[0]);
    let lines: Vec<_> = lines.filter(|line| !line.contains("bandwidth to PIO buffers")).collect();
    (!lines.is_empty()).then(|| format!("{node}: the InfiniBand code complained:\n{}", crate::tail(&lines.join("\n"))))
}

/// The stem and the text of each file in the folder that has this ending.
fn logs(folder: &Path, ending: &str) -> Vec<(String, String)> {
    let paths: BTreeSet<PathBuf> = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).collect();
    let read = |path: &PathBuf| {
        let (stem, mut bytes) = (path.file_name()?.to_str()?.strip_suffix(ending)?, Vec::new());
        File::open(path).ok()?.take(MAX_LOG_BYTES).read_to_end(&mut bytes).ok()?;
        Some((stem.into(), String::from_utf8_lossy(&bytes).into()))
    };
    paths.iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use Verdict::*;

    use super::*;

    const WARN: &str = "[ 1.0] WARNING: CPU: 0 PID: 1 at mm/slub.c:1 kfree+0x1/0x2\n";
    const DRIVER_OOPS: &str = "[ 1.0] BUG: kernel NULL pointer dereference\n[ 1.0] RIP: 0010:qib_init_one+0x1/0x2\n";

    fn rule(judge: &Judge, failure: Option<Verdict>, files: &[(&str, &str)]) -> Verdict {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        judge.rule(failure.map(|verdict| Failure { verdict, reason: "it failed".into() }), folder.path()).verdict
    }

    #[test]
    fn a_report_on_any_node_is_bad_unless_it_is_allowed() {
        let files = [("node2.console.log", WARN)];
        assert_eq!(rule(&Judge::default(), None, &files), Bad);
        let allow = |pattern| Judge { allowed: vec![Regex::new(pattern).unwrap()], ..Judge::default() };
        assert_eq!([rule(&allow("slub"), None, &files), rule(&allow("slab"), None, &files)], [Passed, Bad]);
    }

    #[test]
    fn dma_that_misses_its_memory_is_bad_unless_it_is_allowed() {
        let files = [("server.log", "[WARN  qibemu] node2: guest mistake: DMA read of a header failed: the 8 bytes\n")];
        assert_eq!(rule(&Judge::default(), None, &files), Bad);
        let judge = Judge { allowed: vec![Regex::new("DMA read").unwrap()], ..Judge::default() };
        assert_eq!(rule(&judge, None, &files), Passed);
    }

    #[test]
    fn a_crash_at_boot_is_bad_only_in_the_infiniband_code() {
        let at_boot = |log| rule(&Judge::default(), Some(Untestable), &[("node1.console.log", log)]);
        assert_eq!([at_boot(WARN), at_boot(DRIVER_OOPS)], [Untestable, Bad]);
    }

    #[test]
    fn bad_if_blames_only_what_it_matches() {
        let judge = Judge { bad_if: Regex::new("qib_init_one|lost").ok(), ..Judge::default() };
        assert_eq!(rule(&judge, Some(Bad), &[("node1.console.log", DRIVER_OOPS)]), Bad);
        assert_eq!(rule(&judge, Some(Bad), &[("node1.console.log", WARN)]), Untestable);
        assert_eq!(rule(&judge, None, &[("command.log", "3 lost")]), Bad);
        assert_eq!(rule(&judge, None, &[("command.log", "all there")]), Passed);
        assert_eq!(rule(&judge, Some(RigBroken), &[("command.log", "3 lost")]), RigBroken);
    }

    #[test]
    fn a_failure_of_the_rig_outweighs_what_the_kernel_made_of_it() {
        for trouble in [
            ("server.log", "[2026-01-01T00:00:00Z ERROR qibemu] panicked at a.rs:1:1"),
            ("node1.qemu.log", "qemu-system-x86_64: terminating on signal 15 from pid 1"),
        ] {
            assert_eq!(rule(&Judge::default(), Some(Bad), &[("node1.console.log", DRIVER_OOPS), trouble]), RigBroken);
        }
    }
}

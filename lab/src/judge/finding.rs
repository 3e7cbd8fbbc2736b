//! A kernel's report or warning, or an incident of the server's, as the judge keeps it.

use std::sync::{Arc, LazyLock};

use qibemu_symbols::Symbols;
use qibemu_trace::{Incident, IncidentKind};
use regex::Regex;

use crate::kernel_log::{Cause, Report};

/// How much is quoted of each report but the first.
const QUOTED_LINES: usize = 40;
/// The most that a kernel puts in one record of its log.
const MAX_LINE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingKind {
    /// A kernel's report of a bug, such as an oops or a WARN.
    Report,
    /// A kernel's report that something took too long.
    Hang,
    /// DMA that missed its memory. The guest's IOMMU never sees it, so its kernel logs nothing.
    StrayDma,
    /// Any other line of a kernel's at warning level or worse.
    Message,
    /// A guest's mistake that is no stray DMA, or any other warning of the server's.
    Incident,
    /// Part of a kernel's log did not arrive.
    Gap,
    ServerFailure,
}

/// Something that counts against a run unless it is allowed.
#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: FindingKind,
    /// What patterns are matched against.
    pub text: String,
    /// One line that names it and its node.
    pub(super) summary: String,
    /// A paragraph for the user.
    pub(super) reason: String,
    whole: Option<Arc<WholeReport>>,
}

#[derive(Debug)]
struct WholeReport {
    node: String,
    lines: Vec<String>,
    /// Those of the code that the guest ran at the time.
    symbols: Arc<Symbols>,
}

impl Finding {
    pub(crate) fn new(kind: FindingKind, node: &str, text: &str) -> Self {
        let summary = format!("{node}: {text}");
        Self { kind, text: text.into(), reason: summary.clone(), summary, whole: None }
    }

    pub(super) fn of_report(node: &str, Report { headline, lines, cause, .. }: &Report, symbols: Arc<Symbols>) -> Self {
        // Such lines name code that had no part in the bug, so a pattern that matched them would allow any report.
        static UNRELATED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(Modules linked| +\? )").unwrap());
        // A dump of registers would push the stack out of the quoted lines.
        static REGISTERS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^(R[A-Z0-9]{2}: [0-9a-f]{16}|RSP: |[CFG]S: |[CD]R\d: |Code: )").unwrap());
        let whole = WholeReport { node: node.into(), lines: lines.clone(), symbols };
        let lines = Vec::from_iter(lines.iter().map(String::as_str).filter(|line| !UNRELATED.is_match(line)));
        let quoted = lines.iter().filter(|line| !REGISTERS.is_match(line)).take(QUOTED_LINES);
        Self {
            kind: if *cause == Cause::Time { FindingKind::Hang } else { FindingKind::Report },
            text: lines.join("\n"),
            summary: format!("{node}: {headline}"),
            reason: quote(node, quoted.map(|line| format!("{line:.300}"))),
            whole: Some(whole.into()),
        }
    }

    pub(super) fn of_incident(Incident { kind, text, .. }: &Incident) -> Self {
        let (kind, text) = match kind {
            IncidentKind::Failure => (FindingKind::ServerFailure, format!("the server has failed: {text}")),
            IncidentKind::StrayDma => (FindingKind::StrayDma, text.replacen("guest mistake: ", "", 1)),
            IncidentKind::Mistake | IncidentKind::Warning => (FindingKind::Incident, text.clone()),
        };
        Self { kind, summary: text.clone(), reason: text.clone(), text, whole: None }
    }

    /// [`Self::reason`] with every line of a report, and each frame's place in the source. That may take a second.
    pub(super) fn long_reason(&self) -> String {
        let Some(WholeReport { node, lines, symbols }) = self.whole.as_deref() else { return self.reason.clone() };
        let lines = Vec::from_iter(lines.iter().map(|line| format!("{line:.MAX_LINE$}")));
        let advice = symbols.advice.filter(|_| lines.iter().any(|line| line.contains("+0x")));
        quote(node, symbols.annotate(&lines).into_iter().chain(advice.map(|advice| format!("({advice})"))))
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let lines = self.whole.iter().flat_map(|whole| &whole.lines);
        size_of::<Self>() + self.text.len() + lines.map(|line| size_of::<String>() + line.len()).sum::<usize>()
    }

    pub fn is_report(&self) -> bool {
        matches!(self.kind, FindingKind::Report | FindingKind::Hang)
    }

    /// Whether a pattern can let it pass. A gap in a log and a failed server always count.
    pub(super) fn can_be_allowed(&self) -> bool {
        !matches!(self.kind, FindingKind::Gap | FindingKind::ServerFailure)
    }
}

fn quote(node: &str, lines: impl Iterator<Item = String>) -> String {
    lines.fold(format!("{node}: the kernel reported:"), |text, line| text + "\n    " + &line)
}

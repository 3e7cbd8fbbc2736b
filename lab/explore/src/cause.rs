//! What tells one failure from another: the same words for the same bug, on any node and in any run.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

/// A frame of a module, or of InfiniBand code that is built in.
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    let built_in = "ib|rdma|qib|rvt|ipoib|cm|cma|ucma|uverbs|mcast";
    Regex::new(&format!(r"(?m)\b(_*(?:{built_in})_\w+)[\w.]*\+0x|\b(\w+)[\w.]*\+0x\w+/0x\w+ \[\w+")).unwrap()
});
/// The names of tasks and nodes, places in code and memory, and all other numbers.
static VARYING: LazyLock<Regex> = LazyLock::new(|| {
    let words = [
        r"\b(?:CPU|PID|by task|task|for)\b:? ?[#:]?\S*\d\S*",
        r"\bnode\d+:?",
        r"\S*\+0x\w+/0x\w+(?: \[[\w ]+\])?",
        r"\b(?:0x)?[0-9a-f]*\d[0-9a-f]*\b",
    ];
    Regex::new(&words.join("|")).unwrap()
});

/// What a CPU that hangs brings about. Chance decides which comes first, and it is often about another CPU.
/// A blocked task is not among these, since its report has the stack that tells.
static HANG: LazyLock<Regex> = LazyLock::new(|| {
    let kernel = "rcu.*(stall|starved|wakeup didn)|(soft|hard|workqueue) lockup|softlockup|NMI: Not continuing";
    Regex::new(&format!("(?i){kernel}|does not answer|the guest hangs")).unwrap()
});
const HANGS: &str = "a CPU hangs";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cause(String);

impl Cause {
    /// From a kernel's report or a check's complaint: its first line, and the innermost frame of InfiniBand code.
    pub fn of(text: &str) -> Self {
        let headline = VARYING.replace_all(text.lines().next().unwrap_or_default(), " ");
        let words = headline.split_whitespace().filter(|word| word.contains(char::is_alphabetic));
        let headline = Vec::from_iter(words).join(" ");
        let headline = headline.trim_end_matches([':', ',']).trim_end_matches(" in").trim_end_matches(" on");
        Self::placed(if HANG.is_match(headline) { HANGS } else { headline }, text)
    }

    /// From a kernel's whole console, if it shows a hang. The stack that tells is seldom in the first report.
    pub fn of_hang(console: &str) -> Option<Self> {
        HANG.find(console).map(|first| Self::placed(HANGS, &console[first.start()..]))
    }

    pub fn is_hang(&self) -> bool {
        self.0.starts_with(HANGS)
    }

    /// Whether a shorter plan has failed as its longer one did. Any user of a lock may be the one that hangs on it.
    pub fn resembles(&self, other: &Self) -> bool {
        self == other || self.is_hang() && other.is_hang()
    }

    fn placed(headline: &str, text: &str) -> Self {
        // The kernel marks with `?` what is only left over on the stack.
        let found = text.lines().filter(|line| !line.contains(" ? ")).find_map(|line| FRAME.captures(line));
        match found.and_then(|found| found.get(1).or(found.get(2))) {
            Some(function) => Self(format!("{headline:.120}, in {}", function.as_str())),
            None => Self(format!("{headline:.120}")),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

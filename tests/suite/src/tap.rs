//! Reads the KTAP or TAP that a user's test prints, as it arrives. Any other line is only output.

use std::collections::VecDeque;
use std::mem;
use std::sync::LazyLock;

use qibemu_lab::{Verdict, tail};
use regex::Regex;

use crate::{Directive, Finished};

/// The rest of a longer line is not read.
const MAX_LINE: usize = 4096;
/// Later results count, but are not listed.
const MAX_LISTED: usize = 10_000;
/// A result that is indented further joins the deepest level.
const MAX_DEPTH: usize = 8;
/// How many lines are quoted from the end of the output, and from before a failed subtest.
const QUOTED_AT_END: usize = 30;
const QUOTED_BEFORE: usize = 10;

static RESULT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(not |)ok(?:\s+|$)([0-9]+\b|)\s*(?:- |)((?:\\.|[^#])*)#?\s*(.*)$").unwrap());
/// Not in a comment, in a quotation, or in the trace of `set -x`.
static GLUED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"^[^#+'"`]+(not ok ([0-9]+)\b.*)$"#).unwrap());
static PLAN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^1\.\.([0-9]+)\s*(?:#\s*|$)(.*)$").unwrap());
static DIRECTIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)^(skip|todo|xfail|xpass)(?:ped)?\b:?\s*(.*)$").unwrap());

/// What a test has printed.
#[derive(Debug, Default)]
pub struct Printed {
    pub subtests: Vec<Finished>,
    /// The first subtest that has failed, or a `Bail out!`.
    pub failure: Option<String>,
    /// Says so if the results do not match the plan.
    pub missed_plan: Option<String>,
    /// Why nothing was tested, if its plan is empty or each subtest was skipped.
    pub skip: Option<String>,
    /// The last line that is no `#` comment.
    pub last_words: String,
    /// The last lines, indented.
    pub end: String,
}

#[derive(Default)]
pub struct TapReader {
    line: Vec<u8>,
    /// The open levels of nesting, from the outermost.
    levels: Vec<Level>,
    listed: usize,
    recent: VecDeque<String>,
    lines_since_result: usize,
    printed: Printed,
}

/// The results that have one parent.
#[derive(Default)]
struct Level {
    indent: usize,
    /// The sum of the plans, since a script may run several programs that each have one.
    planned: Option<usize>,
    count: usize,
    has_tested: bool,
    failure: Option<String>,
    /// Whether it has a number, a plan or a failure. A bare "ok" may be prose.
    is_tap: bool,
    results: Vec<Finished>,
}

impl TapReader {
    pub fn add(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece.iter().take(MAX_LINE - self.line.len()));
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    pub fn finish(mut self) -> Printed {
        self.end_line();
        self.close_below(None);
        let top = self.levels.pop().filter(|level| level.is_tap).unwrap_or_default();
        let is_all_skipped = !top.has_tested && (top.count > 0 || top.planned == Some(0));
        Printed {
            missed_plan: top.missed_plan(),
            failure: self.printed.failure.or(top.failure),
            skip: is_all_skipped.then(|| self.printed.skip.unwrap_or_else(|| "it has skipped every subtest".into())),
            subtests: top.results,
            end: tail(&Vec::from(self.recent).join("\n")),
            ..self.printed
        }
    }

    fn end_line(&mut self) {
        let bytes = mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&bytes);
        let line = console::strip_ansi_codes(&line);
        line.split('\r').for_each(|line| self.read_line(line));
    }

    /// The next result, if it is a failure that follows other output on its line, as standard error may cause.
    fn glued_failure<'a>(&self, text: &'a str) -> Option<&'a str> {
        let (_, [result, number]) = GLUED.captures(text)?.extract();
        (number.parse() == Ok(self.levels.last().map_or(0, |level| level.count) + 1)).then_some(result)
    }

    fn read_line(&mut self, line: &str) {
        let (text, indent) = (line.trim(), line.len() - line.trim_start().len());
        let text = if RESULT.is_match(text) { text } else { self.glued_failure(text).unwrap_or(text) };
        if text.is_empty() {
            return;
        }
        let quoted = format!("{:.300}", line.trim_end());
        if let Some((_, [not, number, name, remark])) = RESULT.captures(text).map(|found| found.extract()) {
            self.add_result(indent, not.is_empty(), !number.is_empty(), name.trim(), remark);
            self.lines_since_result = 0;
        } else if let Some((_, [count, remark])) = PLAN.captures(text).map(|found| found.extract()) {
            self.add_plan(indent, count.parse().unwrap_or(usize::MAX), remark);
            self.lines_since_result = 0;
        } else {
            if text.starts_with("Bail out!") {
                self.printed.failure.get_or_insert_with(|| format!("it printed {quoted:?}"));
            }
            self.lines_since_result += 1;
        }
        if !text.starts_with('#') {
            self.printed.last_words = quoted.trim().into();
        }
        self.recent.push_back(quoted);
        self.recent.drain(..self.recent.len().saturating_sub(QUOTED_AT_END));
    }

    fn add_plan(&mut self, indent: usize, count: usize, remark: &str) {
        self.close_below(Some(indent));
        let level = self.level(indent);
        (level.planned, level.is_tap) = (Some(level.planned.unwrap_or(0).saturating_add(count)), true);
        if count == 0 && self.levels.len() == 1 {
            let reason = DIRECTIVE.captures(remark).map_or(remark, |found| found.extract::<2>().1[1]);
            self.printed.skip = Some(if reason.is_empty() { "its plan is empty" } else { reason }.into());
        }
    }

    fn add_result(&mut self, indent: usize, is_ok: bool, is_numbered: bool, name: &str, remark: &str) {
        let children = self.take_children(indent);
        let [word, why] = DIRECTIVE.captures(remark).map_or(["", remark], |found| found.extract().1);
        let before = self.recent.iter().rev().take(self.lines_since_result.min(QUOTED_BEFORE)).rev();
        let before = Vec::from_iter(before.map(|line| format!("\n    {line}"))).concat();
        let (is_listed, level) = (self.listed < MAX_LISTED, self.level(indent));
        level.count += 1;
        let name = if name.is_empty() { format!("subtest {}", level.count) } else { format!("{name:.200}") };
        let (why, problem) = (format!("{why:.300}"), children.problem());
        let (verdict, directive, reason) = match (&*word.to_ascii_lowercase(), is_ok, &problem) {
            ("todo", false, _) | ("xfail", ..) => (Verdict::Passed, Some(Directive::Xfail), why),
            (_, _, Some(problem)) => (Verdict::Bad, None, problem.clone()),
            ("skip", ..) => (Verdict::Untestable, None, why),
            ("todo" | "xpass", true, _) => (Verdict::Passed, Some(Directive::Xpass), why),
            (_, true, _) => (Verdict::Passed, None, String::new()),
            (_, false, _) => (Verdict::Bad, None, if why.is_empty() { "not ok".into() } else { why } + &before),
        };
        level.is_tap |= is_numbered || verdict != Verdict::Passed;
        level.has_tested |= verdict != Verdict::Untestable;
        if verdict == Verdict::Bad {
            level.failure.get_or_insert_with(|| format!("the subtest {name:?} failed"));
        }
        if is_listed {
            let subtests = if children.is_tap { children.results } else { Vec::new() };
            level.results.push(Finished { directive, subtests, ..Finished::new(&name, verdict, &reason) });
            self.listed += 1;
        }
    }

    /// The level that a line with this indent belongs to, once all deeper ones are closed.
    fn level(&mut self, indent: usize) -> &mut Level {
        if self.levels.last().is_none_or(|last| last.indent < indent) && self.levels.len() < MAX_DEPTH {
            self.levels.push(Level { indent, ..Level::default() });
        }
        self.levels.last_mut().expect("there is one now")
    }

    /// What was indented further than the result that has just come.
    fn take_children(&mut self, indent: usize) -> Level {
        let child = self.levels.iter().map(|level| level.indent).find(|&other| other > indent);
        child.inspect(|&child| self.close_below(Some(child))).and_then(|_| self.levels.pop()).unwrap_or_default()
    }

    /// Closes each level that is indented further, or all but the outermost. Their results have had no parent.
    fn close_below(&mut self, indent: Option<usize>) {
        let kept = indent.map_or(1, |indent| self.levels.iter().filter(|level| level.indent <= indent).count());
        for orphans in self.levels.split_off(kept.min(self.levels.len())) {
            let parent = self.level(self.levels.last().map(|last| last.indent).or(indent).unwrap_or(0));
            parent.failure = parent.failure.take().or(orphans.problem());
            parent.is_tap |= orphans.is_tap;
            parent.has_tested |= orphans.has_tested;
            parent.results.extend(orphans.results);
        }
    }
}

impl Level {
    fn problem(&self) -> Option<String> {
        self.failure.clone().or_else(|| self.missed_plan())
    }

    fn missed_plan(&self) -> Option<String> {
        let missed = self.planned.filter(|&planned| planned != self.count);
        missed.map(|planned| format!("its plan has {planned} subtests, and it reported {}", self.count))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Byte by byte, since a line may come in pieces.
    fn read(text: &str) -> Printed {
        let mut reader = TapReader::default();
        text.bytes().for_each(|byte| reader.add(&[byte]));
        reader.finish()
    }

    fn outline(tests: &[Finished]) -> String {
        let one = |test: &Finished| {
            let word = test.directive.map_or(format!("{:?}", test.verdict), |directive| directive.to_string());
            format!("{}={word}[{}]", test.name, outline(&test.subtests))
        };
        Vec::from_iter(tests.iter().map(one)).join(" ").replace("[]", "")
    }

    #[test]
    fn results_nest_by_their_indent() {
        let printed = read(
            "KTAP version 1\r\n1..5\r\n  KTAP version 1\n  1..2\n    1..1\n    ok 1 deep\n  ok 1 - a\n  \
             not ok 2 b # SKIP no disk\nok 1 outer\n+ echo not ok 2\nwas not ok 7 times\nnot ok 2 c # TODO later\nok 3 # XFAIL known\nok 4 d # todo\n\
             ok 5 e # rcode=0",
        );
        let wanted = "outer=Passed[a=Passed[deep=Passed] b=Untestable] c=XFAIL subtest 3=XFAIL d=XPASS e=Passed";
        assert_eq!((&*outline(&printed.subtests), printed.failure, printed.skip), (wanted, None, None));
    }

    #[test]
    fn no_failure_is_missed() {
        let flood = "ok 1\n".repeat(MAX_LISTED) + "not ok 2 late\n";
        let cases = [
            ("not ok", "the subtest \"subtest 1\" failed"),
            ("  not ok 1 inner\nok 1 outer", "the subtest \"outer\" failed"),
            ("ok 1 a\n  not ok 1 orphan", "the subtest \"orphan\" failed"),
            ("  not ok 1 orphan\n1..0", "the subtest \"orphan\" failed"),
            ("1..2\nok 1", "its plan has 2 subtests, and it reported 1"),
            ("ok 1\nworking...not ok 2 glued", "the subtest \"glued\" failed"),
            ("50%\rnot ok over", "the subtest \"over\" failed"),
            ("\x1b[31mnot ok\x1b[0m red", "the subtest \"red\" failed"),
            ("ok 1\nBail out! No link", "it printed \"Bail out! No link\""),
            (&flood, "the subtest \"late\" failed"),
        ];
        for (text, wanted) in cases {
            let printed = read(text);
            assert_eq!(printed.failure.or(printed.missed_plan).as_deref(), Some(wanted), "{text:.100}");
        }
    }

    #[test]
    fn prose_and_several_plans_fail_nothing() {
        for text in ["ok\nokay\nit is not ok\n1..2 of 3\n# not ok 1", "1..1\nok 1\n1..2\nok 1\nok 2", "ok\nok\n1..2"] {
            let printed = read(text);
            assert_eq!((printed.failure, printed.missed_plan, printed.skip), (None, None, None), "{text}");
        }
        assert_eq!(read("ok\n").subtests.len(), 0);
    }

    #[test]
    fn a_test_that_has_tested_nothing_is_skipped() {
        assert_eq!(read("1..0 # Skipped: no disk").skip.as_deref(), Some("no disk"));
        assert_eq!(read("1..1\nok 1 a # SKIP").skip.as_deref(), Some("it has skipped every subtest"));
    }
}

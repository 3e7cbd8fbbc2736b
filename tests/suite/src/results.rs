//! The results of a run of the suite, as JUnit XML and as KTAP.

use std::fmt::Write;
use std::time::Duration;

use qibemu_lab::Verdict;
use qibemu_mad::is_plain;
use quick_xml::escape::escape;

/// Marks a pass of a test that is known to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Directive {
    /// It has failed, as expected.
    Xfail,
    /// It has passed after all.
    Xpass,
}

#[derive(Clone, Debug)]
pub struct Finished {
    /// `GROUP::TEST`, or a subtest's own name.
    pub name: String,
    /// Its group's boot is included, if it was the first.
    pub time: Duration,
    /// [`Verdict::Untestable`] is a skipped test.
    pub verdict: Verdict,
    pub directive: Option<Directive>,
    /// Why it did not simply pass.
    pub reason: String,
    /// The results that the test itself has printed.
    pub subtests: Vec<Finished>,
}

impl Finished {
    pub fn new(name: &str, verdict: Verdict, reason: &str) -> Self {
        let (name, reason) = (name.into(), reason.into());
        Self { name, time: Duration::ZERO, verdict, directive: None, reason, subtests: Vec::new() }
    }

    fn has_failed(&self) -> bool {
        self.verdict > Verdict::Untestable
    }

    /// The reason holds a guest's words. XML cannot carry control characters, and they would end a line of KTAP.
    fn lines(&self) -> impl Iterator<Item = String> {
        self.reason.lines().map(plain)
    }

    fn summary(&self) -> String {
        self.lines().next().unwrap_or_default()
    }

    /// Its subtests, less the failures that it has expected. A reader of the report would count those.
    fn shown_subtests(&self) -> &[Self] {
        let is_excused = self.directive.is_some() && self.subtests.iter().any(Self::has_failed);
        if is_excused { &[] } else { &self.subtests }
    }

    /// It and all below it, each with the names of those above it.
    fn flatten(&self, above: &str) -> Vec<(String, &Self)> {
        let name = format!("{above}{}", plain(&self.name));
        let below = self.shown_subtests().iter().flat_map(|subtest| subtest.flatten(&format!("{name}: ")));
        [(name.clone(), self)].into_iter().chain(below).collect()
    }
}

fn plain(text: &str) -> String {
    text.replace(|it| !is_plain(it), " ")
}

/// Each group, with its tests as its subtests.
fn groups(tests: &[Finished]) -> Vec<Finished> {
    fn split(test: &Finished) -> (&str, &str) {
        test.name.split_once("::").unwrap_or(("", &test.name))
    }
    let group = |tests: &[Finished]| {
        let verdict = if tests.iter().any(Finished::has_failed) { Verdict::Bad } else { Verdict::Passed };
        let subtests = tests.iter().map(|test| Finished { name: split(test).1.into(), ..test.clone() }).collect();
        Finished { subtests, ..Finished::new(split(&tests[0]).0, verdict, "") }
    };
    tests.chunk_by(|a, b| split(a).0 == split(b).0).map(group).collect()
}

/// A `testsuite` for each group, and a `testcase` for each test and subtest, since those cannot nest. A broken rig is an
/// `error`, and a bad kernel a `failure`.
pub fn junit(tests: &[Finished], release: &str) -> String {
    let totals = |tests: &[Finished]| {
        let cases = Vec::from_iter(tests.iter().flat_map(|test| test.flatten("")));
        let count = |verdict| cases.iter().filter(|(_, case)| case.verdict == verdict).count();
        let [failures, errors, skipped] = [Verdict::Bad, Verdict::RigBroken, Verdict::Untestable].map(count);
        let time = tests.iter().map(|test| test.time).sum::<Duration>().as_secs_f64();
        format!(
            r#"tests="{}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time:.3}""#,
            cases.len()
        )
    };
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    _ = writeln!(xml, r#"<testsuites name="qibemu on Linux {}" {}>"#, escape(plain(release)), totals(tests));
    for Finished { name, subtests: tests, .. } in groups(tests) {
        let group = escape(plain(&name));
        _ = writeln!(xml, r#"  <testsuite name="{group}" {}>"#, totals(&tests));
        for (name, test) in tests.iter().flat_map(|test| test.flatten("")) {
            let (name, time) = (escape(name), test.time.as_secs_f64());
            _ = write!(xml, r#"    <testcase classname="{group}" name="{name}" time="{time:.3}">"#);
            let tag = match test.verdict {
                Verdict::Passed => None,
                Verdict::Untestable => Some("skipped"),
                Verdict::Bad => Some("failure"),
                Verdict::RigBroken => Some("error"),
            };
            if let Some(tag) = tag {
                let text = test.lines().collect::<Vec<_>>().join("\n");
                _ = write!(xml, r#"<{tag} message="{}">{}</{tag}>"#, escape(test.summary()), escape(text));
            } else if let Some(directive) = test.directive {
                _ = write!(xml, "<system-out>{directive} {}</system-out>", escape(test.summary()));
            }
            xml += "</testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

/// Version 1 of the kernel's own format, with each group's tests nested in it, and each test's subtests in that.
pub fn ktap(tests: &[Finished]) -> String {
    let mut text = String::new();
    write_ktap(&mut text, "", None, &groups(tests));
    text
}

fn write_ktap(text: &mut String, indent: &str, parent: Option<&str>, tests: &[Finished]) {
    _ = writeln!(text, "{indent}KTAP version 1");
    parent.inspect(|name| _ = writeln!(text, "{indent}# Subtest: {name}"));
    _ = writeln!(text, "{indent}1..{}", tests.len());
    for (number, test) in (1..).zip(tests) {
        let name = ktap_name(&test.name, parent);
        let mut subtests = test.shown_subtests().to_vec();
        if !subtests.is_empty() {
            // KUnit's parser counts only the innermost results, and would miss a failure that is none of them.
            if test.has_failed() && !subtests.iter().any(Finished::has_failed) {
                subtests.push(Finished::new("the test as a whole", test.verdict, ""));
            }
            write_ktap(text, &format!("{indent}  "), Some(&name), &subtests);
        }
        // A guest's words must not open a subtest.
        test.lines().for_each(|line| _ = writeln!(text, "{indent}# {}", line.replace("Subtest:", "Subtest")));
        let directive = match (test.verdict, test.directive) {
            (Verdict::Untestable, _) => format!(" # SKIP {}", test.summary()),
            (Verdict::RigBroken, _) => " # ERROR the rig is broken".into(),
            (Verdict::Passed, Some(directive)) => format!(" # {directive} {}", test.summary()),
            (Verdict::Passed | Verdict::Bad, _) => String::new(),
        };
        _ = writeln!(text, "{indent}{} {number} {name}{directive}", if test.has_failed() { "not ok" } else { "ok" });
    }
}

/// A `#` would start a directive. KUnit's parser drops a leading dash, and ends a test at the first result with its name.
fn ktap_name(name: &str, parent: Option<&str>) -> String {
    match plain(name).replace('#', "_").trim_start_matches(|it: char| it == '-' || it.is_whitespace()).trim_end() {
        name if name.is_empty() || Some(name) == parent => format!("{name}_"),
        name => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use quick_xml::events::Event;

    use super::*;

    fn sample() -> [Finished; 3] {
        let finished = |name, verdict, reason| Finished {
            time: Duration::from_millis(1500),
            ..Finished::new(name, verdict, reason)
        };
        [
            finished("a::one", Verdict::Passed, ""),
            finished("a::two", Verdict::Bad, "</failure>\"\x1b\nok 9 forged"),
            finished("b::three", Verdict::Untestable, "no headers"),
        ]
    }

    #[test]
    fn a_guests_words_stay_text_in_junit() {
        let xml = junit(&sample(), "6.12<\"\x1b\u{ffff}");
        assert!(
            xml.contains(r#"tests="3" failures="1" errors="0" skipped="1" time="4.500""#)
                && !xml.contains(['\x1b', '\u{ffff}'])
        );
        let mut reader = quick_xml::Reader::from_str(&xml);
        let events = std::iter::from_fn(|| Some(reader.read_event().unwrap()).filter(|event| *event != Event::Eof));
        assert_eq!(events.filter(|event| matches!(event, Event::Start(_))).count(), 1 + 2 + 3 + 2);
    }

    #[test]
    fn ktap_nests_tests_in_groups_and_keeps_reasons_as_comments() {
        let wanted = "KTAP version 1\n1..2\n  KTAP version 1\n  # Subtest: a\n  1..2\n  ok 1 one\n  # </failure>\" \n  \
            # ok 9 forged\n  not ok 2 two\nnot ok 1 a\n  KTAP version 1\n  # Subtest: b\n  1..1\n  # no headers\n  \
            ok 1 three # SKIP no headers\nok 2 b\n";
        assert_eq!(ktap(&sample()), wanted);
    }

    #[test]
    fn a_failure_that_no_subtest_shows_gets_one() {
        let known = Finished { directive: Some(Directive::Xfail), ..Finished::new("t", Verdict::Passed, "known") };
        let subtests = vec![Finished::new("a # SKIP", Verdict::Passed, ""), known];
        let tests = [Finished { subtests, ..Finished::new("g::t", Verdict::Bad, "a WARN") }];
        let wanted = "    KTAP version 1\n    # Subtest: t\n    1..3\n    ok 1 a _ SKIP\n    # known\n    \
            ok 2 t_ # XFAIL known\n    not ok 3 the test as a whole\n  # a WARN\n  not ok 1 t\nnot ok 1 g\n";
        assert!(ktap(&tests).ends_with(wanted), "{}", ktap(&tests));
        let xml = junit(&tests, "");
        assert!(xml.contains(r#"tests="3" failures="1""#) && xml.contains(r#"name="t: a # SKIP""#), "{xml}");
    }
}

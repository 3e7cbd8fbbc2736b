//! The results of a run of the suite, as JUnit XML and as KTAP.

use std::fmt::Write;
use std::time::Duration;

use qibemu_lab::Verdict;
use qibemu_mad::is_plain;
use quick_xml::escape::escape;

#[derive(Clone)]
pub struct Finished {
    /// `GROUP::TEST`.
    pub name: String,
    /// Its group's boot is included, if it was the first.
    pub time: Duration,
    /// [`Verdict::Untestable`] is a skipped test.
    pub verdict: Verdict,
    /// Why it did not pass.
    pub reason: String,
}

impl Finished {
    fn group_and_test(&self) -> (&str, &str) {
        self.name.split_once("::").unwrap_or(("", &self.name))
    }

    /// The reason holds a guest's words. XML cannot carry control characters, and they would end a line of KTAP.
    fn lines(&self) -> impl Iterator<Item = String> {
        self.reason.lines().map(plain)
    }

    fn summary(&self) -> String {
        self.lines().next().unwrap_or_default()
    }
}

fn plain(text: &str) -> String {
    text.replace(|it| !is_plain(it), " ")
}

fn groups(tests: &[Finished]) -> impl Iterator<Item = (&str, &[Finished])> {
    tests
        .chunk_by(|a, b| a.group_and_test().0 == b.group_and_test().0)
        .map(|tests| (tests[0].group_and_test().0, tests))
}

/// A `testsuite` for each group. A broken rig is an `error`, and a bad kernel a `failure`.
pub fn junit(tests: &[Finished], release: &str) -> String {
    let totals = |tests: &[Finished]| {
        let count = |verdict| tests.iter().filter(|test| test.verdict == verdict).count();
        let [failures, errors, skipped] = [Verdict::Bad, Verdict::RigBroken, Verdict::Untestable].map(count);
        let time = tests.iter().map(|test| test.time).sum::<Duration>().as_secs_f64();
        format!(
            r#"tests="{}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time:.3}""#,
            tests.len()
        )
    };
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    _ = writeln!(xml, r#"<testsuites name="qibemu on Linux {}" {}>"#, escape(plain(release)), totals(tests));
    for (group, tests) in groups(tests) {
        _ = writeln!(xml, r#"  <testsuite name="{}" {}>"#, escape(group), totals(tests));
        for test in tests {
            let (name, time) = (escape(test.group_and_test().1), test.time.as_secs_f64());
            _ = write!(xml, r#"    <testcase classname="{}" name="{name}" time="{time:.3}">"#, escape(group));
            let tag = match test.verdict {
                Verdict::Passed => None,
                Verdict::Untestable => Some("skipped"),
                Verdict::Bad => Some("failure"),
                Verdict::RigBroken => Some("error"),
            };
            if let Some(tag) = tag {
                let text = test.lines().collect::<Vec<_>>().join("\n");
                _ = write!(xml, r#"<{tag} message="{}">{}</{tag}>"#, escape(test.summary()), escape(text));
            }
            xml += "</testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}

/// Version 1 of the kernel's own format, with each group's tests nested in it.
pub fn ktap(tests: &[Finished]) -> String {
    let mut text = format!("KTAP version 1\n1..{}\n", groups(tests).count());
    let word = |verdict| if verdict <= Verdict::Untestable { "ok" } else { "not ok" };
    for (number, (group, tests)) in (1..).zip(groups(tests)) {
        _ = write!(text, "  KTAP version 1\n  # Subtest: {group}\n  1..{}\n", tests.len());
        for (number, test) in (1..).zip(tests) {
            test.lines().for_each(|line| _ = writeln!(text, "  # {line}"));
            let directive = match test.verdict {
                Verdict::Untestable => format!(" # SKIP {}", test.summary()),
                Verdict::RigBroken => " # ERROR the rig is broken".into(),
                Verdict::Passed | Verdict::Bad => String::new(),
            };
            _ = writeln!(text, "  {} {number} {}{directive}", word(test.verdict), test.group_and_test().1);
        }
        let worst = tests.iter().map(|test| test.verdict).max().unwrap_or(Verdict::Passed);
        _ = writeln!(text, "{} {number} {group}", word(worst));
    }
    text
}

#[cfg(test)]
mod tests {
    use quick_xml::events::Event;

    use super::*;

    fn sample() -> [Finished; 3] {
        let finished = |name: &str, verdict, reason: &str| Finished {
            name: name.into(),
            time: Duration::from_millis(1500),
            verdict,
            reason: reason.into(),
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
}

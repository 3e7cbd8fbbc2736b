//! Anything at all, as a user's test and as what that test prints.

use qibemu_lab::Verdict;
use qibemu_suite::{Finished, Header, Printed, TapReader, junit, ktap};
use quick_xml::events::Event;

use crate::Target;

#[derive(Default)]
pub struct Script;

impl Target for Script {
    fn run(&mut self, bytes: &[u8]) {
        header(&String::from_utf8_lossy(bytes));
        output(bytes);
    }
}

/// Either the error names a line, or what was read can be written and read back.
fn header(text: &str) {
    let values = |header: Header| Vec::from_iter(header.settings.into_iter().map(|it| (it.key, it.value)));
    match Header::parse(text) {
        Ok(header) => assert_eq!(values(Header::parse(&header.to_string()).unwrap()), values(header)),
        Err(error) => {
            assert!((1..=text.lines().count()).contains(&error.line), "{error}");
            assert!(!error.to_string().contains(char::is_control), "{error:?}");
        }
    }
}

fn read(pieces: &[&[u8]]) -> Printed {
    let mut reader = TapReader::default();
    pieces.iter().for_each(|piece| reader.add(piece));
    reader.finish()
}

/// Nothing hides a later failure, and the reports of any output are whole and keep its verdict.
fn output(bytes: &[u8]) {
    assert!(read(&[bytes, b"\nnot ok 1 last\n"]).failure.is_some());
    let Printed { subtests, failure, end, .. } = read(&[bytes]);
    let verdict = if failure.is_some() { Verdict::Bad } else { Verdict::Passed };
    let tests = [Finished { subtests, ..Finished::new("group::test", verdict, &end) }];

    let again = read(&[ktap(&tests).as_bytes()]);
    assert_eq!((again.failure.is_some(), again.missed_plan), (failure.is_some(), None), "{}", ktap(&tests));
    let xml = junit(&tests, "");
    assert!(!xml.replace('\n', "").contains(char::is_control));
    assert_eq!(xml.contains("<failure "), failure.is_some());
    let mut reader = quick_xml::Reader::from_str(&xml);
    while reader.read_event().unwrap() != Event::Eof {}
}

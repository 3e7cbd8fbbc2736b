//! `qibemu trace`, on a sample of format 1. The sample must never change: users keep such files.

use std::io::{BufRead, BufReader, Write};
use std::process::{Output, Stdio};

use qibemu_kit::samples::TRACE_FORMAT_1 as SAMPLE;
use qibemu_trace::format::Reader;

use crate::{new_folder, run_on_file};

const PRINTED: &str = "   \
   0.000000 -         start   format 1, by qibemu 0.1.0; node1 is QLE7340 0x0011750000000010
   0.000001 node1     reset
   0.250000 node1     config  write at 0x4: [06, 00]
   0.500000 node1     read    Scratch = 0xfedcba9876543210
   1.000000 node1:1   write   IBCCtrlA_0+4 (4 bytes) = 0x20020000 [IBLinkEn NumVLane=0x2]
   1.100000 node1:2   write   IBCCtrlA_1 = 0x0
   1.200000 node1     mistake write to Revision, which is read-only
   1.300000 node1     unmodelled RcvTIDArray0[0] is not modelled
   1.500000 switch1:1 link    Init at 4X QDR
   1.600000 switch1   note    the subnet is up
   2.000000 node1     buffer  write SendBuf3+0x8 (8 bytes) = 0x100180002000200
   2.100000 node1:1   send    by PIO: LID 1 to 2, VL0, UD Send Only to QP 0x2, PSN 0, 98 bytes
   2.200000 switch1:1 drop    fabric/no-route, as the switch has no route to its DLID: 10 bytes
   2.300000 -         lost    12 records are missing here
   2.400000 node1     dma     write eager-buffer: 256 bytes at 0x100800000
   2.500000 node1:1   receive into context 0: LID 2 to 1, VL15, UD Send Only to QP 0x0, PSN 0, 290 bytes: Subn Get NodeInfo
   2.600000 node1     msix    vector 6 [RcvAvail]
   2.700000 node1     intx    falls
   2.800000 node1     freeze  by hardware errors [MemoryErr]
   2.900000 node1:1   link    Down (Polling)
   3.000000 -         end     18 records written, 12 lost
";

fn read(file: impl AsRef<[u8]>, options: &str) -> (i32, String, String) {
    run_on_file("trace", file, options)
}

#[test]
fn format_1_is_read_and_is_what_we_write() {
    assert_eq!(read(SAMPLE, ""), (0, PRINTED.into(), String::new()));
    let (mut reader, mut written) = (Reader::new(SAMPLE.as_bytes()), Vec::new());
    while let Some(line) = reader.next_line().unwrap() {
        line.record.write_to(&mut written);
    }
    assert_eq!(String::from_utf8(written).unwrap(), SAMPLE);
}

#[test]
fn filters_choose_records_and_never_hide_a_loss() {
    for (words, times) in [
        ("--node SWITCH1", "1.5 1.6 2.2 2.3"),
        ("--node node1:2 --node switch1:1", "1.1 1.5 2.2 2.3"),
        ("--kind packet", "2.1 2.2 2.3 2.5"),
        ("--kind Link,interrupt --node node1", "2.3 2.6 2.7 2.9"),
        ("--register ibcctrla", "1.0 1.1 2.3"),
        ("--register IBCCtrlA_1,Revision,RcvTIDArray", "1.1 1.2 1.3 2.3"),
        ("--from 1.1 --to 1300ms", "1.1 1.2 1.3 2.3"),
    ] {
        let (code, output, complaints) = read(SAMPLE, words);
        let found = output.lines().map(|line| &line[3..6]).collect::<Vec<_>>().join(" ");
        assert_eq!((code, &found[..], &complaints[..]), (0, times, ""), "{words}");
    }
    let lines: Vec<_> = SAMPLE.split_inclusive('\n').collect();
    assert_eq!(read(SAMPLE, "--json --kind reset").1, [lines[0], lines[1], lines[13]].concat());
    assert!(read(SAMPLE, "--verbose --kind receive").1.contains("transaction 0x5"));
}

#[test]
fn a_filter_that_can_match_nothing_is_explained() {
    for (words, code, message) in [
        ("--kind drops", 1, "the kinds are start, read"),
        ("--register IBCtrlA", 1, "the nearest names are IBCCtrlA"),
        ("--from 2 --to 1", 1, "--from is later than --to"),
        ("--from soon", 2, "give a time such as"),
        ("--to inf", 2, "give a time such as"),
        ("--node node1:x", 2, "is not NODE or NODE:PORT"),
        ("--node node2", 0, r#"no record is of the node "node2"; the trace has nodes such as ["node1", "switch1"]"#),
    ] {
        let outcome = read(SAMPLE, words);
        assert!(outcome.0 == code && outcome.2.contains(message), "{words}: {outcome:?}");
    }
}

#[test]
fn a_file_from_an_editor_or_from_grep_reads_the_same() {
    let edited = format!("\u{feff}# A remark\r\n\r\n{}", SAMPLE.replace('\n', " \r\n\t"));
    assert_eq!(read(edited, ""), (0, PRINTED.into(), String::new()));
    assert_eq!(read(SAMPLE.trim_end(), "").1, PRINTED);
    assert_eq!(read(SAMPLE.split_once('\n').unwrap().1, "").1, PRINTED.split_once('\n').unwrap().1);
}

#[test]
fn a_last_line_that_is_cut_off_anywhere_is_only_a_warning() {
    let (code, output, complaints) = read(&SAMPLE[..SAMPLE.len() - 9], "");
    assert_eq!((code, output.lines().count()), (0, 20));
    assert!(complaints.contains("line 21, the last, is cut off"), "{complaints}");
    for line in SAMPLE.lines() {
        for length in 1..line.len() {
            let error = Reader::new(&line.as_bytes()[..length]).next_line().unwrap_err();
            assert!(error.to_string().contains("cut off"), "{}: {error}", &line[..length]);
        }
    }
}

#[test]
fn what_a_newer_program_adds_is_shown_and_its_text_stays_text() {
    let newer = r#"{"ns":5000,"node":"node1","kind":"i2c","byte":160}
        {"ns":6000,"node":"node1","kind":"dma","direction":"read","purpose":"new","address":"0x8","length":4,"more":[1]}
        {"ns":7000,"node":"node1","kind":"note","text":"\u001b[2J\n"}"#;
    let printed = r#"   0.000005 node1     i2c     {"byte":160}
   0.000006 node1     dma     read new: 4 bytes at 0x8
   0.000007 node1     note    \u{1b}[2J
"#;
    assert_eq!(read(newer, ""), (0, printed.into(), String::new()));
}

#[test]
fn what_is_not_a_trace_is_refused_by_its_line() {
    assert!(read("", "").2.contains("holds no records"));
    let long = format!("{SAMPLE}{}", " ".repeat(2 << 20));
    for (file, message) in [
        (SAMPLE.replace(r#""version":1"#, r#""version":2"#).as_bytes(), "format 2, and this qibemu reads format 1"),
        (br#"{"format":"qibemu-trace","version":7}"#, "format 7"),
        (SAMPLE.replace(r#""vector":6,"#, "").as_bytes(), "line 17 is not a record: missing field `vector`"),
        (SAMPLE.replace("0xfedc", "fedc").as_bytes(), "line 4 is not a record"),
        (b"{\n  \"ns\": 0\n}\n", "as `jq -c` prints them"),
        (b"\x0a\x0d\x0d\x0a\x34\0\0\0\x4d\x3c\x2b\x1a\x01\0\0\0\xff\xff", "A capture is for Wireshark"),
        (long.as_bytes(), "line 22 is longer than 1048576 bytes"),
    ] {
        let (code, _, complaints) = read(file, "");
        assert!(code == 1 && complaints.contains(message), "{message}: {complaints}");
    }
}

#[test]
fn a_live_pipe_is_printed_as_it_comes_and_a_closed_one_is_no_error() {
    let folder = new_folder();
    let mut command = folder.command("trace -");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    input.write_all(SAMPLE.as_bytes()).unwrap();
    assert!(BufReader::new(output).lines().take(21).map(Result::unwrap).eq(PRINTED.lines()));
    input.write_all(SAMPLE.as_bytes()).unwrap();
    drop(input);
    let Output { status, stderr, .. } = child.wait_with_output().unwrap();
    assert!(status.success() && stderr.is_empty(), "{status}: {stderr:?}");
}

//! Puts the same requests to the built-in administrator and to OpenSM's, on one subnet, and compares the answers.

mod cases;

use std::fmt::Write;

use qibemu_mad::sa::SaMad;
use qibemu_mad::{Mad, Method, Status};

use self::cases::{BROADCAST, Case, Expected};
use super::known::named;
use super::opensm::{await_built_in, await_master};
use crate::{OpenSm, Outcome, Shell, Subnet};

#[derive(Debug, PartialEq)]
struct Answer {
    status: Status,
    /// The method and the attribute.
    kind: (Method, u16),
    /// In hexadecimal, and sorted, since a table has no order.
    records: Vec<String>,
}

impl Answer {
    fn new(case: &Case, bytes: &[u8]) -> Option<Self> {
        let (header, data) = bytes.split_at_checked(Mad::SIZE - SaMad::DATA_SIZE)?;
        let header = SaMad::parse(&[header, &[0; SaMad::DATA_SIZE]].concat())?;
        let stride = if header.rmpp().active() { usize::from(header.record_words()) * 8 } else { data.len() };
        let records = data.chunks(stride.max(1)).filter(|_| header.status() == Status::OK);
        let mut records: Vec<_> = records.map(|record| hex::encode((case.compared)(record))).collect();
        records.sort();
        Some(Self { status: header.status(), kind: (header.method(), header.attribute_id().0), records })
    }

    fn summary(&self) -> (u16, usize) {
        (self.status.0, self.records.len())
    }
}

fn ask(subnet: &Subnet, cases: &[Case]) -> Outcome<Vec<Answer>> {
    // Some cases need both guests in the broadcast group, which they join again under each manager.
    subnet.node(2).until(&format!("[ $(saquery MCMR --smkey 1 --mgid {BROADCAST} | grep -c dump:) = 2 ]"))?;
    let line = |(number, case): (u64, &Case)| hex::encode(case.request.with_transaction(number).as_bytes()) + "\n";
    subnet.node(2).put("/tmp/requests", (1..).zip(cases).map(line).collect::<String>().as_bytes(), 0o644)?;
    let output = subnet.node(2).sh("qibemu-askadmin </tmp/requests")?;
    assert_eq!(output.lines().count(), cases.len());
    let answer = |(case, line): (&Case, &str)| {
        Answer::new(case, &hex::decode(line)?).ok_or_else(|| format!("{}: no answer", case.name).into())
    };
    cases.iter().zip(output.lines()).map(answer).collect()
}

/// A few of the records that only `one` has.
fn only_in<'a>(one: &'a Answer, other: &Answer) -> Vec<&'a String> {
    one.records.iter().filter(|record| !other.records.contains(record)).take(3).collect()
}

pub(super) fn both_administrators_give_the_same_answers(subnet: &mut Subnet) -> Outcome {
    let cases = cases::all();
    let ours = ask(subnet, &cases)?;
    let opensm = OpenSm::start(subnet.node(1), "")?;
    await_master(subnet, named("node1"), "standby")?;
    opensm.await_log("SUBNET UP", 1)?;
    let theirs = ask(subnet, &cases)?;
    opensm.log()?;
    opensm.stop("TERM")?;
    await_built_in(subnet)?;

    let mut faults = String::new();
    for ((case, ours), theirs) in cases.iter().zip(&ours).zip(&theirs) {
        let holds = match case.expected {
            Expected::Same(summary) => ours == theirs && ours.summary() == summary,
            Expected::Different { built_in, opensm } => (ours.summary(), theirs.summary()) == (built_in, opensm),
        };
        if !holds {
            writeln!(faults, "{}: expected {:x?}", case.name, case.expected)?;
            for (name, one, other) in [("built-in", ours, theirs), ("OpenSM", theirs, ours)] {
                writeln!(faults, "  {name}: {:x?} {:x?} {:#?}", one.summary(), one.kind, only_in(one, other))?;
            }
        }
    }
    assert!(faults.is_empty(), "{faults}");
    Ok(())
}

//! What the manager tells a port about itself and about lanes.

use std::fs;

use serde_json::Value;

use super::card::on_each_card;
use super::keys::{SET_WITH_NO_KEY, protect, traps_taken, unprotect};
use crate::parse::number;
use crate::{Outcome, Subnet, Test, tests, wait_for_value};

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        traps_are_numbered_and_follow_the_sm_lid_and_sl,
        a_service_level_takes_its_new_lane,
        the_vl_high_limit_is_kept,
    ]
}

/// The DLID, SL and transaction ID of each trap that a node's port 2 sent, by a trace.
fn traps_in(trace: &str, node: &str) -> Outcome<Vec<[u64; 3]>> {
    const TRAP: u8 = 5;
    let mut traps = Vec::new();
    for line in trace.lines() {
        let record: Value = serde_json::from_str(line)?;
        let (packet, mad) = (&record["packet"], &record["packet"]["mad"]);
        if record["node"] == node && record["port"] == 2 && mad["method"] == TRAP {
            let (lrh, id) = packet["head"].as_str().zip(mad["transaction"].as_str()).ok_or(line)?;
            traps.push([u64::from_str_radix(&lrh[4..8], 16)?, u64::from_str_radix(&lrh[2..3], 16)?, number(id)]);
        }
    }
    Ok(traps)
}

/// The first trap makes the address handle that later ones use, so the driver must change that too.
fn traps_are_numbered_and_follow_the_sm_lid_and_sl(subnet: &mut Subnet) -> Outcome {
    const NEW_LID: u64 = 0x360;
    let old_lid = u64::from(subnet.status()?.managers[0].lid.0);
    let cause_a_trap = |lid, sl| {
        on_each_card(subnet, |card| {
            assert_eq!([card.read("2/sm_lid")?, card.read("2/sm_sl")?], [lid, sl]);
            let before = traps_taken(card, 256)?;
            card.tell(SET_WITH_NO_KEY)?;
            wait_for_value("the count of trap 256", before + 1, || traps_taken(card, 256))
        })
    };
    let file = subnet.env().log_dir.join("traps.trace");
    qibemu_lab::log_folder::create(&file)?;
    on_each_card(subnet, |card| protect(card, ""))?;
    subnet.server().ctl(&["trace", "start", "--kind", "send", &file.to_string_lossy()])?;
    cause_a_trap(old_lid, 0)?;
    subnet.ctl("sm set-sm-sl 5")?;
    cause_a_trap(old_lid, 5)?;
    subnet.ctl(&format!("sm set-lid switch1:0 {NEW_LID}"))?;
    cause_a_trap(NEW_LID, 5)?;
    subnet.ctl("trace stop")?;

    subnet.ctl("sm set-sm-sl 0")?;
    subnet.ctl(&format!("sm set-lid switch1:0 {old_lid}"))?;
    on_each_card(subnet, |card| {
        let traps = traps_in(&fs::read_to_string(&file)?, card.guest.name())?;
        let first = traps.first().ok_or("the trace has no trap")?[2];
        assert_eq!(traps, [[old_lid, 0, first], [old_lid, 5, first + 1], [NEW_LID, 5, first + 2]]);
        unprotect(card)?;
        card.await_silence()
    })
}

fn a_service_level_takes_its_new_lane(subnet: &mut Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        let on_lane_one = card.fault("count --node NODE:1 --direction out --vl 1")?;
        for (lanes, table, packets) in [("", "0000000000000000", 0), ("0 0 0 1 1", "0001100000000000", 3)] {
            card.ctl(&format!("sm set-sl2vl NODE:1 {lanes}"))?;
            assert_eq!(card.sh("cat 1/sl2vl/{0..15}")?.replace('\n', ""), table);
            card.post("--sl 3 --count 3 write")?;
            assert_eq!(on_lane_one.hits()?, packets);
        }
        card.ctl("sm set-sl2vl NODE:1")?;
        on_lane_one.clear()
    })
}

fn the_vl_high_limit_is_kept(subnet: &mut Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        for limit in [200, 0] {
            card.ctl(&format!("sm set-vl-high-limit NODE:2 {limit}"))?;
            assert_eq!(card.port_info(0, ["VLHighLimit"])?, [limit]);
        }
        Ok(())
    })
}

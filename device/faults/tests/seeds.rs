//! Which occasions a fault hits, for a given seed.

use std::task::Waker;

use qibemu_faults::Table;
use qibemu_topology::{DEFAULT_GUID_BASE, Topology};
use serde_json::{Value, json};

/// Sets the faults with a rate of 0.5. For the last of them, bit N says whether it hits its occasion N.
fn hits(seed: u64, faults: &[Value]) -> u64 {
    let topology = Topology::star(&["node1".into(), "node2".into()], 1, 0, DEFAULT_GUID_BASE).unwrap();
    let mut table = Table::new(seed, Waker::noop().clone());
    for mut fault in faults.iter().cloned() {
        fault["rate"] = json!(0.5);
        table.add(serde_json::from_value(fault).unwrap(), &topology).unwrap();
    }
    let last = table.faults().last().unwrap();
    (0..64).map(|bit| u64::from(last.try_hit().is_some()) << bit).sum()
}

/// A change here changes the runs that users repeat by their seeds.
#[test]
fn a_seed_keeps_its_meaning() {
    let delay = json!({"kind": "delay", "time": "1.5s", "node": "node1:1", "direction": "out", "opcode": 17, "qp": 16});
    let fail = json!({
        "kind": "fail", "status": "no-resources", "class": "sa", "method": "GetResp", "attribute": "PathRecord",
        "replies": true,
    });
    for (seed, fault, expected) in [
        (0, json!({"kind": "drop"}), 0xc75a_ce84_9ecc_525a),
        (7, json!({"kind": "drop"}), 0xeed8_2502_5c85_884a),
        (7, delay, 0x32b1_487f_a397_fb61),
        (7, fail, 0x1e54_1a2f_302d_eb93),
        (7, json!({"kind": "wrong-pkey", "to": "8001", "attribute": "0x15"}), 0xd36a_c1f2_bb8d_43b8),
        (7, json!({"kind": "flap", "node": "node2", "time": "20ms", "period": "2s"}), 0x16a3_f638_ac3a_90eb),
        (7, json!({"kind": "sdma-halt", "node": "node1", "error": "reply-tag"}), 0x862f_7506_94a7_c2af),
    ] {
        assert_eq!(hits(seed, std::slice::from_ref(&fault)), expected, "{fault}");
    }
}

#[test]
fn neither_its_name_nor_its_spelling_nor_another_fault_changes_what_a_fault_hits() {
    let plain = json!({"kind": "delay", "time": "1500ms", "node": "node1:1", "opcode": "rc-acknowledge"});
    let other = json!({"kind": "delay", "time": "1.5s", "node": "NODE1", "port": 1, "opcode": "0x11", "name": "late"});
    assert_eq!(hits(7, &[json!({"kind": "drop"}), other]), hits(7, &[plain]));
}

#[test]
fn two_faults_with_the_same_options_hit_different_occasions() {
    let drop = || json!({"kind": "drop"});
    assert_ne!(hits(7, &[drop(), drop()]), hits(7, &[drop()]));
}

//! The administrator's limits, reached by hand-made requests from stand-ins. The time is that of the refused one.

use std::time::Duration;
use std::{fs, thread};

use qibemu_kit::limits::{Case, Refusal, timed};
use qibemu_kit::server::{Control, Folder};
use qibemu_kit::wait::wait_until;
use qibemu_topology::{DEFAULT_GUID_BASE, Topology};
use serde_json::{Value, json};

const NO_RESOURCES: &str = "status 0x0100";
const BUSY: u64 = 1;
/// The administrator's budget for searches is full again after this time. A search that it abandons empties the budget.
const BUDGET_REFILL: Duration = Duration::from_secs(1);

/// A tree in which the first stand-in has this LID, which sets the length of every switch's table.
fn tree(stand_ins: usize, top_lid: u16) -> String {
    let text = Topology::fat_tree(stand_ins, DEFAULT_GUID_BASE).unwrap().to_toml();
    text.replace("name = \"node1\",", &format!("name = \"node1\", lid = {top_lid},"))
}

/// Makes `granted` requests that must succeed, and one more. Each is given its number, and says which node sends it.
fn exceed(folder: &Folder, topology: &str, granted: usize, request: fn(usize) -> (usize, Value)) -> Refusal {
    fs::write(folder.path("tree.toml"), topology).unwrap();
    let _server = folder.serve("--topology tree.toml --control control");
    let (mut control, mut manager) = (Control::connect(&folder.path("control")), Value::Null);
    wait_until("the subnet is up", || {
        manager = control.ask(&json!({ "command": "status", "node": "node1" }))["result"]["managers"][0].take();
        manager["idle"] == true
    });
    let mut status_of = |number| {
        let (node, mut fields) = request(number);
        let usual = json!({ "command": "send", "action": "mad", "class": "sa", "from": format!("node{node}"), "dlid": manager["lid"] });
        fields.as_object_mut().unwrap().extend(usual.as_object().unwrap().clone());
        let mut status = BUSY;
        wait_until("the administrator is not busy", || {
            let reply = control.ask(&fields);
            status = reply["result"]["reply"]["status"].as_u64().unwrap_or_else(|| panic!("{reply}"));
            if status == BUSY {
                thread::sleep(BUDGET_REFILL);
            }
            status != BUSY
        });
        status
    };
    (0..granted).for_each(|number| assert_eq!(status_of(number), 0, "request {number}"));
    thread::sleep(BUDGET_REFILL);
    timed(|| format!("status {:#06x}", status_of(granted)))
}

fn table(attribute: &str) -> Value {
    json!({ "method": "GetTable", "attribute": attribute })
}

/// Joins a group, and makes it if need be.
fn join(node: usize, group: usize) -> (usize, Value) {
    let guid = DEFAULT_GUID_BASE.0 + 16 * node as u64;
    let data = format!("ff120001{:024x}fe80000000000000{guid:016x}00001234 00000000 ffff0000 00000000 01", group + 1);
    (node, json!({ "method": "Set", "attribute": "MCMemberRecord", "mask": "0x130c7", "data": data }))
}

const fn case(input: &'static str, feed: fn(&Folder) -> Refusal) -> Case {
    Case { input, cause: NO_RESOURCES, feed }
}

pub const CASES: &[Case] = &[
    case("paths between all of 300 ports", |it| exceed(it, &tree(300, 1), 0, |_| (1, table("PathRecord")))),
    case("a table of over 8 MiB", |it| exceed(it, &tree(1100, 49_151), 0, |_| (1, table("0x15")))),
    case("17 tables to a port", |it| exceed(it, &tree(20, 1), 16, |_| (1, table("NodeRecord")))),
    case("257 tables", |it| exceed(it, &tree(20, 1), 256, |nth| (1 + nth / 16, table("NodeRecord")))),
    case("tables of over 32 MiB", |it| exceed(it, &tree(800, 49_151), 4, |_| (1, table("0x15")))),
    case("513 memberships of a port", |it| exceed(it, &tree(20, 1), 512, |nth| join(1, nth))),
    // The broadcast group is one.
    case("4,097 groups", |it| exceed(it, &tree(20, 1), 4095, |nth| join(1 + nth / 512, nth))),
    case("65,537 memberships", |it| exceed(it, &tree(129, 1), 65_536, |nth| join(1 + nth / 512, nth % 512))),
];

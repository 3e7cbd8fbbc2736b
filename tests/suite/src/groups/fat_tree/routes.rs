//! Forwarding tables, and whether packets follow them.

use std::collections::BTreeMap;

use super::known::{CABLES, End, Known, NODES, adapters, distance, named, switches, with_guid};
use crate::parse::{Record, number, rows};
use crate::{Outcome, Shell, Subnet};

/// By switch and destination, the way out.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Tables(BTreeMap<(&'static Known, &'static Known), u64>);

impl Tables {
    /// Reads the output of ibroute or dump_fts, or OpenSM's own dump.
    pub fn parse(text: &str) -> Self {
        let mut tables = BTreeMap::new();
        for table in text.split("Unicast lids").skip(1) {
            let switch = with_guid(rows::<1>(table, r" guid (0x\w+) \(")[0][0]);
            for [port, to] in rows(table, r"^0x\w{4} (\d{3}) .* portguid (0x\w+):") {
                tables.insert((switch, with_guid(to)), number(port));
            }
        }
        Self(tables)
    }

    /// What the switches hold.
    pub fn read(subnet: &Subnet) -> Outcome<Self> {
        Ok(Self::parse(&subnet.node(2).sh("dump_fts")?))
    }

    /// The port by which a packet leaves each node on its way. The route must be one of the shortest.
    pub fn route(&self, from: &'static Known, to: &'static Known) -> Vec<End> {
        let (mut at, mut route) = (from, Vec::new());
        for _ in 0..distance(from, to) {
            let port = if at.is_switch { self.0.get(&(at, to)) } else { Some(&1) };
            let out = (at, *port.unwrap_or_else(|| panic!("{} has no route to {}", at.name, to.name)));
            route.push(out);
            at = CABLES[&out].0;
        }
        assert_eq!(at, to, "by {route:?}");
        route
    }

    /// Every adapter reaches every other, and all 32 cables have a share of that in both directions.
    pub fn assert_short_and_spread(&self) {
        let mut unused = CABLES.clone();
        for end in adapters().flat_map(|from| adapters().flat_map(move |to| self.route(from, to))) {
            unused.remove(&end);
        }
        assert!(unused.is_empty(), "no route leaves by {:?}", unused.keys());
    }
}

pub(super) fn ibroute_and_dump_fts_show_shortest_routes(subnet: &mut Subnet) -> Outcome {
    let tables = Tables::read(subnet)?;
    tables.assert_short_and_spread();
    for switch in switches() {
        assert_eq!(tables.0[&(switch, switch)], 0);
        NODES.iter().for_each(|to| drop(tables.route(switch, to)));
    }
    let by_lid = subnet.node(1).sh("for lid in {17..22}; do ibroute $lid || exit; done")?;
    assert_eq!(Tables::parse(&by_lid), tables);
    assert_eq!(by_lid.matches("22 valid lids dumped").count(), 6, "{by_lid}");
    Ok(())
}

fn assert_ibtracert_agrees(subnet: &Subnet, tables: &Tables, from: &str, to: &str) -> Outcome {
    let (from, to) = (named(from), named(to));
    let text = subnet.node(2).sh(&format!("ibtracert -G {:#x} {:#x}", from.guid, to.guid))?;
    let hops = rows(&text, r"^\[(\d+)\] -> \w+ port \{(0x\w+)\}\[(\d+)\]").into_iter();
    let hops: Vec<_> = hops.map(|[out, guid, into]| (number(out), (with_guid(guid), number(into)))).collect();
    let wanted: Vec<_> = tables.route(from, to).into_iter().map(|out| (out.1, CABLES[&out])).collect();
    assert_eq!(hops, wanted, "{text}");
    Ok(())
}

pub(super) fn ibtracert_follows_the_tables(subnet: &mut Subnet) -> Outcome {
    let tables = Tables::read(subnet)?;
    let pairs = [("node1", "node2"), ("node2", "node6"), ("node11", "node16"), ("node1", "leaf4")];
    pairs.into_iter().try_for_each(|(from, to)| assert_ibtracert_agrees(subnet, &tables, from, to))
}

/// The bytes sent and received by each port of each switch, and by node2's, as perfquery gives them.
fn byte_counts(subnet: &Subnet) -> Outcome<BTreeMap<End, [u64; 2]>> {
    let query = |switch: &Known| format!("perfquery -x -l -G {:#x} 1-8 && ", switch.guid);
    let text = subnet.node(2).sh(&(switches().map(query).collect::<String>() + "perfquery -x"))?;
    let ports = switches().flat_map(|switch| (1..=8).map(move |port| (switch, port))).chain([(named("node2"), 1)]);
    let bytes = |record: &Record| ["PortXmitData", "PortRcvData"].map(|words| 4 * record.number(words));
    let records = Record::all(&text, "# Port extended counters");
    assert_eq!(records.len(), 49, "{text}");
    Ok(ports.zip(records.iter().map(bytes)).collect())
}

/// Writes from node2 to node1. The data must show on each port of the route that ibtracert gives, and on no other.
pub(super) fn assert_traffic_follows(subnet: &Subnet, tables: &Tables) -> Outcome {
    const PAYLOAD: u64 = 200 << 16;
    assert_ibtracert_agrees(subnet, tables, "node2", "node1")?;
    let route = tables.route(named("node2"), named("node1"));
    let before = byte_counts(subnet)?;
    subnet.perftest("ib_write_bw", 1 << 16, 200)?;
    let mut grown = byte_counts(subnet)?;
    for (end, counts) in &mut grown {
        *counts = [0, 1].map(|way| counts[way] - before[end][way]);
    }
    // The chip's own count includes headers and any resends. Acknowledgements and MADs stay within the margin.
    let (total, margin) = (grown[&route[0]][0], PAYLOAD / 50);
    assert!(total > PAYLOAD, "{total}");
    for (end, [sent, received]) in grown {
        let wanted = if route.contains(&CABLES[&end]) { total } else { 0 };
        assert!(received.abs_diff(wanted) < margin, "{end:?} received {received}, not {wanted}, with {route:?}");
        // The last switch may discard while node1 is held up, so a port on the route need not send them all.
        let wanted = if route.contains(&end) { PAYLOAD..total + margin } else { 0..margin };
        assert!(wanted.contains(&sent), "{end:?} sent {sent}, not {wanted:?}, with {route:?}");
    }
    Ok(())
}

pub(super) fn perfquery_counts_traffic_along_the_route(subnet: &mut Subnet) -> Outcome {
    assert_traffic_follows(subnet, &Tables::read(subnet)?)?;
    // The 32-bit counters of node2's port on its leaf saw it too, and can be reset.
    let port = format!("{} 1", named("leaf2").lid);
    let text = subnet.node(1).sh(&format!("perfquery --reset_after_read {port} && perfquery {port}"))?;
    let [before, after] = &Record::all(&text, "# Port counters")[..] else { panic!("{text}") };
    assert!(before.number("PortRcvPkts") >= 200 * 16 && before.number("PortRcvData") > 200 << 14, "{text}");
    assert!(after.number("PortRcvPkts") < 100 && after.number("PortRcvData") < 1 << 14, "{text}");
    Ok(())
}

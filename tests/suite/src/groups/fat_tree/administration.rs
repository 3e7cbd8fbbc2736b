//! The built-in subnet administrator, as saquery, osmtest and rdma_cm's programs use it.

use std::collections::BTreeSet;

use qibemu_mad::sa::{Components, SaMad, ServiceRecord};
use qibemu_mad::smp::NodeDescription;
use qibemu_mad::{Gid, Method, PKey};

use super::known::{CABLES, End, NODES, named, with_guid};
use crate::parse::{Record, number, rows};
use crate::{Outcome, Shell, Subnet, address, step_timeout, wait_for};

/// IPoIB's broadcast group in the default partition (RFC 4391).
const BROADCAST: &str = "ff12:401b:ffff::ffff:ffff";

fn saquery(subnet: &Subnet, words: &str) -> Outcome<Vec<Record>> {
    Ok(Record::all(&subnet.node(2).sh(&format!("saquery -t 30000 {words}"))?, " dump:\n"))
}

fn gid(name: &str) -> String {
    std::net::Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(named(name).guid)).to_string()
}

pub(super) fn saquery_lists_nodes(subnet: &mut Subnet) -> Outcome {
    let records = saquery(subnet, "")?;
    assert_eq!(records.len(), NODES.len());
    for known in NODES.iter() {
        let record = records.iter().find(|record| record.number("lid") == known.lid).ok_or(known.name)?;
        assert_eq!([with_guid(record.text("node_guid")), with_guid(record.text("port_guid"))], [known; 2]);
        let (kind, ports) = if known.is_switch { ("Switch", "8") } else { ("Channel Adapter", "1") };
        record.assert_has(&[("node_type", kind), ("num_ports", ports), ("NodeDescription", &known.description())]);
    }
    assert_eq!(subnet.node(1).sh("saquery -l node11 && saquery -O 20")?, "11\nleaf2\n");
    let managers = saquery(subnet, "-s")?;
    assert_eq!(managers.iter().map(|port| port.number("base_lid")).collect::<Vec<_>>(), [named("spine1").lid]);
    Ok(())
}

pub(super) fn saquery_gives_paths(subnet: &mut Subnet) -> Outcome {
    let (from, to) = (gid("node2"), gid("node11"));
    for words in ["--src-to-dst 2:11".into(), format!("--sgid-to-dgid {from}-{to}")] {
        let [path] = &saquery(subnet, &words)?[..] else { panic!("{words} gives no single path") };
        path.assert_has(&[("slid", "2"), ("dlid", "11"), ("sgid", &from), ("dgid", &to), ("pkey", "0xFFFF")]);
        // Exactly 4096 bytes, exactly 40 Gb/s, and reversible.
        path.assert_has(&[("mtu", "0x85"), ("rate", "0x87"), ("num_path_revers", "0x80"), ("sl", "0x0")]);
    }
    let reached: Vec<_> = saquery(subnet, "PathRecord --slid 1")?.iter().map(|path| path.number("dlid")).collect();
    assert_eq!(BTreeSet::from_iter(reached), NODES.iter().map(|node| node.lid).collect());
    Ok(())
}

/// The lanes and then the weights of an arbitration table, as saquery and smpquery both print them.
fn turns(text: &str) -> Vec<Vec<u64>> {
    let lines = rows(text, r"^\s*(?:VL|Weight|WEIGHT)\s*:(.*)$");
    lines.iter().map(|[line]| rows(line, r"(\w+)").iter().map(|[value]| number(value)).collect()).collect()
}

pub(super) fn saquery_reads_arbitration_tables_and_services(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(2);
    assert_eq!(node.sh("saquery -t 30000 VLAR | grep -c 'dump:'")?, format!("{}\n", 4 * (16 + 6 * 9)));
    // A guest, a stand-in and a switch. smpquery prints only the entries that a port has, and saquery 16 to a line.
    for (lid, port) in [(1, 1), (11, 1), (19, 3)] {
        let read = turns(&node.sh(&format!("smpquery vlarb {lid} {port}"))?);
        let recorded = turns(&node.sh(&format!("saquery -t 30000 VLAR {lid}/{port}/1"))?);
        for row in 0..2 {
            assert!(!read[row].is_empty() && recorded[row].starts_with(&read[row]), "{recorded:?}, {read:?}");
        }
    }

    assert_eq!(node.sh("saquery -t 30000 SR && saquery -t 30000 IIR")?, "");
    let service =
        ServiceRecord::default().with_service_id(7).with_gid(Gid(0xfe80 << 112 | u128::from(named("node2").guid)));
    let service = service.with_name(&NodeDescription::new("echo")).with_pkey(PKey::DEFAULT);
    let ask = |method| {
        let request = SaMad::request(method, &service, Components(0x47));
        node.sh(&format!("qibemu-askadmin <<<{}", hex::encode(request.as_bytes())))
    };
    ask(Method::SET)?;
    let [record] = &saquery(subnet, "SR")?[..] else { panic!("there is not one service") };
    record.assert_has(&[("ServiceGID", &gid("node2")), ("ServiceName", "echo"), ("ServiceLease", "0xFFFFFFFF")]);
    ask(Method::DELETE).map(drop)
}

/// The flows: create an inventory, validate against it, events, multicast, quality of service, and services.
pub(super) fn osmtest_passes_its_flows(subnet: &mut Subnet) -> Outcome {
    let osmtest = |flows| {
        format!(
            "cd /tmp && for flow in {flows}; do
                osmtest -t 30000 -f $flow -l osmtest.log >osmtest.out && grep PASS osmtest.out ||
                    {{ echo flow $flow; tail -n 30 osmtest.out osmtest.log; exit 1; }} >&2
            done"
        )
    };
    // This one sleeps for 10 s, until a lease has ended.
    let services = subnet.node(1).spawn(&osmtest("s"))?;
    assert_eq!(subnet.node(2).sh(&osmtest("c v e m q"))?.lines().count(), 5);
    assert_eq!(services.check(step_timeout())?.lines().count(), 1);
    Ok(())
}

/// The multicast LID of a group, if it exists.
fn mlid(subnet: &Subnet, mgid: &str) -> Outcome<Option<u64>> {
    Ok(saquery(subnet, "-g")?.iter().find(|group| group.text("MGID") == mgid).map(|group| group.number("Mlid")))
}

/// The switch ports that ibroute marks for a multicast LID.
fn tree(subnet: &Subnet, mlid: u64) -> Outcome<BTreeSet<End>> {
    let text = subnet.node(1).sh(&format!("for lid in {{17..22}}; do ibroute -M $lid {mlid} {mlid} || exit; done"))?;
    let mut ports = BTreeSet::new();
    for table in text.split("Multicast mlids").skip(1) {
        let switch = with_guid(rows::<1>(table, r" guid (0x\w+) \(")[0][0]);
        // The marks stand under the port numbers.
        for [marks] in rows(table, r"^0x\w{4} {6}(.*)$") {
            ports.extend(marks.match_indices('x').map(|(column, _)| (switch, column as u64 / 2)));
        }
    }
    Ok(ports)
}

pub(super) fn saquery_lists_groups_and_ibroute_their_trees(subnet: &mut Subnet) -> Outcome {
    let groups = saquery(subnet, "-g")?;
    let group = groups.iter().find(|group| group.text("MGID") == BROADCAST).ok_or("no broadcast group")?;
    group.assert_has(&[("pkey", "0xFFFF"), ("SL", "0x0")]);
    // IPoIB takes its MTU from the group, less its own four bytes.
    assert_eq!(number(&subnet.node(1).sysfs("/sys/class/net/ib0/mtu")?) + 4, 128 << (group.number("Mtu") & 0x3f));
    for name in ["node1", "node2"] {
        let members = saquery(subnet, &format!("MCMemberRecord --smkey 1 --mgid {BROADCAST} --gid {}", gid(name)))?;
        let [member] = &members[..] else { panic!("{name} is not one member: {members:#?}") };
        member.assert_has(&[("PortGid", &gid(name)), ("JoinState", "0x1")]);
    }
    // The two guests' ports, and both ends of one cable from each of their leaves to one spine.
    let tree = tree(subnet, group.number("Mlid"))?;
    let (inner, outer): (Vec<_>, Vec<_>) = tree.iter().map(|port| CABLES[port]).partition(|far| far.0.is_switch);
    assert_eq!(outer, [(named("node1"), 1), (named("node2"), 1)]);
    assert!(inner.len() == 4 && inner.iter().all(|far| tree.contains(far)), "{tree:?}");
    assert_eq!(inner.iter().map(|far| far.0).collect::<BTreeSet<_>>().len(), 3, "{tree:?}");
    Ok(())
}

/// Both ends check the data, and the client exits with 0 even if the server gives up.
pub(super) fn rping_moves_checked_data(subnet: &mut Subnet) -> Outcome {
    let options = format!("-a {} -C 10 -S 5000 -V -v", address(1));
    let server = subnet.node(1).spawn(&format!("rping -s {options}"))?;
    subnet.node(1).until("rdma resource show cm_id | grep 'LISTEN.*rping'")?;
    let client = subnet.node(2).sh(&format!("rping -c {options}"))?;
    for output in [client, server.check(step_timeout())?] {
        assert_eq!(output.matches("ping data: rdma-ping-").count(), 10, "{output}");
    }
    Ok(())
}

pub(super) fn mckey_joins_receives_and_leaves(subnet: &mut Subnet) -> Outcome {
    let mckey = |node| format!("mckey -m 239.1.2.3 -b {} -C 20", address(node));
    // The driver counts a datagram's immediate data as payload (`qib_ud_rcv`), and drops what then seems too long.
    let receiver = subnet.node(1).spawn(&format!("stdbuf -oL {} -S 1004 >/tmp/mckey", mckey(1)))?;
    let joined = subnet.node(1).until("grep joined /tmp/mckey")?;
    let [[mgid, lid]] = rows(&joined, r"dgid: (\S+) mlid (0x\w+)")[..] else { panic!("{joined}") };
    assert_eq!(mlid(subnet, mgid)?, Some(number(lid)));
    subnet.node(2).assert_prints(&format!("{} -S 1000 -s", mckey(2)), joined.trim())?;
    receiver.check(step_timeout())?;
    subnet.node(1).assert_prints("cat /tmp/mckey", "data transfers complete")?;
    wait_for("the group to go", || Ok(mlid(subnet, mgid)?.is_none().then_some(())))?;
    assert_eq!(tree(subnet, number(lid))?, BTreeSet::new());
    Ok(())
}

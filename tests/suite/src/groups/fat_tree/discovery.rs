//! The tools that walk the subnet or ask one node.

use std::collections::BTreeMap;

use super::known::{CABLES, End, NODES, named, with_guid};
use crate::parse::{Record, number, rows};
use crate::{Outcome, Shell, Subnet, assert_contains, wait_for_value};

/// The cables in a text of ibnetdiscover's format, all of which must be 4X QDR.
fn cables_in(text: &str) -> BTreeMap<End, End> {
    let mut cables = BTreeMap::new();
    for [near, ports] in rows(text, r#"^(?:Switch|Ca)\s+\d+ "[SH]-(\w+)".*\n((?:\[.*\n)+)"#) {
        for [port, far, far_port] in rows(ports, r#"^\[(\d+)\]\S*\s+"[SH]-(\w+)"\[(\d+)\].* 4xQDR"#) {
            cables.insert((with_guid(near), number(port)), (with_guid(far), number(far_port)));
        }
    }
    cables
}

pub(super) fn ibnetdiscover_finds_every_node_and_cable(subnet: &mut Subnet) -> Outcome {
    for node in subnet.nodes() {
        let text = node.sh("ibnetdiscover 2>&1")?;
        assert!(!text.contains("ibwarn"), "{text}");
        assert_eq!(cables_in(&text), *CABLES, "{text}");
        for known in NODES.iter() {
            assert_contains(&text, &format!("# \"{}\" lid {} 4xQDR", known.description(), known.lid));
        }
    }
    Ok(())
}

pub(super) fn iblinkinfo_shows_every_link_active_at_qdr(subnet: &mut Subnet) -> Outcome {
    let text = subnet.node(2).sh("iblinkinfo --line 2>&1")?;
    // The last brackets would say what a link could do better.
    let link = r#"^(0x\w+) ".*" +(\d+) +(\d+)\[  \] ==\( 4X +10.0 Gbps Active/  LinkUp\)==>  (0x\w+) +(\d+) +(\d+)\[  \] ".*" \( ?\)$"#;
    let end = |guid, lid, port| {
        assert_eq!(with_guid(guid).lid, number(lid), "{text}");
        (with_guid(guid), number(port))
    };
    let links = rows(&text, link).into_iter().map(|[a, b, c, d, e, f]| (end(a, b, c), end(d, e, f)));
    assert_eq!(links.collect::<BTreeMap<_, _>>(), *CABLES, "{text}");
    assert_eq!(text.lines().count(), CABLES.len(), "{text}");
    Ok(())
}

pub(super) fn ibqueryerrors_finds_only_a_pulled_cable(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(1);
    let clean = || -> Outcome {
        let text = node.sh("ibqueryerrors 2>&1")?;
        assert_contains(&text, "22 nodes checked, 0 bad nodes found");
        assert_contains(&text, "ports checked, 0 ports have errors");
        assert!(!text.contains("ibwarn"), "{text}");
        Ok(())
    };
    clean()?;
    for (change, state) in [("down", "Down"), ("up", "Active")] {
        subnet.ctl(&format!("link {change} node16"))?;
        wait_for_value("node16's port", state, || Ok(subnet.port_status("node16", 1)?.state))?;
    }
    let text = node.sh("ibqueryerrors --clear-errors 2>&1; [ $? = 1 ]")?;
    let errors = rows(&text, r"^ +GUID (0x\w+) port (\d+): (.*)$").into_iter();
    let mut errors: Vec<_> = errors.map(|[guid, port, counts]| (with_guid(guid).name, port, counts)).collect();
    errors.sort_unstable();
    let downed = "[LinkDownedCounter == 1]";
    assert_eq!(errors, [("leaf4", "4", downed), ("node16", "1", downed)], "{text}");
    clean()
}

pub(super) fn sminfo_names_the_built_in_manager(subnet: &mut Subnet) -> Outcome {
    let host = named("spine1");
    // By the port's SM LID, and then by a directed route.
    let text = subnet.node(1).sh("sminfo && sminfo -D 0,1,5")?;
    assert_contains(&text, &format!("sm lid {} sm guid", host.lid));
    let answers = rows(&text, r"sm guid (0x\w+), activity count \d+ priority 0 state 3 SMINFO_MASTER$");
    assert_eq!(answers.iter().map(|[guid]| with_guid(guid)).collect::<Vec<_>>(), [host; 2], "{text}");
    Ok(())
}

pub(super) fn smpquery_reads_switches_stand_ins_and_guests(subnet: &mut Subnet) -> Outcome {
    let query = |words: &str| subnet.node(1).sh(&format!("smpquery {words}"));
    for (name, route, kind, ports, device) in [
        ("leaf3", "0,1,7,5", "Switch", "8", "0x7320"),
        ("node7", "0,1,7,5,2", "Channel Adapter", "1", "0x7322"),
        ("node2", "0,1,6,4,1", "Channel Adapter", "1", "0x7322"),
    ] {
        let (known, lid) = (named(name), named(name).lid.to_string());
        let guid = format!("{:#018x}", known.guid);
        for target in [lid.clone(), format!("-D {route}"), format!("-G {guid}")] {
            let info = Record::new(&query(&format!("nodeinfo {target}"))?);
            info.assert_has(&[("NodeType", kind), ("NumPorts", ports), ("DevId", device), ("VendorId", "0x001175")]);
            info.assert_has(&[("Guid", &guid), ("PortGuid", &guid)]);
        }
        Record::new(&query(&format!("nodedesc {lid}"))?).assert_has(&[("Node Description", &known.description())]);
        let port = Record::new(&query(&format!("portinfo {lid} {}", u8::from(!known.is_switch)))?);
        port.assert_has(&[("Lid", &lid), ("SMLid", "17"), ("LMC", "0"), ("LinkState", "Active")]);
        port.assert_has(&[("GidPrefix", "0xfe80000000000000")]);
        assert_contains(&query(&format!("pkeys {lid}"))?, "   0: 0xffff 0x0000 0x0000 0x0000");
    }
    let leaf = named("leaf3").lid;
    let port = Record::new(&query(&format!("portinfo {leaf} 6"))?);
    port.assert_has(&[("LinkState", "Active"), ("PhysLinkState", "LinkUp"), ("NeighborMTU", "4096")]);
    port.assert_has(&[("LinkWidthActive", "4X"), ("LinkSpeedActive", "10.0 Gbps")]);
    Record::new(&query(&format!("switchinfo {leaf}"))?).assert_has(&[("LinearFdbTop", "22"), ("StateChange", "0")]);
    assert_eq!(rows::<0>(&query(&format!("sl2vl {leaf} 6"))?, r"^ports: in  \d, out  6: \| 0\|").len(), 9);
    assert_contains(&query(&format!("vlarb {leaf} 6"))?, "Low priority VL Arbitration Table");
    Ok(())
}

pub(super) fn ibping_gets_answers(subnet: &mut Subnet) -> Outcome {
    let _server = subnet.node(2).spawn("ibping --Server")?;
    subnet.node(1).until("ibping -c 1 2 | grep ' 1 received'")?;
    subnet.node(1).assert_prints("ibping -c 1 2", "Pong from node2")?;
    subnet.node(1).assert_prints("ibping --flood -c 100 -t 30000 2", "100 packets transmitted, 100 received")
}

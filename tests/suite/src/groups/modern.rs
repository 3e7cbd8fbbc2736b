//! One guest among links that are wider and faster than its card's, as in a clone of a fabric of today.

use super::dumps::{assert_opensms_list_clones, each_tools_output_clones_the_subnet};
use crate::parse::{Record, number, rows};
use crate::{Group, Layout, Machine, OpenSm, Outcome, Shell, Subnet, assert_contains, tests};

/// By the switch's port from 2 up: the link as ibnetdiscover names it, and the code of its rate (InfiniBand 15.2.5.16).
const LINKS: [(&str, u64); 8] = [
    ("12xHDR", 22),
    ("8xDDR", 7),
    ("4xFDR10", 7),
    ("4xFDR", 12),
    ("4xEDR", 16),
    ("2xHDR", 16),
    ("4xNDR", 21),
    ("2xXDR", 21),
];
/// The links at the start of that list that OpenSM 3.3 knows.
const UP_TO_HDR: usize = 6;

pub(super) fn group() -> Group {
    let topology = Some(include_str!("../../topologies/modern.toml"));
    let tests = tests![
        ibnetdiscover_shows_what_the_file_says,
        each_tools_output_clones_the_subnet,
        paths_have_the_rates_of_their_links,
        ibportstate_lowers_and_restores_an_extended_speed,
        opensm_takes_the_subnet_and_finds_the_same_rates,
    ];
    Group::Shared { name: "modern", layout: Layout { topology, ..Layout::of([Machine::NEW]) }, tests }
}

/// The links of the switch, by port from 1 up.
fn links(subnet: &Subnet) -> Outcome<Vec<String>> {
    let text = subnet.node(1).sh("ibnetdiscover 2>&1")?;
    assert!(!text.contains("ibwarn"), "{text}");
    Ok(rows(&text, r#"^\[\d+\]\s+"[HR]-.* lid \d+ (\w+)$"#).iter().map(|[rate]| rate.to_string()).collect())
}

fn assert_as_in_the_file(subnet: &Subnet) -> Outcome {
    assert_eq!(links(subnet)?, [&["4xQDR"][..], &LINKS.map(|(name, _)| name)].concat());
    Ok(())
}

fn path_rate(subnet: &Subnet, source: usize, destination: usize) -> Outcome<u64> {
    let path = Record::new(&subnet.node(1).sh(&format!("saquery -p --src-to-dst {source}:{destination}"))?);
    Ok(number(path.text("rate")) & 0x3f)
}

/// The host on port 2 has the fastest link, so it limits no path.
fn assert_paths(subnet: &Subnet, links: &[(&str, u64)]) -> Outcome {
    for (lid, &(name, code)) in (2..).zip(links) {
        assert_eq!(path_rate(subnet, lid, 2)?, code, "{name}");
    }
    assert_eq!(path_rate(subnet, 1, 2)?, 7, "the guest's own link");
    Ok(())
}

fn ibnetdiscover_shows_what_the_file_says(subnet: &mut Subnet) -> Outcome {
    assert_as_in_the_file(subnet)?;
    assert_contains(&subnet.node(1).sh("ibswitches")?, r#""edge" enhanced port 0 lid 10"#);
    assert_contains(&subnet.node(1).sh("ibrouters")?, r#"ports 1 "4xEDR""#);
    // Only the old DDR cable is slower than its two ends.
    let text = subnet.node(1).sh("iblinkinfo --line --switches-only 2>&1")?;
    assert_eq!(rows(&text, r#""(\w+)" \( ?(Could be .*)\)$"#), [["8xDDR", "Could be 10.0 Gbps"]], "{text}");
    Ok(())
}

fn paths_have_the_rates_of_their_links(subnet: &mut Subnet) -> Outcome {
    assert_paths(subnet, &LINKS)
}

fn ibportstate_lowers_and_restores_an_extended_speed(subnet: &mut Subnet) -> Outcome {
    for (port, setting, wanted) in
        [(8, "espeed 3", "4xEDR"), (8, "espeed 31", "4xNDR"), (4, "fdr10 0", "4xQDR"), (4, "fdr10 1", "4xFDR10")]
    {
        subnet.node(1).sh(&format!("ibportstate 10 {port} {setting} && ibportstate 10 {port} reset"))?;
        subnet.node(1).until(&format!("smpquery portinfo 10 {port} | grep 'LinkState.*Active'"))?;
        assert_eq!(links(subnet)?[port - 1], wanted, "after {setting}");
    }
    Ok(())
}

fn opensm_takes_the_subnet_and_finds_the_same_rates(subnet: &mut Subnet) -> Outcome {
    let opensm = OpenSm::start(subnet.node(1), "--qos")?;
    opensm.await_log("SUBNET UP", 1)?;
    subnet.node(1).await_sysfs("sm_lid", "0x1")?;
    assert_as_in_the_file(subnet)?;
    assert_paths(subnet, &LINKS[..UP_TO_HDR])?;
    assert_opensms_list_clones(subnet)?;
    opensm.check_log()?;
    opensm.stop("TERM")?;
    subnet.node(1).await_sysfs("sm_lid", "0xa")
}

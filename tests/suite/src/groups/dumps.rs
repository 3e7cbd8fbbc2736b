//! What each tool prints in a guest reads back as the fabric that it ran on.
//!
//! The measure is the guest's plain `ibnetdiscover`, which another test of each group holds to the topology file.

use std::collections::BTreeSet;
use std::process::Command;

use regex::Regex;

use crate::{Group, Layout, Machine, OpenSm, Outcome, Shell, Subnet, Tag, tests};

/// Something that a format does not show: a pattern in `ibnetdiscover`'s output, and what a clone has in its place.
type Loss = (&'static str, &'static str);

const PORT_0: Loss = ("enhanced port 0", "base port 0");
const MAKER: Loss = (r"^(vendid|devid)=.*", "$1");
const ROUTERS: [Loss; 3] = [("^rtguid", "caguid"), ("^Rt", "Ca"), ("\"R-", "\"H-")];

const TOOLS: [(&str, &[Loss]); 9] = [
    ("ibnetdiscover", &[]),
    ("ibnetdiscover -f", &[]),
    ("ibnetdiscover -g", &[]),
    ("ibnetdiscover -s", &[]),
    ("ibnetdiscover -p", &[PORT_0, MAKER]),
    ("ibnetdiscover -p -s", &[PORT_0, MAKER]),
    ("iblinkinfo", &[PORT_0, MAKER]),
    ("iblinkinfo -p", &[PORT_0, MAKER]),
    ("iblinkinfo -l", &[PORT_0, MAKER, ROUTERS[0], ROUTERS[1], ROUTERS[2]]),
];

/// ibdiagnet is not among the usual packages.
pub(super) fn ibdiagnet_group() -> Group {
    let topology = Some(include_str!("../../topologies/modern.toml"));
    let layout = Layout { topology, packages: &["ibutils"], ..Layout::of([Machine::NEW]) };
    Group::Shared { name: "ibdiagnet", layout, tests: tests![ibdiagnets_list_clones_the_subnet] }.tagged(Tag::Long)
}

pub(super) fn each_tools_output_clones_the_subnet(subnet: &mut Subnet) -> Outcome {
    let fabric = subnet.node(1).sh("ibnetdiscover")?;
    for (command, losses) in TOOLS {
        assert_clones(subnet, command, &subnet.node(1).sh(&format!("{command} 2>&1"))?, &fabric, losses, 0)?;
    }
    Ok(())
}

/// For a test that runs OpenSM on the fabric of `modern.toml`. OpenSM 3.3 shows NDR as `??`, and takes XDR for QDR.
pub(super) fn assert_opensms_list_clones(subnet: &Subnet) -> Outcome {
    let (node, file) = (subnet.node(1), format!("{}/opensm-subnet.lst", OpenSm::FOLDER));
    let fabric = node.sh("ibnetdiscover")?;
    let ends = fabric.lines().filter(|line| line.starts_with('[')).count();
    let list = node.until(&format!("[ $(grep -c SPD= {file}) = {ends} ] && cat {file}"))?;
    assert_clones(subnet, "cat opensm-subnet.lst", &list, &fabric, &[PORT_0, ("x[NX]DR$", "xQDR")], 1)
}

/// ibdiagnet 1.5 takes each faster speed for QDR, and shows no width for 2X.
fn ibdiagnets_list_clones_the_subnet(subnet: &mut Subnet) -> Outcome {
    let list = subnet.node(1).sh("ibdiagnet -skip all -o /tmp >&2; cat /tmp/ibdiagnet.lst")?;
    let losses = [PORT_0, ("x(FDR10|[FEHNX]DR)$", "xQDR"), (" 2xQDR$", " 4xQDR")];
    assert_clones(subnet, "cat ibdiagnet.lst", &list, &subnet.node(1).sh("ibnetdiscover")?, &losses, 1)
}

/// `dump` gives `fabric` but for `losses`, and so many warnings, however it is saved.
fn assert_clones(
    subnet: &Subnet,
    command: &str,
    dump: &str,
    fabric: &str,
    losses: &[Loss],
    warnings: usize,
) -> Outcome {
    let pasted = format!("[root@node1 ~]# {command}\n{dump}[root@node1 ~]# ");
    let copies = [
        (dump.to_owned(), warnings),
        (format!("\u{feff}{}", dump.replace('\n', "\r\n")), warnings),
        (dump.replace('\t', "        "), warnings),
        (dump.replace('\t', ""), warnings),
        (Regex::new("[ \t]+")?.replace_all(dump.trim(), " ").into(), warnings),
        (format!("\u{feff}{}", pasted.replace('\t', " ").replace('\n', " \r\n")), warnings + 1),
    ];
    let expected = records(fabric, losses)?;
    assert!(expected.len() > 1, "{fabric}");
    for (number, (copy, warnings)) in copies.into_iter().enumerate() {
        let file = subnet.env().log_dir.join(format!("{}.{number}.txt", command.replace(' ', "")));
        qibemu_lab::log_folder::write(&file, copy)?;
        let output =
            Command::new(&subnet.env().qibemu).args(["topology", "--to", "ibnetdiscover"]).arg(&file).output()?;
        let (clone, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        assert_eq!((output.status.code(), stderr.lines().count()), (Some(0), warnings), "{}: {stderr}", file.display());
        // A clone has a maker even if its dump shows none.
        let ignored = if losses.contains(&MAKER) { &[MAKER][..] } else { &[] };
        assert_eq!(records(&clone, ignored)?, expected, "{}", file.display());
    }
    Ok(())
}

/// The words of each node's record in `ibnetdiscover`'s format.
fn records(text: &str, losses: &[Loss]) -> Outcome<BTreeSet<String>> {
    let mut text = text.to_owned();
    for (pattern, replacement) in losses {
        text = Regex::new(&format!("(?m){pattern}"))?.replace_all(&text, *replacement).into();
    }
    let records = text.split("\n\n").filter(|record| !record.starts_with('#'));
    Ok(records.map(|record| record.split_whitespace().collect::<Vec<_>>().join(" ")).collect())
}

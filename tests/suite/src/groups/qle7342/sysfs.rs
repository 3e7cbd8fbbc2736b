//! Every attribute that the kernel's `sysfs-class-infiniband` lists for the core and for qib, but the counters.
//!
//! The values come from `core/sysfs.c` and `qib_sysfs.c`. Each folder is compared whole, so a file that no test
//! knows is a failure, and so is one that should be absent, such as `hw_counters`.

use std::collections::BTreeMap;

use qibemu_lab::Node;

use super::DEVICE;
use super::addresses::move_lids;
use super::capabilities::USUAL_MASK;
use super::port::{ALL, FIRST, Port, SECOND, in_groups};
use super::traffic::{answer, no_answer};
use super::watch::{Watch, differences};
use crate::{Outcome, Shell, Subnet, Test, assert_contains, tests};

const WRITE_ONLY: &str = "error: Permission denied";
const INVALID: &str = "error: Invalid argument";

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        the_devices_attributes_are_a_qle7342s,
        each_ports_attributes_are_as_the_manager_set_them,
        the_mad_and_verbs_devices_name_their_ports,
        link_controls_take_good_values_and_refuse_bad_ones,
        congestion_tables_hold_what_was_sent_to_them,
    ]
}

/// Compares the text, or the error, of each file that `grep -r` finds with these `arguments` in `folder`.
fn assert_files(node: &Node, folder: &str, arguments: &str, wanted: &[(String, String)]) -> Outcome {
    let output = node.try_sh(&format!("cd {folder} && exec grep -rH '' {arguments}"))?;
    let texts = output.stdout.lines().filter_map(|line| line.split_once(':')).map(|(name, text)| (name, text.into()));
    let errors = output.stderr.lines().filter_map(|line| line.strip_prefix("grep: ")?.split_once(':'));
    let all = texts.chain(errors.map(|(name, error)| (name, format!("error:{error}"))));
    let seen: BTreeMap<_, _> = all.map(|(name, text)| (name.to_owned(), text)).collect();
    let wrong = differences(&wanted.iter().cloned().collect(), &seen);
    assert!(wrong.is_empty(), "in {folder} of {}:\n{wrong}", node.name());
    Ok(())
}

fn owned<const N: usize>(files: [(&str, &str); N]) -> Vec<(String, String)> {
    files.map(|(name, text)| (name.into(), text.into())).into()
}

fn the_devices_attributes_are_a_qle7342s(subnet: &mut Subnet) -> Outcome {
    const BOARD: &str = "InfiniPath_QLE7342";
    for port in FIRST {
        let guid = port.guid(subnet)?;
        let wanted = owned([
            ("node_type", "1: CA"),
            ("node_guid", &in_groups(guid)),
            ("sys_image_guid", &in_groups(guid)),
            ("node_desc", &format!("Intel Infiniband HCA node{}", port.node)),
            ("fw_ver", ""),
            ("version", "1.11"),
            ("hw_rev", "2"),
            ("hca_type", BOARD),
            ("board_id", BOARD),
            ("boardversion", &format!("ChipABI 2.0, {BOARD}, InfiniPath1 6.2, SW Compat 2")),
            ("localbus_info", "PCIe,5000MHz,x8"),
            // The dot is a mistake in the driver's format string.
            ("serial", &format!(".QE{:010X}", guid & 0xff_ffff_ffff)),
            // One user context for each CPU.
            ("nctxts", "1"),
            ("nfreectxts", "1"),
            ("tempsense", "error: No such device or address"),
            ("chip_reset", WRITE_ONLY),
        ]);
        assert_files(port.guest(subnet), DEVICE, "--exclude-dir={ports,power} --exclude=uevent", &wanted)?;
        // The driver resets the chip only for a program that holds its diagnostic device.
        assert_write_refused(port.guest(subnet), &format!("{DEVICE}/chip_reset"), "reset")?;
    }
    Ok(())
}

fn each_ports_attributes_are_as_the_manager_set_them(subnet: &mut Subnet) -> Outcome {
    let sm_lid = subnet.status()?.managers[0].lid.0;
    for port in ALL {
        let mut wanted = owned([
            ("lid", &format!("{:#x}", port.lid(subnet)?)),
            ("lid_mask_count", "0"),
            ("sm_lid", &format!("{sm_lid:#x}")),
            ("sm_sl", "0"),
            ("state", "4: ACTIVE"),
            ("phys_state", "5: LinkUp"),
            ("rate", "40 Gb/sec (4X QDR)"),
            ("cap_mask", &format!("{USUAL_MASK:#010x}")),
            ("link_layer", "InfiniBand"),
            ("linkcontrol/status", "0xe1"),
            ("linkcontrol/status_str", "Initted Present IB_link_up IB_configured"),
            ("linkcontrol/hrtbt_enable", "3"),
            ("linkcontrol/loopback", WRITE_ONLY),
            ("linkcontrol/led_override", WRITE_ONLY),
        ]);
        for (index, key) in ["0xffff", "0x0000", "0x0000", "0x0000"].into_iter().enumerate() {
            wanted.push((format!("pkeys/{index}"), key.into()));
        }
        let node_guid = FIRST[port.node - 1].guid(subnet)?;
        for (index, guid) in [node_guid + u64::from(port.number) - 1, 0, 0, 0, 0].into_iter().enumerate() {
            wanted.push((format!("gids/{index}"), format!("fe80:0000:0000:0000:{}", in_groups(guid))));
            wanted.push((format!("gid_attrs/types/{index}"), "IB/RoCE v1".into()));
            // Only RoCE ties a GID to a network device.
            wanted.push((format!("gid_attrs/ndevs/{index}"), INVALID.into()));
        }
        wanted.extend(lanes(subnet, port)?.into_iter().enumerate().map(|(sl, lane)| (format!("sl2vl/{sl}"), lane)));
        let read_elsewhere = "--exclude-dir={counters,diag_counters,CCMgtA,'cm_*'}";
        assert_files(port.guest(subnet), &port.folder(), read_elsewhere, &wanted)?;
    }
    Ok(())
}

/// A port's SL-to-VL table, as the other guest reads it over the cables.
fn lanes(subnet: &Subnet, port: Port) -> Outcome<Vec<String>> {
    let table = answer(port.other_guest(subnet), "smpquery", &format!("sl2vl {} {}", port.lid(subnet)?, port.number))?;
    let row = table.lines().last().unwrap_or_default().split('|').skip(1);
    Ok(row.map(str::trim).filter(|lane| !lane.is_empty()).map(Into::into).collect())
}

fn the_mad_and_verbs_devices_name_their_ports(subnet: &mut Subnet) -> Outcome {
    let mut mad = owned([("abi_version", "5")]);
    for (device, port) in [("umad0", "1"), ("issm0", "1"), ("umad1", "2"), ("issm1", "2")] {
        mad.extend(owned([(&format!("{device}/ibdev"), "qib0"), (&format!("{device}/port"), port)]));
    }
    let verbs = owned([("abi_version", "6"), ("uverbs0/ibdev", "qib0"), ("uverbs0/abi_version", "2")]);
    for node in subnet.nodes() {
        assert_files(node, "/sys/class/infiniband_mad", "abi_version */{ibdev,port}", &mad)?;
        assert_files(node, "/sys/class/infiniband_verbs", "abi_version */{ibdev,abi_version}", &verbs)?;
    }
    Ok(())
}

fn assert_write_refused(node: &Node, path: &str, text: &str) -> Outcome {
    assert_contains(&node.try_sh(&format!("echo {text} >{path}"))?.stderr, "write error: Invalid argument");
    Ok(())
}

fn link_controls_take_good_values_and_refuse_bad_ones(subnet: &mut Subnet) -> Outcome {
    let mut watch = Watch::start(subnet)?;
    let old = move_lids(subnet, &mut watch, [0x123, 0x243])?;
    for port in SECOND {
        let (node, folder) = (port.guest(subnet), format!("{}/linkcontrol", port.folder()));
        let heartbeats = format!("cat {DEVICE}/ports/*/linkcontrol/hrtbt_enable");
        assert_eq!(node.sh(&format!("echo 0 >{folder}/hrtbt_enable && {heartbeats}"))?, "3\n0\n");
        assert_write_refused(node, &format!("{folder}/hrtbt_enable"), "4")?;
        assert_write_refused(node, &format!("{folder}/loopback"), "serdes")?;
        // Leaving loopback turns the heartbeat on again.
        assert_eq!(node.sh(&format!("echo off >{folder}/loopback && {heartbeats}"))?, "3\n3\n");
        node.sh(&format!("echo 1 >{folder}/led_override && echo 0 >{folder}/led_override"))?;
    }
    // `qib_7322_set_loopback` shifts the heartbeat's mask twice, and so clears two bits of the chip's LID.
    assert_eq!([SECOND[0].lid(subnet)?, SECOND[1].lid(subnet)?], [0x120, 0x240]);
    no_answer(subnet.node(2), "perfquery", "0x123 2")?;
    move_lids(subnet, &mut watch, old)?;
    watch.finish()
}

fn congestion_tables_hold_what_was_sent_to_them(subnet: &mut Subnet) -> Outcome {
    let (lid, sender) = (SECOND[0].lid(subnet)?, subnet.node(2));
    answer(sender, "ibccconfig", &format!("CACongestionSetting {lid} 1 0x5 0 0 0 0"))?;
    answer(sender, "ibccconfig", &format!("CongestionControlTable {lid} 2 0 0:5 1:7 0:9"))?;
    let words = |port: Port, name: &str| -> Outcome<String> {
        let dump = port.guest(subnet).sh(&format!("od -An -v -tx2 {}/CCMgtA/{name}", port.folder()))?;
        Ok(dump.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    // The last index, then each entry's shift and multiplier. The driver takes a reserved field for the first entry.
    assert_eq!(words(SECOND[0], "cc_table_bin")?, "0002 0000 0005 4007");
    // The port's control and its map of SLs, then five bytes for each SL.
    assert_eq!(words(SECOND[0], "cc_setting_bin")?, format!("0001 0005{}", " 0000".repeat(40)));
    assert_eq!(words(FIRST[0], "cc_table_bin")?, "0000");
    assert_eq!(subnet.node(2).sh(&format!("find {DEVICE}/ports -name 'cc_*'"))?, "");
    Ok(())
}

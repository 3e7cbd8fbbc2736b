//! Faults on the wire and in management, as both kernels' drivers see them. Most of them hit node1.

use qibemu_control::{PacketView, ScenarioStatus, Sent};

use crate::{
    Group, Layout, Machine, Outcome, Shell, Subnet, address, assert_contains, step_timeout, tests, wait_for,
    wait_for_value,
};

/// Enough packets for 2% to be dozens. Eight timeouts take a second, which outlasts a stall of the guest.
const RC_RUN: &str = "--transport rc --mtu 1024 --max-size 40000 --ack-timeout 15";

pub(super) fn group() -> Group {
    let tests = tests![
        a_dropped_ping_is_lost_and_the_next_arrives,
        a_duplicated_ping_is_answered_twice,
        a_delayed_ping_waits_until_its_fault_is_cleared,
        a_reordered_ping_is_answered_after_the_next,
        bad_crcs_and_lengths_count_as_receive_errors,
        the_chip_refuses_a_wrong_lid_or_p_key,
        the_driver_drops_a_wrong_q_key,
        rc_data_arrives_intact_on_a_lossy_link,
        rc_gives_up_when_every_packet_is_lost,
        a_path_query_sees_lost_late_and_failing_replies,
        an_smp_sees_lost_late_and_failing_replies,
        ipoib_joins_again_after_the_administrator_has_refused,
        the_driver_answers_hand_made_mads,
        one_link_down_and_up_counts_once_and_ipoib_heals,
    ];
    Group::Shared { name: "wire", layout: Layout::of([Machine::NEW, Machine::OLD]), tests }
}

impl Subnet {
    /// Makes this the only fault.
    fn only_fault(&self, words: &str) -> Outcome {
        self.ctl("fault clear")?;
        self.ctl(&format!("fault add {words}")).map(drop)
    }

    /// Clears every fault, and gives the hits of each.
    fn take_hits(&self) -> Outcome<Vec<u64>> {
        let hits = self.hits()?;
        self.ctl("fault clear")?;
        Ok(hits.into_values().collect())
    }

    /// Plays a scenario to its end.
    fn play(&self, text: &str) -> Outcome {
        let file = self.env().log_dir.join("scenario.toml");
        qibemu_lab::log_folder::write(&file, text)?;
        self.server().ctl(&["scenario", "load", &file.to_string_lossy()])?;
        let status = wait_for("the scenario's end", || {
            let status: ScenarioStatus = self.ctl_json("scenario status")?;
            Ok((!status.running).then_some(status))
        })?;
        status.steps.iter().for_each(|step| assert_eq!(step.state, "done", "line {}: {:?}", step.line, step.error));
        Ok(())
    }
}

/// Sets a fault for IPoIB's unicast packets to a guest, which are pings alone while neighbours are pinned.
fn fault_on_pings(subnet: &Subnet, number: usize, words: &str) -> Outcome {
    subnet.on_each(|own, node| {
        let other = address(3 - own);
        node.wait_until(&format!("ping -c 1 -W 1 {other}"), step_timeout())?;
        let link_address = format!("$(ip neigh show {other} | grep -oP 'lladdr \\K\\S+')");
        node.check(&format!("ip neigh replace {other} dev ib0 lladdr {link_address} nud permanent"), step_timeout())
    })?;
    let qp = subnet.node(number).sh("cut -d: -f2-4 /sys/class/net/ib0/address")?.trim().replace(':', "");
    subnet.only_fault(&format!("{words} --node node{number} --direction in --qp 0x{qp}"))
}

/// Pings a guest from the other until `replies` have come, and gives their sequence numbers in the order of arrival.
fn ping(subnet: &Subnet, number: usize, replies: u32) -> Outcome<Vec<u32>> {
    let output = subnet.node(3 - number).sh(&format!("ping -c {replies} -i 0.1 -w 60 {}", address(number)))?;
    let numbers = output.split("icmp_seq=").skip(1).filter_map(|rest| rest.split(' ').next()?.parse().ok());
    Ok(numbers.collect())
}

/// The first two pings are lost. `count` reads what the guest makes of them, which rises by two.
fn two_pings_are_lost(subnet: &Subnet, number: usize, words: &str, count: impl Fn() -> Outcome<u64>) -> Outcome {
    let before = count()?;
    fault_on_pings(subnet, number, &format!("{words} --first 2"))?;
    assert_eq!(ping(subnet, number, 1)?[0], 3, "{words}");
    assert_eq!(subnet.take_hits()?, [2], "{words}");
    wait_for_value(&format!("the count of {words}"), before + 2, count)
}

/// A field of what one of the standard diagnostics prints.
fn field(subnet: &Subnet, number: usize, command: &str, name: &str) -> Outcome<u64> {
    Ok(subnet.node(number).sh(&format!("{command} | grep -oP '^{name}:\\.*\\K[0-9]+'"))?.trim().parse()?)
}

fn a_dropped_ping_is_lost_and_the_next_arrives(subnet: &mut Subnet) -> Outcome {
    let drops = || Ok(subnet.port_status("switch1", 1)?.counters.ok_or("no counters")?.injected_drops);
    two_pings_are_lost(subnet, 1, "drop", drops)
}

fn a_duplicated_ping_is_answered_twice(subnet: &mut Subnet) -> Outcome {
    fault_on_pings(subnet, 1, "duplicate --first 1")?;
    assert_eq!(ping(subnet, 1, 2)?[..3], [1, 1, 2]);
    subnet.take_hits().map(drop)
}

fn a_delayed_ping_waits_until_its_fault_is_cleared(subnet: &mut Subnet) -> Outcome {
    fault_on_pings(subnet, 1, "delay --time 1h --first 1")?;
    let job = subnet.node(2).spawn(&format!("ping -i 0.1 {} >/tmp/pings", address(1)))?;
    subnet.node(2).until("grep 'icmp_seq=3 ' /tmp/pings")?;
    subnet.node(2).sh("! grep 'icmp_seq=1 ' /tmp/pings")?;
    assert_eq!(subnet.take_hits()?, [1]);
    subnet.node(2).until("grep 'icmp_seq=1 ' /tmp/pings")?;
    Ok(job.kill().map(drop)?)
}

fn a_reordered_ping_is_answered_after_the_next(subnet: &mut Subnet) -> Outcome {
    // Any other packet on the cable, such as one of the manager's, counts as one of the two.
    wait_for_value("the order of the replies", [2, 3, 1], || {
        fault_on_pings(subnet, 1, "reorder --by 2 --time 1m --first 1")?;
        let order = ping(subnet, 1, 3)?[..3].to_vec();
        subnet.take_hits().map(|_| order)
    })
}

fn bad_crcs_and_lengths_count_as_receive_errors(subnet: &mut Subnet) -> Outcome {
    for (number, words) in [(1, "corrupt"), (2, "corrupt --crc vcrc"), (1, "truncate --bytes 8")] {
        two_pings_are_lost(subnet, number, words, || subnet.node(number).number("counters/port_rcv_errors"))?;
    }
    Ok(())
}

fn dropped_by_chip(subnet: &Subnet) -> Outcome<u64> {
    Ok(subnet.traffic("node1", 1)?.dropped_packets)
}

fn the_chip_refuses_a_wrong_lid_or_p_key(subnet: &mut Subnet) -> Outcome {
    ["wrong-lid", "wrong-pkey"]
        .iter()
        .try_for_each(|words| two_pings_are_lost(subnet, 1, words, || dropped_by_chip(subnet)))
}

/// `qib_ud_rcv` counts nothing.
fn the_driver_drops_a_wrong_q_key(subnet: &mut Subnet) -> Outcome {
    let before = dropped_by_chip(subnet)?;
    fault_on_pings(subnet, 1, "wrong-qkey --first 2")?;
    assert_eq!(ping(subnet, 1, 1)?[0], 3);
    assert_eq!((subnet.take_hits()?, dropped_by_chip(subnet)?), (vec![2], before));
    Ok(())
}

fn rc_data_arrives_intact_on_a_lossy_link(subnet: &mut Subnet) -> Outcome {
    let recoveries = || subnet.sh_on_each(&format!("cd {}/diag_counters; cat rc_resends rc_dupreq", crate::PORT));
    let before = recoveries()?;
    subnet.play(include_str!("../../scenarios/lossy-link.toml"))?;
    subnet.check_data(RC_RUN)?;
    let hits = subnet.take_hits()?;
    assert!(hits.len() == 4 && hits.iter().all(|&hits| hits >= 10), "{hits:?}");
    for (before, after) in before.iter().zip(recoveries()?) {
        assert!(before.lines().zip(after.lines()).all(|(before, after)| before != after), "{before:?} to {after:?}");
    }
    Ok(())
}

fn rc_gives_up_when_every_packet_is_lost(subnet: &mut Subnet) -> Outcome {
    subnet.only_fault("drop --opcode rc")?;
    let ends = subnet.try_pair("qibemu-datacheck --op write --max-size 8 --ack-timeout 12")?;
    assert_contains(&ends.map(|end| end.stderr).concat(), "transport retry counter exceeded");
    assert_eq!(subnet.take_hits()?, [8], "one try and seven more");
    subnet.check_data("--op write --max-size 8").map(drop)
}

/// `query` takes a timeout in milliseconds as its last word, and says `sound` if it is answered.
fn replies_go_wrong(subnet: &Subnet, filter: &str, query: &str, sound: &str, failure: [&str; 2]) -> Outcome {
    let ask = |words: &str, timeout: u32| -> Outcome<String> {
        subnet.only_fault(&format!("{words} {filter} --replies --node node1 --direction in"))?;
        let output = subnet.node(1).try_sh(&format!("{query} {timeout}"))?;
        assert_ne!(subnet.take_hits()?, [0], "{words}");
        Ok(output.stdout + &output.stderr)
    };
    for words in ["drop", "delay --time 1h"] {
        let output = ask(words, 500)?;
        assert!(!output.contains(sound), "{words}: {output}");
    }
    assert_contains(&ask("delay --time 300ms", 30_000)?, sound);
    assert_contains(&ask(&format!("fail --status {}", failure[0]), 30_000)?, failure[1]);
    assert_contains(&ask("count", 30_000)?, sound);
    Ok(())
}

fn a_path_query_sees_lost_late_and_failing_replies(subnet: &mut Subnet) -> Outcome {
    let (filter, query) = ("--attribute PathRecord", "saquery --src-to-dst 1:2 -t");
    replies_go_wrong(subnet, filter, query, "PathRecord dump", ["no-resources", "SA_ERR_NO_RESOURCES"])
}

fn an_smp_sees_lost_late_and_failing_replies(subnet: &mut Subnet) -> Outcome {
    let filter = "--class sm --attribute SMInfo";
    replies_go_wrong(subnet, filter, "sminfo -e -t", "SMINFO_MASTER", ["invalid-value", "status 0x1c"])
}

fn ipoib_joins_again_after_the_administrator_has_refused(subnet: &mut Subnet) -> Outcome {
    subnet.allow_message("multicast join failed")?;
    subnet.play(include_str!("../../scenarios/busy-sa.toml"))?;
    subnet.expect_message("ib0: .*multicast join failed .* status -22")?;
    heals(subnet)
}

/// Only a broadcast can find a neighbour that has been forgotten.
fn heals(subnet: &Subnet) -> Outcome {
    let script = |own| format!("ip neigh flush dev ib0 nud all; ping -c 1 -W 1 {}", address(3 - own));
    subnet.on_each(|own, node| node.wait_until(&script(own), step_timeout())).map(drop)
}

fn the_driver_answers_hand_made_mads(subnet: &mut Subnet) -> Outcome {
    let send = |words: &str| -> Outcome<PacketView> {
        Ok(subnet.ctl_json::<Sent>(&format!("send mad --wait 60s {words}"))?.reply.ok_or("no reply")?)
    };
    assert_eq!(send("--path 0,2 --attribute NodeInfo")?.fields["device_id"], 0x7322);
    assert_eq!(send("--to node1 --attribute 0xfe")?.status, Some(0xc));
    assert_eq!(send("--to node1 --attribute PortInfo --modify --field vl_high_limit=5")?.status, Some(0));
    assert_eq!(field(subnet, 1, "smpquery -D portinfo 0", "VLHighLimit")?, 5);

    let strays = || subnet.node(2).number("diag_counters/pkt_drops");
    let before = strays()?;
    subnet.ctl("send packet --to node2 --qp 0x7776 --size 64 --count 3")?;
    wait_for_value("the packets for no queue pair", before + 3, strays)
}

fn one_link_down_and_up_counts_once_and_ipoib_heals(subnet: &mut Subnet) -> Outcome {
    let falls = |number| subnet.node(number).number("counters/link_downed");
    assert_eq!(falls(1)?, 0);
    subnet.play(include_str!("../../scenarios/pull-cable.toml"))?;
    subnet.node(2).until(&format!("ping -c 1 -W 1 {}", address(1)))?;
    heals(subnet)?;
    assert_eq!([falls(1)?, falls(2)?], [1, 0]);
    Ok(())
}

//! Where an arriving packet goes: QP0, QP1, another queue pair, the multicast tree, or nowhere.

use super::card::{Card, on_each_card};
use super::tally::tally_each_card;
use crate::parse::number;
use crate::{Outcome, Subnet, Test, step_timeout, tests, wait_for, wait_for_value};

const GET_COUNTERS: &str = "--attribute PortCounters --field port_select=2";

/// The group and the Q_Key of `qibemu-post`, at a LID that no switch knows.
const GROUP: &str = "--dlid 0xc100 --dgid ff12::7322 --qkey 0x7322";

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        qp0_and_qp1_each_answer_their_own_mads,
        unicast_packets_are_counted_at_both_ends,
        a_packet_that_fits_no_queue_pair_is_dropped,
        a_group_is_heard_only_while_it_is_attached,
        the_manager_takes_ipoib_out_of_its_group_and_back,
        smps_that_find_no_receive_are_dropped,
    ]
}

/// How many packets QP0 and QP1 of port 2 have sent.
fn sequence_numbers(card: &Card) -> Outcome<[u64; 2]> {
    let table = card.sh("rdma resource show qp link qib0/2")?;
    let find = |name: &str| {
        let rest = table.lines().find(|line| line.contains(name)).and_then(|line| line.split_once("state RTS sq-psn "));
        let psn = rest.and_then(|(_, rest)| rest.split(' ').next()).ok_or_else(|| format!("no {name} in:\n{table}"))?;
        Outcome::Ok(number(psn))
    };
    Ok([find("lqpn 0 type SMI")?, find("lqpn 1 type GSI")?])
}

fn qp0_and_qp1_each_answer_their_own_mads(subnet: &mut Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        let [smi, gsi] = sequence_numbers(card)?;
        assert_eq!(card.ask("--attribute NodeInfo")?["local_port"], 2);
        assert_eq!(sequence_numbers(card)?, [smi + 1, gsi]);
        assert_eq!(card.ask(GET_COUNTERS)?["port_select"], 2);
        assert_eq!(sequence_numbers(card)?, [smi + 1, gsi + 1]);
        Ok(())
    })
}

fn unicast_packets_are_counted_at_both_ends(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        card.post("--transport ud --count 5 send")?;
        tally.expect(&[
            ("1/unicast_xmit_packets", 5),
            ("2/unicast_rcv_packets", 5),
            ("1/multicast_xmit_packets", 0),
            ("2/multicast_rcv_packets", 0),
        ])
    })
}

fn a_packet_that_fits_no_queue_pair_is_dropped(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        card.ctl("send packet --to NODE:2 --qp 0x7777 --count 3")?;
        tally.expect(&[("2/pkt_drops", 3), ("2/unicast_rcv_packets", 0), ("2/port_xmit_packets", 0)])?;
        // These find their queue pair, but on the other one's lane, or with too little for a MAD.
        card.tell("--attribute NodeInfo --vl 0")?;
        card.tell(&format!("{GET_COUNTERS} --vl 15"))?;
        card.ctl("send packet --to NODE:2 --qp 1 --qkey 0x80010000 --size 252")?;
        tally.expect(&[("2/pkt_drops", 3), ("2/unicast_rcv_packets", 3)])
    })
}

/// Puts a multicast packet on port 2's cable, whatever the switch's tables say.
fn send_to_group(card: &Card, group: &str) -> Outcome {
    let peer = card.status(2)?.peer.ok_or("no cable")?;
    card.ctl(&format!("send packet --from {peer} --qp 0xffffff {group}")).map(drop)
}

/// Has port 2 send one multicast packet and receive one. In between it is attached, and `meanwhile` runs.
pub fn multicast_both_ways(card: &Card, meanwhile: impl FnOnce() -> Outcome) -> Outcome {
    let sent = || card.read("2/counters/multicast_xmit_packets");
    let before = sent()?;
    let job = card.start_post("--from 2 --transport ud --mlid 0xc100 send")?;
    wait_for_value("the multicast packets sent", before + 1, sent)?;
    meanwhile()?;
    send_to_group(card, GROUP)?;
    Ok(job.check(step_timeout()).map(drop)?)
}

fn a_group_is_heard_only_while_it_is_attached(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        send_to_group(card, GROUP)?;
        tally.expect(&[("2/pkt_drops", 1), ("2/multicast_rcv_packets", 0), ("2/unicast_xmit_packets", 0)])?;
        multicast_both_ways(card, || {
            send_to_group(card, &GROUP.replace("0xc100", "0xc101"))?;
            send_to_group(card, &GROUP.replace("::7322", "::7323"))?;
            tally.expect(&[("2/pkt_drops", 2), ("2/multicast_xmit_packets", 1)])
        })?;
        send_to_group(card, GROUP)?;
        tally.expect(&[("2/multicast_rcv_packets", 1), ("2/pkt_drops", 1), ("2/unicast_rcv_packets", 0)])
    })
}

/// Whether IPoIB's broadcast group is in port 2's tree. The probe has the wrong Q_Key, and so goes no further.
fn hears_broadcasts(card: &Card) -> Outcome<bool> {
    let counts =
        || Outcome::Ok([card.read("2/counters/multicast_rcv_packets")?, card.read("2/diag_counters/pkt_drops")?]);
    let before = counts()?;
    send_to_group(card, "--dlid 0xc000 --dgid ff12:401b:ffff::ffff:ffff")?;
    wait_for("the probe to be counted", || counts().map(|now| (now != before).then_some(now[0] > before[0])))
}

fn the_manager_takes_ipoib_out_of_its_group_and_back(subnet: &mut Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        assert!(!hears_broadcasts(card)?);
        card.sh("ip link set ib1 up")?;
        card.until("[[ $(</sys/class/net/ib1/carrier) = 1 ]]")?;
        assert!(hears_broadcasts(card)?);

        let hold = card.fault("delay --time 1h --node NODE:2 --method GetResp --attribute MCMemberRecord")?;
        card.ctl("sm reregister NODE:2")?;
        wait_for_value("the hearing of broadcasts", false, || hears_broadcasts(card))?;
        hold.clear()?;
        wait_for_value("the hearing of broadcasts", true, || hears_broadcasts(card))?;
        card.sh("ip link set ib1 down")?;
        card.await_silence()
    })
}

/// With its interrupt held back, the driver meets the whole burst at once. On a busy host `ib_mad` may still post
/// receives again in time, and then it takes another burst.
fn smps_that_find_no_receive_are_dropped(subnet: &mut Subnet) -> Outcome {
    const BURST: u64 = 1000;
    const RECEIVES: u64 = 512;
    on_each_card(subnet, |card| {
        let dropped = wait_for("an SMP to be dropped", || {
            let (before, mut tally) = (card.counts()?, card.tally()?);
            let fault = card.fault("lost-interrupt --node NODE --cause receive")?;
            card.tell(&format!("--attribute NodeInfo --count {BURST}"))?;
            tally.expect(&[("2/port_rcv_packets", BURST), ("2/unicast_rcv_packets", 0)])?;
            fault.clear()?;
            let rise =
                |name: &str| card.read(&format!("2/counters/{name}")).map(|now| now - before[&format!("2/{name}")]);
            wait_for_value("drops and replies", BURST, || Ok(rise("VL15_dropped")? + rise("port_xmit_packets")?))?;
            Ok(Some(rise("VL15_dropped")?).filter(|&dropped| dropped > 0))
        })?;
        assert!(dropped <= BURST - RECEIVES, "{dropped} were dropped");

        card.ask(&format!("{GET_COUNTERS} --method Set --field counter_select=0x800"))?;
        assert_eq!(card.read("2/counters/VL15_dropped")?, 0);
        Ok(())
    })
}

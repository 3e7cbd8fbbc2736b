//! The counters of the send path, and the statistics by opcode.

use std::collections::BTreeMap;

use super::card::{Card, on_each_card};
use super::tally::tally_each_card;
use crate::{Outcome, Subnet, Test, step_timeout, tests};

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        a_message_to_the_ports_own_lid_loops_back,
        an_unaligned_buffer_is_copied_for_each_packet,
        a_full_ring_makes_a_queue_pair_wait,
        each_opcode_is_counted_with_its_bytes,
    ]
}

fn a_message_to_the_ports_own_lid_loops_back(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        card.post("--to 1 --size 5000 send write read")?;
        tally.expect(&[("1/loop_pkts", 3), ("1/port_xmit_packets", 0)])?;
        card.post("--to 1 --transport ud --count 4 send")?;
        tally.expect(&[("1/loop_pkts", 4)])
    })
}

fn an_unaligned_buffer_is_copied_for_each_packet(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        for (offset, copies) in [(4, 0), (1, 3)] {
            card.post(&format!("--offset {offset} --size 3072 write"))?;
            tally.expect(&[("1/unaligned", copies), ("1/rc_acks", 1)])?;
        }
        Ok(())
    })
}

/// The ring holds 255 descriptors, and each of these packets takes two.
fn a_full_ring_makes_a_queue_pair_wait(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        for (packets, waits) in [(127, 0), (128, 1)] {
            let stall = card.fault("sdma-stall --node NODE:1")?;
            let job = card.start_post(&format!("--transport uc --count {packets} write-imm"))?;
            tally.expect(&[("1/unicast_xmit_packets", packets), ("1/dmawait", waits), ("2/port_rcv_packets", 0)])?;
            stall.clear()?;
            job.check(step_timeout())?;
            tally.expect(&[("2/port_rcv_packets", packets)])?;
        }
        Ok(())
    })
}

/// Packets and bytes by opcode, for both ports together.
fn opcode_stats(card: &Card) -> Outcome<BTreeMap<u8, [u64; 2]>> {
    let text = card.sh("cat /sys/kernel/debug/ib_qib/qib0/opcode_stats")?;
    let parse = |line: &str| match line.split([' ', '/']).collect::<Vec<_>>()[..] {
        [opcode, packets, bytes] => Ok((u8::from_str_radix(opcode, 16)?, [packets.parse()?, bytes.parse()?])),
        _ => Err(format!("opcode_stats has the strange line {line:?}").into()),
    };
    text.lines().map(parse).collect()
}

fn each_opcode_is_counted_with_its_bytes(subnet: &mut Subnet) -> Outcome {
    const MESSAGES: &str = "send send-imm write write-imm";
    const LRH_BTH_AND_ICRC: u64 = 24;
    // Each opcode, its packets, and the bytes of extended headers and payload in one (InfiniBand 9.2.1, 9.3).
    let sends =
        [(0x00, 2, 1024), (0x01, 2, 1024), (0x02, 1, 452), (0x03, 1, 4 + 452), (0x04, 1, 64), (0x05, 1, 4 + 64)];
    let writes = [
        (0x06, 2, 16 + 1024),
        (0x07, 2, 1024),
        (0x08, 1, 452),
        (0x09, 1, 4 + 452),
        (0x0a, 1, 16 + 64),
        (0x0b, 1, 20 + 64),
    ];
    let reads = [(0x0c, 2, 16), (0x0d, 1, 4 + 1024), (0x0e, 1, 1024), (0x0f, 1, 4 + 452), (0x10, 1, 4 + 64)];
    let others = [(0x11, 8, 4), (0x12, 2, 12), (0x13, 1, 28), (0x14, 1, 28), (0x64, 1, 8 + 64), (0x65, 1, 12 + 64)];
    let unreliable = sends.into_iter().chain(writes).map(|(opcode, packets, bytes)| (opcode + 0x20, packets, bytes));
    let all = sends.into_iter().chain(writes).chain(reads).chain(others).chain(unreliable);
    let rises: Vec<_> = all.collect();

    on_each_card(subnet, |card| {
        let mut expected = opcode_stats(card)?;
        for &(opcode, packets, bytes) in &rises {
            let total = expected.entry(opcode).or_default();
            *total = [total[0] + packets, total[1] + packets * (LRH_BTH_AND_ICRC + bytes)];
        }
        for size in [64, 2500] {
            // Reads come last, since ACKs that queue behind one may be merged. On UC a send must not: `qib_uc_rcv`
            // leaves a spent reference to its buffer, which the queue pair's end releases again.
            card.post(&format!("--size {size} {MESSAGES} read"))?;
            card.post(&format!("--size {size} --transport uc {MESSAGES}"))?;
        }
        card.post("add swap")?;
        card.post("--transport ud send send-imm")?;
        assert_eq!(opcode_stats(card)?, expected);
        Ok(())
    })
}

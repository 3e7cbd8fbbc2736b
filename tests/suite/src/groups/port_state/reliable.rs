//! The counters of the RC transport. Port 1 is the requester, and the MTU is 1024.

use super::card::ends_with;
use super::tally::tally_each_card;
use crate::parse::number;
use crate::{Outcome, Subnet, Test, step_timeout, tests};

const HOLD_ACKS: &str = "delay --time 1h --node NODE:1 --direction in --opcode rc-acknowledge";
const DROP_REQUESTS: &str = "drop --node NODE:1 --direction out --opcode rc";

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        each_ack_is_counted_until_the_count_is_zeroed,
        an_ack_behind_a_read_response_is_queued,
        an_ack_for_a_request_that_is_being_resent_delays_its_completion,
        a_second_send_waits_for_credit,
        a_lost_request_draws_a_sequence_nak,
        a_lost_read_response_restarts_the_read,
        a_lost_ack_draws_a_timeout_and_a_duplicate,
        each_retry_follows_a_timeout,
        a_request_that_arrives_twice_is_a_duplicate,
        a_send_with_no_receive_draws_rnr_naks,
        each_fatal_nak_is_counted,
        the_driver_itself_sends_no_fatal_nak,
    ]
}

fn each_ack_is_counted_until_the_count_is_zeroed(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        card.post("--count 5 write")?;
        tally.expect(&[("1/rc_acks", 5), ("2/unicast_xmit_packets", 5)])?;
        card.sh("echo 0 >1/diag_counters/rc_acks")?;
        card.post("write")?;
        assert_eq!(card.read("1/diag_counters/rc_acks")?, 1);
        Ok(())
    })
}

fn an_ack_behind_a_read_response_is_queued(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        let stall = card.fault("sdma-stall --node NODE:2")?;
        let job = card.start_post("read write")?;
        tally.expect(&[("2/rc_qacks", 1)])?;
        stall.clear()?;
        job.check(step_timeout())?;
        tally.expect(&[("1/rc_acks", 2)])?;
        assert_eq!(number(&card.sh("cd 2/diag_counters && echo 0 >rc_qacks && cat rc_qacks")?), 0);
        Ok(())
    })
}

fn an_ack_for_a_request_that_is_being_resent_delays_its_completion(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        let (hold, stall) = (card.fault(HOLD_ACKS)?, card.fault("sdma-stall --node NODE:1 --skip 1")?);
        card.post_and_stay("--ack-timeout 16 write", || {
            hold.await_hits(1)?;
            stall.await_hits(1)?;
            tally.expect(&[("1/rc_timeouts", 1), ("1/rc_resends", 1), ("1/rc_delayed_comp", 0)])?;
            hold.clear()?;
            tally.expect(&[("1/rc_acks", 1), ("1/rc_delayed_comp", 1)])?;
            stall.clear()?;
            tally.expect(&[("2/rc_dupreq", 1), ("1/unicast_rcv_packets", 2)])
        })?;
        assert_eq!(number(&card.sh("cd 1/diag_counters && echo 0 >rc_delayed_comp && cat rc_delayed_comp")?), 0);
        Ok(())
    })
}

/// A new queue pair may send one message before an ACK tells it how many receives its peer has.
fn a_second_send_waits_for_credit(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        let hold = card.fault(HOLD_ACKS)?;
        let job = card.start_post("send send")?;
        tally.expect(&[("1/rc_crwaits", 1), ("2/unicast_rcv_packets", 1)])?;
        hold.clear()?;
        job.check(step_timeout())?;
        tally.expect(&[("1/rc_acks", 2), ("2/unicast_rcv_packets", 1)])
    })
}

/// With a fault set, some requests must succeed, and raise these counters.
fn survive(subnet: &Subnet, fault: &str, requests: &str, rises: &[(&str, u64)]) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        let fault = card.fault(fault)?;
        card.post(requests)?;
        tally.expect(rises)?;
        fault.clear()
    })
}

fn a_lost_request_draws_a_sequence_nak(subnet: &mut Subnet) -> Outcome {
    // The second of three packets is lost, so that one and the third go again.
    let rises = [("2/rc_seqnak", 1), ("1/seq_naks", 1), ("1/rc_resends", 2), ("1/rc_acks", 1)];
    survive(subnet, &format!("{DROP_REQUESTS} --skip 1 --first 1"), "--size 3072 write", &rises)
}

fn a_lost_read_response_restarts_the_read(subnet: &mut Subnet) -> Outcome {
    // The first response of both attempts, and the last of the second, each carry an ACK that is taken.
    let rises = [("1/rdma_seq", 1), ("1/rc_resends", 1), ("2/rc_dupreq", 1), ("1/rc_acks", 3)];
    survive(subnet, "drop --node NODE:2 --direction out --opcode rc --skip 1 --first 1", "--size 3072 read", &rises)
}

fn a_lost_ack_draws_a_timeout_and_a_duplicate(subnet: &mut Subnet) -> Outcome {
    let rises = [("1/rc_timeouts", 1), ("1/rc_resends", 1), ("2/rc_dupreq", 1), ("1/rc_acks", 1)];
    survive(subnet, "drop --node NODE:1 --opcode rc-acknowledge --first 1", "--ack-timeout 19 write", &rises)
}

fn a_request_that_arrives_twice_is_a_duplicate(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        let fault = card.fault("duplicate --node NODE:1 --direction out --opcode rc")?;
        // The copy is acknowledged too, and the requester does not count that.
        card.post_and_stay("write", || {
            tally.expect(&[("2/rc_dupreq", 1), ("1/unicast_rcv_packets", 2), ("1/rc_acks", 1)])
        })?;
        fault.clear()
    })
}

fn each_retry_follows_a_timeout(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        let fault = card.fault(DROP_REQUESTS)?;
        ends_with(card.start_post("--ack-timeout 14 --retries 2 write")?, "transport retry counter exceeded")?;
        tally.expect(&[("1/rc_timeouts", 3), ("1/rc_resends", 2)])?;
        fault.clear()
    })
}

fn a_send_with_no_receive_draws_rnr_naks(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        ends_with(card.start_post("--receives 0 --rnr-retries 3 send")?, "RNR retry counter exceeded")?;
        tally.expect(&[("1/rnr_naks", 4), ("1/rc_resends", 3)])
    })
}

fn each_fatal_nak_is_counted(subnet: &mut Subnet) -> Outcome {
    let naks =
        [(0x61, "remote invalid request error"), (0x62, "remote access error"), (0x63, "remote operation error")];
    tally_each_card(subnet, |card, tally| {
        let fault = card.fault(DROP_REQUESTS)?;
        for (requests, (syndrome, status)) in (1..).zip(naks) {
            let job = card.start_post("--ack-timeout 25 write >/tmp/ends")?;
            fault.await_hits(requests)?;
            let addresses = card.sh("read _ _ _ _ qp _ _ lid _ </tmp/ends && echo --qp $qp --slid $lid")?;
            card.ctl(&format!("send packet --to NODE:1 --opcode rc-acknowledge --syndrome {syndrome} {addresses}"))?;
            ends_with(job, status)?;
            tally.expect(&[("1/other_naks", 1)])?;
        }
        fault.clear()
    })
}

/// `qib_rc_rcv` takes the queue pair to Error first, and `qib_send_rc_ack` sends nothing in that state.
fn the_driver_itself_sends_no_fatal_nak(subnet: &mut Subnet) -> Outcome {
    tally_each_card(subnet, |card, tally| {
        let job = card.start_post("--wrong-rkey --ack-timeout 18 --retries 0 write")?;
        ends_with(job, "transport retry counter exceeded")?;
        tally.expect(&[("2/unicast_rcv_packets", 1), ("2/port_xmit_packets", 0), ("1/rc_timeouts", 1)])
    })
}

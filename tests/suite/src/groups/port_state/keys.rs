//! M_Key, its lease, the three counts of violations, and the traps that report them.

use super::SPARE_PKEY;
use super::card::{Card, numbers, on_each_card};
use super::tally::tally_each_card;
use crate::{Outcome, Subnet, Test, tests, wait_for, wait_for_value};

pub const MKEY: u64 = 0xc0ff_ee11;

/// With these lost the manager stays away, and cannot end a lease.
const DROP_TRAPS: &str = "drop --node NODE:2 --method Trap";

/// A violation at every level of protection.
pub const SET_WITH_NO_KEY: &str = "--attribute PortInfo --method Set";

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        each_level_of_protection_shuts_out_more,
        protection_lapses_a_lease_after_a_violation,
        the_managers_repress_ends_the_lease,
        the_subnet_timeout_spaces_traps_and_none_is_repeated,
        a_p_key_that_passes_the_chip_but_not_the_queue_pair_is_a_violation,
        a_wrong_q_key_is_dropped_and_never_counted,
    ]
}

pub fn protect(card: &Card, options: &str) -> Outcome {
    card.ctl(&format!("sm set-mkey --port NODE:2 {MKEY:#x} {options}")).map(drop)
}

pub fn unprotect(card: &Card) -> Outcome {
    card.ctl("sm set-mkey --port NODE:2 0").map(drop)
}

fn violations(card: &Card) -> Outcome<u64> {
    Ok(card.port_info(MKEY, ["MkeyViolations"])?[0])
}

fn each_level_of_protection_shuts_out_more(subnet: &mut Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        assert_eq!(card.port_info(0, ["Mkey", "ProtectBits"])?, [0, 0]);
        let traps = card.fault(DROP_TRAPS)?;
        for (level, key_shown) in [(0, Some(MKEY)), (1, Some(0)), (2, None), (3, None)] {
            protect(card, &format!("--protection {level}"))?;
            let [key, protection, before] = card.port_info(MKEY, ["Mkey", "ProtectBits", "MkeyViolations"])?;
            assert_eq!([key, protection], [MKEY, level]);
            card.tell(SET_WITH_NO_KEY)?;
            card.tell("--attribute Notice --class sm --method TrapRepress")?;
            match key_shown {
                Some(key) => assert_eq!(card.ask("--attribute PortInfo")?["mkey"], format!("{key:#x}")),
                None => card.tell("--attribute PortInfo")?,
            }
            // SMPs are served in order, so this reply comes after the others have been judged.
            card.ask(&format!("--attribute NodeInfo --mkey {MKEY:#x}"))?;
            assert_eq!(violations(card)?, before + 2 + u64::from(key_shown.is_none()), "at level {level}");
        }
        card.ask(&format!("--attribute PortInfo --modify --field mkey_violations=0 --mkey {MKEY:#x}"))?;
        assert_eq!(violations(card)?, 0);
        unprotect(card)?;
        traps.clear()
    })
}

fn protection_lapses_a_lease_after_a_violation(subnet: &mut Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        let after_the_lease = || {
            card.sh("sleep 1.1")?;
            card.port_info(MKEY, ["Mkey", "MkeyLeasePeriod", "ProtectBits"])
        };
        let traps = card.fault(DROP_TRAPS)?;
        protect(card, "--protection 2 --lease 1")?;
        assert_eq!(after_the_lease()?, [MKEY, 1, 2]);
        card.tell(SET_WITH_NO_KEY)?;
        traps.await_hits(1)?;
        assert_eq!(after_the_lease()?, [MKEY, 1, 0]);
        assert_eq!(card.ask("--attribute PortInfo")?["mkey"], format!("{MKEY:#x}"));
        unprotect(card)?;
        traps.clear()
    })
}

fn the_managers_repress_ends_the_lease(subnet: &mut Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        protect(card, "--protection 2 --lease 2")?;
        let mut tally = card.tally()?;
        // The manager also reads a port that has sent a trap, and that would end the lease too.
        let gets = card.fault("delay --time 1h --node NODE:2 --method Get")?;
        let represses = card.fault("count --node NODE:2 --method TrapRepress")?;
        card.tell(SET_WITH_NO_KEY)?;
        represses.await_hits(1)?;
        card.sh("sleep 2.1")?;
        // The one packet that left is the trap: a repress gets no reply.
        tally.expect(&[("2/unicast_rcv_packets", 2), ("2/unicast_xmit_packets", 1)])?;
        assert_eq!(card.port_info(MKEY, ["ProtectBits"])?, [2]);
        gets.clear()?;
        represses.clear()?;
        unprotect(card)
    })
}

fn the_subnet_timeout_spaces_traps_and_none_is_repeated(subnet: &mut Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        let traps = card.fault(DROP_TRAPS)?;
        protect(card, "")?;
        let violate = |times: u64| {
            let before = violations(card)?;
            card.tell(&format!("{SET_WITH_NO_KEY} --count {times}"))?;
            card.ask("--attribute NodeInfo")?;
            assert_eq!(violations(card)?, before + times);
            traps.hits()
        };
        assert_eq!([violate(1)?, violate(1)?], [1, 2]);

        card.ctl("sm set-subnet-timeout --port NODE:2 20")?;
        assert_eq!(card.port_info(MKEY, ["SubnetTimeout"])?, [20]);
        assert_eq!(violate(5)?, 3);
        card.ctl("sm set-subnet-timeout --port NODE:2 0")?;
        // 4.096 us times 2 to the power 20.
        card.sh("sleep 4.3")?;
        assert_eq!([traps.hits()?, violate(1)?], [3, 4]);
        unprotect(card)?;
        traps.clear()
    })
}

/// The counts of P_Key and Q_Key violations, which PortInfo and the verbs must agree on.
fn key_violations(card: &Card) -> Outcome<[u64; 2]> {
    let counts = card.port_info(0, ["PkeyViolations", "QkeyViolations"])?;
    assert_eq!(numbers(&card.sh("ibv_devinfo --verbose --ib-port=2")?, ["bad_pkey_cntr", "qkey_viol_cntr"])?, counts);
    Ok(counts)
}

/// How many traps of this number the manager has had from port 2.
pub fn traps_taken(card: &Card, trap: u16) -> Outcome<u64> {
    Ok(card.status(2)?.traps.get(&trap).copied().unwrap_or(0))
}

fn a_p_key_that_passes_the_chip_but_not_the_queue_pair_is_a_violation(subnet: &mut Subnet) -> Outcome {
    const FOUR_WRITES: &str = "--transport uc write write write write-imm";
    const SPOIL_THREE: &str = "wrong-pkey --node NODE:2 --opcode uc --first 3";
    on_each_card(subnet, |card| {
        let ([before, _], traps, mut tally) = (key_violations(card)?, traps_taken(card, 257)?, card.tally()?);
        let foreign = card.fault(SPOIL_THREE)?;
        card.post(FOUR_WRITES)?;
        assert_eq!((foreign.hits()?, key_violations(card)?), (3, [before, 0]));
        foreign.clear()?;

        let spare = card.fault(&format!("{SPOIL_THREE} --to {SPARE_PKEY}"))?;
        card.post(FOUR_WRITES)?;
        spare.clear()?;
        tally.expect(&[("2/pkt_drops", 3)])?;
        assert_eq!(key_violations(card)?, [before + 3, 0]);
        wait_for("a trap 257", || Ok((traps_taken(card, 257)? > traps).then_some(())))?;
        card.ask("--attribute PortInfo --modify --field pkey_violations=0")?;
        wait_for_value("the violations", [0, 0], || key_violations(card))
    })
}

/// Nothing in the driver raises `qkey_violations`.
fn a_wrong_q_key_is_dropped_and_never_counted(subnet: &mut Subnet) -> Outcome {
    const GET: &str = "--attribute PortCounters --field port_select=2";
    tally_each_card(subnet, |card, tally| {
        card.tell(&format!("{GET} --qkey 0x1234"))?;
        card.ask(GET)?;
        tally.expect(&[("2/unicast_rcv_packets", 2), ("2/unicast_xmit_packets", 1)])?;
        assert_eq!(key_violations(card)?[1], 0);
        Ok(())
    })
}

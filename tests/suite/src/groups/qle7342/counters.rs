//! The files of `counters` and `diag_counters`, against traffic of a known size.

use super::port::{ALL, Port, SECOND};
use super::traffic::assert_intact;
use crate::groups::MAD_WORDS;
use crate::parse::Counts;
use crate::{Outcome, Shell, Subnet, Test, step_timeout, tests, wait_for, wait_for_value};

/// What a sound link leaves at 0. The driver never fills in the last four.
const ERRORS: &str = "symbol_error link_error_recovery port_rcv_errors port_rcv_remote_physical_errors \
    port_xmit_discards local_link_integrity_errors excessive_buffer_overrun_errors VL15_dropped \
    port_rcv_switch_relay_errors port_xmit_constraint_errors port_rcv_constraint_errors port_xmit_wait";

const TRAFFIC: &str = "port_xmit_data port_rcv_data port_xmit_packets port_rcv_packets unicast_xmit_packets \
    unicast_rcv_packets multicast_xmit_packets multicast_rcv_packets link_downed";

/// The kernel's document misspells `loop_pkts` and `dmawait`, and omits the last six.
const DIAGNOSTICS: &str = "rc_resends seq_naks rdma_seq rnr_naks other_naks rc_timeouts loop_pkts pkt_drops dmawait \
    unaligned rc_dupreq rc_seqnak rc_crwaits rc_acks rc_qacks rc_delayed_comp";

pub fn tests() -> Vec<Test<Subnet>> {
    tests![
        a_sound_link_counts_no_errors,
        datagrams_are_counted_to_the_word,
        broadcasts_are_counted_as_multicast,
        diagnostic_counters_follow_the_transport,
    ]
}

fn assert_names(counts: &Counts, names: &str) {
    let mut names: Vec<_> = names.split_whitespace().collect();
    names.sort_unstable();
    assert_eq!(counts.keys().collect::<Vec<_>>(), names);
}

fn a_sound_link_counts_no_errors(subnet: &mut Subnet) -> Outcome {
    for port in ALL {
        let counts = port.numbers(subnet, "counters")?;
        assert_names(&counts, &format!("{ERRORS} {TRAFFIC}"));
        ERRORS.split_whitespace().for_each(|name| assert_eq!(counts[name], 0, "{name} of {port}"));
    }
    Ok(())
}

/// Each file is read at its own moment, so only two readings that agree are of one.
fn at_rest(subnet: &Subnet, port: Port) -> Outcome<Counts> {
    let mut last = port.numbers(subnet, "counters")?;
    wait_for("the counters to rest", || {
        let before = std::mem::replace(&mut last, port.numbers(subnet, "counters")?);
        Ok((before == last).then_some(before))
    })
}

fn datagrams_are_counted_to_the_word(subnet: &mut Subnet) -> Outcome {
    const DATAGRAMS: u64 = 100;
    // From the LRH to the ICRC: 32 bytes and the payload.
    const DATAGRAM_WORDS: u64 = (32 + 1000) / 4;
    subnet.sh_on_each("ip link set ib1 down")?;
    let before = [at_rest(subnet, SECOND[0])?, at_rest(subnet, SECOND[1])?];
    subnet.pair(&format!("ibv_ud_pingpong --ib-port 2 --events --size 1000 --iters {DATAGRAMS}"))?;
    for (port, before) in SECOND.into_iter().zip(before) {
        let after = at_rest(subnet, port)?;
        for way in ["xmit", "rcv"] {
            let more = |name: &str| after[&name.replace("WAY", way)] - before[&name.replace("WAY", way)];
            // The manager may have swept meanwhile.
            let mads = more("port_WAY_packets") - DATAGRAMS;
            assert_eq!(more("port_WAY_data"), DATAGRAMS * DATAGRAM_WORDS + mads * MAD_WORDS, "{port} {way}");
            assert_eq!([more("unicast_WAY_packets"), more("multicast_WAY_packets")], [DATAGRAMS + mads, 0]);
        }
    }
    subnet.await_second_ipoib()
}

fn broadcasts_are_counted_as_multicast(subnet: &mut Subnet) -> Outcome {
    const PINGS: u64 = 20;
    for [from, to] in [SECOND, [SECOND[1], SECOND[0]]] {
        let both = || -> Outcome<_> {
            Ok([from.counter(subnet, "multicast_xmit_packets")?, to.counter(subnet, "multicast_rcv_packets")?])
        };
        let [sent, received] = both()?;
        // Nobody answers these.
        from.guest(subnet).try_sh(&format!("ping -b -c {PINGS} -i 0.002 -W 0.01 10.73.23.255"))?;
        // The first ports share the group, so more may arrive.
        wait_for_value("the multicast counts", [PINGS; 2], || {
            both().map(|now| [now[0] - sent, (now[1] - received).min(PINGS)])
        })?;
    }
    Ok(())
}

fn diagnostic_counters_follow_the_transport(subnet: &mut Subnet) -> Outcome {
    let read = |port: Port| port.numbers(subnet, "diag_counters");
    for port in SECOND {
        port.guest(subnet).sh(&format!("for file in {}/diag_counters/*; do echo 0 >$file; done", port.folder()))?;
        let counts = read(port)?;
        assert_names(&counts, DIAGNOSTICS);
        assert!(counts.iter().all(|(name, &count)| count == 0 || name == "pkt_drops"), "{port}: {counts:?}");
    }

    subnet.second_ports_talk("")?;
    for port in SECOND {
        let counts = read(port)?;
        assert!(counts["rc_acks"] > 0 && counts["unaligned"] > 0, "{port}: {counts:?}");
        // These take a lost packet, a bad request, no receive, a stalled link or a packet to the port itself.
        for name in ["seq_naks", "rdma_seq", "other_naks", "rnr_naks", "dmawait", "loop_pkts"] {
            assert_eq!(counts[name], 0, "{name} of {port}");
        }
    }

    let server = subnet.node(2).spawn("exec qibemu-datacheck --port 2")?;
    let client = subnet.node(2).try_sh("exec qibemu-datacheck --port 2 --op send --max-size 0 127.0.0.1")?;
    assert_intact(&[server.wait(step_timeout())?, client]);
    assert!(read(SECOND[1])?["loop_pkts"] > 0);
    Ok(())
}

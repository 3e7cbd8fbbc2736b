//! A capture and a trace of the real driver, from its probe to RC traffic. tshark judges the capture.

use std::fs;
use std::path::Path;
use std::process::Command;

use qibemu_lab::Cache;

use crate::{Outcome, Shell, Subnet, address, assert_contains};

/// Display filters, each of which some packet must fit. The numbers are the specification's.
const EXPECTED: [(&str, &str); 14] = [
    ("NodeInfo from node2", "infiniband.mad.mgmtclass == 0x81 && infiniband.nodeinfo.deviceid == 0x7322"),
    ("the order to be Active", "infiniband.mad.method == 2 && infiniband.portinfo.portstate == 4"),
    ("a join of a group", "infiniband.mad.method == 2 && infiniband.mcmemberrecord.mgid == ff12:401b:ffff::ffff:ffff"),
    ("a path", "infiniband.mad.method == 0x81 && infiniband.pathrecord.dlid == 1"),
    ("a table in segments", "infiniband.mad.method == 0x92 && infiniband.rmpp.rmpptype == 1"),
    ("port counters", "infiniband.mad.method == 0x81 && infiniband.portcounters.portxmitpkts > 0"),
    ("a CM request", "infiniband.cm.req"),
    ("a CM reply", "infiniband.cm.rep"),
    ("ARP by multicast", "arp.opcode == 1 && infiniband.lrh.dlid >= 0xc000 && infiniband.grh"),
    ("an echo request", "icmp.type == 8 && ip.dst == 10.73.22.1"),
    ("an echo reply", "icmp.type == 0 && ip.dst == 10.73.22.2"),
    ("an RC send", "infiniband.bth.opcode == 4"),
    ("an RDMA read", "infiniband.bth.opcode == 12 && infiniband.reth.dmalen > 0"),
    ("an RC acknowledgement", "infiniband.bth.opcode == 17 && infiniband.aeth"),
];

/// A packet for QP0 or QP1 that tshark calls malformed, or whose version or length, as tshark reads them, is wrong.
const MALFORMED_MAD: &str = r#"infiniband.bth.destqp <= 1 && (_ws.malformed || _ws.expert.severity >= warning
    || _ws.col.info matches "malformed|invalid" || !(infiniband.mad.baseversion == 1)
    || infiniband.lrh.pktlen * 4 + 2 != frame.len)"#;

/// The group's other tests come first, since this one reloads node2's driver.
pub(super) fn tshark_and_the_trace_show_a_bring_up_ipoib_and_rc(subnet: &mut Subnet) -> Outcome {
    let [capture, trace] = ["capture.pcapng", "trace.jsonl"].map(|name| subnet.env().log_dir.join(name));
    [&capture, &trace].into_iter().try_for_each(|path| qibemu_lab::log_folder::write(path, ""))?;
    let ctl = |output, path: &Path| subnet.server().ctl(&[output, "start", &path.to_string_lossy()]);
    subnet.node(2).sh("rmmod ib_qib")?;
    ctl("capture", &capture)?;
    ctl("trace", &trace)?;
    subnet.node(2).load_driver()?;
    subnet.await_ipoib()?;
    subnet.node(2).sh("saquery NodeRecord && perfquery 1 1")?;
    let server = subnet.node(1).spawn("exec rping -s -V -C 3")?;
    subnet.node(2).until(&format!("rping -c -v -V -C 3 -a {} | grep rdma-ping-2", address(1)))?;
    drop(server);
    subnet.check_data("--transport rc --max-size 10000")?;
    for output in ["capture stop", "trace stop"] {
        assert_contains(&subnet.ctl(output)?, " written, 0 lost");
    }
    check_capture(&capture, subnet.status()?.capture.ok_or("the status has no capture")?.written)?;
    check_trace(&subnet.env().qibemu, &trace)
}

fn check_capture(capture: &Path, written: u64) -> Outcome {
    let tshark = Cache::from_env()?.tshark()?;
    let packets = |file: &Path, filter| run(Command::new(&tshark).args(["-n", "-Y", filter, "-r"]).arg(file));
    assert_eq!(packets(capture, "infiniband.lrh")?.lines().count() as u64, written);
    for (what, filter) in EXPECTED {
        assert_ne!(packets(capture, filter)?, "", "tshark finds no {what}");
    }
    assert_eq!(packets(capture, MALFORMED_MAD)?, "");
    // Wireshark takes any short RC send for the start of an RPC, and then calls it malformed.
    let mut unguessed = Command::new(&tshark);
    unguessed.args(["--disable-heuristic", "rpcrdma_infiniband", "-Y", "_ws.malformed", "-r"]).arg(capture);
    assert_eq!(run(&mut unguessed)?, "");
    let copy = "infiniband.lrh.dlid in {0xc000..0xfffe} && frame.packet_flags_direction != 2";
    assert_eq!(packets(capture, copy)?, "", "a multicast is taken only as it leaves its sender");

    // The LRH of a directed SMP, 72 words long, then the BTH's opcode. The MAD starts at byte 28.
    let (bytes, start) = (fs::read(capture)?, [0xf0, 0x02, 0xff, 0xff, 0x00, 72, 0xff, 0xff, 0x64]);
    let smp = bytes.windows(start.len()).position(|it| it == start).ok_or("the capture has no directed SMP")?;
    for (what, offset, value) in [("too long", 5, 90), ("too short", 5, 20), ("of version 9", 28, 9)] {
        let (mut spoilt, file) = (bytes.clone(), capture.with_file_name("spoilt.pcapng"));
        spoilt[smp + offset] = value;
        fs::write(&file, spoilt)?;
        assert_eq!(packets(&file, MALFORMED_MAD)?.lines().count(), 1, "a MAD that is {what}");
    }
    Ok(())
}

/// What the driver must do, by `qib_init_7322_variables`, `qib_7322_bringup_serdes` and `qib_verbs_send`.
fn check_trace(qibemu: &Path, trace: &Path) -> Outcome {
    let print = |words: &str| run(Command::new(qibemu).arg("trace").arg(trace).args(words.split(' ')));
    let registers = print("--node node2 --register Revision,IBCCtrlA,SendDmaTail")?;
    for access in ["read    Revision = 0x102010602 [", "write   IBCCtrlA_0 = ", "IBLinkEn", "write   SendDmaTail_0 = "]
    {
        assert_contains(&registers, access);
    }
    let rest = print("--node node2 --kind link,dma,interrupt,packet,mistake")?;
    let mut in_order = rest.lines();
    for text in [
        "link    Init at 4X QDR",
        "receive into context 0: LID 65535 to 65535, VL15",
        "send    by PIO: LID 65535 to 65535, VL15",
        "link    Armed at 4X QDR",
        "link    Active at 4X QDR",
        "dma     read descriptor",
        "send    by SDMA: ",
        "dma     write eager-buffer",
        "msix    vector",
        "RC Acknowledge",
    ] {
        assert!(in_order.any(|line| line.contains(text)), "no {text:?} in its turn in {}", trace.display());
    }
    assert!(!rest.contains(" mistake "));
    Ok(())
}

fn run(command: &mut Command) -> Outcome<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

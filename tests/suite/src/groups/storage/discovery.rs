//! A running srp_daemon, which learns of new targets only from the subnet administrator's Reports.

use super::Srp;
use super::session::{HOST, Session, TARGET};
use crate::parse::Record;
use crate::{Outcome, Shell, Subnet, assert_contains, wait_for_value};

const LOG: &str = "/tmp/srp_daemon.log";

/// The traps to which ports have subscribed.
fn subscriptions(subnet: &Subnet) -> Outcome<Vec<u64>> {
    let records = Record::all(&subnet.node(HOST).sh("saquery -t 30000 IIR")?, "InformInfoRecord dump:\n");
    Ok(records.iter().map(|record| record.number("trap_num")).collect())
}

pub(super) fn srp_daemon_sees_a_target_that_is_plugged_in_later(subnet: &mut Subnet) -> Outcome {
    let session = Session::serve::<Srp>(subnet)?;
    let (host, lid) = (subnet.node(HOST), subnet.node(TARGET).sysfs("lid")?);
    subnet.ctl("link down node2")?;
    host.until(&format!("[[ -z $(saquery NodeRecord {lid}) ]]"))?;

    // Without -R it scans only once, at its start.
    host.sh("modprobe --all sd_mod ib_srp && echo 'a queue_size=16,max_cmd_per_lun=16' >/tmp/srp_daemon.conf")?;
    let daemon = "stdbuf -oL srp_daemon -V -e -n -i qib0 -p 1 -f /tmp/srp_daemon.conf";
    host.spawn(&format!("echo $$ >/tmp/srp_daemon.pid; exec {daemon} >{LOG} 2>&1"))?.detach();
    let at_start = host.until(&format!("cat {LOG} && grep -q 'performing a capability query' {LOG}"))?;
    assert!(!at_start.contains("Found an SRP target"), "{at_start}");
    assert_eq!(subscriptions(subnet)?, [64, 144]);

    subnet.ctl("link up node2")?;
    let log = host.until(&format!("cat {LOG} && ls -d /sys/block/sd*"))?;
    assert_contains(&log, &format!("lid is {lid}\n"));
    assert_eq!(log.matches("Starting a recalculation").count(), 1, "{log}");

    host.sh("pid=$(</tmp/srp_daemon.pid); kill $pid && tail --pid $pid -s 0.1 -f /dev/null")?;
    wait_for_value("the subscriptions", [0; 0], || subscriptions(subnet))?;
    // The step finds that it is connected already, and names the disk.
    session.step(subnet, HOST, "connect")?;
    session.close(subnet)?;
    subnet.await_ipoib()
}

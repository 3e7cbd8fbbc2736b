//! What goes wrong on a subnet while a protocol moves data. No request may fail, and no byte may change.

use super::Protocol;
use super::session::{HOST, Session, TARGET};
use crate::{OpenSm, Outcome, Shell, Subnet, wait_for};

/// IPoIB carries the protocols' address resolution, and has its own say when a port changes.
const IPOIB_COMPLAINTS: &str = r"^ib\d: ";

pub(super) fn allow_complaints<P: Protocol>(subnet: &mut Subnet) -> Outcome {
    P::COMPLAINTS.iter().chain([&IPOIB_COMPLAINTS]).try_for_each(|pattern| subnet.allow_message(pattern))
}

/// Requests are sent again well before any protocol gives up, so none has cause to complain.
pub(super) fn loss<P: Protocol>(subnet: &mut Subnet) -> Outcome {
    let session = Session::open::<P>(subnet)?;
    subnet.ctl("fault add drop --opcode rc --rate 0.002")?;
    session.check(subnet)?;
    assert!(subnet.first_hits()? >= 5);
    subnet.ctl("fault clear")?;
    session.close(subnet)
}

/// The cable stays out until the host has given its connection up, so it has to make another.
pub(super) fn pulled_cable<P: Protocol>(subnet: &mut Subnet) -> Outcome {
    allow_complaints::<P>(subnet)?;
    let session = Session::open::<P>(subnet)?;
    session.check_during(subnet, |_| {
        let connected = connections(subnet)?;
        subnet.ctl("link down node2")?;
        await_loss_of_one(subnet, &connected)?;
        subnet.ctl("link up node2").map(drop)
    })?;
    session.close(subnet)
}

/// The host has to ask for the path again.
pub(super) fn new_lid<P: Protocol>(subnet: &mut Subnet) -> Outcome {
    allow_complaints::<P>(subnet)?;
    let (session, lid) = (Session::open::<P>(subnet)?, subnet.node(TARGET).sysfs("lid")?);
    session.check_during(subnet, |_| {
        subnet.ctl("sm set-lid node2 0x40")?;
        subnet.node(TARGET).await_sysfs("lid", "0x40")
    })?;
    session.close(subnet)?;
    subnet.ctl(&format!("sm set-lid node2 {lid}"))?;
    subnet.await_ipoib()
}

/// OpenSM takes the subnet over, and the built-in manager takes it back.
pub(super) fn new_manager<P: Protocol>(subnet: &mut Subnet) -> Outcome {
    allow_complaints::<P>(subnet)?;
    let (session, host) = (Session::open::<P>(subnet)?, subnet.node(HOST));
    let built_in = host.sysfs("sm_lid")?;
    session.check_during(subnet, |rounds| {
        let opensm = OpenSm::start(subnet.node(TARGET), "--priority 5")?;
        host.await_sysfs("sm_lid", &subnet.node(TARGET).sysfs("lid")?)?;
        rounds.await_fresh_one()?;
        opensm.stop("TERM")?;
        host.await_sysfs("sm_lid", &built_in)
    })?;
    session.close(subnet)?;
    subnet.await_ipoib()
}

/// The numbers of the host's RC queue pairs that can send.
pub(super) fn connections(subnet: &Subnet) -> Outcome<Vec<String>> {
    let lines = subnet.node(HOST).sh("rdma resource show qp type RC state RTS")?;
    Ok(lines.lines().filter_map(|line| line.split(" lqpn ").nth(1)?.split(' ').next().map(String::from)).collect())
}

pub(super) fn await_loss_of_one(subnet: &Subnet, before: &[String]) -> Outcome {
    assert!(!before.is_empty(), "the host has no connection over InfiniBand");
    wait_for("the host to give a connection up", || {
        let now = connections(subnet)?;
        Ok(before.iter().any(|number| !now.contains(number)).then_some(()))
    })
}

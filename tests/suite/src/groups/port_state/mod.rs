//! The fields of the driver's `struct qib_ibport`, each moved by an exact amount and read in the guest.
//!
//! Both kernels run each test at once, and neither talks to the other: a card's traffic goes from its port 1, through
//! the switch, to its port 2. IPoIB is down, so the ports are silent but for what a test sends, and it leaves them so.

mod baselines;
mod card;
mod datagrams;
mod keys;
mod reliable;
mod sampling;
mod sending;
mod settings;
mod tally;

use self::card::on_each_card;
use crate::{Group, Layout, Machine, Outcome, Subnet};

/// A partition that the second ports are in, and that no queue pair uses.
const SPARE_PKEY: &str = "0x8123";

pub(super) fn group() -> Group {
    let layout = Layout { serve_args: &["--board", "qle7342"], prepare, ..Layout::of([Machine::NEW, Machine::OLD]) };
    let topics = [
        reliable::tests(),
        sending::tests(),
        datagrams::tests(),
        keys::tests(),
        settings::tests(),
        baselines::tests(),
        sampling::tests(),
    ];
    Group::Shared { name: "port_state", layout, tests: topics.into_iter().flatten().collect() }
}

fn prepare(subnet: &Subnet) -> Outcome {
    on_each_card(subnet, |card| {
        card.until("[[ $(<2/state) = *ACTIVE ]]")?;
        card.sh("echo 1 >/proc/sys/net/ipv6/conf/ib1/disable_ipv6 && ip link set ib0 down")?;
        card.ctl(&format!("sm set-pkeys NODE:2 0xffff {SPARE_PKEY}"))?;
        // So that no test's trap keeps the next test's from being sent.
        card.ctl("sm set-subnet-timeout --port NODE:2 0")?;
        card.await_silence()
    })
}

//! Two dual-port adapters on one switch, under the built-in manager: the port cache, sysfs, and the second port.
//!
//! Tests change the second ports, on both kernels at once. The first ports must not notice, and carry the TCP
//! connection over which the checker's two ends meet.

mod addresses;
mod capabilities;
mod counters;
mod partitions;
mod port;
mod second_port;
mod states;
mod sysfs;
mod traffic;
mod watch;

use qibemu_lab::Module;

use crate::{Group, Layout, Machine, Outcome, Shell, Subnet};

const DEVICE: &str = "/sys/class/infiniband/qib0";

/// Where `ibv_asyncwatch` lists every event since [`prepare`].
const EVENTS: &str = "/tmp/events";

pub(super) fn group() -> Group {
    // The driver has congestion control only on request, so node1 shows sysfs with it and node2 without.
    let node1 = Machine { kernel_args: "ib_qib.cc_table_size=128", ..Machine::NEW };
    let layout = Layout { serve_args: &["--board", "qle7342"], prepare, ..Layout::of([node1, Machine::OLD]) };
    let topics = [
        sysfs::tests(),
        counters::tests(),
        second_port::tests(),
        states::tests(),
        addresses::tests(),
        partitions::tests(),
        capabilities::tests(),
    ];
    Group::Shared { name: "qle7342", layout, tests: topics.into_iter().flatten().collect() }
}

/// Brings up IPoIB on the second ports, starts listing events, and loads the module.
fn prepare(subnet: &Subnet) -> Outcome {
    for (number, node) in (1..).zip(subnet.nodes()) {
        let module = subnet.put_module(number, &Module::PORT_CACHE)?;
        node.sh(&format!("insmod {module}"))?;
    }
    subnet.await_second_ipoib()?;
    for node in subnet.nodes() {
        node.spawn(&format!("exec ibv_asyncwatch >{EVENTS}"))?.detach();
        node.until(&format!("[[ -s {EVENTS} ]]"))?;
    }
    Ok(())
}

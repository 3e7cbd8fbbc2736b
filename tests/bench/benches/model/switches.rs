//! Forwarding alone, in a fat tree of stand-ins that the built-in manager has routed.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use criterion::{BatchSize, Criterion};
use qibemu_fabric::{ControlWork, Sink, Subnet};
use qibemu_mad::{Packet, Time};
use qibemu_topology::{DEFAULT_GUID_BASE, NodeId, PortId, Topology};
use qibemu_trace::FabricDrop;

const ADAPTERS: usize = 648;

/// Where the last packet ended. A stand-in has no queue pair to take it.
struct End(Option<PortId>);

impl Sink for End {
    fn deliver(&mut self, _: PortId, _: Packet) {}

    fn defer(&mut self, _: ControlWork) {}

    fn dropped(&mut self, port: PortId, _: FabricDrop, _: &Packet) {
        self.0 = Some(port);
    }
}

pub fn forwarding(criterion: &mut Criterion) {
    let topology = Arc::new(Topology::fat_tree(ADAPTERS, DEFAULT_GUID_BASE).unwrap());
    let (start, from) = (Time::ZERO, NodeId(0).port(1));
    let mut subnet = Subnet::new(Arc::clone(&topology), &[], &topology.manager_ports(&[]), start);
    while let Some(now) = subnet.deadline().filter(|&due| due < start + Duration::from_secs(1)) {
        subnet.advance(now);
        while subnet.poll().is_some() {}
    }
    let (fabric, lid) = (subnet.fabric(), |port| subnet.port_report(port).unwrap().lid);
    for (name, to) in [("1 switch", NodeId(1).port(1)), ("3 switches", NodeId(ADAPTERS - 1).port(1))] {
        let (packet, mut end) = (crate::packet(lid(from), lid(to), 64), End(None));
        criterion.bench_function(&format!("forwarding/{name}"), |it| {
            it.iter_batched(|| packet.clone(), |it| fabric.carry(from, it, black_box(&mut end)), BatchSize::SmallInput);
            assert_eq!(end.0, Some(to));
        });
    }
}

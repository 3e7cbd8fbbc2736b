//! A server in this process, whose adapters can reach one another through its switch.

use std::ffi::OsString;

use qibemu_mad::link::{PhysicalState, PortState};
use qibemu_mad::smp::{LinearForwarding, PortInfo, Smp, SwitchInfo};
use qibemu_mad::{Attribute, Datagram, Lid, Mad, Method, PortNumber};
use qibemu_server::{Config, Server};
use tempfile::TempDir;

use crate::guest::Guest;

/// It has no manager, since these guests answer no MADs.
pub fn start(adapters: u8) -> (Server, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let socket = |number| OsString::from(folder.path().join(format!("{number}.sock"))).into();
    let config = Config {
        sockets: (0..adapters).map(socket).collect(),
        control: Some(folder.path().join("control")),
        no_manager: true,
        keep_recent: std::env::var_os(qibemu_lab::Server::KEEP_RECENT).is_some_and(|value| value == "yes"),
        ..Config::default()
    };
    (Server::start(&config).unwrap(), folder)
}

/// The nth adapter is on the switch's port n, and gets LID n.
pub fn bring_up(server: &Server) -> Vec<Guest<'_>> {
    let mut guests: Vec<_> =
        server.devices().zip(1..).map(|(device, lid)| Guest::new(Box::new(device), Lid(lid))).collect();
    for Guest { driver, .. } in &mut guests {
        driver.wait_for_link(PortState::INIT);
        driver.activate();
    }
    let last = u8::try_from(guests.len()).unwrap();
    let manager = &mut guests[0];
    change(manager, 0, |info: SwitchInfo| info.with_linear_top(Lid(last.into())));
    for block in 0..=last / 64 {
        change(manager, block, |_: LinearForwarding| (block * 64..=last).take(64).map(PortNumber).collect());
    }
    for (port, state) in (1..=last).flat_map(|port| [(port, PortState::ARMED), (port, PortState::ACTIVE)]) {
        change(manager, port, |info: PortInfo| info.with_state(state).with_physical_state(PhysicalState::NO_CHANGE));
    }
    guests
}

/// Changes an attribute of the switch.
fn change<A: Attribute>(Guest { driver, .. }: &mut Guest, modifier: u8, edit: impl FnOnce(A) -> A) {
    let request = |method| Smp::directed(method, A::ID, modifier.into(), &[PortNumber(1)]).unwrap().with_hop_pointer(1);
    let mut ask = |request: Smp| {
        driver.launch(&Datagram::new(Lid::PERMISSIVE, Lid::PERMISSIVE, request.into()).to_packet());
        let answer = Smp::from(Mad::parse(&driver.receive()).unwrap());
        assert_eq!(answer.status().0, 0);
        answer.attribute()
    };
    let changed = edit(ask(request(Method::GET)));
    ask(request(Method::SET).with_attribute(&changed));
}

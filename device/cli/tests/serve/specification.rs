//! What the vfio-user specification asks of a server, and QEMU never does.

use qibemu_kit::server::client::{
    Client, INTX, IRQ_BOOL, IRQ_NONE, IRQ_TRIGGER, IRQ_UNMASK, MSIX, Refused, SET_IRQS, VERSION, body,
};
use qibemu_kit::server::guest::{enable_device, raise_port_error};
use serde_json::{Value, json};

use crate::watched_server::WatchedServer;

const ERROR_IRQ: u32 = 3;
const IRQ_MASK: u32 = 1 << 3;

fn set_chosen(client: &mut Client, index: u32, action: u32, start: u32, chosen: &[u8]) -> Result<(), Refused> {
    let count = u32::try_from(chosen.len()).unwrap();
    client.call(SET_IRQS, &[&body![20 + count, IRQ_BOOL | action, index, start, count], chosen].concat(), &[]).map(drop)
}

#[test]
fn the_version_names_only_capabilities_that_were_proposed() {
    let watched = WatchedServer::new();
    for (proposal, wanted) in [
        ("", json!({})),
        ("{}\0", json!({})),
        (
            "{\"capabilities\": {\"max_msg_fds\": 99, \"migration\": {\"pgsize\": 4096}}}\0",
            json!({ "max_msg_fds": 16 }),
        ),
    ] {
        let mut client = Client::connect(&watched.folder.path("a"));
        let reply = client.call(VERSION, &[&[0; 4], proposal.as_bytes()].concat(), &[]).unwrap();
        let answer: Value = serde_json::from_slice(reply[4..].strip_suffix(&[0]).unwrap()).unwrap();
        assert_eq!(answer, json!({ "capabilities": wanted }));
        client.hang_up(&[]);
    }
}

#[test]
fn a_client_can_trigger_the_interrupts_that_it_chooses() {
    let watched = WatchedServer::new();
    let mut client = watched.attach();
    let vectors = [1, 2, 3].map(|number| client.eventfd(MSIX, IRQ_TRIGGER, number));
    let signalled = || vectors.each_ref().map(|fd| fd.read().is_ok());
    client.call(SET_IRQS, &body![20u32, IRQ_NONE | IRQ_TRIGGER, MSIX, 0u32, 3u32], &[]).unwrap();
    assert_eq!(signalled(), [true, true, false]);
    set_chosen(&mut client, MSIX, IRQ_TRIGGER, 1, &[1, 0, 7]).unwrap();
    assert_eq!(signalled(), [true, false, true]);

    // A request that is refused triggers none.
    assert_eq!(set_chosen(&mut client, MSIX, IRQ_TRIGGER, 1, &[1; 64]), Err(Refused));
    assert_eq!(client.call(SET_IRQS, &body![21u32, IRQ_BOOL | IRQ_TRIGGER, MSIX, 1u32, 2u32, 1u8], &[]), Err(Refused));
    assert_eq!(signalled(), [false; 3]);
    for index in [INTX, ERROR_IRQ] {
        let fd = client.eventfd(index, IRQ_TRIGGER, 0);
        assert!(fd.read().is_err());
        client.set_irq(index, IRQ_NONE | IRQ_TRIGGER, 0, &[]).unwrap();
        assert_eq!(fd.read().unwrap(), 1);
    }
}

#[test]
fn a_bool_masks_and_unmasks_intx_only_if_it_is_true() {
    let watched = WatchedServer::new();
    let mut client = watched.attach();
    let line = client.eventfd(INTX, IRQ_TRIGGER, 0);
    enable_device(&mut client);
    set_chosen(&mut client, INTX, IRQ_MASK, 0, &[1]).unwrap();
    raise_port_error(&mut client);
    set_chosen(&mut client, INTX, IRQ_UNMASK, 0, &[0]).unwrap();
    assert!(line.read().is_err());
    set_chosen(&mut client, INTX, IRQ_UNMASK, 0, &[1]).unwrap();
    assert_eq!(line.read().unwrap(), 1);
}

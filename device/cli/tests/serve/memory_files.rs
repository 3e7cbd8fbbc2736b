//! Memory files that overlap, shrink, lose pages, or are too many or too large.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::signal::Signal;

use crate::start;
use crate::watched_server::WatchedServer;
use qibemu_kit::driver::{EAGER, SEND_DATA};
use qibemu_kit::server::client::{Client, Refused, memfd};
use qibemu_kit::server::guest::*;
use qibemu_kit::wait::wait_until;

const NO_MEMORY: &str = "found no memory: its file has shrunk";

#[test]
fn an_overlapping_map_is_refused_and_the_first_stays() {
    let watched = WatchedServer::new();
    let ([mut a, mut b], other) = (watched.pair(), memfd(2 * RAM_SIZE));
    for (address, size) in
        [(RAM, RAM_SIZE), (RAM - 1, 2), (RAM + RAM_SIZE - 1, 2), (RAM + 8, 8), (RAM - 8, 2 * RAM_SIZE)]
    {
        for file in [Some(&other), None] {
            assert_eq!(a.bus.client.map(address, size, file), Err(Refused));
            assert_eq!(a.bus.client.errno, nix::errno::Errno::EEXIST as u32);
        }
    }
    watched.server.wait_for_log("it overlaps an earlier map");
    a.queue(b"data");
    a.ring_doorbell();
    assert_eq!(b.receive(), b"data");
    drop((a, b));
    watched.assert_unharmed();
}

#[test]
fn a_sender_whose_file_shrinks_sends_nothing_of_it_and_can_start_again() {
    let watched = WatchedServer::new();
    let [mut a, mut b] = watched.pair();
    a.queue(b"data");
    // The file keeps the ring and loses the packet.
    a.bus.ram.set_len(SEND_DATA - RAM).unwrap();
    a.ring_doorbell();
    watched.server.wait_for_log(&format!("a: DMA to {SEND_DATA:#x} {NO_MEMORY}"));
    assert_eq!(b.try_receive(), None);

    a.bus.ram.set_len(RAM_SIZE).unwrap();
    a.bus.client.map(RAM, RAM_SIZE, Some(&a.bus.ram)).unwrap();
    let mut pair = [a, b];
    pair.iter_mut().for_each(|driver| driver.restart());
    activate(&mut pair);
    pair[0].queue(b"anew");
    pair[0].ring_doorbell();
    assert_eq!(pair[1].receive(), b"anew");
    drop(pair);
    watched.assert_unharmed();
}

#[test]
fn a_receiver_whose_file_shrinks_does_not_harm_the_sender_whose_thread_delivers_to_it() {
    let watched = WatchedServer::new();
    let [mut a, b] = watched.pair();
    b.bus.ram.set_len(0).unwrap();
    (0..200).for_each(|_| a.queue(&[7; 4096]));
    a.ring_doorbell();
    watched.server.wait_for_log(NO_MEMORY);
    wait_until("the sender has sent all", || a.ring_is_empty());
    assert_eq!([NO_MEMORY, "a: DMA"].map(|text| watched.server.log().matches(text).count()), [1, 0]);
    drop((a, b));
    watched.assert_unharmed();
}

#[test]
fn a_hole_in_a_file_reads_as_zeros() {
    let watched = WatchedServer::new();
    let [mut a, mut b] = watched.pair();
    let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    a.queue(&[7; 4096]);
    fallocate(&a.bus.ram, punch, (SEND_DATA - RAM + 4096).cast_signed(), 4096).unwrap();
    fallocate(&b.bus.ram, punch, (EAGER - RAM).cast_signed(), 1 << 20).unwrap();
    a.ring_doorbell();
    // A PBC and the headers take 36 bytes of the first page.
    assert_eq!(b.receive(), [&[7; 4096 - 36][..], &[0; 36]].concat());
    drop((a, b));
    watched.assert_unharmed();
}

#[test]
fn any_other_sigbus_still_ends_the_server() {
    let (folder, mut server) = start("--socket a");
    Client::attach(&folder.path("a")).map(0, 4096, Some(&memfd(4096))).unwrap();
    assert_eq!(server.stop(Signal::SIGBUS).signal(), Some(Signal::SIGBUS as i32));
}

#[test]
fn a_client_gets_its_share_of_the_address_space_and_no_more() {
    // A quarter of 64 TiB, less a page for the last step
    const NEARLY_ALL: u64 = (16 << 40) - 4096;
    let watched = WatchedServer::new();
    let mut clients = ["a", "b"].map(|socket| Client::attach(&watched.folder.path(socket)));
    for client in &mut clients {
        for bytes in [(16 << 40) + 1, 100 << 40, u64::MAX >> 1] {
            assert_eq!(client.map(0, 4096, Some(&memfd(bytes))), Err(Refused));
        }
        client.map(0, 4096, Some(&memfd(NEARLY_ALL))).unwrap();
        assert_eq!([8192, 4096].map(|bytes| client.map(4096, 4096, Some(&memfd(bytes)))), [Err(Refused), Ok(())]);
    }
    watched.server.wait_for_log("at most 17592186044416 bytes in all");
    clients[0].unmap(0, 0, 4096);
    clients[0].map(0, 4096, Some(&memfd(NEARLY_ALL))).unwrap();
    drop(clients);
    watched.assert_unharmed();
}

#[test]
fn mapped_files_cost_no_descriptors_and_a_file_on_disk_will_do() {
    let watched = WatchedServer::new();
    let mut client = watched.attach();
    fs::write(watched.folder.path("ram"), [0; 4096]).unwrap();
    let on_disk = File::options().read(true).write(true).open(watched.folder.path("ram")).unwrap();
    assert_eq!(client.map(0, 4096, File::open(watched.folder.path("ram")).ok().as_ref()), Err(Refused));
    client.map(0, 4096, Some(&on_disk)).unwrap();
    (1..256).for_each(|page| client.map(page << 12, 4096, Some(&memfd(4096))).unwrap());
    assert_eq!(watched.extra_descriptors(), 1);
    drop(client);
    watched.assert_unharmed();
}

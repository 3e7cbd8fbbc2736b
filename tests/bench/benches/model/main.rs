//! The model alone: the server's own chips, memory, locks and switch, on one thread, with no QEMU and no socket.

mod guest;
mod subnet;
mod switches;

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use qibemu_kit::driver::Bus;
use qibemu_kit::driver::registers::SCRATCH;
use qibemu_mad::{Bth, Crcs, Lid, Lrh, NextHeader, Opcode, PKey, Packet, Qpn};

use crate::guest::{BATCH, DATA_BYTES, Guest, PAYLOAD};

criterion_group!(benches, bulk, among_idle_adapters, accesses, switches::forwarding, crcs);
criterion_main!(benches);

fn packet(from: Lid, to: Lid, payload: usize) -> Packet {
    let words = u16::try_from((Lrh::SIZE + Bth::SIZE + payload) / 4 + 1).unwrap();
    let lrh = Lrh::default().with_next_header(NextHeader::BTH).with_packet_words(words).with_slid(from).with_dlid(to);
    let bth = Bth::default().with_opcode(Opcode::RC_SEND_MIDDLE).with_pkey(PKey::DEFAULT).with_destination_qp(Qpn(2));
    Packet::new([&lrh.as_bytes()[..], bth.as_bytes(), &vec![0x5a; payload]].concat())
}

/// Sends so many bytes from the first guest to the second, out of the first `span` bytes of its data.
fn transfer([from, to]: &mut [Guest; 2], like: &Packet, bytes: usize, span: usize) {
    for _ in 0..bytes / PAYLOAD / BATCH {
        from.send_by_dma(like, span);
        to.discard(BATCH);
    }
}

/// From one guest's memory to the other's receive queue, beside plain copies of as much.
fn bulk(criterion: &mut Criterion) {
    let (server, _folder) = subnet::start(2);
    let mut guests = subnet::bring_up(&server);
    let pair = guests.first_chunk_mut().unwrap();
    let like = packet(pair[0].driver.lid, pair[1].driver.lid, PAYLOAD);
    pair[0].fill_data(DATA_BYTES);

    let mut group = criterion.benchmark_group("256 MiB");
    group.throughput(Throughput::Bytes(DATA_BYTES as u64)).sample_size(20);
    group.bench_function("send DMA to receive queue", |it| it.iter(|| transfer(pair, &like, DATA_BYTES, DATA_BYTES)));
    group.bench_function("memcpy in packets, into a ring", |it| it.iter(|| Guest::copy_like_dma(pair)));
    group.bench_function("memcpy at once", |it| it.iter(|| Guest::copy_all(pair)));
}

/// One pair's packets, while the other adapters are Active and idle.
fn among_idle_adapters(criterion: &mut Criterion) {
    const SPAN: usize = BATCH * PAYLOAD;
    let mut group = criterion.benchmark_group("a 4 KiB packet");
    group.throughput(Throughput::Elements(BATCH as u64));
    for adapters in [2, 64] {
        let (server, _folder) = subnet::start(adapters);
        let mut guests = subnet::bring_up(&server);
        let pair = guests.last_chunk_mut().unwrap();
        let like = packet(pair[0].driver.lid, pair[1].driver.lid, PAYLOAD);
        pair[0].fill_data(SPAN);
        group.bench_function(format!("{adapters} adapters"), |it| it.iter(|| transfer(pair, &like, SPAN, SPAN)));
    }
}

fn accesses(criterion: &mut Criterion) {
    let (server, _folder) = subnet::start(2);
    let [mut from, mut to] = subnet::bring_up(&server).try_into().ok().unwrap();
    criterion.bench_function("register/write", |it| it.iter(|| from.driver.bus.write(SCRATCH, black_box(7))));
    criterion.bench_function("register/read", |it| it.iter(|| from.driver.bus.read(SCRATCH)));
    for payload in [64, 2048] {
        let packet = packet(from.driver.lid, to.driver.lid, payload);
        criterion.bench_function(&format!("PIO/{payload} bytes"), |it| {
            it.iter(|| {
                from.driver.launch(&packet);
                to.discard(1);
            });
        });
    }
}

/// Only a capture, a fault or a cable to another server needs them.
fn crcs(criterion: &mut Criterion) {
    let packet = packet(Lid(1), Lid(2), PAYLOAD);
    let mut group = criterion.benchmark_group("CRC");
    group.throughput(Throughput::Bytes(PAYLOAD as u64));
    group.bench_function("both, of 4 KiB", |it| it.iter(|| Crcs::of(black_box(packet.bytes()))));
}

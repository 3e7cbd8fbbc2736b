//! What a guest is told when it breaks a rule: the register, the value and the rule.

use qibemu_kit::chip::*;

use crate::sdma::post;

const NOWHERE: u64 = 0x5000;

#[track_caller]
fn assert_told(rig: &mut Rig, expected: &[&str]) {
    let told = std::mem::take(&mut rig.host.mistakes);
    assert_eq!(told, expected.iter().map(|text| format!("guest mistake: {text}")).collect::<Vec<_>>());
}

#[test]
fn a_write_to_a_busy_send_buffer() {
    let mut rig = Rig::active();
    rig.fill(3, &image(0, &send(8)));
    rig.write(buffer_offset(3), 0);
    let text = "write to send buffer 3 while its packet waits to leave; wait for its generation bit in \
                SendBufAvail to flip";
    assert_told(&mut rig, &[text]);
    assert_eq!(rig.sent(), [send(8)]);
}

#[test]
fn a_descriptor_with_the_wrong_generation() {
    let mut rig = Rig::active();
    post(&mut rig, 0, 0, &image(0, &send(8)), 2 << 30);
    rig.sent();
    let text = "send DMA of port 1 halted at descriptor 0: its generation is 2, but this lap of the ring has 0; the \
                generation starts as SendDmaLenGen says, and rises by 1 modulo 4 at each wrap";
    assert_told(&mut rig, &[text]);
}

#[test]
fn a_read_from_unmapped_memory() {
    let mut rig = Rig::active();
    rig.write(0x11f8, NOWHERE);
    rig.write(SDMA_TAIL, 1);
    rig.sent();
    assert_told(
        &mut rig,
        &[
            "DMA read of a descriptor (SendDmaBase) failed: the 16 bytes at 0x5000 are not all memory that the adapter \
             may read; keep a buffer mapped for DMA for as long as the chip has its address",
            "send DMA of port 1 halted at descriptor 0: it cannot be read",
        ],
    );
}

#[test]
fn a_write_to_unmapped_memory() {
    let mut rig = Rig::active();
    rig.write(EAGER_ARRAY, 2 << 37 | NOWHERE >> 11);
    rig.arrive(&send(8));
    let text = "DMA write of an eager buffer (RcvEgrArray) failed: the 8 bytes at 0x5000 are not all memory that the \
                adapter may write; keep a buffer mapped for DMA for as long as the chip has its address";
    assert_told(&mut rig, &[text]);
}

#[test]
fn dma_with_bus_mastering_off() {
    let mut rig = Rig::active();
    rig.write_config(0x04, 2, 0x0002);
    rig.fill(0, &image(0, &send(8)));
    rig.sent();
    let text = "DMA write of the send buffer states (SendBufAvailAddr) at 0x1200000000 while Bus Master Enable is \
                clear in the PCI command register; set it before starting an engine, and stop them all before \
                clearing it";
    assert_told(&mut rig, &[text]);
}

#[test]
fn a_head_outside_its_ring_is_ignored() {
    let header_rule =
        "it counts 4-byte words, and must be a multiple of RcvHdrEntSize (32) below RcvHdrCnt times that (1024)";
    let eager_rule = "it must be below the 2048 entries that its context has in RcvEgrArray";
    let mut rig = Rig::active();
    for (register, name, value, rule) in [
        (RCV_HDR_HEAD, "RcvHdrHead0", 1024, header_rule),
        (RCV_HDR_HEAD, "RcvHdrHead0", 3, header_rule),
        (RCV_EGR_HEAD, "RcvEgrIndexHead0", 2048, eager_rule),
    ] {
        rig.write(register, value);
        assert_eq!(rig.read(register), 0);
        assert_told(&mut rig, &[&format!("{name} was set to {value}, which is ignored: {rule}")]);
    }
}

#[test]
fn a_tail_past_its_ring() {
    let mut rig = Rig::active();
    rig.write(SDMA_TAIL, 8);
    rig.sent();
    let text = "send DMA of port 1 halted at descriptor 0: SendDmaTail is 8, but SendDmaLenGen gives the ring 8 \
                descriptors";
    assert_told(&mut rig, &[text]);
}

#[test]
fn the_last_place_in_each_ring_is_no_mistake() {
    let mut rig = Rig::active();
    rig.write(RCV_HDR_HEAD, 992);
    rig.write(RCV_EGR_HEAD, 2047);
    assert_told(&mut rig, &[]);
}

#[test]
fn the_other_rules_of_send_buffers_and_counters() {
    let mut rig = Rig::active();
    rig.write(buffer_offset(0) + 0x880, 0);
    rig.fill(1, &image(PBC_PORT_2, &send(8)));
    rig.write(PORT_COUNTERS + 0x188, 0);
    assert_told(
        &mut rig,
        &[
            "write at byte 0x880 of send buffer 0, which holds only 0x880 bytes",
            "the PBC in send buffer 1 names port 2, which this board lacks",
            "write to the counter IBSymbolErrCnt_0 while HwDiagCtrl.CounterWrEnable is clear",
        ],
    );
}

#[test]
fn two_writes_in_a_row_to_one_send_control() {
    let rule = "was written twice in a row, which the real chip does not allow; write Scratch in between";
    let mut rig = Rig::active_on(Board::Qle7342);
    for (register, name) in [(SEND_CTRL, "SendCtrl"), (PORT_SEND_CTRL, "SendCtrl_0"), (0x21c0, "SendCtrl_1")] {
        rig.write(register, 0);
        rig.write(register, 1 << 4);
        assert_eq!(rig.read(register), 1 << 4);
        assert_told(&mut rig, &[&format!("{name} {rule}")]);
    }
    [0, 4, 0, 4].into_iter().for_each(|half| rig.store(SEND_CTRL + half, &[0; 4]));
    assert_told(&mut rig, &[&format!("SendCtrl {rule}")]);
}

#[test]
fn any_other_access_separates_writes_to_a_send_control() {
    let between: [fn(&mut Rig); 4] = [
        |rig| rig.write(SCRATCH, 0),
        |rig| _ = rig.read(SEND_CTRL),
        |rig| rig.write(buffer_offset(0), 0),
        |rig| [PORT_SEND_CTRL, PORT_SEND_CTRL + PORT_2].into_iter().for_each(|port| rig.write(port, SEND_ENABLE)),
    ];
    for access in between {
        let mut rig = Rig::active();
        rig.write(SEND_CTRL, 0);
        access(&mut rig);
        rig.write(SEND_CTRL, 0);
        assert_told(&mut rig, &[]);
    }
}

//! The messages of connection management.

use qibemu_mad::cm::*;
use qibemu_mad::link::Mtu;
use qibemu_mad::sa::RateCode;
use qibemu_mad::{Attribute, Guid, Lid, PKey, Qpn};

use crate::{GID_0, GID_1, GIDS};

#[test]
fn a_request_and_its_paths() {
    layout! {
        Request,
        "01020304 00000000 11121314 15161718 21222324 25262728 00000000 00000000
         31323304 00000005 000000a3 4142439e 800145f8",
        local_id: 0x0102_0304, service_id: 0x1112_1314_1516_1718, node_guid: Guid(0x2122_2324_2526_2728),
        qp: Qpn(0x31_3233), responder_resources: 4, initiator_depth: 5, remote_timeout: 20, transport: Transport::UC,
        flow_control: true, starting_psn: 0x41_4243, local_timeout: 19, retries: 6, pkey: PKey(0x8001), mtu: Mtu::B2048,
        rnr_retries: 5, message_retries: 15, shared_receive_queue: true,
    }
    layout! {
        Path, format!("11121314 {GID_0} {GID_1} abcde007 21225898"),
        local_lid: Lid(0x1112), remote_lid: Lid(0x1314), local_gid: GIDS[0], remote_gid: GIDS[1], flow_label: 0xa_bcde,
        rate: RateCode::GBPS_40, traffic_class: 0x21, hop_limit: 0x22, sl: 5, subnet_local: true, ack_timeout: 19,
    }
    let ramp: Vec<u8> = (0..232).collect();
    assert_eq!(Request::read(&ramp).primary_path().as_bytes()[..], ramp[52..96]);
    assert_eq!(Request::read(&ramp).alternate_path().unwrap().as_bytes()[..], ramp[96..140]);
    assert_eq!(Request::read(&ramp[..96]).alternate_path(), None);
}

#[test]
fn the_other_messages() {
    let (local, remote) = (0x0102_0304, 0x1112_1314);
    layout! {
        Reply, "01020304 11121314 00000000 21222300 00000000 31323300 04057bb0 41424344 45464748",
        local_id: local, remote_id: remote, qp: Qpn(0x21_2223), starting_psn: 0x31_3233, responder_resources: 4,
        initiator_depth: 5, ack_delay: 15, failover: 1, flow_control: true, rnr_retries: 5, shared_receive_queue: true,
        node_guid: Guid(0x4142_4344_4546_4748),
    }
    layout! {
        MessageReceived, "01020304 11121314 40c0",
        local_id: local, remote_id: remote, subject: Subject::REPLY, service_timeout: 24,
    }
    layout! {
        Reject, "01020304 11121314 8000001c",
        local_id: local, remote_id: remote, subject: Subject::OTHER, reason: RejectReason::CONSUMER,
    }
    layout!(ReadyToUse, "01020304 11121314", local_id: local, remote_id: remote);
    layout!(DisconnectRequest, "01020304 11121314 212223", local_id: local, remote_id: remote, remote_qp: Qpn(0x21_2223));
    layout!(DisconnectReply, "01020304 11121314", local_id: local, remote_id: remote);
    layout! {
        ServiceRequest, "01020304 80010000 21222324 25262728",
        request_id: local, pkey: PKey(0x8001), service_id: 0x2122_2324_2526_2728,
    }
    layout! {
        ServiceReply, "01020304 02000000 11121300 21222324 25262728 31323334",
        request_id: local, status: ServiceStatus::REJECTED, qp: Qpn(0x11_1213), service_id: 0x2122_2324_2526_2728,
        qkey: 0x3132_3334,
    }
}

#[test]
fn each_message_has_its_number_and_its_bits_of_private_data() {
    macro_rules! sizes {
        ($($message:ident),*) => { [$(($message::ID.0, $message::default().private_data().len() * 8)),*] };
    }
    let connecting = sizes!(Request, MessageReceived, Reject, Reply, ReadyToUse);
    assert_eq!(connecting, [(0x10, 736), (0x11, 1776), (0x12, 1184), (0x13, 1568), (0x14, 1792)]);
    let others = sizes!(DisconnectRequest, DisconnectReply, ServiceRequest, ServiceReply);
    assert_eq!(others, [(0x15, 1760), (0x16, 1792), (0x17, 1728), (0x18, 1088)]);
}

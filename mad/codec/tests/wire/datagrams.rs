//! The common header of MADs, and the packets that carry them.

use qibemu_mad::{AttributeId, Class, Datagram, Grh, Lid, Mad, Method, PKey, Packet, Qpn, Status};

use crate::{GID_0, GID_1, GIDS, padded};

#[test]
fn the_common_header() {
    layout! {
        Mad, "01040281 001c2122 01020304 05060708 001d0000 11121314",
        base_version: 1, class: Class::PERFORMANCE, class_version: 2, method: Method::GET_RESPONSE,
        status: Status::INVALID_VALUE, class_specific: 0x2122, transaction: 0x0102_0304_0506_0708,
        attribute_id: AttributeId(0x1d), modifier: 0x1112_1314,
    }
}

#[test]
fn each_class_has_its_data_in_its_own_place() {
    let ramp = Mad::parse(&(0..=255).collect::<Vec<_>>()).unwrap();
    let place = |class| (ramp.with_class(Class(class)).data()[0], ramp.with_class(Class(class)).data().len());
    let expected = [(64, 64), (64, 64), (56, 200), (64, 192), (24, 232), (24, 232), (40, 216)];
    assert_eq!([0x01, 0x81, 0x03, 0x04, 0x07, 0x09, 0x32].map(place), expected);
}

#[test]
fn each_method_has_its_response() {
    let responses = [0x01, 0x02, 0x05, 0x06, 0x12, 0x13, 0x14, 0x15].map(|method| Method(method).response());
    assert_eq!(responses.map(|method| method.0), [0x81, 0x81, 0x07, 0x86, 0x92, 0x92, 0x94, 0x95]);
    assert!(responses.iter().all(|method| method.is_response()));
}

#[test]
fn an_smp_travels_on_vl15_between_qp0s() {
    let datagram = Datagram::new(Lid(0x21), Lid(0x22), Mad::new(Class::SUBNET, 1, Method::GET, AttributeId(0x11)));
    let bytes =
        "f0020022 00480021  6400ffff 00000000 00000000  00000000 00000000  01010101 00000000 00000000 00000000 0011";
    assert_eq!(datagram.to_packet().bytes(), padded(bytes, 284));
    assert_eq!(Datagram::from_packet(&Packet::new(padded(bytes, 284))), Ok(datagram));
}

#[test]
fn a_reply_goes_back_the_way_that_its_request_came() {
    let request = format!(
        "00530022 00520021  61234567 01181b01 {GID_0} {GID_1}  64008001 00000001 00000000  80010000 00000077  01040101"
    );
    let request = Datagram::from_packet(&Packet::new(padded(&request, 324))).unwrap();
    assert_eq!((request.sl, request.pkey, request.source_qp), (5, PKey(0x8001), Qpn(0x77)));
    assert_eq!(request.grh.as_ref().map(Grh::sgid), Some(GIDS[0]));
    let reply = format!(
        "00530021 00520022  61234567 01181bff {GID_1} {GID_0}  64008001 00000077 00000000  80010000 00000001  01040181 000c"
    );
    let packet = request.reply(request.mad.response(Status::UNSUPPORTED_ATTRIBUTE)).to_packet();
    assert_eq!(packet.bytes(), padded(&reply, 324));
}

//! Packets that are valid, or nearly so, since random ones never get past the first port.

use std::sync::LazyLock;

use qibemu_kit::fabric::managed::{ack, request};
use qibemu_kit::fabric::manual::{IDLE, IDLE_2, LEFT, RIGHT, active, unchanged};
use qibemu_kit::fabric::packets::{data, directed, smp};
use qibemu_mad::rmpp::{Header, Kind};
use qibemu_mad::sa::{InformInfo, JoinState, McMemberRecord, MultiPathRecord, SaMad, ServiceRecord};
use qibemu_mad::smp::{Notice, PortInfo, Smp, Trap};
use qibemu_mad::{AttributeId, Class, Datagram, Gid, Guid, Lid, Mad, Method, PKey, Packet, Qpn};

use crate::input::Input;

/// MGID, PortGID and JoinState; and with them Q_Key, TClass, P_Key, SL and FlowLabel.
const JOIN: u64 = 0x1_0003;
const CREATE: u64 = JOIN | 0x30c4;

/// A Set of PortInfo that a port takes.
static PORT_INFO: LazyLock<PortInfo> = LazyLock::new(|| unchanged(active().get(IDLE, 0).expect("it answers")));

/// A packet from the guest with this index, whose LID is one more.
pub fn any(input: &mut Input, guest: usize) -> Packet {
    let from = |to: u16, mad: Mad| Datagram::new(Lid(guest as u16 + 1), Lid(to), mad).to_packet();
    let packet = match input.below(20) {
        0..3 => data(lid(input), input.pick(&[0xffff, 0xffff, 0x7fff, 0x8001]), input.below(1100) * 4),
        3..6 => directed(subnet_mad(input)).to_packet(),
        6 => from(lid(input), subnet_mad(input).with_class(Class(1)).with_hop_pointer(0).with_hop_count(0).into()),
        7 => from(10, trap(input)),
        8 | 9 => from(lid(input), general_mad(input)),
        10..12 => from(input.pick(&[10, 10, 10, 4]), membership(input, guest).into()),
        12..15 => from(input.pick(&[10, 10, 10, 4]), query(input).into()),
        15 => from(input.pick(&[10, 10, 10, 4]), service(input).into()),
        16 | 17 => from(input.pick(&[10, 10, 10, 4]), subscription(input).into()),
        18 => from(input.pick(&[10, 10, 10, 4]), multipath(input).into()),
        _ => Packet::new(input.bytes(80).to_vec()),
    };
    if !input.one_in(6) {
        return packet;
    }
    let (mut wire, keeps_crcs) = (packet.to_wire(), input.one_in(4));
    let headers = wire.len().min(96);
    input.damage(&mut wire[..headers], 3);
    let damaged = Packet::from_wire(&wire).expect("it has its CRCs");
    if keeps_crcs { damaged } else { Packet::new(damaged.bytes().to_vec()) }
}

/// The acknowledgement of a table's segment or of a Report, a trap's repression, or any other MAD sent back.
pub fn reply(input: &mut Input, heard: &Datagram) -> Packet {
    let mut mad = if heard.mad.method() == Method::REPORT {
        heard.mad.with_method(Method::REPORT_RESPONSE)
    } else if heard.mad.class() == Class(3) {
        let segment = SaMad::from(heard.mad);
        let number = input.mostly(segment.rmpp().segment().into()) as u32;
        ack(&segment, number, number.wrapping_add(input.number() as u32)).into()
    } else {
        heard.mad.with_method(Method(input.pick(&[0x81, 0x07])))
    };
    if input.one_in(3) {
        input.damage(&mut mad.as_bytes_mut()[..128], 3);
    }
    heard.reply(mad).to_packet()
}

fn lid(input: &mut Input) -> u16 {
    let usual = input.pick(&[1, 2, 3, 4, 5, 10, 11, 0xc000, 0xc001]);
    input.mostly(usual) as u16
}

fn method(input: &mut Input, usual: &[u64]) -> Method {
    let usual = input.pick(usual);
    Method(input.mostly(usual) as u8)
}

/// Small numbers make routes, and a few bytes among zeros make most other attributes.
fn fill(input: &mut Input, attribute: &mut [u8]) {
    attribute.fill(input.pick(&[0, 0, 0, 1, 2, 7, 8, 0xff]));
    input.damage(attribute, 6);
}

fn subnet_mad(input: &mut Input) -> Smp {
    let path = match input.below(8) {
        7 => input.bytes(8).iter().map(|port| port % 10).collect(),
        known => [LEFT, LEFT, RIGHT, IDLE, IDLE_2, &[1, 8], &[1, 8, 2]][known].to_vec(),
    };
    if input.one_in(3) {
        let mut info = *PORT_INFO;
        input.damage(&mut info.as_bytes_mut()[..52], 2);
        return smp(Method::SET, AttributeId(0), input.within(0..9) as u32, &path).with_attribute(&info);
    }
    let id = AttributeId(input.within(0x10..0x21) as u16);
    let modifier = if input.one_in(4) { input.any::<u32>() & 0x1003_0307 } else { input.below(9) as u32 };
    let mut smp = smp(method(input, &[1, 2, 2]), id, input.mostly(modifier.into()) as u32, &path);
    fill(input, &mut smp.as_bytes_mut()[64..128]);
    smp.with_mkey(input.mostly(0))
}

fn trap(input: &mut Input) -> Mad {
    let mut notice = Notice::default();
    let [high, low] = input.pick(&[128_u16, 144, 145, 129, 256, 257]).to_be_bytes();
    notice.as_bytes_mut()[..14].copy_from_slice(&[0x81, 0, 0, 1, high, low, 0, input.any(), 0, 0, 0, 10, 0, 1]);
    input.damage(notice.as_bytes_mut(), 2);
    Smp::lid_routed(Method::TRAP, AttributeId(2), 0).with_attribute(&notice).into()
}

fn general_mad(input: &mut Input) -> Mad {
    let (class, id) = (input.pick(&[4, 4, 4, 0x32, 7]), input.pick(&[0x01, 0x12, 0x1d, 0x10]));
    let (class, id) = (Class(input.mostly(class) as u8), AttributeId(input.mostly(id) as u16));
    let mut mad = Mad::new(class, 1, method(input, &[1, 2]), id);
    fill(input, &mut mad.as_bytes_mut()[64..72]);
    mad
}

fn gid(guest: usize) -> Gid {
    Gid::new(0xfe80 << 48, Guid(0xa0 + 0x10 * guest as u64))
}

fn membership(input: &mut Input, guest: usize) -> SaMad {
    let group =
        Gid(input.pick(&[0xff12_0001 << 96 | 7, 0xff12_0001 << 96 | 8, 0xff12_401b_ffff << 80 | 0xffff_ffff, 0]));
    let mut record = McMemberRecord::default().with_mgid(group).with_port_gid(gid(guest)).with_pkey(PKey(0xffff));
    record = record.with_join_state(JoinState(input.pick(&[1, 1, 2, 4, 8, 15]))).with_qkey(0x1234);
    input.damage(&mut record.as_bytes_mut()[32..], 2);
    let mask = input.pick(&[CREATE, JOIN]) ^ input.mostly(0);
    request(method(input, &[0x02, 0x02, 0x15, 0x01, 0x12]), &record, mask).with_transaction(input.within(0..4))
}

fn service(input: &mut Input) -> SaMad {
    let mut record = ServiceRecord::default().with_service_id(input.within(0..3)).with_gid(gid(input.below(4)));
    record = record.with_pkey(PKey(input.pick(&[0xffff, 0, 0x8001]))).with_key(input.pick(&[0, 1, 2]));
    record = record.with_lease(input.pick(&[0, 1, 10, u32::MAX - 1, u32::MAX]));
    input.damage(record.as_bytes_mut(), 1);
    let request = request(method(input, &[0x02, 0x02, 0x15, 0x01, 0x12]), &record, input.mostly(0x77));
    request.with_sm_key(input.mostly(0) % 3)
}

fn subscription(input: &mut Input) -> SaMad {
    let trap = Trap(input.pick(&[0xffff, 0xffff, 64, 65, 66, 67, 128, 144, 256]));
    let mut info = InformInfo::everything().with_trap(trap).with_subscribe(input.pick(&[1, 1, 0])).with_qp(Qpn(1));
    if input.one_in(4) {
        info = info.with_first_lid(Lid(lid(input))).with_last_lid(Lid(lid(input)));
    }
    input.damage(info.as_bytes_mut(), 1);
    request(method(input, &[0x02]), &info, 0).with_sm_key(input.within(0..2))
}

fn multipath(input: &mut Input) -> SaMad {
    let mut record = MultiPathRecord::default().with_gids((0..11).map(|_| gid(input.below(4))));
    record = record.with_source_count(input.below(7) as u8).with_destination_count(input.below(7) as u8);
    input.damage(&mut record.as_bytes_mut()[..24], 3);
    let mask = (0..input.below(4)).fold(3 << 19, |mask, _| mask | 1 << input.below(22));
    let header = Header::new(Kind::DATA).with_first(true).with_last(!input.one_in(8)).with_segment(1);
    request(method(input, &[0x14]), &record, mask).with_rmpp(header).with_transaction(input.within(0..20))
}

fn query(input: &mut Input) -> SaMad {
    let mask = (0..input.below(4)).fold(0, |mask, _| mask | 1 << input.below(24));
    let id = if input.any() {
        input.within(0x11..0x21)
    } else {
        input.pick(&[0x35, 0x35, 0x35, 0x38, 0x30, 0x31, 0x33, 0x36, 0x36, 0xf3, 1])
    };
    let mut query = request(method(input, &[0x01, 0x12, 0x12]), &McMemberRecord::default(), input.mostly(mask));
    let record = &mut query.as_bytes_mut()[56..];
    if id == 0x35 {
        let ends = [input.below(4), input.below(4)];
        record[8..40].copy_from_slice(ends.map(|end| gid(end).0.to_be_bytes()).as_flattened());
        record[40..44].copy_from_slice(&[0, ends[0] as u8 + 1, 0, ends[1] as u8 + 1]);
    } else {
        record[..2].copy_from_slice(&lid(input).to_be_bytes());
    }
    input.damage(&mut record[..72], 4);
    query.with_attribute_id(AttributeId(input.mostly(id) as u16)).with_transaction(input.within(0..20))
}

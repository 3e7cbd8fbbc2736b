//! Subscriptions, and the Reports that they bring (13.4.11).

use std::time::Duration;

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::managed::{A_WHILE, managed, request};
use qibemu_kit::fabric::packets::routed;
use qibemu_mad::sa::{InformInfo, InformInfoRecord, ReportedNotice, SaMad};
use qibemu_mad::smp::{Notice, Smp, Trap};
use qibemu_mad::{AttributeId, Datagram, Gid, Guid, Lid, Method, Qpn};
use qibemu_manager::Request;

use super::groups::{CREATE, GROUP, creation};
use super::{INVALID, NO_RESOURCES, services};

fn to(trap: u16) -> InformInfo {
    InformInfo::everything().with_trap(Trap(trap))
}

fn set(rig: &mut Rig, from: &str, info: InformInfo) -> Option<u16> {
    rig.record(from, Method::SET, &info, 0).err()
}

/// `a` has these subscriptions.
fn subscribed(infos: &[InformInfo]) -> Rig {
    let mut rig = managed();
    infos.iter().for_each(|&info| assert_eq!(set(&mut rig, "a", info), None));
    rig
}

/// The Reports that come to a port in a while. It answers each.
fn reports(rig: &mut Rig, at: &str) -> Vec<ReportedNotice> {
    let mut reports = Vec::new();
    for _ in 0..A_WHILE.as_secs() * 2 {
        let mut heard = rig.heard(at);
        while !heard.is_empty() {
            let report = heard.remove(0);
            assert_eq!((report.method().0, report.attribute_id().0), (0x06, 2));
            reports.push(report.attribute());
            heard.extend(rig.tell(at, report.with_method(Method(0x86))));
        }
        rig.wait(Duration::from_millis(500));
    }
    reports
}

/// The number of each, and the lower half of its GID.
fn events(rig: &mut Rig, at: &str) -> Vec<(u16, u64)> {
    reports(rig, at).iter().map(|it| (it.notice().trap().0, it.notice().gid().guid().0)).collect()
}

fn create_group(rig: &mut Rig, nth: u128) {
    let asked = creation(rig, "b", Gid(GROUP.0 + nth));
    rig.record("b", Method::SET, &asked, CREATE).unwrap();
}

/// `b` sends an informational trap, as an adapter.
fn send_trap(rig: &mut Rig, trap: u16) {
    let notice = Notice::default().with_generic(true).with_severity(4).with_producer_id(1).with_trap(Trap(trap));
    let smp = Smp::lid_routed(Method::TRAP, AttributeId(2), 0).with_attribute(&notice.with_lid(Lid(2)));
    rig.send("b", Datagram::new(Lid(2), Lid(10), smp.into()).to_packet());
}

#[test]
fn ports_that_go_and_come_are_reported_once_each() {
    let mut rig = subscribed(&[to(64), to(65)]);
    rig.set_cable("left:8", false);
    let mut gone = events(&mut rig, "a");
    gone.sort_unstable();
    assert_eq!(gone, [(65, 0xc0), (65, 0xd0), (65, 0x1100)]);
    rig.set_cable("left:8", true);
    assert_eq!(events(&mut rig, "a"), [(64, 0xc0), (64, 0xd0), (64, 0x1100)]);
    [false, true].into_iter().for_each(|plugged| rig.set_cable("b", plugged));
    assert_eq!(events(&mut rig, "a"), [(65, 0xb0), (64, 0xb0)]);
}

#[test]
fn srp_daemons_subscription_brings_the_notice_of_the_specification() {
    let mut rig = subscribed(&[to(64).with_severity(3).with_producer_id(4)]);
    let (port, now) = (rig.subnet.managers().next().unwrap().0, rig.now);
    let alias = Request::SetGuids { port: Guid(0xd0), aliases: vec![Guid(0xd7)], reregister: false };
    rig.subnet.manager_mut(port).unwrap().request(now, alias).unwrap();
    let [report] = reports(&mut rig, "a")[..] else { panic!("there is not one Report") };
    // Generic, of subnet management, from a class manager at LID 10.
    assert_eq!(report.as_bytes()[..8], [0x83, 0, 0, 4, 0, 64, 0, 10]);
    assert_eq!(report.as_bytes()[16..32], (0xfe80_u128 << 112 | 0xd7).to_be_bytes());
    assert_eq!(report.as_bytes()[64..], (0xfe80_u128 << 112 | 0x1000).to_be_bytes());
}

#[test]
fn groups_that_come_and_go_are_reported() {
    let mut rig = subscribed(&[to(66), to(67)]);
    create_group(&mut rig, 0);
    assert_eq!(events(&mut rig, "a"), [(66, 7)]);
    rig.set_cable("b", false);
    assert_eq!(events(&mut rig, "a"), [(67, 7)]);
}

#[test]
fn a_trap_goes_to_those_whose_subscription_covers_it() {
    let any = InformInfo::everything();
    for (info, count) in [
        (any, 1),
        (to(144).with_severity(4).with_producer_id(1), 1),
        (any.with_first_lid(Lid(2)), 1),
        (any.with_first_lid(Lid(1)).with_last_lid(Lid(3)), 1),
        (any.with_gid(Gid(0xfe80 << 112 | 0xb0)), 1),
        (to(145), 0),
        (any.with_severity(3), 0),
        (any.with_producer_id(2), 0),
        (any.with_generic(0), 0),
        (any.with_first_lid(Lid(1)), 0),
        (any.with_first_lid(Lid(3)).with_last_lid(Lid(1)), 0),
        (any.with_gid(Gid(0xfe80 << 112 | 0xc0)), 0),
    ] {
        let mut rig = subscribed(&[info]);
        send_trap(&mut rig, 144);
        let issuers: Vec<_> = reports(&mut rig, "a").iter().map(|it| (it.notice().issuer(), it.issuer_gid())).collect();
        assert_eq!(issuers, vec![(Lid(2), rig.gid("b")); count], "{info:?}");
    }
}

#[test]
fn a_change_is_reported_only_once_its_port_has_been_read_again() {
    let mut rig = subscribed(&[to(144)]);
    let b = rig.port("b");
    let agent = rig.guest_agents.remove(&b).unwrap();
    send_trap(&mut rig, 144);
    assert_eq!(rig.heard("a"), []);
    rig.guest_agents.insert(b, agent);
    assert_eq!(reports(&mut rig, "a").len(), 1);
}

#[test]
fn traps_that_show_keys_need_the_sm_key() {
    let mut rig = subscribed(&[InformInfo::everything()]);
    assert_eq!(set(&mut rig, "a", to(256)), Some(INVALID));
    rig.begin("c", request(Method::SET, &to(256), 0).with_sm_key(1)).unwrap();
    send_trap(&mut rig, 256);
    assert_eq!([rig.heard("a").len(), rig.heard("c").len()], [0, 1]);
}

#[test]
fn nobody_hears_of_a_port_that_it_cannot_talk_to() {
    let mut rig = managed();
    for (name, key) in [("a", 0x8001), ("b", 0x8001), ("c", 0x8002)] {
        rig.partition(name, &[key]);
    }
    let of_b = [to(144).with_gid(rig.gid("b")), to(144).with_first_lid(Lid(1)).with_last_lid(Lid(3))];
    assert_eq!(of_b.map(|info| set(&mut rig, "c", info)), [Some(INVALID); 2]);
    assert_eq!(["a", "c"].map(|name| set(&mut rig, name, to(65))), [None; 2]);
    assert_eq!(rig.table("c", &InformInfoRecord::default(), 0).unwrap().len(), 1);
    rig.set_cable("b", false);
    assert_eq!([events(&mut rig, "a"), events(&mut rig, "c")], [vec![(65, 0xb0)], vec![]]);
}

#[test]
fn an_unanswered_report_is_sent_five_times_and_eight_are_under_way() {
    let mut rig = subscribed(&[to(66)]);
    (0..9).for_each(|nth| create_group(&mut rig, nth));
    let first = rig.heard("a");
    assert_eq!(first.len(), 8);
    // Another port cannot answer for it.
    rig.tell("b", first[0].with_method(Method::REPORT_RESPONSE));
    rig.wait(Duration::from_secs(60));
    let later = rig.heard("a");
    assert_eq!((&later[..32], later.len()), (&first.repeat(4)[..], 32 + 5));
}

#[test]
fn a_report_goes_to_the_queue_pair_that_subscribed_and_follows_its_lid() {
    let mut rig = managed();
    let mut subscription = routed(10, request(Method::SET, &to(66), 0));
    subscription.source_qp = Qpn(0x77);
    rig.ask("a", subscription).unwrap();
    let all = request(Method::GET, &InformInfoRecord::default(), 0);
    let mut qp = |request: SaMad| rig.begin("b", request).unwrap().attribute::<InformInfoRecord>().info().qp().0;
    assert_eq!([qp(all), qp(all.with_sm_key(1))], [0, 0x77]);

    rig.apply(Request::SetLid { port: Guid(0xa0), lid: Lid(9) });
    create_group(&mut rig, 0);
    let [(_, report)] = &rig.inbox[..] else { panic!("{:?}", rig.inbox) };
    let report = Datagram::from_packet(report).unwrap();
    assert_eq!((report.slid.0, report.dlid.0, report.destination_qp.0), (10, 9, 0x77));
}

#[test]
fn a_subscription_ends_on_request_or_with_its_link() {
    let mut rig = subscribed(&[to(66), to(66), to(67)]);
    let count = |rig: &mut Rig| rig.table("b", &InformInfoRecord::default(), 0).unwrap().len();
    assert_eq!(count(&mut rig), 2);
    let end = to(66).with_subscribe(0).with_qp(Qpn(1));
    assert_eq!(["b", "a", "a"].map(|from| set(&mut rig, from, end)), [Some(INVALID), None, Some(INVALID)]);
    create_group(&mut rig, 0);
    assert_eq!((events(&mut rig, "a"), count(&mut rig)), (vec![], 1));
    [false, true].into_iter().for_each(|plugged| rig.set_cable("a", plugged));
    rig.wait(A_WHILE);
    assert_eq!(count(&mut rig), 0);
}

#[test]
fn a_port_has_at_most_64_subscriptions() {
    let mut rig = subscribed(&(0..64).map(to).collect::<Vec<_>>());
    let outcomes = [("a", 64), ("a", 0), ("b", 64)].map(|(from, trap)| set(&mut rig, from, to(trap)));
    assert_eq!(outcomes, [Some(NO_RESOURCES), None, None]);
}

#[test]
fn subscribers_have_equal_shares_of_65536_waiting_reports() {
    let mut rig = subscribed(&[to(145)]);
    for qp in 2..=64 {
        let mut subscription = routed(10, request(Method::SET, &to(66), 0));
        subscription.source_qp = Qpn(qp);
        rig.ask("a", subscription).unwrap();
    }
    for _ in 0..1100 {
        send_trap(&mut rig, 145);
        rig.take_mads("b", |_| true);
    }
    assert_eq!(reports(&mut rig, "a").len(), 1024);
}

#[test]
fn subscriptions_unanswered_reports_and_leases_are_saved() {
    let mut rig = subscribed(&[to(66)]);
    let service = services::service(&rig, 1).with_lease(8);
    rig.record("b", Method::SET, &service, services::WHOLE).unwrap();
    create_group(&mut rig, 0);

    let mut restored = managed();
    let bytes = postcard::to_allocvec(&rig.subnet.save()).unwrap();
    restored.subnet.restore(postcard::from_bytes(&bytes).unwrap(), Vec::new());
    create_group(&mut restored, 1);
    assert_eq!((events(&mut restored, "a"), services::ids(&mut restored, "b")), (vec![(66, 8), (66, 7)], vec![1]));
    restored.wait(A_WHILE);
    assert_eq!(services::ids(&mut restored, "b"), [0; 0]);
}

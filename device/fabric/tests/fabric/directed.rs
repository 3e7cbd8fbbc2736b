//! Directed routes (14.2.2).

use qibemu_fabric::FabricDrop::{BadDirectedRoute, LinkDown};
use qibemu_kit::fabric::at;
use qibemu_kit::fabric::manual::{IDLE, LEFT, RIGHT, active, fresh};
use qibemu_kit::fabric::packets::{directed, routed, smp};
use qibemu_mad::smp::{NodeInfo, Smp};
use qibemu_mad::{Attribute, Datagram, Guid, Lid, Method, Status};

fn probe(path: &[u8]) -> Smp {
    smp(Method::GET, NodeInfo::ID, 0, path)
}

fn who(answer: Datagram) -> Guid {
    answer.mad.attribute::<NodeInfo>().port_guid()
}

#[test]
fn an_answer_comes_back_by_the_ports_that_the_request_came_in_by() {
    let mut rig = fresh();
    let answer = rig.ask("c", directed(probe(&[1, 8, 3]))).unwrap();
    let smp = Smp::from(answer.mad);
    assert_eq!((who(answer), answer.slid, answer.dlid), (Guid(0x402), Lid(0xffff), Lid(0xffff)));
    assert_eq!((smp.returning(), smp.hop_pointer(), &smp.return_path()[..5]), (true, 1, &[0, 17, 8, 2, 0][..]));
}

#[test]
fn a_route_between_two_external_ports_works_both_ways() {
    let mut rig = fresh();
    rig.send("a", directed(probe(&[1, 7, 17])).to_packet());
    let mut request = Smp::from(rig.take_mads("c", |_| true)[0].mad);
    assert_eq!((request.hop_pointer(), &request.return_path()[..4]), (3, &[0, 1, 7, 0][..]));
    request.return_path_mut()[3] = 1;
    let answer = request.response(Status::OK);
    rig.send("c", directed(answer).to_packet());
    assert_eq!(rig.take_mads("a", |_| true), [directed(answer.with_hop_pointer(1))]);
}

#[test]
fn the_longest_route_has_63_hops() {
    let mut rig = fresh();
    let path = [&[1], &[7, 8].repeat(31)[..]].concat();
    assert_eq!(who(rig.ask("a", directed(probe(&path))).unwrap()), Guid(0x1000));
    assert_eq!(rig.lose("a", directed(probe(&path).with_hop_count(64)).to_packet()), at("left:1", BadDirectedRoute));
}

#[test]
fn a_route_may_start_or_end_by_lid() {
    let mut rig = active();
    let by_lid_first = |path| routed(11, probe(path).with_hop_pointer(0).with_directed_slid(Lid(1)));
    let answer = rig.ask("a", by_lid_first(&[2])).unwrap();
    assert_eq!((who(answer), answer.slid, answer.dlid), (Guid(0x401), Lid(11), Lid(1)));
    assert_eq!(who(rig.ask("a", by_lid_first(&[])).unwrap()), Guid(0x1100));

    let by_lid_last = directed(probe(LEFT).with_directed_dlid(Lid(4)));
    assert_eq!(who(rig.ask("a", by_lid_last).unwrap()), Guid(0x401));
    let both = routed(11, probe(&[8]).with_hop_pointer(0).with_directed_slid(Lid(1)).with_directed_dlid(Lid(5)));
    assert_eq!(who(rig.ask("a", both).unwrap()), Guid(0x402));
}

#[test]
fn an_impossible_route_is_dropped_and_counted_where_it_fails() {
    for (request, port) in [
        (probe(&[1, 9]), "left:1"),
        (probe(&[1, 0]), "left:1"),
        (probe(&[1, 7, 2, 2]), "idle:1"),
        (probe(&[1, 7, 2, 1]), "idle:1"),
        (probe(RIGHT).with_hop_pointer(0), "left:1"),
        (probe(RIGHT).with_hop_pointer(4), "left:1"),
        (probe(LEFT).with_returning(true), "left:1"),
        (probe(LEFT).with_directed_dlid(Lid(0xc000)), "left:1"),
        (probe(IDLE).with_directed_dlid(Lid(1)), "idle:1"),
    ] {
        let mut rig = fresh();
        assert_eq!(rig.lose("a", directed(request).to_packet()), at(port, BadDirectedRoute), "{request:?}");
        assert_eq!(rig.counters(port).malformed_mads, 1);
    }
}

#[test]
fn a_route_through_a_port_that_is_down_ends_there() {
    assert_eq!(fresh().lose("a", directed(probe(&[1, 4])).to_packet()), at("left:4", LinkDown));
}

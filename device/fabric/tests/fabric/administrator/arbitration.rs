//! VL arbitration records, whose tables the manager reads only when it is asked for them (15.2.5.9).

use std::time::Duration;

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::managed::{A_WHILE, managed, request};
use qibemu_kit::fabric::packets::{directed, smp};
use qibemu_mad::sa::VlArbitrationRecord;
use qibemu_mad::smp::{VlArbitration, VlWeight};
use qibemu_mad::{Attribute, Lid, Method, PortNumber, Vl};
use qibemu_manager::Request;

use super::BUSY;

fn block(lid: u16, port: u8, block: u8) -> VlArbitrationRecord {
    VlArbitrationRecord::default().with_lid(Lid(lid)).with_output(PortNumber(port)).with_block(block)
}

fn write<A: Attribute>(rig: &mut Rig, path: &[u8], modifier: u32, attribute: &A) {
    let answer = rig.ask("a", directed(smp(Method::SET, A::ID, modifier, path).with_attribute(attribute))).unwrap();
    assert_eq!(answer.mad.status().0, 0x8000);
}

#[test]
fn a_record_shows_what_its_port_holds_even_if_another_wrote_it() {
    let mut rig = managed();
    assert_eq!(rig.table("a", &block(0, 0, 0), 0).unwrap().len(), 4 * (4 + 2 * 9));
    let table = VlArbitration::from_iter([VlWeight { vl: Vl(1), weight: 9 }]);
    write(&mut rig, &[1], 3 << 16 | 2, &table);
    write(&mut rig, &[1, 8, 2], 1 << 16, &table);
    rig.wait(A_WHILE);
    let mut read = |asked| rig.record("a", Method::GET, &asked, 7).unwrap();
    assert_eq!(read(block(10, 2, 3)), block(10, 2, 3).with_table(&table));
    assert_eq!(read(block(4, 0, 1)), block(4, 1, 1).with_table(&table), "an adapter's LID names its port");
    assert_eq!([read(block(10, 1, 3)).table() == table, read(block(10, 2, 4)) == block(10, 2, 4)], [false, true]);
}

#[test]
fn a_silent_port_delays_only_the_queries_for_its_table_and_is_left_out() {
    let mut rig = managed();
    let b = rig.port("b");
    let info = rig.guest_agents[&b].port_info().with_low_arbitration_capacity(8);
    write(&mut rig, &[1, 2], 0, &info);
    rig.apply(Request::Sweep);
    rig.guest_agents.remove(&b);

    let asked = |transaction| request(Method::GET, &block(2, 1, 1), 7).with_transaction(transaction);
    assert!((1..=64).all(|transaction| rig.tell("a", asked(transaction)).is_empty()));
    assert_eq!(rig.tell("a", asked(1)), [], "a retry takes no place");
    assert_eq!(rig.begin("c", asked(0)), Err(BUSY));
    assert_eq!(rig.record("c", Method::GET, &block(2, 1, 2), 7), Ok(block(2, 1, 2)));
    rig.wait(Duration::from_secs(2));
    assert_eq!(rig.heard("a").iter().map(|answer| answer.status().0).collect::<Vec<_>>(), [0x0300; 64]);
}

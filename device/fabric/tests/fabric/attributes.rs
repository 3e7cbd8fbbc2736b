//! Each attribute of the subnet management agent but PortInfo, and the statuses of 13.4.7.

use qibemu_kit::fabric::manual::{IDLE, IDLE_2, LEFT, RIGHT, active, fresh};
use qibemu_kit::fabric::packets::{routed, smp};
use qibemu_mad::smp::{
    GuidInfo, LinearForwarding, MulticastForwarding, NodeDescription, NodeInfo, PKeyTable, PortInfo, SlToVl, SmInfo,
    SwitchInfo, VlArbitration, VlWeight,
};
use qibemu_mad::{Attribute, AttributeId, Class, Guid, Lid, Mad, Method, PKey, PortNumber, Vl};

#[test]
fn node_info_tells_the_node_and_the_port_that_was_asked() {
    let mut rig = fresh();
    for (path, kind, ports, guids, local_port, ids) in [
        (LEFT, 2, 8, [0x1000, 0x1000, 0x1000], 1, (0x1175, 0x7320)),
        (&[1, 8], 2, 20, [0x1100, 0x1100, 0x1100], 8, (0x2c9, 0xbd36)),
        (IDLE, 1, 2, [0x4ff, 0x400, 0x401], 1, (0x1175, 0x7322)),
        (IDLE_2, 1, 2, [0x4ff, 0x400, 0x402], 2, (0x1175, 0x7322)),
    ] {
        let info: NodeInfo = rig.get(path, 0).unwrap();
        assert_eq!(info.as_bytes()[..4], [1, 1, kind, ports]);
        assert_eq!([info.system_guid(), info.node_guid(), info.port_guid()], guids.map(Guid));
        assert_eq!((info.local_port().0, (info.vendor_id(), info.device_id())), (local_port, ids));
        assert_eq!(info.partition_capacity(), 32);
    }
}

#[test]
fn descriptions_come_from_the_topology() {
    let mut rig = fresh();
    assert_eq!([LEFT, IDLE].map(|path| rig.get::<NodeDescription>(path, 0).unwrap().text()), ["left", "an idle host"]);
}

#[test]
fn what_an_agent_lacks_gets_the_specifications_status() {
    let mut rig = fresh();
    let mut status = |request| rig.exchange::<NodeInfo>(request).err();
    let get = |id, path| smp(Method::GET, id, 0, path);
    // RandomForwardingTable, LedInfo, a reserved number, and SMInfo where no manager runs.
    for id in [0x1a, 0x31, 0x7777, SmInfo::ID.0] {
        assert_eq!(status(get(AttributeId(id), LEFT)), Some(0x0c), "{id:#x}");
    }
    for id in [SwitchInfo::ID, LinearForwarding::ID, MulticastForwarding::ID] {
        assert_eq!([LEFT, IDLE].map(|path| status(get(id, path))), [None, Some(0x0c)], "{id}");
    }
    for id in [NodeInfo::ID, NodeDescription::ID] {
        assert_eq!(status(smp(Method::SET, id, 0, LEFT)), Some(0x0c), "{id}");
    }
    assert_eq!(status(Mad::from(get(NodeInfo::ID, LEFT)).with_class_version(2).into()), Some(0x04));
    let answer = rig.ask_directed(smp(Method::GET_TABLE, NodeInfo::ID, 0, LEFT)).unwrap();
    assert_eq!((answer.method().0, answer.status().0), (0x92, 0x08));
}

#[test]
fn only_the_vendors_nodes_have_the_vendors_port_info() {
    let mut rig = fresh();
    let mut ask = |path| rig.exchange::<PortInfo>(smp(Method::GET, AttributeId(0xff90), 1, path));
    assert_eq!([ask(LEFT), ask(RIGHT)], [Err(0x0c), Ok(PortInfo::default())]);
}

#[test]
fn switch_info_keeps_what_may_be_written_and_no_more() {
    let mut rig = fresh();
    let first: SwitchInfo = rig.get(LEFT, 0).unwrap();
    assert_eq!((first.linear_capacity(), first.multicast_capacity(), first.random_capacity()), (49152, 16383, 0));
    assert_eq!((first.enforcement_capacity(), first.as_bytes()[16]), (32, 0xf0));

    let wanted = first.with_linear_top(Lid(0xbfff)).with_multicast_top(Lid(0xc010)).with_life_time(19);
    let wanted = wanted.with_default_multicast_primary_port(PortNumber(7)).with_port_state_changed(false);
    let written = wanted.with_linear_capacity(1).with_enhanced_port_0(true).with_port_state_changed(true);
    assert_eq!(rig.set(LEFT, 0, &written), Ok(wanted));
    for wrong in [first.with_linear_top(Lid(0xc000)), first.with_multicast_top(Lid(5))] {
        assert_eq!(rig.set(LEFT, 0, &wrong), Err(0x1c));
    }
    assert_eq!(rig.get(LEFT, 0), Ok(wanted));
}

#[test]
fn a_port_takes_alias_guids_but_keeps_its_own() {
    let mut rig = fresh();
    let table = |guids: &[u64]| guids.iter().copied().map(Guid).collect::<GuidInfo>();
    assert_eq!(rig.set(IDLE, 0, &table(&[9, 0xa1, 0, 0xa3])), Ok(table(&[0x401, 0xa1, 0, 0xa3])));
    assert_eq!(rig.get(IDLE, 0), Ok(table(&[0x401, 0xa1, 0, 0xa3])));
    assert_eq!([rig.get(IDLE_2, 0), rig.get(LEFT, 0)], [Ok(table(&[0x402])), Ok(table(&[0x1000]))]);
    assert_eq!(rig.get::<GuidInfo>(IDLE, 1), Err(0x1c));
}

#[test]
fn each_port_has_its_own_pkey_table() {
    let mut rig = fresh();
    let table = |keys: &[u16]| keys.iter().copied().map(PKey).collect::<PKeyTable>();
    let (default, new) = (table(&[0xffff]), table(&[0x7fff, 0, 0x8001]));
    assert_eq!([rig.set(LEFT, 2 << 16, &new), rig.set(IDLE, 0, &new)], [Ok(new); 2]);
    assert_eq!([0, 2, 3].map(|port| rig.get(LEFT, port << 16)), [default, new, default].map(Ok));
    assert_eq!([rig.get(IDLE, 0), rig.get(IDLE_2, 0)], [new, default].map(Ok));
    assert_eq!([1, 9 << 16, 0x101 << 16].map(|modifier| rig.set(LEFT, modifier, &new)), [Err(0x1c); 3]);
}

#[test]
fn each_pair_of_switch_ports_has_its_own_sl_to_vl_table() {
    let mut rig = fresh();
    let (default, new) = (SlToVl::default(), (0..16).map(|sl| Vl(sl % 8)).collect::<SlToVl>());
    assert_eq!([rig.set(LEFT, 0x0207, &new), rig.set(IDLE, 0, &new)], [Ok(new); 2]);
    let read = [0x0207, 0x0107, 0x0307, 0x0702].map(|modifier| rig.get(LEFT, modifier));
    assert_eq!(read, [new, default, default, default].map(Ok));
    assert_eq!([rig.get(IDLE, 0), rig.get(IDLE_2, 0)], [new, default].map(Ok));
    assert_eq!([0x0901, 0x0109].map(|modifier| rig.set(LEFT, modifier, &new)), [Err(0x1c); 2]);
}

#[test]
fn arbitration_tables_hold_as_many_entries_as_port_info_says() {
    let mut rig = fresh();
    let info: PortInfo = rig.get(LEFT, 2).unwrap();
    assert_eq!((info.low_arbitration_capacity(), info.high_arbitration_capacity()), (8, 8));
    let table = |count, weight| (0..count).map(|vl| VlWeight { vl: Vl(vl), weight }).collect::<VlArbitration>();
    assert_eq!(rig.set(LEFT, 0x1_0002, &table(12, 64)), Ok(table(8, 64)));
    assert_eq!(rig.set(LEFT, 0x3_0002, &table(2, 4)), Ok(table(2, 4)));
    let read = [0x1_0002, 0x3_0002, 0x1_0003].map(|modifier| rig.get(LEFT, modifier));
    assert_eq!(read, [table(8, 64), table(2, 4), table(8, 1)].map(Ok));
    for modifier in [0x0_0002, 0x2_0002, 0x4_0002, 0x1_0009] {
        assert_eq!(rig.get::<VlArbitration>(LEFT, modifier), Err(0x1c), "{modifier:#x}");
    }
}

#[test]
fn the_linear_table_has_a_block_for_every_unicast_lid() {
    let mut rig = fresh();
    let empty = LinearForwarding::parse(&[0xff; 64]).unwrap();
    let new: LinearForwarding = (0..64).map(|lid| PortNumber(lid % 9)).collect();
    assert_eq!([rig.get(LEFT, 767), rig.set(LEFT, 767, &new)], [empty, new].map(Ok));
    assert_eq!([rig.get(LEFT, 767), rig.get(LEFT, 766), rig.get(RIGHT, 767)], [new, empty, empty].map(Ok));
    assert_eq!([768, u32::MAX].map(|block| rig.set(LEFT, block, &new)), [Err(0x1c); 2]);
}

#[test]
fn the_multicast_table_has_bits_only_for_ports_that_exist() {
    let mut rig = fresh();
    let all = |mask| MulticastForwarding::from_iter([mask; 32]);
    assert_eq!(rig.set(LEFT, 511, &all(0xffff)), Ok(all(0x01ff)));
    assert_eq!(rig.set(RIGHT, 1 << 28 | 3, &all(0xffff)), Ok(all(0x001f)));
    assert_eq!([1 << 28 | 3, 1 << 28 | 2, 3].map(|modifier| rig.get(RIGHT, modifier)), [0x1f, 0, 0].map(all).map(Ok));
    assert_eq!([rig.set(LEFT, 1 << 28, &all(1)), rig.set(RIGHT, 2 << 28, &all(1))], [Err(0x1c); 2]);
}

#[test]
fn ibping_is_answered_and_other_classes_are_not_supported() {
    let mut rig = active();
    let mut ping = Mad::new(Class(0x32), 1, Method::GET, AttributeId(0));
    let mut ask = |mad| rig.ask("a", routed(4, mad)).unwrap().mad;
    assert_eq!(ask(ping).status().0, 0x04, "another vendor's OUI");
    ping.as_bytes_mut()[37..40].copy_from_slice(&[0x00, 0x14, 0x05]);
    let pong = ask(ping);
    assert_eq!((pong.status().0, &pong.as_bytes()[40..53]), (0, &b"an idle host\0"[..]));
    for class in [Class::ADMINISTRATION, Class::BASEBOARD, Class::CONGESTION] {
        assert_eq!(ask(ping.with_class(class)).status().0, 0x04, "{class}");
    }
}

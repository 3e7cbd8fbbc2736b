//! Service records, with their leases and keys (15.2.5.14).

use std::time::Duration;

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::managed::{managed, request};
use qibemu_mad::sa::ServiceRecord;
use qibemu_mad::smp::NodeDescription;
use qibemu_mad::{Method, PKey};

use super::{DENIED, INVALID, NO_RECORDS, NO_RESOURCES};

/// ServiceID, ServiceGID, P_Key, lease, key and name.
pub const WHOLE: u64 = 0x77;

pub fn service(rig: &Rig, id: u64) -> ServiceRecord {
    let service = ServiceRecord::default().with_service_id(id).with_gid(rig.gid("a")).with_pkey(PKey(0xffff));
    service.with_lease(u32::MAX).with_name(&NodeDescription::new("echo"))
}

pub fn ids(rig: &mut Rig, from: &str) -> Vec<u64> {
    rig.table(from, &ServiceRecord::default(), 0).unwrap().iter().map(ServiceRecord::service_id).collect()
}

#[test]
fn a_service_is_found_by_any_component_until_it_is_deleted() {
    let mut rig = managed();
    let (first, second) = (service(&rig, 1), service(&rig, 2).with_data64(9));
    for record in [first, second] {
        assert_eq!(rig.record("a", Method::SET, &record, WHOLE), Ok(record));
    }
    assert_eq!([1, 1 << 36].map(|mask| rig.record("b", Method::GET, &second, mask)), [Ok(second); 2]);
    assert_eq!(rig.table("b", &second, 1 << 6), Ok(vec![first, second]));
    assert_eq!([(); 2].map(|()| rig.record("a", Method::DELETE, &first, 7)), [Ok(first), Err(NO_RECORDS)]);
    assert_eq!(ids(&mut rig, "b"), [2]);
}

#[test]
fn a_lease_ends_unless_it_is_renewed() {
    let mut rig = managed();
    let [short, renewed, unstated] = [1, 2, 3].map(|id| service(&rig, id).with_lease(10));
    for (record, mask) in [(short, WHOLE), (renewed, WHOLE), (unstated, WHOLE & !0x10)] {
        rig.record("a", Method::SET, &record, mask).unwrap();
    }
    rig.wait(Duration::from_secs(9));
    assert_eq!(ids(&mut rig, "b"), [1, 2, 3]);
    rig.record("a", Method::SET, &renewed, WHOLE).unwrap();
    for (seconds, left) in [(1, &[2, 3][..]), (9, &[3])] {
        rig.wait(Duration::from_secs(seconds));
        assert_eq!(ids(&mut rig, "b"), left);
    }
}

#[test]
fn a_key_is_secret_and_keeps_other_ports_from_changing_the_record() {
    let mut rig = managed();
    let (plain, keyed) = (service(&rig, 1), service(&rig, 1).with_key(0x55));
    assert_eq!(rig.record("a", Method::SET, &keyed, WHOLE), Ok(plain));
    assert_eq!(rig.record("b", Method::GET, &keyed, 1 << 5), Ok(plain));
    let trusted = |method| request(method, &plain, 7).with_sm_key(1);
    assert_eq!(rig.begin("b", trusted(Method::GET)).unwrap().attribute::<ServiceRecord>(), keyed);
    for method in [Method::SET, Method::DELETE] {
        assert_eq!(rig.record("b", method, &plain, WHOLE), Err(DENIED));
    }
    for (from, deletion) in [
        ("a", request(Method::DELETE, &plain, 7)),
        ("b", request(Method::DELETE, &keyed, WHOLE)),
        ("b", trusted(Method::DELETE)),
    ] {
        rig.record("a", Method::SET, &keyed, WHOLE).unwrap();
        assert_eq!((rig.begin(from, deletion).err(), ids(&mut rig, "a")), (None, vec![]));
    }
}

#[test]
fn a_service_stays_within_its_partition() {
    let mut rig = managed();
    ["a", "b"].into_iter().for_each(|name| rig.partition(name, &[0xffff, 0x8001]));
    let private = service(&rig, 1).with_pkey(PKey(0x8001));
    for (from, record) in [("c", private), ("a", private.with_gid(rig.gid("c")))] {
        assert_eq!(rig.record(from, Method::SET, &record, WHOLE), Err(INVALID));
    }
    rig.record("a", Method::SET, &private, WHOLE).unwrap();
    assert_eq!(rig.record("c", Method::DELETE, &private, 3), Err(INVALID));
    assert_eq!([ids(&mut rig, "b"), ids(&mut rig, "c")], [vec![1], vec![]]);
}

#[test]
fn a_port_registers_at_most_256_services() {
    let mut rig = managed();
    let mut register = |from, id| {
        let record = service(&rig, id);
        rig.record(from, Method::SET, &record, WHOLE).err()
    };
    assert!((0..256).all(|id| register("a", id).is_none()));
    assert_eq!([register("a", 256), register("a", 0), register("b", 256)], [Some(NO_RESOURCES), None, None]);
}

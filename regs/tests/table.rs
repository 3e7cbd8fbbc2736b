//! The register table is consistent, and agrees with what the Linux driver expects.

use std::collections::HashSet;

use qibemu_regs::format::{Descriptor, DescriptorControl, Pbc, Rhf, TidEntry};
use qibemu_regs::{Location, Port, Reg, SendBuffer, Target};

fn locations() -> impl Iterator<Item = Location> {
    Reg::ALL.iter().flat_map(|reg| reg.locations())
}

fn at(offset: u64) -> Location {
    let Some(Target::Register(location)) = Target::at(offset) else { panic!("no register at {offset:#x}") };
    location
}

#[test]
fn every_word_has_an_offset_a_slot_and_a_name_of_its_own() {
    let (mut slots, mut names) = (HashSet::new(), HashSet::new());
    for location in locations() {
        let (offset, name) = (location.offset(), location.to_string());
        assert_eq!((at(offset), at(offset + 7), offset % 8), (location, location, 0));
        assert!(offset < 4 << 20 && location.slot() < Location::COUNT && slots.insert(location.slot()), "{name}");
        assert!(!name.contains(['{', '?']) && names.insert(name), "{location}");
    }
    let decoded = (0..4 << 20).step_by(8).filter(|&offset| matches!(Target::at(offset), Some(Target::Register(_))));
    assert_eq!(decoded.count(), Location::COUNT, "gaps hold no register");
}

#[test]
fn fields_rise_without_overlap_and_everything_has_a_meaning() {
    let formats = [Pbc::FIELDS, DescriptorControl::FIELDS, Rhf::FIELDS, TidEntry::FIELDS];
    for fields in Reg::ALL.iter().map(|reg| reg.info().fields).chain(formats) {
        assert!(fields.is_sorted_by(|low, high| low.msb < high.lsb), "{fields:?}");
        assert!(fields.iter().all(|field| field.lsb <= field.msb && field.meaning.ends_with('.')), "{fields:?}");
        assert_eq!(fields.iter().map(|field| field.name).collect::<HashSet<_>>().len(), fields.len(), "{fields:?}");
    }
    assert!(Reg::ALL.iter().all(|reg| reg.info().meaning.ends_with('.')));
}

#[test]
fn names_and_reset_values_are_those_that_the_driver_knows() {
    for (offset, name, reset) in [
        (0x0, "Revision", 0x1_0201_0602),
        (0x10, "PageAlign", 0x1000),
        (0x18, "ContextCnt", 18),
        (0x28, "CntrRegBase", 0x11000),
        (0x30, "SendRegBase", 0x3000),
        (0x38, "UserRegBase", 0x20_0000),
        (0xc0, "EXTStatus", 1 << 14),
        (0x128, "RcvTIDBase", 0x50000),
        (0x130, "RcvTIDCnt", 512),
        (0x138, "RcvEgrBase", 0x14000),
        (0x140, "RcvEgrCnt", 4096),
        (0x198, "active_feature_mask", 7),
        (0x1c8, "SendBufBase", 0x18_0000_0010_0000),
        (0x1d0, "SendBufSize", 0x1080_0000_0880),
        (0x1d8, "SendBufCnt", 0x20_0000_0080),
        (0x308, "RcvHdrAddr17", 0),
        (0x468, "ahb_transaction_reg", 0x8000_0000),
        (0x1028, "CntrRegBase_0", 0x12000),
        (0x1238, "SendDmaStatus_0", 0x4200_0000),
        (0x1540, "IBCStatusA_0", 2),
        (0x1568, "IBCCtrlB_0", 0x305ff),
        (0x1570, "IBCCtrlC_0", 0x301),
        (0x15d8, "IBPCSConfig_0", 7),
        (0x15e0, "IBSerdesCtrl_0", 0xff_a00f),
        (0x2028, "CntrRegBase_1", 0x13000),
        (0x2138, "RcvQPMapTableF_1", 0),
        (0x13020, "TxDataPktCnt_1", 0),
        (0x31_0008, "RcvHdrHead17", 0),
    ] {
        assert_eq!((at(offset).to_string().as_str(), at(offset).reg().info().reset), (name, reset));
    }
}

#[test]
fn send_buffers_lie_where_the_driver_writes() {
    for (number, offset, size, vl15) in [
        (0, 0x10_0000, 0x880, None),
        (127, 0x17_f000, 0x880, None),
        (128, 0x18_0000, 0x1080, None),
        (160, 0x1c_0000, 0x1080, Some(Port::One)),
        (161, 0x1c_2000, 0x1080, Some(Port::Two)),
    ] {
        let buffer = SendBuffer::new(number).unwrap();
        assert_eq!((buffer.offset(), buffer.size(), buffer.vl15_port()), (offset, size, vl15));
        assert_eq!(Target::at(offset + 0xffc), Some(Target::SendBuffer(buffer, 0xffc)));
    }
    assert_eq!([0xf_fff8, 0x1c_4000, u64::MAX].map(Target::at), [None; 3]);
}

#[test]
fn a_word_prints_as_its_fields() {
    let decoded = at(0x1540).reg().info().decode(0x2000_0261).to_string();
    assert_eq!(decoded, "LinkTrainingState=0x1 LinkState=0x3 LinkWidthActive LinkSpeedQDR");
}

#[test]
fn a_descriptor_goes_to_and_from_memory() {
    let bytes = [0x07, 0x28, 0x00, 0x84, 0x78, 0x56, 0x34, 0x12, 0xbc, 0x9a, 0, 0, 0, 0, 0, 0];
    let descriptor = Descriptor::from_bytes(bytes);
    let control = descriptor.control;
    assert_eq!((control.buffer_offset(), control.words(), control.generation()), (7, 1024, 2));
    assert_eq!((control.first(), control.last(), control.head_to_host()), (false, true, true));
    assert_eq!((descriptor.address(), descriptor.to_bytes()), (0x9abc_1234_5678, bytes));
}

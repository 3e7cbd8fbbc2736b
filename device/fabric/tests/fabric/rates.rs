//! Links wider or faster than the card's, routers and enhanced port 0, as clones of today's fabrics have them.

use qibemu_kit::fabric::Rig;
use qibemu_kit::fabric::managed::managed_from;
use qibemu_mad::link::{Offer, PortState, Speeds};
use qibemu_mad::sa::PathRecord;
use qibemu_mad::smp::{MellanoxPortInfo, NodeInfo, PortInfo, SwitchInfo, VlCount};
use qibemu_mad::{Lid, Method};

const SWITCH: &[u8] = &[1];
const KNOWS_EXTENDED_SPEEDS: u32 = 1 << 31;

/// The stand-ins `x` and `y` have LIDs 4 and 5, and ports 4 and 5 of the switch, by cables of this rate.
fn subnet(width: &str, speed: &str) -> Rig {
    let cable = |from, port| format!("{{ from = '{from}', to = 'left:{port}', width = '{width}', speed = '{speed}' }}");
    managed_from(&format!(
        "version = 1
        adapters = [{{ name = 'a', lid = 1 }}, {{ name = 'b' }}, {{ name = 'c' }}, {{ name = 'x', lid = 4, vendor_id = 0x2c9 }}]
        routers = [{{ name = 'y', lid = 5 }}]
        switches = [{{ name = 'left', ports = 8, lid = 10, vendor_id = 0x2c9, enhanced_port_0 = true }}]
        cables = [{{ from = 'a', to = 'left:1', speed = '{speed}' }}, {}, {}]",
        cable("x", 4),
        cable("y", 5)
    ))
}

fn rate(rig: &Rig, port: &str) -> String {
    rig.report(port).rate.map_or("none".into(), |rate| rate.to_string())
}

fn path_rate(rig: &mut Rig, source: u16, destination: u16) -> u8 {
    let asked = PathRecord::default().with_slid(Lid(source)).with_dlid(Lid(destination));
    rig.record("a", Method::GET, &asked, 3 << 4).unwrap().rate().0
}

fn retrain(rig: &mut Rig, edit: impl FnOnce(PortInfo) -> PortInfo) -> Result<String, u16> {
    rig.change_port(SWITCH, KNOWS_EXTENDED_SPEEDS | 4, |info| edit(info).with_state(PortState::DOWN))?;
    Ok(rate(rig, "x:1"))
}

#[test]
fn ports_and_paths_have_the_rate_of_the_file() {
    // PortInfo's active width, speed, extended speed and second extended speed; port 0's CapabilityMask2; the path's code.
    for (width, speed, codes, capabilities, path) in [
        ("8X", "SDR", [4, 1, 0, 0], 0, 6),
        ("12X", "QDR", [8, 4, 0, 0], 0, 10),
        ("4X", "FDR10", [2, 4, 0, 0], 0, 7),
        ("1X", "FDR", [1, 4, 1, 0], 0, 11),
        ("2X", "FDR", [16, 4, 1, 0], 0x10, 19),
        ("4X", "EDR", [2, 4, 2, 0], 0, 16),
        ("2X", "HDR", [16, 4, 4, 0], 0x30, 16),
        ("12X", "HDR", [8, 4, 4, 0], 0x20, 22),
        ("4X", "NDR", [2, 4, 8, 0], 0x420, 21),
        ("12X", "NDR", [8, 4, 8, 0], 0x420, 24),
        ("4X", "XDR", [2, 4, 0, 1], 0x1c20, 23),
        ("12X", "XDR", [8, 4, 0, 1], 0x1c20, 24),
    ] {
        let (mut rig, name) = (subnet(width, speed), format!("{width} {speed}"));
        assert_eq!([rate(&rig, "x:1"), rate(&rig, "left:5")], [&*name; 2]);
        for (route, port) in [(SWITCH, 4), (&[1, 4], 0)] {
            let info: PortInfo = rig.get(route, port).unwrap();
            assert_eq!(
                [info.width().0, info.speed().0, info.extended_speed(), info.extended_speed_2()],
                codes,
                "{name}"
            );
            assert_eq!(info.state(), PortState::ACTIVE, "{name}");
        }
        let own: PortInfo = rig.get(SWITCH, 0).unwrap();
        let flags = u32::from(codes[2] + codes[3] > 0) | u32::from(capabilities != 0) << 1;
        assert_eq!((own.capabilities().0 >> 14 & 3, own.capabilities_2()), (flags, capabilities), "{name}");
        assert_eq!(path_rate(&mut rig, 4, 5), path, "{name}");
    }
}

#[test]
fn a_guests_link_and_its_paths_are_held_to_the_card() {
    for speed in ["FDR10", "XDR"] {
        let mut rig = subnet("12X", speed);
        assert_eq!(rate(&rig, "left:1"), "4X QDR");
        assert_eq!(path_rate(&mut rig, 1, 5), 7);
    }
}

#[test]
fn extended_speeds_can_be_chosen_and_turned_off() {
    let mut rig = subnet("4X", "NDR");
    for (code, outcome) in
        [(3, Ok("4X EDR")), (0, Ok("4X EDR")), (30, Ok("4X QDR")), (16, Err(0x1c)), (31, Ok("4X NDR"))]
    {
        assert_eq!(
            retrain(&mut rig, |info| info.with_extended_speeds_enabled(code)),
            outcome.map(String::from),
            "{code}"
        );
    }
    // A manager that does not say that it knows these fields has not meant what is in them.
    rig.change_port(SWITCH, 4, |info| info.with_extended_speeds_enabled(30).with_state(PortState::DOWN)).unwrap();
    assert_eq!(rate(&rig, "x:1"), "4X NDR");

    let mut rig = subnet("4X", "XDR");
    assert_eq!(retrain(&mut rig, |info| info.with_extended_speeds_enabled(30)).unwrap(), "4X QDR");
    assert_eq!(retrain(&mut rig, |info| info.with_extended_speeds_enabled(31)).unwrap(), "4X XDR");
}

#[test]
fn fdr10_shows_in_the_vendors_attribute_and_needs_both_ends() {
    let mut rig = subnet("4X", "FDR10");
    let shown = |rig: &mut Rig, route, port| rig.get::<MellanoxPortInfo>(route, port).unwrap().as_bytes().to_vec();
    assert_eq!(shown(&mut rig, &[1, 4], 1), [0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1]);
    assert_eq!(shown(&mut rig, SWITCH, 6), [0; 16]);

    let change = MellanoxPortInfo::default().with_changes_fdr10(true);
    assert_eq!(rig.set(SWITCH, 6, &change.with_fdr10_enabled(true)), Err(0x1c));
    rig.set(SWITCH, 4, &change).unwrap();
    assert_eq!(rate(&rig, "x:1"), "4X FDR10");
    assert_eq!(retrain(&mut rig, |info| info).unwrap(), "4X QDR");
    assert_eq!(shown(&mut rig, &[1, 4], 1), [0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0]);
}

#[test]
fn a_cable_that_is_limited_in_speed_keeps_its_width() {
    let mut rig = subnet("12X", "HDR");
    let (port, now) = (rig.port("x:1"), rig.now);
    rig.subnet.limit_cable(now, port, Some(Offer { speeds: Speeds::UP_TO_DDR, ..Offer::ANY }));
    assert_eq!(rate(&rig, "x:1"), "12X DDR");
    rig.subnet.limit_cable(now, port, None);
    assert_eq!(rate(&rig, "x:1"), "12X HDR");
}

#[test]
fn a_router_and_an_enhanced_port_0_say_what_they_are() {
    let mut rig = subnet("4X", "QDR");
    assert_eq!(rig.get::<NodeInfo>(&[1, 5], 0).unwrap().node_type().0, 3);
    assert_eq!(rig.get::<SwitchInfo>(SWITCH, 0).unwrap().as_bytes()[16] & 0x08, 0x08);
    let info = rig.change_port(SWITCH, 0, |info| info.with_operational_vls(VlCount::TWO)).unwrap();
    assert_eq!((info.operational_vls(), info.state()), (VlCount::TWO, PortState::ACTIVE));
}

//! The kernel's storage protocols, and RDS, on the extended driver. node1 is the host, and node2 the target.
//!
//! Each protocol is a script in `qemu-configs/storage/`, and gets the same tests.

mod discovery;
mod disturbances;
mod multipath;
mod protocols;
mod session;

use self::discovery::srp_daemon_sees_a_target_that_is_plugged_in_later;
use self::protocols::{Iser, Nfs, Nvme, Protocol, Rds, Rtrs, Srp};
use self::session::Session;
use crate::{Driver, Group, Layout, Machine, Outcome, Shell, Subnet, Tag, Test, assert_contains, tests};

/// One list for all protocols, so that they share a root disk and a saved lab.
const PACKAGES: &[&str] = &["nvme-cli", "nfs-kernel-server", "srptools", "open-iscsi", "dmsetup"];

pub(super) fn groups() -> Vec<Group> {
    let checker = tests![
        #[Internal]
        the_checker_finds_a_wrong_byte_and_a_short_file
    ];
    vec![
        Group::Shared { name: "diskcheck", layout: layout(), tests: checker },
        group::<Nvme>(Vec::new()),
        group::<Nfs>(Vec::new()),
        group::<Srp>(tests![srp_daemon_sees_a_target_that_is_plugged_in_later]),
        group::<Iser>(Vec::new()),
        group::<Rds>(Vec::new()),
        group::<Rtrs>(Vec::new()).tagged(Tag::OwnKernel),
        multipath::group(),
    ]
}

fn layout() -> Layout {
    Layout { driver: Driver::Extended, packages: PACKAGES, ..Layout::of([Machine { cpus: 2, ..Machine::NEW }; 2]) }
}

fn group<P: Protocol>(its_own: Vec<Test<Subnet>>) -> Group {
    let test = |name, tags: &[Tag], body| Test { name, body, tags: tags.into() };
    // A protocol takes up to half a minute to find that its connection is lost.
    let mut tests = vec![
        test("every_byte_arrives", &[], every_byte_arrives::<P>),
        test("it_makes_up_for_lost_packets", &[], disturbances::loss::<P>),
        test("it_outlasts_a_pulled_cable", &[Tag::Long], disturbances::pulled_cable::<P>),
        test("it_follows_a_new_lid", &[Tag::Long], disturbances::new_lid::<P>),
        test("it_outlasts_a_change_of_manager", &[Tag::Long], disturbances::new_manager::<P>),
    ];
    tests.extend(its_own);
    Group::Shared { name: P::NAME, layout: layout(), tests }
}

fn every_byte_arrives<P: Protocol>(subnet: &mut Subnet) -> Outcome {
    let session = Session::open::<P>(subnet)?;
    session.check(subnet)?;
    session.close(subnet)
}

fn the_checker_finds_a_wrong_byte_and_a_short_file(subnet: &mut Subnet) -> Outcome {
    let node = subnet.node(1);
    for (harm, complaint) in [
        ("printf x | dd of=file bs=1 seek=70001 conv=notrunc", "the byte at offset 70001 is 0x78"),
        ("truncate -s 4096 file", "has 4096 bytes, not 100000"),
        ("qibemu-diskcheck write file 2", "the byte at offset"),
    ] {
        node.sh(
            "cd /tmp && truncate -s 100000 file && qibemu-diskcheck write file 1 && qibemu-diskcheck compare file 1",
        )?;
        let output = node.try_sh(&format!("cd /tmp && {harm} && qibemu-diskcheck compare file 1 100000"))?;
        assert_eq!(output.code, 1, "{harm}");
        assert_contains(&output.stderr, complaint);
    }
    Ok(())
}

//! The kernel's storage protocols, and RDS, on the extended driver. node1 is the host, and node2 the target.
//!
//! Each protocol is a script in `qemu-configs/storage/`, and gets the same tests.

mod disturbances;
mod multipath;
mod session;

use self::session::Session;
use crate::{Driver, Group, Layout, Machine, Outcome, Subnet, Tag, Test};

/// One list for all protocols, so that they share a root disk and a saved lab.
const PACKAGES: &[&str] = &["nvme-cli", "nfs-kernel-server", "srptools", "open-iscsi", "dmsetup"];

/// The SCSI disk driver asks for a page that the kernel's own target lacks.
const UNKNOWN_MODE_PAGE: &str = "^MODE SENSE: unimplemented page";

trait Protocol {
    /// Of its group, and of its script.
    const NAME: &str;
    const SCRIPT: &str;
    /// The warnings that it gives when all is well.
    const HARMLESS: &[&str] = &[];
    /// The warnings that it may give when it has lost its connection.
    const COMPLAINTS: &[&str];
}

struct Nvme;

impl Protocol for Nvme {
    const NAME: &str = "nvme";
    const SCRIPT: &str = include_str!("../../../storage/nvme.sh");
    // A keep-alive may fall due while the host disconnects.
    const HARMLESS: &[&str] = &[r"long keepalive RTT \(\d{10} ms\)", "failed nvme_keep_alive_end_io error=4$"];
    const COMPLAINTS: &[&str] = &["^nvme nvme", "^nvmet", "^block nvme"];
}

struct Nfs;

impl Protocol for Nfs {
    const NAME: &str = "nfs";
    const SCRIPT: &str = include_str!("../../../storage/nfs.sh");
    const COMPLAINTS: &[&str] = &[];
}

struct Srp;

impl Protocol for Srp {
    const NAME: &str = "srp";
    const SCRIPT: &str = include_str!("../../../storage/srp.sh");
    const HARMLESS: &[&str] =
        &[UNKNOWN_MODE_PAGE, "^srpt_recv_done: .* suppressed", "^device-mapper: core: CONFIG_IMA"];
    const COMPLAINTS: &[&str] =
        &[r"^(scsi host|sd )\d", "error, dev sd", "^device-mapper: multipath", "^blk_print_req_error: "];
}

struct Iser;

impl Protocol for Iser {
    const NAME: &str = "iser";
    const SCRIPT: &str = include_str!("../../../storage/iser.sh");
    const HARMLESS: &[&str] = &[UNKNOWN_MODE_PAGE];
    const COMPLAINTS: &[&str] = &[r"^ connection\d+:0: ping timeout", "^iser: iser_event_handler"];
}

struct Rds;

impl Protocol for Rds {
    const NAME: &str = "rds";
    const SCRIPT: &str = include_str!("../../../storage/rds.sh");
    // The target connects again as soon as the host has left.
    const HARMLESS: &[&str] = &["^RDS/RDMA: conn .* rejected, dropping connection", r"^RDS/IB: rds_ib_setup_qp failed \(-95\)"];
    const COMPLAINTS: &[&str] = &["^RDS/IB: .* reconnecting"];
}

struct Rtrs;

impl Protocol for Rtrs {
    const NAME: &str = "rtrs";
    const SCRIPT: &str = include_str!("../../../storage/rtrs.sh");
    const COMPLAINTS: &[&str] = &[];
}

pub(super) fn groups() -> Vec<Group> {
    vec![
        group::<Nvme>(),
        group::<Nfs>(),
        group::<Srp>(),
        group::<Iser>(),
        group::<Rds>(),
        group::<Rtrs>().tagged(Tag::OwnKernel),
        multipath::group(),
    ]
}

fn layout() -> Layout {
    Layout { driver: Driver::Extended, packages: PACKAGES, ..Layout::of([Machine { cpus: 2, ..Machine::NEW }; 2]) }
}

fn group<P: Protocol>() -> Group {
    let test = |name, tags: &[Tag], body| Test { name, body, tags: tags.into() };
    // A protocol takes up to half a minute to find that its connection is lost.
    let tests = vec![
        test("every_byte_arrives", &[], every_byte_arrives::<P>),
        test("it_makes_up_for_lost_packets", &[], disturbances::loss::<P>),
        test("it_outlasts_a_pulled_cable", &[Tag::Long], disturbances::pulled_cable::<P>),
        test("it_follows_a_new_lid", &[Tag::Long], disturbances::new_lid::<P>),
        test("it_outlasts_a_change_of_manager", &[Tag::Long], disturbances::new_manager::<P>),
    ];
    Group::Shared { name: P::NAME, layout: layout(), tests }
}

fn every_byte_arrives<P: Protocol>(subnet: &mut Subnet) -> Outcome {
    let session = Session::open::<P>(subnet)?;
    session.check(subnet)?;
    session.close(subnet)
}

//! Each protocol's script, and what it may log.

/// The SCSI disk driver asks for a page that the kernel's own target lacks.
const UNKNOWN_MODE_PAGE: &str = "^MODE SENSE: unimplemented page";

pub(super) trait Protocol {
    /// Of its group, and of its script.
    const NAME: &str;
    const SCRIPT: &str;
    /// The warnings that it gives when all is well.
    const HARMLESS: &[&str] = &[];
    /// The warnings that it may give when it has lost its connection.
    const COMPLAINTS: &[&str];
}

pub(super) struct Nvme;

impl Protocol for Nvme {
    const NAME: &str = "nvme";
    const SCRIPT: &str = include_str!("../../../storage/nvme.sh");
    // A keep-alive may fall due while the host disconnects.
    const HARMLESS: &[&str] = &[r"long keepalive RTT \(\d{10} ms\)", "failed nvme_keep_alive_end_io error=4$"];
    const COMPLAINTS: &[&str] = &["^nvme nvme", "^nvmet", "^block nvme"];
}

pub(super) struct Nfs;

impl Protocol for Nfs {
    const NAME: &str = "nfs";
    const SCRIPT: &str = include_str!("../../../storage/nfs.sh");
    const COMPLAINTS: &[&str] = &[];
}

pub(super) struct Srp;

impl Protocol for Srp {
    const NAME: &str = "srp";
    const SCRIPT: &str = include_str!("../../../storage/srp.sh");
    const HARMLESS: &[&str] =
        &[UNKNOWN_MODE_PAGE, "^srpt_recv_done: .* suppressed", "^device-mapper: core: CONFIG_IMA"];
    const COMPLAINTS: &[&str] =
        &[r"^(scsi host|sd )\d", "error, dev sd", "^device-mapper: multipath", "^blk_print_req_error: "];
}

pub(super) struct Iser;

impl Protocol for Iser {
    const NAME: &str = "iser";
    const SCRIPT: &str = include_str!("../../../storage/iser.sh");
    const HARMLESS: &[&str] = &[UNKNOWN_MODE_PAGE];
    const COMPLAINTS: &[&str] = &[r"^ connection\d+:0: ping timeout", "^iser: iser_event_handler"];
}

pub(super) struct Rds;

impl Protocol for Rds {
    const NAME: &str = "rds";
    const SCRIPT: &str = include_str!("../../../storage/rds.sh");
    // The target connects again as soon as the host has left.
    const HARMLESS: &[&str] =
        &["^RDS/RDMA: conn .* rejected, dropping connection", r"^RDS/IB: rds_ib_setup_qp failed \(-95\)"];
    const COMPLAINTS: &[&str] = &["^RDS/IB: .* reconnecting"];
}

pub(super) struct Rtrs;

impl Protocol for Rtrs {
    const NAME: &str = "rtrs";
    const SCRIPT: &str = include_str!("../../../storage/rtrs.sh");
    const COMPLAINTS: &[&str] = &["^(rtrs|rnbd)_(client|server) ", "^I/O error, dev rnbd", "^blk_print_req_error: "];
}

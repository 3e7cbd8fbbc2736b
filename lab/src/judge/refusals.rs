//! What protocols log when they find that the driver has no fast memory registration.

/// Each protocol, and part of its message. RDS logs only that it has started, and then ignores the adapter.
const REFUSALS: [(&str, &str); 5] = [
    ("NVMe over Fabrics or RTRS", "Memory registrations not supported"),
    ("NFS over RDMA", "'frwr' mode is not supported by device qib"),
    ("SRP", ": FR is not supported"),
    ("iSER", "IB device does not support memory registrations"),
    ("RDS", "Registered RDS/infiniband transport"),
];

/// What to tell a user of the stock driver whose kernel has logged this line.
pub(super) fn advice(line: &str) -> Option<String> {
    let (protocol, _) = REFUSALS.iter().find(|(_, message)| line.contains(message))?;
    Some(format!("{protocol} needs fast memory registration, which the stock driver lacks; add --driver extended"))
}

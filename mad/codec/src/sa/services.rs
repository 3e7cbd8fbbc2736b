//! The record by which a port advertises a service.

use crate::smp::NodeDescription;
use crate::{Gid, PKey};

wire_format! {
    /// A service. Its ID, GID and P_Key together identify it (15.2.5.14).
    pub struct ServiceRecord[176] {
        /// The ID under which it takes connections.
        service_id: u64 = 0, 64, hex;
        /// The port or group that offers it.
        gid: Gid = 64, 128;
        /// The partition in which it does.
        pkey: PKey = 192, 16;
        /// The seconds for which the record holds, or [`Self::FOR_EVER`].
        lease: u32 = 224, 32;
        /// The ServiceKey, which shows the right to change the record.
        key: u128 = 256, 128, hex;
        /// 16 bytes for the service to define.
        data8: u128 = 896, 128, hex;
        /// 8 more values, of 16 bits.
        data16: u128 = 1024, 128, hex;
        /// 4 more, of 32 bits.
        data32: u128 = 1152, 128, hex;
        /// 2 more, of 64 bits.
        data64: u128 = 1280, 128, hex;
    }
    also name
}

record! {
    ServiceRecord = 0x0031,
    [
        64, 128, 16, 16, 32, 128, 512, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 16, 16, 16, 16, 16, 16, 16, 16,
        32, 32, 32, 32, 64, 64
    ],
    SERVICE_ID = 0, GID = 1, PKEY = 2, LEASE = 4, KEY = 5, NAME = 6
}

// A service's name is 64 bytes of text, like a node's.
embeds! {
    ServiceRecord.name: NodeDescription = 48;
}

impl ServiceRecord {
    /// The lease that never ends.
    pub const FOR_EVER: u32 = u32::MAX;
}

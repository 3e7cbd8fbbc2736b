//! The limits that several parts of the server must agree on.

use std::time::Duration;

pub(crate) const MAX_ADAPTERS: usize = 256;
/// What `sockaddr_un` holds, less the final NUL.
pub(crate) const MAX_PATH_BYTES: usize = 107;
/// The mode of a recording's file, which holds guests' data and keys.
pub(crate) const PRIVATE: u32 = 0o600;
/// The pause after a failed `accept`, which would most likely fail again at once.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(500);

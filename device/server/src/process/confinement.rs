//! What the process takes before it serves, and what it gives up. docs/reference/security.md has the reasons.

use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use qibemu_control::Role;

use super::seccomp;
use crate::config::Config;

/// Its sockets and timer, an eventfd for each interrupt, and those of two messages that have not been dealt with.
const DESCRIPTORS_OF_ADAPTER: rlim_t = 80;
const DESCRIPTORS_OF_CABLE: rlim_t = 5;
/// The control clients, the recordings and the standard streams.
const OTHER_DESCRIPTORS: rlim_t = 64;

/// Makes room for all the descriptors that clients can have us hold, so that none can take another's.
pub(crate) fn reserve_descriptors(config: &Config) -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let [adapters, cables] = [config.sockets.len(), config.cables.len()].map(|count| count as rlim_t);
    let needed = adapters * DESCRIPTORS_OF_ADAPTER + cables * DESCRIPTORS_OF_CABLE + OTHER_DESCRIPTORS;
    if most < needed {
        log::warn!(
            target: "qibemu",
            "this process may open {most} files, so some clients could leave none for others: raise `ulimit -Hn` to {needed}"
        );
    }
    setrlimit(Resource::RLIMIT_NOFILE, most, most)
}

/// Confines every thread of the process, for good.
pub(crate) fn confine(config: &Config) {
    if let Err(cause) = seccomp::apply(config.cables.iter().any(|cable| cable.role == Role::Connect)) {
        log::warn!(target: "qibemu", "serving unconfined: {cause}");
    }
}

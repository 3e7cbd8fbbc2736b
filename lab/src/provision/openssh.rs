//! An OpenSSH that needs nothing of the host. The tests of cables ask for it; `qibemu setup` does not.

use std::path::PathBuf;

use super::cache::{Cache, Step};
use super::debian::{self, Suite};
use super::tree;
use crate::error::Result;

const PACKAGES: [&str; 4] = ["openssh-client", "openssh-server", "libnss-wrapper", "libuid-wrapper"];
const PROGRAMS: [&str; 5] =
    ["usr/bin/ssh", "usr/bin/ssh-keygen", "usr/sbin/sshd", "usr/lib/openssh/sshd-session", "usr/lib/openssh/sshd-auth"];

/// Whoever runs the programs, they take that for one made-up, ordinary user. As root, sshd would insist on an account
/// and a folder in /run, and as a user with no account it would let nobody in.
const WRAPPERS: &str = "--preload 'libuid_wrapper.so libnss_wrapper.so'";
const ENVIRONMENT: &str = r#"OPENSSL_CONF=/dev/null UID_WRAPPER=1 \
UID_WRAPPER_INITIAL_RUID=7322 UID_WRAPPER_INITIAL_EUID=7322 UID_WRAPPER_INITIAL_SUID=7322 \
UID_WRAPPER_INITIAL_RGID=7322 UID_WRAPPER_INITIAL_EGID=7322 UID_WRAPPER_INITIAL_SGID=7322 \
NSS_WRAPPER_PASSWD="$tree/etc/passwd" NSS_WRAPPER_GROUP="$tree/etc/group""#;

impl Cache {
    /// The folder that holds `ssh`, `ssh-keygen`, `sshd` and its two helpers. They are fetched first if need be.
    pub(crate) fn openssh(&self) -> Result<PathBuf> {
        let inputs = ["1", &PACKAGES.join(" "), WRAPPERS, ENVIRONMENT];
        let step = Step::new("openssh", "Fetching OpenSSH", &inputs, &["bin/sshd", "tree/usr/sbin/sshd"]);
        let folder = self.provide(&step, |dirs| {
            let root = dirs.out.join("tree");
            debian::extract(self, dirs, Suite::Trixie, &PACKAGES, &root)?;
            tree::write(&root.join("etc/passwd"), "qibemu:x:7322:7322::/nonexistent:/bin/false\n")?;
            tree::write(&root.join("etc/group"), "qibemu:x:7322:\n")?;
            PROGRAMS.into_iter().try_for_each(|program| {
                tree::write_launcher_with(&dirs.out, &tree::name(program.as_ref()), ENVIRONMENT, WRAPPERS, program)
            })
        })?;
        Ok(folder.join("bin"))
    }
}

//! Programs that only tests need, each fetched on first use and not by `qibemu setup`.
//! OpenSSH, sigrok and tshark run with their own libraries, so they need nothing of the host.

use std::fs;
use std::path::PathBuf;

use super::cache::{Cache, Step};
use super::debian;
use super::suite::Suite;
use super::tree;
use crate::error::{IoContext, Result};

const LIBVIRT_PACKAGES: &str = "coreutils dash libvirt-clients libvirt-daemon-driver-qemu libxml2-utils \
    qemu-system-x86/trixie-backports qemu-utils systemd";

const SYSTEMD_PACKAGES: &str = "base-files base-passwd coreutils dash dbus dnsmasq-base grep hostname iproute2 iputils-ping kmod \
    systemd-sysv udev util-linux";

const NETBOOT_PACKAGES: &str = "dnsmasq-base ipxe linux-image-amd64";

const SSH_PACKAGES: &str = "openssh-client openssh-server libnss-wrapper libuid-wrapper";
const SSH_PROGRAMS: [&str; 5] =
    ["usr/bin/ssh", "usr/bin/ssh-keygen", "usr/sbin/sshd", "usr/lib/openssh/sshd-session", "usr/lib/openssh/sshd-auth"];

/// Whoever runs OpenSSH, it takes that for one made-up, ordinary user. As root, sshd would insist on an account
/// and a folder in /run, and as a user with no account it would let nobody in.
const SSH_WRAPPERS: &str = "--preload 'libuid_wrapper.so libnss_wrapper.so'";
const SSH_ENVIRONMENT: &str = r#"OPENSSL_CONF=/dev/null UID_WRAPPER=1 \
UID_WRAPPER_INITIAL_RUID=7322 UID_WRAPPER_INITIAL_EUID=7322 UID_WRAPPER_INITIAL_SUID=7322 \
UID_WRAPPER_INITIAL_RGID=7322 UID_WRAPPER_INITIAL_EGID=7322 UID_WRAPPER_INITIAL_SGID=7322 \
NSS_WRAPPER_PASSWD="$tree/etc/passwd" NSS_WRAPPER_GROUP="$tree/etc/group""#;

/// sigrok's decoders are written in Python.
const SIGROK_ENVIRONMENT: &str = r#"PYTHONHOME="$tree/usr" PYTHONDONTWRITEBYTECODE=1 \
SIGROKDECODE_DIR="$tree/usr/share/libsigrokdecode/decoders""#;

/// tshark is to judge with no settings, so it gets neither the user's nor the host's, and no plugins.
const TSHARK_ENVIRONMENT: &str = r#"HOME=/nonexistent WIRESHARK_CONFIG_DIR=/nonexistent WIRESHARK_PLUGIN_DIR=/nonexistent \
WIRESHARK_EXTCAP_DIR=/nonexistent WIRESHARK_DATA_DIR="$tree/usr/share/wireshark""#;

impl Cache {
    /// A `/usr` of Debian 13 with QEMU, libvirt and systemd.
    pub fn libvirt_host(&self) -> Result<PathBuf> {
        let step = Step::new("libvirt", "Fetching libvirt", &["1", LIBVIRT_PACKAGES], &["usr/bin/virsh"]);
        let folder = self.provide(&step, |dirs| {
            let (tree, usr) = (dirs.scratch.join("tree"), dirs.out.join("usr"));
            debian::extract(dirs, Suite::TrixieBackports, LIBVIRT_PACKAGES, &tree)?;
            fs::create_dir_all(tree.join("usr/local")).at("create a folder in", &tree)?;
            fs::rename(tree.join("usr"), &usr).at("create", &usr)
        })?;
        Ok(folder.join("usr"))
    }

    /// A root folder of Debian 13 with systemd.
    pub fn systemd_root(&self) -> Result<PathBuf> {
        let inputs = ["1", SYSTEMD_PACKAGES];
        let step = Step::new("systemd-root", "Fetching a root with systemd", &inputs, &["root/usr/lib/systemd"]);
        let folder = self.provide(&step, |dirs| {
            let root = dirs.out.join("root");
            debian::extract(dirs, Suite::Trixie, SYSTEMD_PACKAGES, &root)?;
            // No install script has run. systemd makes its own users at boot, but would stop to ask for a password.
            tree::relocate(&root.join("usr/share/base-passwd/passwd.master"), &root.join("etc/passwd"))?;
            tree::relocate(&root.join("usr/share/base-passwd/group.master"), &root.join("etc/group"))?;
            tree::write(&root.join("etc/machine-id"), "")
        })?;
        Ok(folder.join("root"))
    }

    /// The files of the packages that `qemu-configs/netboot` needs, with few of the kernel's modules.
    /// This is much quicker than a new disk of tools.
    pub fn netboot_files(&self) -> Result<PathBuf> {
        let step = Step::new("netboot", "Fetching iPXE", &["1", NETBOOT_PACKAGES], &["usr/lib/ipxe/ipxe.lkrn"]);
        self.provide(&step, |dirs| {
            let root = dirs.scratch.join("tree");
            debian::extract(dirs, Suite::Trixie, NETBOOT_PACKAGES, &root)?;
            let releases = tree::list(&root.join("usr/lib/modules"))?;
            let drivers = releases.iter().map(|it| format!("usr/lib/modules/{}/kernel/drivers", tree::name(it)));
            let modules = drivers.flat_map(|folder| ["dca", "infiniband"].map(|name| format!("{folder}/{name}")));
            let programs = ["boot", "usr/lib/ipxe", "usr/lib/x86_64-linux-gnu", "usr/sbin/dnsmasq"].map(String::from);
            modules.chain(programs).try_for_each(|path| tree::relocate(&root.join(&path), &dirs.out.join(&path)))
        })
    }

    /// The folder that holds `ssh`, `ssh-keygen`, `sshd` and its two helpers.
    pub(crate) fn openssh(&self) -> Result<PathBuf> {
        let inputs = ["1", SSH_PACKAGES, SSH_WRAPPERS, SSH_ENVIRONMENT];
        let step = Step::new("openssh", "Fetching OpenSSH", &inputs, &["bin/sshd", "tree/usr/sbin/sshd"]);
        let folder = self.provide(&step, |dirs| {
            let root = dirs.out.join("tree");
            debian::extract(dirs, Suite::Trixie, SSH_PACKAGES, &root)?;
            tree::write(&root.join("etc/passwd"), "qibemu:x:7322:7322::/nonexistent:/bin/false\n")?;
            tree::write(&root.join("etc/group"), "qibemu:x:7322:\n")?;
            SSH_PROGRAMS.into_iter().try_for_each(|program| {
                let name = tree::name(program.as_ref());
                tree::write_launcher_with(&dirs.out, &name, SSH_ENVIRONMENT, SSH_WRAPPERS, program)
            })
        })?;
        Ok(folder.join("bin"))
    }

    /// The command line of the sigrok logic analyser.
    pub fn sigrok(&self) -> Result<PathBuf> {
        let outputs = &["bin/sigrok-cli", "tree/usr/bin/sigrok-cli"];
        self.launcher("sigrok", "sigrok-cli", SIGROK_ENVIRONMENT, outputs)
    }

    /// The debugger, with its Python.
    pub fn gdb(&self) -> Result<PathBuf> {
        self.launcher(
            "gdb",
            "gdb",
            r#"PYTHONHOME="$tree/usr" PYTHONDONTWRITEBYTECODE=1"#,
            &["bin/gdb", "tree/usr/bin/gdb"],
        )
    }

    /// Wireshark's command line program.
    pub fn tshark(&self) -> Result<PathBuf> {
        self.launcher("tshark", "tshark", TSHARK_ENVIRONMENT, &["bin/tshark", "tree/usr/bin/tshark"])
    }

    /// The launcher of a program whose package has the same name.
    fn launcher(&self, name: &str, program: &str, environment: &str, outputs: &'static [&str]) -> Result<PathBuf> {
        let step = Step::new(name, format!("Fetching {name}"), &["1", environment], outputs);
        let folder = self.provide(&step, |dirs| {
            debian::extract(dirs, Suite::Trixie, program, &dirs.out.join("tree"))?;
            tree::write_launcher(&dirs.out, program, environment, &format!("usr/bin/{program}"))
        })?;
        Ok(folder.join("bin").join(program))
    }
}

//! Does to the guests' root what the packages' install scripts would have done, as far as guests need it.

use std::fs;
use std::path::Path;

use super::accounts::Accounts;
use super::tree;
use crate::error::{IoContext, Result};

/// It changes whenever [`configure`] does.
pub const REVISION: &str = "3";
/// It changes whenever [`add_accounts`] does, which only a root with a user's packages needs.
pub const ACCOUNTS_REVISION: &str = "accounts 1";

/// Each link, and the programs that it may lead to, the best first. busybox stands in for small programs whose own
/// packages are not worth their size.
const ALTERNATIVES: &[(&str, &[&str])] = &[
    ("awk", &["gawk", "mawk"]),
    ("cc", &["gcc"]),
    ("c++", &["g++"]),
    ("gzip", &["busybox"]),
    ("hexdump", &["busybox"]),
    ("hostname", &["busybox"]),
    ("killall", &["busybox"]),
    ("less", &["busybox"]),
    ("nc", &["busybox"]),
    ("tar", &["busybox"]),
    ("vi", &["busybox"]),
    ("which", &["busybox"]),
    ("xxd", &["busybox"]),
];

/// The rules of udev that load modules or rename devices, which the lab does itself.
const MASKED_RULES: [&str; 6] = [
    "60-rdma-persistent-naming",
    "73-special-net-names",
    "80-debian-compat",
    "80-drivers",
    "80-net-setup-link",
    "90-rdma-hw-modules",
];

/// Those of udev's rules.
const GROUPS: &str = "input:x:101:\nsgx:x:102:\nclock:x:103:\nkvm:x:104:\nrender:x:105:\n";

pub fn configure(root: &Path) -> Result<()> {
    tree::remove(root, &["usr/lib/udev/hwdb.d", "usr/lib/x86_64-linux-gnu/gconv", "var/run", "var/lock"]);
    for (master, file) in [
        ("usr/share/base-passwd/passwd.master", "etc/passwd"),
        ("usr/share/base-passwd/group.master", "etc/group"),
        ("usr/share/libc-bin/nsswitch.conf", "etc/nsswitch.conf"),
    ] {
        tree::relocate(&root.join(master), &root.join(file))?;
    }
    edit(&root.join("etc/group"), |groups| groups + GROUPS)?;
    tree::write(&root.join("etc/hosts"), "127.0.0.1 localhost\n::1 localhost\n")?;
    // Commands run as root, and no user has a password.
    for kind in ["account", "auth", "password", "session", "session-noninteractive"] {
        let rule = format!("{} required pam_permit.so\n", kind.trim_end_matches("-noninteractive"));
        tree::write(&root.join(format!("etc/pam.d/common-{kind}")), rule)?;
    }
    make_folders(root, &["mnt", "run/lock", "var/cache/opensm", "var/log"])?;
    for (link, target) in [("etc/mtab", "../proc/self/mounts"), ("var/run", "../run"), ("var/lock", "../run/lock")] {
        tree::link(&root.join(link), target)?;
    }
    for rules in MASKED_RULES {
        tree::write(&root.join(format!("etc/udev/rules.d/{rules}.rules")), "")?;
    }
    let has_program = |name: &str| root.join("usr/bin").join(name).symlink_metadata().is_ok();
    for (link, programs) in ALTERNATIVES.iter().filter(|(link, _)| !has_program(link)) {
        let best = programs.iter().find(|program| has_program(program));
        best.map_or(Ok(()), |program| tree::link(&root.join("usr/bin").join(link), program))?;
    }
    configure_nfs(root)?;
    configure_targetcli(root)
}

/// Adds the users and groups that the packages ask for. `scripts` has a folder with the install scripts of each.
pub fn add_accounts(root: &Path, scripts: &Path) -> Result<()> {
    let text = |path: &Path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let [passwd, group] = ["etc/passwd", "etc/group"].map(|file| root.join(file));
    let mut accounts = Accounts { passwd: text(&passwd).at("read", &passwd)?, group: text(&group).at("read", &group)? };
    // A link may lead out of the root.
    for file in tree::list(&root.join("usr/lib/sysusers.d")).unwrap_or_default().iter().filter(|it| !it.is_symlink()) {
        accounts.read_sysusers(&text(file).at("read", file)?);
    }
    for package in tree::list(scripts)? {
        ["preinst", "postinst"]
            .iter()
            .flat_map(|name| text(&package.join(name)))
            .for_each(|it| accounts.read_script(&it));
    }
    tree::write(&passwd, accounts.passwd)?;
    tree::write(&group, accounts.group)
}

fn configure_nfs(root: &Path) -> Result<()> {
    if !root.join("usr/sbin/rpcbind").exists() {
        return Ok(());
    }
    make_folders(root, &["run/rpcbind", "run/rpc_pipefs"])?;
    for file in ["etc/exports", "var/lib/nfs/etab", "var/lib/nfs/rmtab"] {
        tree::write(&root.join(file), "")?;
    }
    let settings =
        ["idmapd.conf", "nfs.conf"].map(|name| (root.join("usr/share/nfs-common/conffiles").join(name), name));
    let mut settings = settings.into_iter().filter(|(master, _)| master.exists());
    settings.try_for_each(|(master, name)| tree::relocate(&master, &root.join("etc").join(name)))
}

/// targetcli asks D-Bus for targets in user space, and fails if there is no bus. It allows for any later failure.
fn configure_targetcli(root: &Path) -> Result<()> {
    const CONNECT: &str = "        bus = Gio.bus_get_sync(Gio.BusType.SYSTEM, None)\n";
    const TRY: &str = "        try:\n";
    let path = root.join("usr/lib/python3/dist-packages/targetcli/ui_backstore.py");
    if !path.exists() {
        return Ok(());
    }
    make_folders(root, &["etc/target"])?;
    edit(&path, |text| text.replace(&format!("{CONNECT}{TRY}"), &format!("{TRY}    {CONNECT}")))
}

fn edit(path: &Path, change: impl FnOnce(String) -> String) -> Result<()> {
    tree::write(path, change(fs::read_to_string(path).at("read", path)?))
}

fn make_folders(root: &Path, folders: &[&str]) -> Result<()> {
    folders.iter().map(|folder| root.join(folder)).try_for_each(|path| fs::create_dir_all(&path).at("create", &path))
}

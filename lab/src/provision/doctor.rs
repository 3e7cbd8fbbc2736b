//! What this host has and lacks. Nothing is fetched or changed.

use nix::unistd::{AccessFlags, access};

use super::cache::{Cache, Step};
use super::debian_kernel::DebianKernel;
use super::{AcceleratorChoice, debian, initramfs, kernel, kvm, qemu, toolchain, tools, virtiofsd};
use crate::guest::Accelerator;

const MISSING: &str = "not in the cache; run `qibemu setup`";

/// The state of one thing that guests need.
#[derive(Debug)]
pub struct Check {
    pub subject: String,
    /// What there is, or else what is wrong and what to do.
    pub state: Result<String, String>,
}

impl Cache {
    /// Looks at each thing that guests need. Only what would stop a guest with the default kernel is a problem.
    pub fn examine(&self) -> Vec<Check> {
        let mut checks = Vec::new();
        let mut note = |subject: &str, state| checks.push(Check { subject: subject.into(), state });
        let stored = |step: Step| self.find(&step).map(|folder| folder.display().to_string()).ok_or(MISSING.to_owned());

        note("cache", self.check_folder());
        let qemu = self.check_qemu();
        let described = qemu.as_ref().map(|qemu| format!("{}, {}", qemu.version, qemu.path.display()));
        note("QEMU", described.map_err(Clone::clone));
        note("compiler", stored(toolchain::step()));
        note("guest tools", stored(tools::step(&[])));
        note("virtiofsd", stored(virtiofsd::step()));
        for series in DebianKernel::STABLE {
            let state = match kernel::find(self, series).and_then(|kernel| kernel.release().ok()) {
                Some(release) => Ok(release),
                None if series == DebianKernel::default() => Err(MISSING.into()),
                None => Ok(format!("not in the cache; only --kernel {series} needs it, and fetches it")),
            };
            note(&format!("Linux {series}"), state);
        }
        note("accelerator", self.check_accelerator(qemu.ok()));

        if checks.iter().any(|check| check.state.as_ref().is_err_and(|problem| problem == MISSING)) {
            let state = debian::check_host().map(|()| "apt is there".into()).map_err(|error| error.to_string());
            checks.push(Check { subject: "downloads".into(), state });
        }
        checks
    }

    fn check_folder(&self) -> Result<String, String> {
        let nearest = self.root().ancestors().find(|folder| folder.exists()).unwrap_or(self.root());
        let shown = nearest.display();
        if nearest.is_dir() && access(nearest, AccessFlags::W_OK).is_ok() {
            Ok(self.root().display().to_string())
        } else if nearest != self.root() || !nearest.is_dir() {
            Err(format!("{shown} is not a folder that you can write to; set XDG_CACHE_HOME to one"))
        } else if initramfs::is_ready(self) {
            Ok(format!("{shown}, read-only"))
        } else {
            Err(format!("{shown} is read-only and not whole; ask its owner to run `qibemu setup`"))
        }
    }

    fn check_accelerator(&self, qemu: Option<qemu::Qemu>) -> Result<String, String> {
        let state = match AcceleratorChoice::from_env().map_err(|error| error.to_string())? {
            AcceleratorChoice::Only(Accelerator::Tcg) => "TCG, as QIBEMU_ACCEL asks",
            AcceleratorChoice::Only(Accelerator::Kvm) if kvm::open().is_ok() => "KVM, as QIBEMU_ACCEL asks",
            AcceleratorChoice::Only(Accelerator::Kvm) => {
                return Err("QIBEMU_ACCEL asks for KVM, and this user cannot open /dev/kvm; unset it".into());
            }
            AcceleratorChoice::Auto => match qemu.and_then(|qemu| kvm::remembered(self, &qemu.path)) {
                _ if kvm::open().is_err() => "TCG, since this user cannot open /dev/kvm",
                Some(Accelerator::Kvm) => "KVM",
                Some(Accelerator::Tcg) => "TCG, since a guest with an adapter failed or was slow under KVM",
                None => "KVM if a guest with an adapter works under it, which the next start will try; else TCG",
            },
        };
        Ok(state.into())
    }

    fn check_qemu(&self) -> Result<qemu::Qemu, String> {
        if let Some(found) = qemu::on_host().map_err(|error| error.to_string())? {
            return Ok(found);
        }
        let private = qemu::find(self).ok_or(MISSING)?;
        qemu::examine(&private)
            .map_err(|problem| format!("{} {problem}; delete it and run `qibemu setup`", private.display()))
    }
}

//! Remakes the headers and modules of a kernel from Debian's source of that very build.
//!
//! Debian drops a build's headers once it has a newer one, and from Linux 6.19 on its modules and config too. The
//! signed image stays listed for months, and its source stays with it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::cache::BuildDirs;
use super::kernel::Kernel;
use super::kernel_build::KernelBuild;
use super::modules_disk::CONFIG;
use super::suite::Suite;
use super::toolchain::{self, Toolchain};
use super::{debian, source_package, symbols, tree};
use crate::error::{IoContext, Result};
use crate::host::process::run_tool;

/// Where [`headers`] leaves the modules, if it makes any, with their list and [`CONFIG`].
pub const MODULES: &str = "modules";

const PACKAGES: &str = "make patch flex bison bc pahole libelf-dev";
const BINUTILS: [&str; 6] = ["ar", "nm", "objcopy", "objdump", "readelf", "unsquashfs"];

/// The parts of Debian's config for PCs, of which the later win.
const FRAGMENTS: [&str; 3] = ["config", "kernelarch-x86/config", "amd64/config"];

/// What a lab loads, each after the option that makes it a module: for its disks, its shared folders, its network
/// and InfiniBand. The thousands of other modules would take hours.
const WANTED: [(&str, &str); 15] = [
    ("VIRTIO_BLK", "drivers/block/virtio_blk.ko"),
    ("SQUASHFS", "fs/squashfs/"),
    ("OVERLAY_FS", "fs/overlayfs/"),
    ("CONFIGFS_FS", "fs/configfs/"),
    ("NETFS_SUPPORT", "fs/netfs/"),
    ("9P_FS", "fs/9p/"),
    ("NET_9P", "net/9p/9pnet.ko"),
    ("NET_9P_VIRTIO", "net/9p/9pnet_virtio.ko"),
    ("FAILOVER", "net/core/failover.ko"),
    ("NET_FAILOVER", "drivers/net/net_failover.ko"),
    ("VIRTIO_NET", "drivers/net/virtio_net.ko"),
    ("DUMMY", "drivers/net/dummy.ko"),
    ("INFINIBAND", "drivers/infiniband/core/"),
    ("INFINIBAND_RDMAVT", "drivers/infiniband/sw/rdmavt/"),
    ("INFINIBAND_IPOIB", "drivers/infiniband/ulp/ipoib/"),
];

/// Kbuild then neither signs nor describes types. The code still sees these options, so structures keep their layout.
const SHORTCUTS: [&str; 4] =
    ["CONFIG_DEBUG_INFO=", "CONFIG_DEBUG_INFO_BTF=", "CONFIG_DEBUG_INFO_BTF_MODULES=", "CONFIG_MODULE_SIG_FORMAT="];

/// What the build of an outside module reads.
const KEPT: &str = "Makefile .config include scripts tools/objtool/objtool arch/x86/include arch/x86/Makefile";

/// Makes `folder`, which is like Debian's folder of headers, and the `tree` in the step's folder that its programs
/// need. `kernel` has the config and the modules; without one, those are made too.
pub fn headers(dirs: &BuildDirs, build: &KernelBuild, kernel: Option<&Kernel>, folder: &Path) -> Result<()> {
    let source = Source::fetch(dirs, build)?;
    let config = source.folder.join(".config");
    match kernel.map(Kernel::modules).transpose()?.and_then(|modules| modules.config) {
        Some(known) => tree::write(&config, tree::read(&known)?)?,
        None => {
            let fragments = FRAGMENTS.map(|name| fs::read(source.folder.join("debian/config").join(name)));
            tree::write(&config, Vec::from_iter(fragments.into_iter().flatten()).join(&b'\n'))?;
        }
    }
    dirs.progress.set_message("making the headers");
    run_tool(source.make().arg("olddefconfig"))?;
    run_tool(source.make().args(SHORTCUTS).arg("modules_prepare"))?;
    let modules = match kernel {
        Some(kernel) => source.unpack_modules(kernel, &dirs.scratch.join(MODULES))?,
        None => {
            dirs.progress.set_message("compiling modules");
            source.make_modules(&dirs.out.join(MODULES))?
        }
    };
    KEPT.split(' ').try_for_each(|path| tree::relocate(&source.folder.join(path), &folder.join(path)))?;
    let of_image =
        |kernel: &Kernel| symbols::of_image(&source.toolchain, &source.path[1].join("readelf"), &kernel.image());
    let exports =
        kernel.map(of_image).transpose()?.unwrap_or_default() + &symbols::of_modules(&source.toolchain, &modules);
    tree::write(&folder.join("Module.symvers"), exports)
}

/// The kernel's source, with the programs that build it.
struct Source {
    folder: PathBuf,
    release: String,
    toolchain: Toolchain,
    /// The folders of those programs: our helpers, the binutils, and the compiler.
    path: [PathBuf; 3],
}

impl Source {
    fn fetch(dirs: &BuildDirs, build: &KernelBuild) -> Result<Self> {
        let (toolchain, root) = (toolchain::provide(dirs.cache)?, dirs.out.join("tree"));
        let [helpers, binutils, files, folder] =
            ["helpers", "binutils", "files", "linux"].map(|it| dirs.scratch.join(it));
        debian::extract(dirs, Suite::Trixie, PACKAGES, &root)?;
        tree::link(&helpers.join("tree"), &root.to_string_lossy())?;
        for name in ["make", "patch", "flex", "bison", "m4", "bc", "pahole"] {
            let environment = r#"M4="$bin/m4" BISON_PKGDATADIR="$tree/usr/share/bison""#;
            tree::write_launcher(&helpers, name, environment, &format!("usr/bin/{name}"))?;
        }
        BINUTILS.into_iter().try_for_each(|name| toolchain.extra_launcher(&binutils, name).map(drop))?;
        write_host_compiler(&helpers.join("bin/hostcc"), &binutils.join("tree"), &root)?;

        build.download_source(&files)?;
        source_package::unpack(&toolchain, &helpers.join("bin/patch"), &files, &folder)?;
        let path = [helpers.join("bin"), binutils.join("bin"), toolchain.launcher("")];
        Ok(Self { folder, release: build.release.clone(), toolchain, path })
    }

    fn make(&self) -> Command {
        let (program, host) = (self.path[0].join("make"), std::env::var_os("PATH").unwrap_or_default());
        let mut make = self.toolchain.shielded(&program);
        make.env("PATH", debian::search_path(self.path.iter().cloned().chain(std::env::split_paths(&host))));
        make.current_dir(&self.folder).args(["--silent", &toolchain::make_jobs(), "MAKE=make", "HOSTCC=hostcc"]);
        // Debian's Rust code changes no structure of the C code. And there is no vmlinux to find symbols in.
        make.args(["RUSTC=false", "HOSTPKG_CONFIG=false", "KBUILD_MODPOST_WARN=1"]);
        make.arg(format!("KERNELRELEASE={}", self.release));
        make
    }

    /// Compiles [`WANTED`] into `out`, and returns their files.
    fn make_modules(&self, out: &Path) -> Result<Vec<PathBuf>> {
        let read = |path: &str| fs::read_to_string(self.folder.join(path)).at("read", self.folder.join(path));
        let config = read(".config")?;
        let wanted = WANTED.into_iter().filter(|(option, _)| config.contains(&format!("\nCONFIG_{option}=m\n")));
        let (folders, files): (Vec<_>, Vec<_>) = wanted.map(|it| it.1).partition(|target| target.ends_with('/'));
        // The modules in a folder change between kernels. Kbuild lists them, but links only those that it is told.
        run_tool(self.make().args(SHORTCUTS).args(&folders))?;
        let mut files = Vec::from_iter(files.into_iter().map(PathBuf::from));
        for folder in folders {
            files.extend(read(&format!("{folder}modules.order"))?.lines().map(|it| Path::new(it).with_extension("ko")));
        }
        run_tool(self.make().args(SHORTCUTS).args(&files))?;

        let places = Vec::from_iter(files.iter().map(|file| format!("kernel/{}", file.display())));
        for (file, place) in files.iter().zip(&places) {
            tree::relocate(&self.folder.join(file), &out.join(place))?;
        }
        tree::write(&out.join("modules.order"), places.join("\n") + "\n")?;
        tree::write(&out.join(CONFIG), config)?;
        Ok(places.iter().map(|place| out.join(place)).collect())
    }

    /// Copies into `out` the kernel's modules that are not compressed, which InfiniBand's are among, and returns them.
    fn unpack_modules(&self, kernel: &Kernel, out: &Path) -> Result<Vec<PathBuf>> {
        let list = kernel.modules()?.list("modules.dep");
        let plain = list.lines().filter_map(|line| line.split(':').next()).filter(|path| path.ends_with(".ko"));
        let places = Vec::from_iter(plain.map(|path| format!("usr/lib/modules/{}/{path}", self.release)));
        let mut unsquashfs = self.toolchain.shielded(self.path[1].join("unsquashfs"));
        run_tool(unsquashfs.args(["-quiet", "-no-progress", "-d"]).arg(out).arg(kernel.modules_image()).args(&places))?;
        Ok(places.iter().map(|place| out.join(place)).collect())
    }
}

/// Writes a compiler for Kbuild's own programs, which then run with the libraries in `root` whatever the host's are.
fn write_host_compiler(path: &Path, toolchain: &Path, root: &Path) -> Result<()> {
    let [libc, libraries] = [toolchain, root].map(|it| format!("{}/usr/lib/x86_64-linux-gnu", it.display()));
    let (headers, loader) = (format!("{}/usr/include", root.display()), format!("{libraries}/ld-linux-x86-64.so.2"));
    let linker = ["--disable-new-dtags", "-rpath", &libraries, "--dynamic-linker", &loader];
    let options = ["-idirafter", &headers, "-L", &libc, "-L", &libraries];
    let options = shell_words::join(options.into_iter().chain(linker.into_iter().flat_map(|it| ["-Xlinker", it])));
    tree::write(path, format!("#!/bin/sh\nexec gcc \"$@\" {options}\n"))?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).at("write", path)
}

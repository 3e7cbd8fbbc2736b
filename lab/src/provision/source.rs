//! The source of a Debian kernel's InfiniBand code, unpacked for a user to edit, and which of its folders an edit
//! concerns. All of it would take a quarter of an hour to compile, and Debian's modules serve for the rest.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::build_copy::{Hashes, source_files};
use super::cache::{Cache, Step};
use super::debian_kernel::{DebianKernel, series_of};
use super::{kernel, source_package, toolchain, tree};
use crate::error::{Error, IoContext, Result};
use crate::host::process::run_tool;

/// What is unpacked, as patterns for tar.
const UNPACKED: [&str; 11] = [
    "drivers/infiniband",
    "drivers/nvme",
    "drivers/block/rnbd",
    "net/sunrpc/xprtrdma",
    "net/rds",
    "net/9p",
    "net/smc",
    "include/*rdma*",
    "include/trace/events/ib_*",
    "include/scsi/iser.h",
    "include/scsi/srp.h",
];
/// Where the compiler looks before it looks in the kernel's headers.
pub const INCLUDES: [&str; 3] = ["include", "include/uapi", "drivers/infiniband/ulp/rtrs"];
const DRIVER_FOLDER: &str = "drivers/infiniband/hw/qib";
/// Code that cannot run in a lab, but for [`DRIVER_FOLDER`]. It is built only when its own files change.
const IDLE: [&str; 4] = ["drivers/infiniband/hw", "drivers/infiniband/ulp/opa_vnic", "net/9p", "net/smc"];
const RECORD: &str = ".qibemu-source";
const FORMAT: u32 = 1;

/// What `qibemu source` has unpacked, as it says in [`RECORD`].
#[derive(Serialize, Deserialize)]
pub struct Unpacked {
    format: u32,
    release: String,
    files: Hashes,
    /// Its folder.
    #[serde(skip)]
    pub top: PathBuf,
}

impl Cache {
    /// Unpacks the source of this kernel's InfiniBand code into a folder that is new or empty. Returns its release.
    pub fn unpack_source(&self, name: DebianKernel, folder: &Path) -> Result<String> {
        let is_free = match fs::read_dir(folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => true,
            entries => entries.at("unpack into", folder)?.next().is_none(),
        };
        if !is_free {
            return Err(Error::UnfitPath { path: folder.into(), problem: "is not empty; name a new folder".into() });
        }
        let toolchain = toolchain::provide(self)?;
        let kernel = kernel::provide(self, &toolchain, name)?;
        let release = kernel.release()?;
        let (title, inputs) = (format!("Fetching the source of Linux {release}"), [&["1", &release][..], &UNPACKED]);
        let source = self.provide(&Step::new("source", title, &inputs.concat(), &["drivers"]), |dirs| {
            let (mut tar, package) = source_package::untar_kernel(dirs, &toolchain, &kernel.build(self)?)?;
            // Only the kernel itself is built from this one.
            tar.args(["--wildcards", "--exclude=cgroup_rdma.h"]).args(UNPACKED.map(|it| format!("{package}/{it}")));
            run_tool(&mut tar).map(drop)
        })?;
        Unpacked::create(&source, &release, folder).map(|()| release)
    }
}

impl Unpacked {
    fn create(source: &Path, release: &str, folder: &Path) -> Result<()> {
        let mut files = Hashes::new();
        for name in source_files(source)? {
            tree::write(&folder.join(&name), tree::read(&source.join(&name))?)?;
            files.insert(name.clone(), tree::hash(&source.join(name))?);
        }
        let record = Self { format: FORMAT, release: release.into(), files, top: folder.into() };
        tree::write(&folder.join(RECORD), serde_json::to_vec_pretty(&record).expect("it is all text"))
    }

    /// The unpacked source that `folder` came with. A user may keep a module of their own in it too.
    pub fn holding(folder: &Path) -> Result<Option<Self>> {
        const MAX_BYTES: u64 = 16 << 20;
        let Some(top) = folder.ancestors().find(|top| top.join(RECORD).is_file()) else { return Ok(None) };
        let path = top.join(RECORD);
        let json = if path.metadata().at("read", &path)?.len() <= MAX_BYTES { tree::read(&path)? } else { Vec::new() };
        let record = serde_json::from_slice(&json).ok().filter(|record: &Self| record.format == FORMAT);
        let problem = "is damaged, or from a later qibemu; take that of a folder that `qibemu source` has just made";
        let record = record.ok_or(Error::UnfitPath { path, problem: problem.into() })?;
        let came_with_it = record.files.keys().any(|file| top.join(file).starts_with(folder));
        Ok(came_with_it.then(|| Self { top: top.into(), ..record }))
    }

    /// Refuses a kernel of another series. Returns a remark on one of another release.
    pub fn compare_with(&self, release: &str) -> Result<Option<String>> {
        let problem = format!("holds the source of Linux {}, not {release}", self.release);
        if series_of(&self.release) != series_of(release) {
            return Err(Error::UnfitPath {
                path: self.top.clone(),
                problem: problem + "; name that kernel with --kernel",
            });
        }
        Ok((self.release != release).then(|| format!("qibemu: {} {problem}", self.top.display())))
    }

    /// The files that have been edited, added or removed.
    pub fn changed<'a>(&'a self, now: &'a Hashes) -> impl Iterator<Item = &'a str> {
        let names = now.keys().chain(self.files.keys().filter(|name| !now.contains_key(*name)));
        // Not what an editor or `patch` leaves behind.
        let is_source = |name: &&String| [".c", ".h", "Makefile", "Kbuild"].iter().any(|end| name.ends_with(end));
        names.filter(is_source).filter(|name| self.files.get(*name) != now.get(*name)).map(String::as_str)
    }
}

/// The folders to build, and the source files from which they are chosen.
pub struct Selection<'a> {
    files: &'a Hashes,
    /// Whether [`DRIVER_FOLDER`] is idle too.
    has_other_driver: bool,
    folders: BTreeSet<&'a Path>,
}

impl<'a> Selection<'a> {
    pub fn new(files: &'a Hashes, has_other_driver: bool) -> Self {
        Self { files, has_other_driver, folders: BTreeSet::new() }
    }

    /// Adds the nearest folder with a Makefile that is `path` or holds it.
    pub fn add(&mut self, path: &'a Path) {
        let has = |folder: &Path, name| self.files.contains_key(&*folder.join(name).to_string_lossy());
        let mut above = path.ancestors().filter(|folder| !folder.as_os_str().is_empty());
        self.folders.extend(above.find(|folder| has(folder, "Makefile") || has(folder, "Kbuild")));
    }

    /// A folder of folders, such as `drivers/infiniband`, would be far more than anyone means.
    pub fn add_if_innermost(&mut self, folder: &'a Path) {
        let mut within = self.files.keys().flat_map(|file| Path::new(file).strip_prefix(folder));
        if !within.any(|file| file.ends_with("Makefile") && file != "Makefile") {
            self.add(folder);
        }
    }

    /// The files of all the code that can run in a lab, and the headers.
    fn live_files(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        let has_driver = !self.has_other_driver;
        let is_live = move |path: &&Path| {
            has_driver && path.starts_with(DRIVER_FOLDER) || !IDLE.iter().any(|it| path.starts_with(it))
        };
        let is_code = |path: &&Path| path.extension().is_some_and(|ending| ending == "c" || ending == "h");
        self.files.keys().map(Path::new).filter(is_live).filter(is_code)
    }

    pub fn add_all(&mut self) {
        self.live_files().for_each(|path| self.add(path));
    }

    /// Adds those that include one of these headers, directly or through others. `source` holds the files.
    pub fn add_users(&mut self, source: &Path, mut headers: BTreeSet<&'a Path>) {
        static INCLUDE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"#\s*include\s*[<"](?:\.\./)*([^>"]+)"#).unwrap());
        if headers.is_empty() {
            return;
        }
        let includes_of = |path: &'a Path| {
            let text = fs::read(source.join(path)).unwrap_or_default();
            (path, Vec::from_iter(INCLUDE.captures_iter(&text).map(|it| String::from_utf8_lossy(&it[1]).into_owned())))
        };
        let mut others = Vec::from_iter(self.live_files().map(includes_of));
        while !headers.is_empty() {
            let is_changed = |name: &String| headers.iter().any(|header| header.ends_with(name));
            let users = others.extract_if(.., |(_, includes)| includes.iter().any(is_changed));
            headers = users.map(|(path, _)| path).collect();
            headers.iter().for_each(|path| self.add(path));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }

    /// The Kbuild file that builds them.
    pub fn kbuild(&self) -> String {
        let is_outermost = |folder: &&&Path| !folder.ancestors().skip(1).any(|above| self.folders.contains(above));
        self.folders.iter().filter(is_outermost).map(|folder| format!("obj-m += {}/\n", folder.display())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [(&str, &str); 12] = [
        ("include/rdma/ib_verbs.h", ""),
        ("include/rdma/rdma_vt.h", "#include <rdma/ib_verbs.h>"),
        ("drivers/infiniband/Makefile", ""),
        ("drivers/infiniband/hw/qib/Makefile", ""),
        ("drivers/infiniband/hw/qib/qib.h", "# include <rdma/rdma_vt.h>"),
        ("drivers/infiniband/hw/mlx5/Makefile", ""),
        ("drivers/infiniband/hw/mlx5/main.c", "#include <rdma/ib_verbs.h>"),
        ("drivers/nvme/host/Makefile", ""),
        ("drivers/nvme/host/nvme.h", ""),
        ("drivers/nvme/host/core.c", "#include \"nvme.h\""),
        ("drivers/nvme/target/Makefile", ""),
        ("drivers/nvme/target/loop.c", "#include \"../host/nvme.h\""),
    ];

    fn built_after_editing(names: &[&str]) -> String {
        let [source, folder] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (source, folder) = (source.path(), folder.path());
        FILES.iter().for_each(|(name, text)| tree::write(&source.join(name), text).unwrap());
        Unpacked::create(source, "6.12.1", folder).unwrap();
        let unpacked = Unpacked::holding(&folder.join("drivers/nvme")).unwrap().unwrap();
        assert_eq!(unpacked.top, folder);
        assert!(Unpacked::holding(&folder.join("drivers/own")).unwrap().is_none());
        let mut now = unpacked.files.clone();
        now.extend(names.iter().map(|&name| (name.into(), "edited".into())));
        let (mut selection, changed) =
            (Selection::new(&now, false), BTreeSet::from_iter(unpacked.changed(&now).map(Path::new)));
        changed.iter().for_each(|path| selection.add(path));
        selection.add_users(folder, changed);
        selection.kbuild().replace("obj-m += drivers/", "").replace('\n', " ")
    }

    #[test]
    fn an_edit_builds_its_own_folder_and_the_live_code_that_includes_it() {
        for (edited, built) in [
            (&["drivers/nvme/host/core.c.orig", "drivers/nvme/host/core.c~"][..], ""),
            (&["drivers/nvme/host/core.c"], "nvme/host/ "),
            (&["drivers/nvme/host/new/file.c"], "nvme/host/ "),
            (&["drivers/nvme/host/nvme.h"], "nvme/host/ nvme/target/ "),
            (&["include/rdma/ib_verbs.h"], "infiniband/hw/qib/ "),
            (&["drivers/infiniband/hw/mlx5/main.c"], "infiniband/hw/mlx5/ "),
            (&["drivers/infiniband/hw/mlx5/main.c", "drivers/infiniband/Makefile"], "infiniband/ "),
        ] {
            assert_eq!(built_after_editing(edited), built, "{edited:?}");
        }
    }
}

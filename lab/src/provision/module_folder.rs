//! Builds the folders of source that a user gives to `--module`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::build_copy::BuildCopy;
use super::kbuild::Kbuild;
use super::module::Module;
use super::source::{INCLUDES, Selection, Unpacked};
use super::tree;
use crate::error::{Error, IoContext, Result};
use crate::host::interrupt;
use crate::host::process::{Scratch, capture};
use crate::lab::Key;

/// Each line has the checksum of a symbol that a module exports, and then its name.
const EXPORTS: &str = "Module.symvers";

/// Builds folders for one kernel. Each can use what those before it export, and the headers of unpacked source.
pub struct Builder<'a> {
    kbuild: Kbuild<'a>,
    release: &'a str,
    /// Whether the driver comes from elsewhere than the kernel's source.
    has_other_driver: bool,
    /// Gets the modules.
    out: &'a Path,
    /// The [`EXPORTS`] of each build so far.
    exports: Vec<PathBuf>,
    /// The copy of unpacked source whose headers or exports are not the kernel's.
    interface: Option<BuildCopy>,
    /// What the compiler has warned of, and our own remarks.
    pub messages: Vec<String>,
}

impl<'a> Builder<'a> {
    pub fn new(kbuild: Kbuild<'a>, release: &'a str, has_other_driver: bool, out: &'a Path) -> Self {
        Self { kbuild, release, has_other_driver, out, exports: Vec::new(), interface: None, messages: Vec::new() }
    }

    /// Returns the files of all the folders' modules.
    pub fn build_all(&mut self, folders: &[&Path]) -> Result<Vec<PathBuf>> {
        let (mut unpacked, mut parts, mut others) = (None::<Unpacked>, Vec::new(), Vec::new());
        for folder in folders {
            let folder = folder.canonicalize().at("read", folder)?;
            match Unpacked::holding(&folder)? {
                None if others.contains(&folder) => {}
                None => others.push(folder),
                Some(found) => {
                    if let Some(other) = unpacked.filter(|other| other.top != found.top) {
                        let problem =
                            format!("and {} both hold the kernel's source; leave one out", found.top.display());
                        return Err(Error::UnfitPath { path: other.top, problem });
                    }
                    unpacked = Some(found);
                    parts.push(folder);
                }
            }
        }
        let mut modules = unpacked.map_or(Ok(Vec::new()), |unpacked| self.build_unpacked(&unpacked, &parts))?;
        for folder in others {
            modules.extend(self.build_folder(&folder, &folder)?);
        }
        Ok(modules)
    }

    /// Whether a module that was built for the kernel as it is might not fit those that have been built here.
    pub fn has_changed_interface(&self) -> bool {
        self.interface.is_some()
    }

    /// Builds one of our own modules to fit them.
    pub fn build_ours(&mut self, module: &Module) -> Result<PathBuf> {
        let folder = Scratch::new()?;
        module.write(folder.path())?;
        self.build_folder(folder.path(), module.name.as_ref()).map(|mut modules| modules.remove(0))
    }

    /// `name` is what messages and debug information call the folder.
    fn build_folder(&mut self, folder: &Path, name: &Path) -> Result<Vec<PathBuf>> {
        if !["Kbuild", "Makefile"].iter().any(|file| folder.join(file).is_file()) {
            let problem = "has no Kbuild or Makefile; for NAME.c, a Kbuild needs only the line `obj-m := NAME.o`";
            return Err(Error::UnfitPath { path: name.into(), problem: problem.into() });
        }
        let copy = self.copy(folder, name)?;
        self.make(&copy, name, self.interface.as_ref().map(BuildCopy::source).as_deref())?;
        self.collect(&copy, name)
    }

    /// Builds what has been edited in the `named` folders, and whatever must follow suit.
    fn build_unpacked(&mut self, unpacked: &Unpacked, named: &[PathBuf]) -> Result<Vec<PathBuf>> {
        self.messages.extend(unpacked.compare_with(self.release)?);
        let top = &*unpacked.top;
        let copy = self.copy(top, top)?;
        let source = copy.source();
        let named = Vec::from_iter(named.iter().flat_map(|folder| folder.strip_prefix(top)));
        let counts = |file: &&Path| file.starts_with("include") || named.iter().any(|folder| file.starts_with(folder));
        let changed = BTreeSet::from_iter(unpacked.changed(&copy.hashes).map(Path::new).filter(counts));
        let headers = changed.iter().copied().filter(|file| file.extension().is_some_and(|ending| ending == "h"));

        let mut selection = Selection::new(&copy.hashes, self.has_other_driver);
        selection.add_users(&source, headers.collect());
        changed.iter().for_each(|path| selection.add(path));
        named.iter().for_each(|folder| selection.add_if_innermost(folder));
        let mut is_other = changed.iter().any(|file| file.starts_with("include"));
        let mut modules = Vec::new();
        if selection.is_empty() {
            self.messages.push(format!("qibemu: nothing that has been edited in {} needs a build", top.display()));
        } else {
            tree::write(&source.join("Kbuild"), selection.kbuild())?;
            self.make(&copy, top, Some(&source))?;
            if has_other_exports(&source, &self.kbuild.folder()) {
                selection.add_all();
                tree::write(&source.join("Kbuild"), selection.kbuild())?;
                self.make(&copy, top, Some(&source))?;
                is_other = true;
            }
            modules = self.collect(&copy, top)?;
        }
        self.interface = is_other.then_some(copy);
        Ok(modules)
    }

    fn copy(&self, folder: &Path, name: &Path) -> Result<BuildCopy> {
        BuildCopy::of(folder, &Key::of(("build", name, self.kbuild.folder())))
    }

    /// `headers` is unpacked source whose headers take the place of the kernel's.
    fn make(&mut self, copy: &BuildCopy, name: &Path, headers: Option<&Path>) -> Result<()> {
        let (source, options) = (copy.source(), copy.beside("options"));
        let [from, to] = [&source, name].map(|path| path.to_string_lossy().into_owned());
        // In a file, the name of the user's folder passes through neither make nor a shell.
        tree::write(&options, compiler_options(&from, &to))?;
        let mut make = self.kbuild.make(&source, &copy.beside("launchers"))?;
        // A Makefile that is also meant to be run by hand finds its own folder by PWD.
        make.arg("--silent").arg(format!("KCFLAGS=@{}", options.display())).arg(format!("PWD={from}"));
        if let Kbuild::Debian(..) = self.kbuild {
            // Kbuild would remark that we have another compiler than Debian had, and no means to describe types for BPF.
            let settings =
                ["CC_VERSION_TEXT=", "CONFIG_CC_VERSION_TEXT=", "PAHOLE_VERSION=0", "CONFIG_PAHOLE_VERSION=0"];
            make.args(settings).arg("CONFIG_DEBUG_INFO_BTF_MODULES=");
        }
        if let Some(top) = headers {
            let folders = String::from_iter(INCLUDES.map(|folder| format!(" -I{}", top.join(folder).display())));
            // Only this comes before the kernel's own folders.
            make.arg(format!("NOSTDINC_FLAGS=-nostdinc -iwithprefix include{folders}"));
        }
        let exports = Vec::from_iter(self.exports.iter().map(|file| file.to_string_lossy()));
        make.arg(format!("KBUILD_EXTRA_SYMBOLS={}", exports.join(" ")));

        let (status, output) = capture(&mut make, Duration::MAX)?;
        interrupt::check()?;
        let output = output.trim_end().replace(&from, &to);
        if !status.is_some_and(|status| status.success()) {
            return Err(Error::ModuleBuild { name: to, release: self.release.into(), output });
        }
        self.messages.extend(Some(output).filter(|output| !output.is_empty()));
        Ok(())
    }

    /// Takes the modules out of a build, which another run may go on with.
    fn collect(&mut self, copy: &BuildCopy, name: &Path) -> Result<Vec<PathBuf>> {
        let list = fs::read_to_string(copy.source().join("modules.order")).unwrap_or_default();
        let out = self.out.join(format!("built-{}", self.exports.len()));
        let take = |line: &str| {
            let module = copy.source().join(line).with_extension("ko");
            let kept = out.join(tree::name(&module));
            tree::write(&kept, tree::read(&module)?).map(|()| kept)
        };
        let modules = list.lines().map(take).collect::<Result<Vec<_>>>()?;
        if modules.is_empty() {
            let problem = format!(
                "gives no module for Linux {}; that kernel's config leaves the code out, or builds it in",
                self.release
            );
            return Err(Error::UnfitKernel { path: name.into(), problem });
        }
        tree::write(&out.join(EXPORTS), tree::read(&copy.source().join(EXPORTS))?)?;
        self.exports.push(out.join(EXPORTS));
        Ok(modules)
    }
}

/// A file of options with which the compiler names the `original` of a `copy`.
fn compiler_options(copy: &str, original: &str) -> String {
    let options = [format!("-fdebug-prefix-map={copy}={original}"), format!("-fmacro-prefix-map={copy}/=")];
    options.map(|option| format!("\"{}\"\n", option.replace('\\', r"\\").replace('"', "\\\""))).concat()
}

/// Whether a build has changed a symbol that the kernel's own modules export. Those that use it would then not load.
fn has_other_exports(build: &Path, kernel: &Path) -> bool {
    let [ours, theirs] = [build, kernel].map(|folder| fs::read_to_string(folder.join(EXPORTS)).unwrap_or_default());
    let ours = BTreeMap::from_iter(checksums(&ours));
    checksums(&theirs).any(|(name, sum)| ours.get(name).is_some_and(|own| *own != sum))
}

fn checksums(exports: &str) -> impl Iterator<Item = (&str, &str)> {
    exports
        .lines()
        .filter_map(|line| line.split_once('\t').and_then(|(sum, rest)| Some((rest.split('\t').next()?, sum))))
}

//! `--gdb`: the script that attaches gdb to node1, and tells it where the symbols are.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::{self, Path, PathBuf};

use anyhow::Context;
use qibemu_lab::{Assembly, Cache, Scratch, SharedSymbols, tell};
use serde::Serialize;

/// The names in the folder. The script finds the others beside itself.
const SCRIPT: &str = "qibemu-gdb.py";
const SETTINGS: &str = "settings.json";
const SOCKET: &str = "socket";
const DRIVER_SOURCE: &str = "driver";

/// The files that gdb needs. Dropping it removes them, and the socket.
pub struct Debugger {
    socket: PathBuf,
    /// Leads from beside the socket to the script, so that the command is the same for each run.
    link: PathBuf,
    folder: Scratch,
    image: PathBuf,
    symbols: SharedSymbols,
}

#[derive(Serialize)]
struct Settings<'a> {
    /// The file with the kernel's symbols, or else its image.
    kernel: &'a Path,
    modules: BTreeMap<&'a str, &'a Path>,
    source_folders: Vec<&'a Path>,
}

impl Debugger {
    pub fn new(socket: &Path, assembly: &Assembly) -> anyhow::Result<Self> {
        let link = socket.with_added_extension("py");
        // Only what a killed run has left is replaced.
        let is_ours = fs::read_link(&link).is_ok_and(|target| target.ends_with(SCRIPT));
        for (path, is_free) in [(socket, is_socket(socket)), (&link, is_ours)] {
            let is_taken = !is_free && path.symlink_metadata().is_ok();
            anyhow::ensure!(!is_taken, "{} is in the way; name another socket with --gdb=SOCKET", path.display());
        }
        let (image, symbols) = (assembly.parts.kernel.clone(), assembly.parts.symbols.clone());
        let debugger = Self { socket: socket.into(), link, folder: Scratch::new()?, image, symbols };
        let folder = debugger.folder.path();
        Cache::from_env()?.write_driver_source(assembly, &folder.join(DRIVER_SOURCE))?;
        fs::write(folder.join(SCRIPT), include_str!("debugger.py")).context("cannot write gdb's script")?;
        // gdb cannot connect to a long path, and takes one with a colon for a host and a port.
        symlink(path::absolute(socket)?, folder.join(SOCKET)).context("cannot make a link to gdb's socket")?;
        debugger.update()?;
        fs::remove_file(&debugger.link).ok();
        let linked = symlink(folder.join(SCRIPT), &debugger.link);
        linked.with_context(|| format!("cannot create {}", debugger.link.display())).map(|()| debugger)
    }

    /// Writes down where the symbols are now. gdb reads that whenever a module loads.
    pub fn update(&self) -> anyhow::Result<()> {
        let (symbols, driver) = (self.symbols.get(), self.folder.path().join(DRIVER_SOURCE));
        let settings = Settings {
            kernel: symbols.kernel.as_ref().map_or(&self.image, |file| file.path()),
            modules: symbols.modules.iter().map(|(name, file)| (name.as_str(), file.path())).collect(),
            source_folders: symbols.source_folders.iter().chain([&driver]).map(PathBuf::as_path).collect(),
        };
        let file = tempfile::NamedTempFile::new_in(self.folder.path())?;
        fs::write(&file, serde_json::to_vec(&settings).context("cannot give gdb the path of a file")?)?;
        file.persist(self.folder.path().join(SETTINGS)).map(drop).context("cannot write gdb's settings")
    }

    /// Tells the user how to attach gdb.
    pub fn announce(&self) {
        self.symbols.get().advice.inspect(|advice| tell!("qibemu: {advice}"));
        let command = shell_words::join(["gdb", "-x", &self.link.to_string_lossy()]);
        tell!("qibemu: node1 waits for a debugger to continue it:\n    {command}");
    }
}

impl Drop for Debugger {
    fn drop(&mut self) {
        // A later run may have taken both over.
        if fs::read_link(&self.link).is_ok_and(|target| target.starts_with(self.folder.path())) {
            fs::remove_file(&self.link).ok();
            if is_socket(&self.socket) {
                fs::remove_file(&self.socket).ok();
            }
        }
    }
}

fn is_socket(path: &Path) -> bool {
    path.symlink_metadata().as_ref().map(Metadata::file_type).is_ok_and(|kind| kind.is_socket())
}

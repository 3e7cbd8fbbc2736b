//! Finds the file and line of each frame in a kernel's report. Internal to qibemu, with no stable interface.
//!
//! A wrong line is worse than none, so a frame gets one only if nothing suggests that the file on the host differs
//! from the code in the guest. No file is opened until there is a report to annotate.

mod elf;
mod frame;
mod place;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use self::frame::Frame;
pub use self::place::Place;

/// The places of these addresses in a program that is not position-independent, each from the innermost.
pub fn places_in(program: &[u8], addresses: &[u64]) -> Vec<Place> {
    elf::places_in(program, addresses).inspect_err(|error| log::debug!("no lines: {error}")).unwrap_or_default()
}

/// A vmlinux or a module on the host, which may have debug information.
#[derive(Clone, Debug)]
pub struct SymbolFile {
    path: PathBuf,
    named_at: SystemTime,
}

impl SymbolFile {
    /// The file as it is now.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self { path: std::path::absolute(&path).unwrap_or(path), named_at: SystemTime::now() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A user may build again while a lab still runs the old code.
    fn is_unchanged(&self) -> bool {
        let changed_at = || {
            let file = self.path.metadata().ok().filter(|file| file.is_file())?;
            let since_epoch = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
            SystemTime::UNIX_EPOCH.checked_add(since_epoch)
        };
        changed_at().is_some_and(|time| time <= self.named_at)
    }
}

/// Where the symbols of a guest's kernel and modules are.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    pub kernel: Option<SymbolFile>,
    /// By the names that the kernel gives them.
    pub modules: BTreeMap<String, SymbolFile>,
    /// Where a debugger finds the source files that have relative paths.
    pub source_folders: Vec<PathBuf>,
    /// How to get the symbols that are missing.
    pub advice: Option<&'static str>,
}

impl Symbols {
    /// The lines of a report, each frame followed by its place in the source and by the calls that were inlined there.
    pub fn annotate(&self, lines: &[String]) -> Vec<String> {
        let mut by_module = BTreeMap::<_, Vec<_>>::new();
        frame::find_all(lines).for_each(|frame| by_module.entry(frame.module).or_default().push(frame));
        let mut annotated = lines.to_vec();
        for (module, frames) in by_module {
            for (frame, places) in frames.iter().zip(self.locate(module, &frames)) {
                annotated[frame.line] += &place::describe(&places);
            }
        }
        annotated.iter().flat_map(|text| text.split('\n')).map(String::from).collect()
    }

    fn locate(&self, module: Option<&str>, frames: &[Frame]) -> Vec<Vec<place::Place>> {
        let file = module.map_or(self.kernel.as_ref(), |name| self.modules.get(name));
        let Some(file) = file.filter(|file| file.is_unchanged()) else { return Vec::new() };
        let located = elf::locate(&file.path, frames);
        located.inspect_err(|error| log::debug!("no lines from {}: {error}", file.path.display())).unwrap_or_default()
    }
}

/// The [`Symbols`] of guests whose modules may be replaced while they run. Its clones are the same symbols.
#[derive(Clone, Debug, Default)]
pub struct SharedSymbols(Arc<Mutex<Arc<Symbols>>>);

impl SharedSymbols {
    pub fn new(symbols: Symbols) -> Self {
        Self(Arc::new(Mutex::new(symbols.into())))
    }

    /// The symbols as they are now. Later changes do not reach them.
    pub fn get(&self) -> Arc<Symbols> {
        self.0.lock().clone()
    }

    /// From now on guests run the code of these symbols, as after a reload or a restore.
    pub fn set(&self, symbols: Arc<Symbols>) {
        *self.0.lock() = symbols;
    }
}

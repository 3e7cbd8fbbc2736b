//! Keeps a verb from writing over a file that it reads, or from writing two things into one.

use std::ffi::OsStr;
use std::os::fd::RawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use qibemu_server::FileId;

/// Standard input, as an entry for [`check_distinct`].
pub fn standard_input() -> (&'static str, &'static Path) {
    ("standard input", Path::new("/dev/stdin"))
}

/// Standard output, likewise.
pub fn standard_output() -> (&'static str, &'static Path) {
    ("standard output", Path::new("/dev/stdout"))
}

/// Standard error, likewise.
pub fn standard_error() -> (&'static str, &'static Path) {
    ("standard error", Path::new("/dev/stderr"))
}

/// The open file of this process that a path stands for, such as 1 for `/dev/stdout` or `-`. It would be another file, or
/// none, in another process.
pub fn descriptor(path: &Path) -> Option<RawFd> {
    let named = [("/dev/stdin", 0), ("/dev/stdout", 1), ("-", 1), ("/dev/stderr", 2)];
    let named = named.into_iter().find_map(|(name, descriptor)| (path == Path::new(name)).then_some(descriptor));
    let numbered = |folder| path.strip_prefix(folder).ok()?.to_str()?.parse().ok();
    named.or_else(|| ["/dev/fd", "/proc/self/fd"].into_iter().find_map(numbered))
}

/// Whether this file exists, and is of a kind that a build or a run of tests would read from a folder.
fn is_source(path: &Path) -> bool {
    let is_among =
        |part: Option<&OsStr>, words: &[&str]| part.is_some_and(|part| words.iter().any(|word| part == *word));
    path.is_file()
        && (is_among(path.extension(), &["c", "h", "S", "ko", "sh", "symvers"])
            || is_among(path.file_name(), &["Kbuild", "Kconfig", "Makefile", ".config", "bzImage", "vmlinux"]))
}

/// Refuses an output that is the same file as an input or as another output, or a source in a folder that is an input.
/// Each path comes after its option.
pub fn check_distinct(inputs: &[(&str, &Path)], outputs: &[(&str, &Path)]) -> anyhow::Result<()> {
    // What is written to a socket does not come back from it.
    let is_socket = |path: &Path| path.metadata().is_ok_and(|found| found.file_type().is_socket());
    let inputs = inputs.iter().filter(|(_, path)| !is_socket(path));
    let mut taken: Vec<_> = inputs.filter_map(|&(label, path)| Some((FileId::of(path)?, label, path))).collect();
    for &(label, path) in outputs {
        let Some(id) = FileId::of(path) else { continue };
        if let Some((_, other, other_path)) = taken.iter().find(|(taken, ..)| *taken == id) {
            anyhow::bail!("{label} {path:?} is the same file as {other} {other_path:?}: give each a file of its own");
        }
        if let Some(real) = path.canonicalize().ok().filter(|real| is_source(real))
            && let Some((_, other, folder)) =
                taken.iter().find(|(taken, ..)| real.ancestors().any(|above| FileId::of(above).as_ref() == Some(taken)))
        {
            anyhow::bail!("{label} {path:?} would replace a file of {other} {folder:?}: give it a file of its own");
        }
        taken.push((id, label, path));
    }
    Ok(())
}

//! Keeps a verb from writing over a file that it reads, or from writing two things into one.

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

/// Refuses an output that is the same file as an input or as another output. Each path comes after its option.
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
        taken.push((id, label, path));
    }
    Ok(())
}

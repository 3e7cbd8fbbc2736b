//! Finds the tests in a user's folder. What looks like a test and could not run is refused, and never left out.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use qibemu_lab::tell;
use qibemu_mad::is_plain;
use qibemu_suite::Header;
use qibemu_trace::format::printable;

use super::needs::Needs;

/// How much of a file is examined.
const MAX_BYTES: u64 = 1 << 20;
const ELF: &[u8] = b"\x7fELF";
const BYTE_ORDER_MARK: &str = "\u{feff}";
const SCRIPT_EXTENSIONS: [&str; 4] = ["sh", "bash", "py", "pl"];

pub struct OwnTest {
    /// `FOLDER::FILE`.
    pub name: String,
    pub file_name: String,
    pub needs: Needs,
    /// Whether it has CRLF line ends or a byte order mark, with which no script runs.
    pub is_from_windows: bool,
}

/// The tests, in an order that is the same on any machine.
pub fn read(folder: &Path) -> anyhow::Result<Vec<OwnTest>> {
    let (group, mut tests) = (group(folder)?, Vec::new());
    for path in files(folder)? {
        tests.extend(read_one(&group, &path)?);
    }
    ensure!(!tests.is_empty(), "{} has no test: no executable file lies directly in it", folder.display());
    Ok(tests)
}

/// `None` if the file is no test.
pub fn read_one(group: &str, path: &Path) -> anyhow::Result<Option<OwnTest>> {
    let Some((header, is_from_windows)) = examine(path)? else { return Ok(None) };
    let file_name = path.file_name().and_then(|name| name.to_str()).filter(|name| name.chars().all(is_plain));
    let file_name = file_name.with_context(|| format!("a report cannot carry the name of {path:?}; rename it"))?;
    let (name, needs) = (format!("{group}::{file_name}"), Needs::new(path, header)?);
    Ok(Some(OwnTest { name, file_name: file_name.into(), needs, is_from_windows }))
}

/// The first part of its tests' names.
pub fn group(folder: &Path) -> anyhow::Result<String> {
    // As it was typed, since a link may lead elsewhere on another runner.
    let name = folder.file_name().map_or_else(|| folder.canonicalize(), |_| Ok(folder.into()));
    let name = name.with_context(|| format!("cannot read the folder {}", folder.display()))?;
    Ok(printable(&name.file_name().unwrap_or("tests".as_ref()).to_string_lossy()).replace(':', "_"))
}

/// The files that are tests, or are refused as such.
pub fn scripts(folder: &Path) -> Vec<PathBuf> {
    let is_script =
        |path: &PathBuf| start_of(path).is_ok_and(|(start, is_executable)| is_executable || is_program(path, &start));
    files(folder).unwrap_or_default().into_iter().filter(is_script).collect()
}

/// All but folders, hidden files and editors' backups.
fn files(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let is_hidden = |name: &[u8]| name.starts_with(b".") || name.ends_with(b"~") || name.ends_with(b"#");
    // A broken link stays, to be refused.
    paths.retain(|path| {
        !is_hidden(path.file_name().unwrap_or_default().as_bytes()) && (path.is_file() || !path.exists())
    });
    paths.sort();
    Ok(paths)
}

/// A file's first bytes, and whether it is executable.
fn start_of(path: &Path) -> std::io::Result<(Vec<u8>, bool)> {
    let (file, mut start) = (File::open(path)?, Vec::new());
    let mode = file.metadata()?.permissions().mode();
    file.take(MAX_BYTES).read_to_end(&mut start).map(|_| (start, mode & 0o111 != 0))
}

/// Objects, modules and shared libraries are ELF too.
fn is_program(path: &Path, start: &[u8]) -> bool {
    const TYPE: usize = 16;
    let is_library = path.file_name().unwrap_or_default().to_string_lossy().split('.').skip(1).any(|part| part == "so");
    let is_script = start.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(start).starts_with(b"#!");
    is_script || start.starts_with(ELF) && matches!(start.get(TYPE), Some(2 | 3)) && !is_library
}

/// The header and [`OwnTest::is_from_windows`], if the file is a test.
fn examine(path: &Path) -> anyhow::Result<Option<(Header, bool)>> {
    let shown = path.display();
    let (start, is_executable) = start_of(path).with_context(|| format!("cannot read {shown}"))?;
    let is_program = is_program(path, &start);
    ensure!(
        is_executable || !is_program,
        "{shown} is not executable; use chmod +x, or move it into a folder below if it is no test"
    );
    if start.starts_with(ELF) {
        return Ok(is_program.then(Default::default));
    } else if !is_program {
        ensure!(
            !is_executable,
            "{shown}:1: a test starts with #! and its interpreter, in UTF-8; use chmod -x if this is no test"
        );
        if path.extension().is_some_and(|extension| SCRIPT_EXTENSIONS.iter().any(|script| extension == *script)) {
            tell!("qibemu: {} is not run, since it is not executable", printable(&shown.to_string()));
        }
        return Ok(None);
    }
    // A script may end with an archive.
    let text = String::from_utf8_lossy(start.split(|&byte| byte == 0).next().unwrap_or_default());
    let is_from_windows = text.starts_with(BYTE_ORDER_MARK) || text.contains("\r\n");
    let text = text.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n");
    if text.split('\n').next().is_some_and(|line| line.contains('\r')) || is_from_windows && start.contains(&0) {
        bail!("{shown}:1: carriage returns break this script; save it with LF");
    }
    let header = Header::parse(&text).map_err(|error| anyhow::anyhow!("{shown}:{error}"))?;
    Ok(Some((header, is_from_windows)))
}

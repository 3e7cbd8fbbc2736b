//! Carries the downloads to another host, as a gzipped tar: a line that names the format, then each step's folder.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use tempfile::TempPath;

use super::cache::{Cache, Step};
use super::{SECOND_KERNEL, downloads, kernel};
use crate::error::{Error, IoContext, Result};

/// The first member. It lists the folders that follow, one a line.
const MANIFEST: &str = "qibemu-export-1";
/// Several times what an export unpacks to.
const MAX_UNPACKED_BYTES: u64 = 4 << 30;

const FOREIGN: &str = "is not an export of qibemu; make one with `qibemu setup --export FILE`";
const OTHER_VERSION: &str = "is from another version of qibemu; export it again with this version";

fn contents(has_second_kernel: bool) -> Vec<Step> {
    downloads().into_iter().chain(has_second_kernel.then(|| kernel::step(SECOND_KERNEL))).collect()
}

fn manifest(steps: &[Step]) -> String {
    steps.iter().map(|step| format!("{}\n", step.folder)).collect()
}

impl Cache {
    /// Provisions everything, the private QEMU included, and writes it to `file`, which appears only once it is whole.
    pub fn export(&self, file: &Path) -> Result<()> {
        if file.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Err(Error::BadArchive { path: file.into(), problem: "is not a plain file; name one".into() });
        }
        // A fixed name, so that the next run replaces what an interrupted one left.
        let path = std::path::absolute(file.with_added_extension("partial")).at("create", file)?;
        let partial = File::create(&path).at("create", file)?;
        let path = TempPath::try_from_path(path).at("create", file)?;
        self.setup()?;
        self.private_qemu()?;
        match self.parts(SECOND_KERNEL) {
            Err(error @ (Error::Download { .. } | Error::NoApt)) => {
                tell!("qibemu: the file will lack Linux {SECOND_KERNEL}: {error}");
            }
            fetched => drop(fetched?),
        }
        self.with_progress(&format!("Writing {}", file.display()), |_| self.pack(&partial).at("write", file))?;
        path.persist(file).map_err(|failure| failure.error).at("write", file)
    }

    fn pack(&self, file: &File) -> io::Result<()> {
        let mut archive = tar::Builder::new(GzEncoder::new(BufWriter::new(file), Compression::fast()));
        archive.follow_symlinks(false);
        let steps = contents(kernel::find(self, SECOND_KERNEL).is_some());
        let manifest = manifest(&steps);
        let mut header = tar::Header::new_gnu();
        header.set_size(manifest.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, MANIFEST, manifest.as_bytes())?;
        for step in steps {
            archive.append_dir_all(&step.folder, self.root().join(&step.folder))?;
        }
        archive.into_inner()?.finish()?.flush()?;
        file.sync_all()
    }

    /// Takes from `file` what this cache lacks, once all of the file has proved sound.
    pub fn import(&self, file: &Path) -> Result<()> {
        let reader = BufReader::new(File::open(file).at("open", file)?);
        let refuse = |problem| Error::BadArchive { path: file.into(), problem };
        let (staged, steps) = self.with_progress(&format!("Reading {}", file.display()), |progress| {
            let staged = self.reserve("import", progress)?;
            let steps = unpack(reader, staged.folder.path()).map_err(refuse)?;
            Ok((staged, steps))
        })?;
        for mut step in steps {
            step.title = step.title.replace("Fetching", "Importing");
            let from = staged.folder.path().join(&step.folder);
            self.provide(&step, |dirs| fs::rename(&from, &dirs.out).at("move", &from))?;
        }
        Ok(())
    }
}

/// Returns the steps that it held. The error completes "FILE ...".
fn unpack(reader: impl io::BufRead, into: &Path) -> Result<Vec<Step>, String> {
    let mut archive = tar::Archive::new(GzDecoder::new(reader).take(MAX_UNPACKED_BYTES));
    let mut entries = archive.entries().or(Err(FOREIGN))?;
    let first = entries.next().and_then(Result::ok).filter(|entry| *entry.path_bytes() == *MANIFEST.as_bytes());
    let mut listed = String::new();
    first.ok_or(FOREIGN)?.take(4096).read_to_string(&mut listed).or(Err(FOREIGN))?;
    let steps = [true, false].map(contents).into_iter().find(|steps| manifest(steps) == listed).ok_or(OTHER_VERSION)?;

    let damaged = |cause: io::Error| match cause.kind() {
        io::ErrorKind::StorageFull => "does not fit in the cache; make room, or set XDG_CACHE_HOME".into(),
        _ => format!("is damaged ({cause}); copy or export it again"),
    };
    for entry in entries {
        entry.and_then(|mut entry| entry.unpack_in(into)).map_err(damaged)?;
    }
    // gzip's checksum comes last.
    let mut rest = archive.into_inner();
    io::copy(&mut rest, &mut io::sink()).map_err(damaged)?;
    if rest.limit() == 0 {
        return Err(FOREIGN.into());
    }
    match steps.iter().find(|step| !step.is_complete_in(into) || into.join(&step.folder).is_symlink()) {
        Some(step) => Err(damaged(io::Error::other(format!("it lacks {}", step.folder)))),
        None => Ok(steps),
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::super::{qemu, tree};
    use super::*;

    /// A cache whose every file holds `text`.
    fn filled(text: &str) -> (Cache, TempDir) {
        let (cache, home) = empty();
        for step in contents(true) {
            step.outputs
                .iter()
                .for_each(|file| tree::write(&cache.root().join(&step.folder).join(file), text).unwrap());
        }
        (cache, home)
    }

    fn empty() -> (Cache, TempDir) {
        let home = tempfile::tempdir().unwrap();
        (Cache::at(home.path().join("cache")).unwrap(), home)
    }

    fn exported(text: &str) -> Vec<u8> {
        let (cache, home) = filled(text);
        let file = home.path().join("export");
        cache.pack(&File::create(&file).unwrap()).unwrap();
        fs::read(file).unwrap()
    }

    fn import(cache: &Cache, bytes: &[u8]) -> Result<()> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        cache.import(file.path())
    }

    fn texts(cache: &Cache) -> Vec<String> {
        let read = |step: &Step| fs::read_to_string(cache.find(step)?.join(step.outputs[0])).ok();
        contents(true).iter().filter_map(read).collect()
    }

    #[test]
    fn an_import_fills_the_gaps_and_keeps_what_was_there() {
        let (cache, _home) = filled("ours");
        fs::remove_dir_all(cache.find(&qemu::step()).unwrap()).unwrap();
        import(&cache, &exported("theirs")).unwrap();
        assert_eq!(texts(&cache), ["theirs", "ours", "ours", "ours", "ours", "ours"]);
    }

    #[test]
    fn an_export_may_lack_the_second_kernel() {
        let ((theirs, home), (cache, _home)) = (filled("theirs"), empty());
        fs::remove_dir_all(kernel::find(&theirs, SECOND_KERNEL).unwrap().folder).unwrap();
        theirs.pack(&File::create(home.path().join("export")).unwrap()).unwrap();
        cache.import(&home.path().join("export")).unwrap();
        assert_eq!(texts(&cache), ["theirs"; 5]);
    }

    #[test]
    fn a_cut_or_altered_export_brings_in_nothing() {
        let (cache, _home) = empty();
        let sound = exported("sound");
        let inflate = |bytes: &[u8]| {
            let mut plain = Vec::new();
            GzDecoder::new(bytes).read_to_end(&mut plain).ok().map(|_| plain)
        };
        // The first ten bytes are gzip's header, some of which mean nothing.
        for at in (10..sound.len()).step_by(37).chain([sound.len() - 1, sound.len() - 8]) {
            let flipped = |bits: u8| [&sound[..at], &[sound[at] ^ bits], &sound[at + 1..]].concat();
            // A change that inflates to the same bytes is no damage, and at a few places every change does.
            let altered = (1..=0xff).rev().map(flipped).find(|it| inflate(it) != inflate(&sound));
            for bytes in [&sound[..at]].into_iter().chain(altered.as_deref()) {
                assert!(matches!(import(&cache, bytes), Err(Error::BadArchive { .. })), "at {at}");
                assert_eq!(texts(&cache), [""; 0]);
            }
        }
    }

    #[test]
    fn other_archives_are_told_apart() {
        let archive_of = |name: &str, text: &str| {
            let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            archive.append_data(&mut header, name, text.as_bytes()).unwrap();
            archive.into_inner().unwrap().finish().unwrap()
        };
        let refusal = |bytes: &[u8]| import(&empty().0, bytes).unwrap_err().to_string();
        assert!(refusal(b"").contains("is not an export"));
        assert!(refusal(&archive_of("README", "hello")).contains("is not an export"));
        assert!(refusal(&archive_of(MANIFEST, "qemu-0123\n")).contains("another version"));
        assert!(refusal(&archive_of(MANIFEST, &manifest(&contents(true)))).contains("it lacks qemu-"));
    }
}

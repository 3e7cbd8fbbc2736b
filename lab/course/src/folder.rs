//! The learner's folder. Nothing that a learner has written in it is ever lost.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Files, LESSONS, Lesson, Track};

/// Far above what any lesson needs.
const MAX_SOURCE_BYTES: u64 = 1 << 20;

pub struct Folder(pub PathBuf);

macro_rules! kit_files {
    ($($name:literal),*) => { vec![$(($name.into(), include_bytes!(concat!("../kit/", $name)).into())),*] };
}

/// The files that come with every lesson of a track.
fn kit(track: Track) -> Files {
    let mut files: Files = match track {
        Track::Program => kit_files!["kit.c", "kit.h"],
        Track::Module => kit_files!["chip.c", "chip.h", "strict.c", "strict.h"],
    };
    files.push(("regs.h".into(), qibemu_trace::views::reference::c_header().into()));
    files
}

impl Folder {
    pub fn is_a_course(&self) -> bool {
        ["kit.h", "strict.h"].iter().any(|name| self.0.join(name).exists())
    }

    pub fn source(&self, lesson: Lesson) -> PathBuf {
        self.0.join(lesson.file("c"))
    }

    /// The lessons that have a C file here.
    pub fn started(&self) -> Vec<Lesson> {
        LESSONS.into_iter().filter(|&lesson| self.source(lesson).exists()).collect()
    }

    /// Writes a lesson's starting file, and the solution of each earlier one that has no file here. With
    /// `from_solutions`, the solutions also take the place of the learner's earlier files. Returns what it did.
    pub fn start(&self, lesson: Lesson, from_solutions: bool) -> Result<Vec<String>, Error> {
        fs::create_dir_all(&self.0).map_err(Error::at(&self.0))?;
        let pages = lesson.and_earlier().iter().map(|it| (it.file("md"), it.page.into()));
        for (name, bytes) in
            kit(lesson.track()).into_iter().chain(pages).filter(|(name, _)| !self.0.join(name).exists())
        {
            let path = self.0.join(name);
            self.draft(&bytes[..]).and_then(|draft| publish(draft, &path)).map_err(Error::at(&path))?;
        }
        let mut notes = Vec::new();
        for &each in lesson.and_earlier() {
            let (path, is_earlier) = (self.source(each), each.number < lesson.number);
            let text = if is_earlier { each.solution() } else { each.starter() };
            let gives_way = from_solutions && is_earlier && fs::read(&path).is_ok_and(|own| own != text.as_bytes());
            if gives_way || !path.exists() {
                let draft = self.draft(text.as_bytes()).map_err(Error::at(&path))?;
                if gives_way {
                    notes.push(format!("Your {} is now {}.", each.file("c"), set_aside(&path)?.display()));
                }
                publish(draft, &path).map_err(Error::at(&path))?;
                notes.extend(is_earlier.then(|| format!("{} is the reference solution.", each.file("c"))));
            } else if !is_earlier {
                notes.push(format!("{} is left as you have it. Delete it to start afresh.", each.file("c")));
            }
        }
        Ok(notes)
    }

    /// The learner's files up to this lesson, and our own copy of the kit.
    pub(crate) fn sources(&self, lesson: Lesson) -> Result<Files, String> {
        let own = lesson.and_earlier().iter().map(|&it| Ok((it.file("c"), self.read(it)?)));
        own.chain(kit(lesson.track()).into_iter().map(Ok)).collect()
    }

    fn read(&self, lesson: Lesson) -> Result<Vec<u8>, String> {
        let (path, name, mut bytes) = (self.source(lesson), lesson.file("c"), Vec::new());
        if !path.is_file() {
            return Err(format!("there is no file {name}; `qibemu learn start {}` makes it", lesson.number));
        }
        let read = File::open(path).and_then(|file| file.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes));
        match read.map_err(|cause| format!("cannot read {name}: {cause}"))? as u64 {
            0..=MAX_SOURCE_BYTES => Ok(bytes),
            _ => Err(format!("{name} is longer than {MAX_SOURCE_BYTES} bytes")),
        }
    }

    /// Keeps a recording. It takes the place of whatever has its name, and so never writes through a link.
    pub(crate) fn keep(&self, recording: &Path, name: &str) -> io::Result<()> {
        publish(self.draft(File::open(recording)?)?, &self.0.join(name))
    }

    /// A file gets its name only once it is whole: a later start would keep a part of one as the learner's work.
    fn draft(&self, mut contents: impl Read) -> io::Result<NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        let mut draft = builder.prefix(".qibemu").permissions(Permissions::from_mode(0o666)).tempfile_in(&self.0)?;
        io::copy(&mut contents, draft.as_file_mut())?;
        // Some file systems say only now that they are full.
        draft.as_file().sync_data().map(|()| draft)
    }
}

fn publish(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}

fn set_aside(path: &Path) -> Result<PathBuf, Error> {
    let mut names = (1..).map(|number| path.with_added_extension(format!("mine-{number}")));
    let aside = names.find(|name| name.symlink_metadata().is_err()).expect("a folder has only so many files");
    fs::rename(path, &aside).map_err(Error::at(path)).map(|()| aside)
}

//! Builds a learner's driver, and has the judge of its track try it.

use std::fs;
use std::path::{Path, PathBuf};

use qibemu_lab::{Cache, DebianKernel, Guest};

use crate::bench::{Bench, Hardware};
use crate::{Error, Files, Folder, Lesson, Report, Track, module, program};

pub struct Classroom {
    /// The binary, which is run as the server.
    qibemu: PathBuf,
    seed: u64,
    starts_warm: bool,
    pub(crate) kernel: DebianKernel,
    pub(crate) cache: Cache,
    /// A program leaves its guest fit for the next.
    pub(crate) spare: Option<Bench>,
}

impl Classroom {
    /// The learner's `seed` decides the board and every GUID.
    pub fn new(qibemu: PathBuf, seed: u64, kernel: DebianKernel, starts_warm: bool) -> Result<Self, Error> {
        Ok(Self { qibemu, seed, starts_warm, kernel, cache: Cache::from_env()?, spare: None })
    }

    /// Fetches what only the course needs, for learners who cannot write to the cache.
    pub fn provide(cache: &Cache, kernel: DebianKernel) -> Result<(), Error> {
        cache.provide_headers(kernel)?;
        Ok(cache.root_image(&[program::DEBUGGER.into()]).map(drop)?)
    }

    /// Builds, runs and judges a lesson, and leaves its trace and its capture in the folder.
    pub fn check(&mut self, lesson: Lesson, folder: &Folder) -> Result<Report, Error> {
        let mut report = Report::of(lesson);
        match (folder.sources(lesson), lesson.track()) {
            (Err(problem), _) => report.problem = Some(problem),
            (Ok(files), Track::Program) => program::check(self, lesson, &files, folder, &mut report)?,
            (Ok(files), Track::Module) => module::check(self, lesson, files, folder, &mut report)?,
        }
        Ok(Report { passed: report.is_well_so_far(), ..report })
    }

    /// Runs gdb on the program of an early lesson, with this process's input and output.
    pub fn debug_program(&self, lesson: Lesson, folder: &Folder) -> Result<(), Error> {
        program::debug(self, lesson, &folder.sources(lesson).map_err(Error::Refused)?)
    }

    /// Writes the source of a later lesson's module into `source`. Returns the options for a shell that has it.
    pub fn stage_module(&self, lesson: Lesson, folder: &Folder, source: &Path) -> Result<Vec<String>, Error> {
        write_all(&module::sources(lesson, folder.sources(lesson).map_err(Error::Refused)?), source)?;
        let Hardware { board, has_manager, .. } = self.hardware(lesson);
        let manager = if has_manager { "builtin" } else { "none" };
        let options = format!("--kernel={} --board={board} --sm={manager} --cpus=2 --iommu --no-driver", self.kernel);
        Ok(options.split(' ').map(String::from).collect())
    }

    pub(crate) fn hardware(&self, lesson: Lesson) -> Hardware {
        Hardware::of(self.seed, lesson)
    }

    pub(crate) fn start_bench(&self, hardware: Hardware, guest: Guest) -> Result<Bench, Error> {
        let plan = hardware.plan(self.qibemu.clone(), guest);
        Bench::start(hardware, qibemu_lab::Plan { starts_warm: self.starts_warm, ..plan })
    }
}

pub(crate) fn write_all(files: &Files, folder: &Path) -> Result<(), Error> {
    files.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes).map_err(Error::at(folder.join(name))))
}

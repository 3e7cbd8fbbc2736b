//! A guest in which learners' programs drive the chip, through vfio-pci behind an IOMMU.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use qibemu_lab::qemu_args::{MemorySize, QemuArgs};
use qibemu_lab::{Cache, Guest, KernelSeries, Node, Scratch, Server, tail};
use qibemu_trace::format::Reader;
use serde::Serialize;

use crate::folder::kit;
use crate::goals::{self, Goal};
use crate::observed::Observed;
use crate::{Error, Folder, Learner, Lesson};

const PROGRAM: &str = "/tmp/driver";
const PROGRAM_SECONDS: &str = "30";
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_CAPTURE_BYTES: u64 = 256 << 10;
/// What `timeout` exits with.
const TIMED_OUT: i32 = 124;
const SEGMENTATION_FAULT: i32 = 128 + 11;

/// How a lesson went. Its JSON is a stable interface.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The lesson's number.
    pub lesson: usize,
    /// Its name.
    pub name: &'static str,
    /// Whether every goal was met, with no mistake and no problem.
    pub passed: bool,
    /// What the chip had to see. Empty if the program could not be built.
    pub goals: Vec<Goal>,
    /// The chip's rules that the program broke.
    pub mistakes: Vec<String>,
    /// Why the program was not built, or did not end well.
    pub problem: Option<String>,
    /// The compiler's warnings, and the end of what the program printed.
    pub output: String,
}

/// Boots when it is first needed, and again for a lesson that needs another subnet.
pub struct Classroom {
    qibemu: PathBuf,
    learner: Learner,
    cache: Cache,
    lab: Option<Lab>,
}

struct Lab {
    node: Node,
    server: Server,
    has_manager: bool,
    scratch: Scratch,
}

impl Classroom {
    /// `qibemu` is the binary, which is run as the server.
    pub fn new(qibemu: PathBuf, learner: Learner) -> Result<Self, Error> {
        Ok(Self { qibemu, learner, cache: Cache::from_env()?, lab: None })
    }

    /// Builds, runs and judges a lesson, and leaves its trace and its capture in the folder.
    pub fn check(&mut self, lesson: Lesson, folder: &Folder) -> Result<Report, Error> {
        let Lesson { number, name, .. } = lesson;
        let mut report = Report {
            lesson: number,
            name,
            passed: false,
            goals: vec![],
            mistakes: vec![],
            problem: None,
            output: "".into(),
        };
        let own = lesson.and_earlier().iter().map(|&it| Ok((it.file("c"), folder.read(it)?)));
        let files = match own.chain(kit().map(Ok)).collect::<Result<Vec<_>, String>>() {
            Ok(files) => files,
            Err(problem) => return Ok(Report { problem: Some(problem), ..report }),
        };
        // A starting file declares what its missing parts will use. Drivers read one piece of memory as many types.
        let options = ["-O1", "-Wall", "-Wno-unused", "-fno-strict-aliasing", &format!("-DLESSON=lesson_{number}")];
        let (program, messages) = self.cache.compile(&files, &options)?;
        report.output = messages;
        let Some(program) = program else {
            return Ok(Report { problem: Some("it does not compile".into()), ..report });
        };

        let kept = self.lab.take().filter(|lab| lab.has_manager == lesson.needs_manager());
        let lab = kept.map_or_else(|| self.boot(lesson.needs_manager()), Ok)?;
        let [trace, capture] = ["jsonl", "pcapng"].map(|ending| format!("lesson-{number}.{ending}"));
        let (problem, printed) = lab.run(&program, &trace, &capture)?;
        let observed = observe(&lab.scratch.path().join(&trace), &lab.scratch.path().join(&capture))?;
        for name in [trace, capture] {
            // A folder that was handed in may well be read-only.
            folder.keep(&lab.scratch.path().join(&name), &name).ok();
        }
        self.lab = lab.node.check_alive().is_ok().then_some(lab);

        report.output += &printed;
        (report.goals, report.mistakes) = (goals::of(lesson, self.learner, &observed), observed.mistakes(lesson));
        report.passed = problem.is_none() && report.mistakes.is_empty() && report.goals.iter().all(|goal| goal.met);
        Ok(Report { problem, ..report })
    }

    fn boot(&self, has_manager: bool) -> Result<Lab, Error> {
        let (scratch, Learner { board, guid_base }) = (Scratch::new()?, self.learner);
        let manager = if has_manager { "builtin" } else { "none" };
        let args = [format!("--board={board}"), format!("--guid-base={guid_base:#x}"), format!("--sm={manager}")];
        let server = Server::start(&self.qibemu, 1, &args.map(OsString::from), scratch.path())?;

        let guest = Guest::new("node1", self.cache.parts(KernelSeries::default())?, scratch.path());
        let mut qemu = Command::new(&guest.parts.qemu);
        qemu.args(QemuArgs::new(MemorySize::mib(512)).iommu(true).adapter(&server.sockets()[0])?.words());
        // `noxsave` turns AVX off, as it is under TCG. `memcpy` would use it on the BAR, where KVM cannot emulate it.
        let kernel_args = "intel_iommu=on vfio_iommu_type1.allow_unsafe_interrupts=1 noxsave".into();
        let node = Node::boot(qemu, Guest { kernel_args, ..guest })?;
        node.check("modprobe -a vfio-pci vfio_iommu_type1", PATIENCE)?;
        Ok(Lab { node, server, has_manager, scratch })
    }
}

impl Lab {
    /// Returns what went wrong with the program, if anything did, and what it printed.
    fn run(&self, program: &[u8], trace: &str, capture: &str) -> Result<(Option<String>, String), Error> {
        self.node.put(PROGRAM, program, 0o755)?;
        let recordings = [("trace", trace), ("capture", capture)];
        for (kind, name) in recordings {
            self.server.ctl(&[kind, "start", &self.scratch.path().join(name).to_string_lossy()])?;
        }
        let ended = self.node.run(&format!("exec timeout -k 1 {PROGRAM_SECONDS} {PROGRAM} 2>&1"), PATIENCE);
        for (kind, _) in recordings {
            self.server.ctl(&[kind, "stop"])?;
        }
        let ended = match ended {
            Err(qibemu_lab::Error::Guest { what, .. }) => {
                return Ok((Some(format!("the guest {what}")), String::new()));
            }
            other => other?,
        };
        let problem = match ended.code {
            0 => None,
            TIMED_OUT => Some(format!("the program did not end within {PROGRAM_SECONDS} s")),
            SEGMENTATION_FAULT => Some("the program crashed with a segmentation fault".into()),
            code => Some(format!("the program exited with {code}")),
        };
        Ok((problem, if ended.stdout.is_empty() { ended.stdout } else { tail(&ended.stdout) }))
    }
}

fn observe(trace: &Path, capture: &Path) -> Result<Observed, Error> {
    let (mut reader, mut observed) = (Reader::new(File::open(trace).map_err(Error::at(trace))?), Observed::default());
    let read = File::open(capture).and_then(|file| file.take(MAX_CAPTURE_BYTES).read_to_end(&mut observed.capture));
    read.map_err(Error::at(capture))?;
    while let Some(line) = reader.next_line()?.filter(|_| !observed.has_ended) {
        observed.add(line.record.what);
    }
    Ok(observed)
}

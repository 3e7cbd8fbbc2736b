//! A guest in which learners' programs drive the chip, through vfio-pci behind an IOMMU.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use qibemu_chip::Board;
use qibemu_control::{CaptureRequest, CaptureSpec, TraceRequest, TraceSpec};
use qibemu_lab::qemu_args::MemorySize;
use qibemu_lab::{Cache, DebianKernel, Guest, Judge, Lab, Plan, Scratch, ServerPlan, tail};
use qibemu_trace::format::Reader;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::folder::kit;
use crate::goals::{self, Goal};
use crate::observed::Observed;
use crate::{Error, Folder, Lesson};

/// The maker's part of a GUID.
const QLOGIC: u64 = 0x0011_7500_0000_0000;
const PROGRAM: &str = "/tmp/driver";
const PROGRAM_SECONDS: &str = "30";
const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_CAPTURE_BYTES: u64 = 256 << 10;
/// What `timeout` exits with.
const TIMED_OUT: i32 = 124;
const SEGMENTATION_FAULT: i32 = 128 + 11;

/// How a lesson went. Its JSON is a stable interface.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub lesson: usize,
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
    board: Board,
    guid_base: u64,
    starts_warm: bool,
    cache: Cache,
    booted: Option<Booted>,
}

/// The guest, and the folder for its logs and recordings.
struct Booted {
    lab: Lab,
    has_manager: bool,
    scratch: Scratch,
}

impl Classroom {
    /// `qibemu` is the binary, which is run as the server. The learner's `seed` decides the board and every GUID.
    pub fn new(qibemu: PathBuf, seed: u64, starts_warm: bool) -> Result<Self, Error> {
        let hash = Sha256::digest(format!("learner {seed}"));
        let board = if hash[0] % 2 == 0 { Board::Qle7340 } else { Board::Qle7342 };
        let guid_base = QLOGIC | u64::from(u16::from_le_bytes([hash[1], hash[2]])) << 24;
        Ok(Self { qibemu, board, guid_base, starts_warm, cache: Cache::from_env()?, booted: None })
    }

    /// Builds, runs and judges a lesson, and leaves its trace and its capture in the folder.
    pub fn check(&mut self, lesson: Lesson, folder: &Folder) -> Result<Report, Error> {
        let Lesson { number, name, .. } = lesson;
        let mut report = Report { lesson: number, name, ..Report::default() };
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

        let kept = self.booted.take().filter(|booted| booted.has_manager == lesson.needs_manager());
        let booted = kept.map_or_else(|| self.boot(lesson.needs_manager()), Ok)?;
        let [trace, capture] = ["jsonl", "pcapng"].map(|ending| format!("lesson-{number}.{ending}"));
        let (problem, printed) = booted.run(&program, &trace, &capture)?;
        let observed = observe(&booted.scratch.path().join(&trace), &booted.scratch.path().join(&capture))?;
        for name in [trace, capture] {
            // A folder that was handed in may well be read-only.
            folder.keep(&booted.scratch.path().join(&name), &name).ok();
        }
        self.booted = booted.lab.nodes()[0].check_alive().is_ok().then_some(booted);

        report.output += &printed;
        (report.goals, report.mistakes) = (goals::of(lesson, self.board, &observed), observed.mistakes(lesson));
        report.passed = problem.is_none() && report.mistakes.is_empty() && report.goals.iter().all(|goal| goal.met);
        Ok(Report { problem, ..report })
    }

    fn boot(&self, has_manager: bool) -> Result<Booted, Error> {
        let (scratch, Self { qibemu, board, guid_base, starts_warm, .. }) = (Scratch::new()?, self);
        let manager = if has_manager { "--sm=builtin" } else { "--sm=none" };
        let server =
            ServerPlan::new(qibemu, &[&format!("--board={board}"), &format!("--guid-base={guid_base:#x}"), manager]);
        let guest = Guest {
            memory: MemorySize::mib(512),
            iommu: true,
            // `noxsave` turns AVX off, as it is under TCG. `memcpy` would use it on the BAR, where KVM cannot emulate it.
            kernel_args: "vfio_iommu_type1.allow_unsafe_interrupts=1 noxsave".into(),
            ..Guest::new(self.cache.parts(DebianKernel::default())?)
        };
        // A lesson is judged by its trace, so nothing asks for this judge's verdict.
        let plan = Plan { starts_warm: *starts_warm, ..Plan::new(vec![server], vec![guest]) };
        let servers = plan.serve(scratch.path())?;
        let lab = Lab::restore_or_boot(plan, servers, &Judge::default(), scratch.path(), "for a lesson")?;
        if !lab.is_prepared() {
            lab.nodes()[0].check("modprobe -a vfio-pci vfio_iommu_type1", TIMEOUT)?;
            lab.save_prepared(|| ())?;
        }
        Ok(Booted { lab, has_manager, scratch })
    }
}

impl Booted {
    /// Returns what went wrong with the program, if anything did, and what it printed.
    fn run(&self, program: &[u8], trace: &str, capture: &str) -> Result<(Option<String>, String), Error> {
        let (node, server) = (&self.lab.nodes()[0], &self.lab.servers()[0]);
        let [trace, capture] = [trace, capture].map(|name| self.scratch.path().join(name));
        node.put(PROGRAM, program, 0o755)?;
        let trace = TraceSpec { path: trace, nodes: Vec::new(), kinds: Vec::new() };
        server.request(|client| client.trace(TraceRequest::Start(trace)))?;
        server.request(|client| {
            client.capture(CaptureRequest::Start(CaptureSpec { path: capture, ports: Vec::new() }))
        })?;
        let ended = node.run(&format!("exec timeout -k 1 {PROGRAM_SECONDS} {PROGRAM} 2>&1"), TIMEOUT);
        server.request(|client| client.trace(TraceRequest::Stop {}))?;
        server.request(|client| client.capture(CaptureRequest::Stop {}))?;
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

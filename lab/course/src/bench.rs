//! A guest with its board behind an IOMMU, and the recordings of what happens on it.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use qibemu_chip::{Board, Defect};
use qibemu_control::{CaptureRequest, CaptureSpec, TraceRequest, TraceSpec};
use qibemu_lab::qemu_args::MemorySize;
use qibemu_lab::{Guest, Judge, Lab, Node, Parts, Plan, Scratch, Server, ServerPlan};
use qibemu_trace::format::Reader;
use sha2::{Digest, Sha256};

use crate::observed::Observed;
use crate::{Error, Folder, Lesson};

/// For the judge's own commands.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);
/// The maker's part of a GUID.
const QLOGIC: u64 = 0x0011_7500_0000_0000;
const MAX_CAPTURE_BYTES: u64 = 256 << 10;
const RECORDINGS: [&str; 2] = ["jsonl", "pcapng"];

/// What the server presents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Hardware {
    pub board: Board,
    pub guid_base: u64,
    pub defect: Option<Defect>,
    pub has_manager: bool,
}

impl Hardware {
    /// The learner's seed decides the board and every GUID.
    pub fn of(seed: u64, lesson: Lesson) -> Self {
        let hash = Sha256::digest(format!("learner {seed}"));
        let board = if hash[0] % 2 == 0 { Board::Qle7340 } else { Board::Qle7342 };
        let guid_base = QLOGIC | u64::from(u16::from_le_bytes([hash[1], hash[2]])) << 24;
        Self { board, guid_base, defect: None, has_manager: lesson.needs_manager() }
    }

    /// The other kind of board, with other GUIDs.
    pub fn other(self) -> Self {
        let board = if self.board == Board::Qle7340 { Board::Qle7342 } else { Board::Qle7340 };
        Self { board, guid_base: self.guid_base ^ 0xa5a5 << 24, ..self }
    }

    /// For `qibemu serve`.
    pub fn options(self) -> Vec<String> {
        let Self { board, guid_base, defect, has_manager } = self;
        let manager = if has_manager { "--sm=builtin" } else { "--sm=none" };
        let options = [format!("--board={board}"), format!("--guid-base={guid_base:#x}"), manager.into()];
        options.into_iter().chain(defect.map(|defect| format!("--broken={defect}"))).collect()
    }

    /// A lab of one such guest, with no driver loaded.
    pub fn plan(self, qibemu: PathBuf, guest: Guest) -> Plan {
        let server =
            ServerPlan { args: self.options().into_iter().map(Into::into).collect(), ..ServerPlan::new(qibemu, &[]) };
        Plan { load_driver: false, await_ports: false, ..Plan::new(vec![server], vec![guest]) }
    }
}

pub(crate) fn guest(parts: Parts, cpus: u32, kernel_args: &str) -> Guest {
    Guest { memory: MemorySize::mib(512), iommu: true, cpus, kernel_args: kernel_args.into(), ..Guest::new(parts) }
}

pub(crate) struct Bench {
    pub lab: Lab,
    pub judge: Judge,
    pub hardware: Hardware,
    /// For the logs and the recordings.
    scratch: Scratch,
}

impl Bench {
    pub fn start(hardware: Hardware, plan: Plan) -> Result<Self, Error> {
        let (scratch, judge) = (Scratch::new()?, Judge::default());
        let servers = plan.serve(scratch.path())?;
        let lab = Lab::ready(plan, servers, &judge, scratch.path()).map_err(|failure| Error::Rig(failure.reason))?;
        Ok(Self { lab, judge, hardware, scratch })
    }

    pub fn node(&self) -> &Node {
        &self.lab.nodes()[0]
    }

    pub fn server(&self) -> &Server {
        &self.lab.servers()[0]
    }

    fn recordings(&self) -> [PathBuf; 2] {
        RECORDINGS.map(|ending| self.scratch.path().join("lesson").with_extension(ending))
    }

    pub fn start_recording(&self) -> Result<(), Error> {
        let [trace, capture] = self.recordings();
        let trace = TraceSpec { path: trace, nodes: Vec::new(), kinds: Vec::new() };
        let capture = CaptureSpec { path: capture, ports: Vec::new() };
        self.server().request(|client| client.trace(TraceRequest::Start(trace)))?;
        self.server().request(|client| client.capture(CaptureRequest::Start(capture)))?;
        Ok(())
    }

    pub fn stop_recording(&self) -> Result<(), Error> {
        self.server().request(|client| client.trace(TraceRequest::Stop {}))?;
        self.server().request(|client| client.capture(CaptureRequest::Stop {}))?;
        Ok(())
    }

    /// Reads recordings that have stopped.
    pub fn observe(&self, lesson: Lesson) -> Result<Observed, Error> {
        let ([trace, capture], mut observed) = (self.recordings(), Observed::of(lesson));
        let mut reader = Reader::new(File::open(&trace).map_err(Error::at(&trace))?);
        let read =
            File::open(&capture).and_then(|file| file.take(MAX_CAPTURE_BYTES).read_to_end(&mut observed.capture));
        read.map_err(Error::at(capture))?;
        while let Some(line) = reader.next_line()?.filter(|_| !observed.has_ended) {
            observed.add(line.record.what);
        }
        Ok(observed)
    }

    pub fn keep_recordings(&self, lesson: Lesson, folder: &Folder) {
        for (path, ending) in self.recordings().iter().zip(RECORDINGS) {
            // A folder that was handed in may well be read-only.
            folder.keep(path, &format!("lesson-{}.{ending}", lesson.number)).ok();
        }
    }
}

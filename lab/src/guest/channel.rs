//! The host's end of the channel to a guest's agent (guest/agent.c), which carries many commands at once.
//!
//! One thread reads the socket and another writes it, so a guest that is stuck blocks no sender.

mod frames;
mod hold;

use std::collections::HashMap;
use std::io::ErrorKind::InvalidData;
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use nix::sys::signal::Signal;
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

pub(crate) use self::frames::*;
use self::hold::Hold;
pub(crate) use self::hold::SavedChannel;
use crate::host;
use crate::judge::KernelLog;
use crate::timeline::GuestTimeline;

/// Of each output that nobody has taken yet, at least the last so many bytes are kept, and at most twice that.
const KEPT_OUTPUT: usize = 16 << 20;
/// Streams wait while so many bytes are queued for the guest.
const MAX_UNSENT: usize = 4 << 20;
/// The exit code of a command that a reboot has ended.
const KILLED: i32 = 128 + 9;
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// What has come back from one command.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Received {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub code: Option<i32>,
    /// The command has read the byte that it was offered.
    pub has_accepted: bool,
    /// The guest has yet to pass on the last piece of input.
    is_feeding: bool,
}

impl Received {
    /// All of a command that has ended.
    pub fn whole(stdout: Vec<u8>, stderr: Vec<u8>, code: i32) -> Self {
        Self { stdout, stderr, code: Some(code), ..Self::default() }
    }
}

/// Why a wait ended without what it waited for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum WaitError {
    Closed,
    TimedOut,
}

#[derive(Default)]
struct State {
    /// How often an agent has started.
    boots: u32,
    closed: bool,
    last_job: u32,
    jobs: HashMap<JobId, Received>,
    /// Whole frames for the writing thread.
    unsent: Vec<u8>,
    hold: Option<Hold>,
    watcher: Option<thread::Thread>,
}

impl State {
    fn new_job(&mut self) -> JobId {
        self.last_job += 1;
        let job = JobId(self.last_job);
        self.jobs.insert(job, Received::default());
        job
    }

    /// Whether a stream may go on. What is sent to a closed channel takes no room.
    fn has_room(&self) -> bool {
        self.closed || (self.hold.is_none() && self.unsent.len() < MAX_UNSENT)
    }
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// Wakes the writing thread.
    queued: Condvar,
    kernel_log: Arc<Mutex<KernelLog>>,
    timeline: Arc<GuestTimeline>,
}

pub(crate) struct Channel {
    shared: Arc<Shared>,
}

impl Channel {
    pub fn new(stream: UnixStream, kernel_log: Arc<Mutex<KernelLog>>) -> io::Result<Self> {
        Self::start(stream, kernel_log, State::default())
    }

    fn start(stream: UnixStream, kernel_log: Arc<Mutex<KernelLog>>, state: State) -> io::Result<Self> {
        stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let mut reader = BufReader::new(stream.try_clone()?);
        let timeline = Arc::clone(&kernel_log.lock().timeline);
        let shared = Arc::new(Shared {
            state: state.into(),
            changed: Condvar::new(),
            queued: Condvar::new(),
            kernel_log,
            timeline,
        });
        let (reading, writing) = (Arc::clone(&shared), Arc::clone(&shared));
        thread::spawn(move || {
            while reading.receive(&mut reader).is_ok() {}
            let mut state = reading.state.lock();
            state.closed = true;
            reading.timeline.end_all_commands();
            reading.announce_change(&state);
            reading.queued.notify_all();
        });
        thread::spawn(move || writing.write_queued(&stream));
        Ok(Self { shared })
    }

    pub fn boots(&self) -> u32 {
        self.shared.state.lock().boots
    }

    /// Waits for the agent of this boot, counting from 1.
    pub fn wait_ready(&self, boot: u32, timeout: Duration) -> Result<(), WaitError> {
        self.wait_for(timeout, |state| state.boots >= boot).map(drop)
    }

    /// Starts a command. `argv` holds its words, each ended by a NUL.
    pub fn run(&self, argv: &[u8], input: &[u8]) -> Result<JobId, WaitError> {
        let job = self.new_job();
        self.send_all(job, input.chunks(MAX_PAYLOAD).map(|chunk| (INPUT, chunk)).chain([(RUN, argv)]))?;
        Ok(job)
    }

    /// Waits until each of the guest's CPUs has answered, and all that its kernel has logged so far has arrived.
    pub fn examine(&self, shows_blocked_tasks: bool, timeout: Duration) -> Result<(), WaitError> {
        self.ask(EXAMINE, &[shows_blocked_tasks.into()], timeout).map(drop)
    }

    /// Makes the guest forget what it has cached of these mounts. A relative path is in the root that streams have.
    /// Says whether any process runs, since a file that is in use is not forgotten.
    pub fn remount(&self, paths: &[&str], timeout: Duration) -> Result<bool, WaitError> {
        let paths = Vec::from_iter(paths.iter().flat_map(|path| path.bytes().chain([0])));
        self.ask(REMOUNT, &paths, timeout).map(|code| code != Some(0))
    }

    /// Sends a request that the agent carries out itself, and waits for its exit code.
    fn ask(&self, kind: u32, payload: &[u8], timeout: Duration) -> Result<Option<i32>, WaitError> {
        let job = self.new_job();
        let sent = self.send(job, kind, payload);
        let answered = sent.and_then(|()| self.wait_exit(job, timeout)).map(|()| self.received(job, |got| got.code));
        self.forget(job);
        answered
    }

    pub fn new_job(&self) -> JobId {
        self.shared.state.lock().new_job()
    }

    /// Gives a streaming job one piece of input, or none for its end, once it has taken the last.
    pub fn feed(&self, job: JobId, piece: &[u8], timeout: Duration) -> Result<(), WaitError> {
        let is_ready =
            |state: &State| state.jobs[&job].code.is_some() || (state.has_room() && !state.jobs[&job].is_feeding);
        let mut state = self.wait_for(timeout, is_ready)?;
        state.jobs.get_mut(&job).filter(|job| job.code.is_none()).ok_or(WaitError::Closed)?.is_feeding =
            !piece.is_empty();
        self.queue(&mut state, &frame(FEED, job, piece))
    }

    /// Waits for a streaming job's next output or its end, and lets the guest send as much again.
    pub fn take(&self, job: JobId, timeout: Duration) -> Result<Received, WaitError> {
        let has_changed =
            |got: &Received| !got.stdout.is_empty() || !got.stderr.is_empty() || got.code.is_some() || got.has_accepted;
        let mut state = self.wait_for(timeout, |state| state.has_room() && has_changed(&state.jobs[&job]))?;
        let got = state.jobs.get_mut(&job).ok_or(WaitError::Closed)?;
        let taken = Received { stdout: mem::take(&mut got.stdout), stderr: mem::take(&mut got.stderr), ..*got };
        got.has_accepted = false;
        let length = u32::try_from(taken.stdout.len() + taken.stderr.len()).expect("it is bounded by KEPT_OUTPUT");
        // If the guest has died, its last output is still returned.
        self.queue(&mut state, &frame(TAKEN, job, &length.to_le_bytes())).ok();
        Ok(taken)
    }

    pub fn hand_over(&self, root: &str) -> Result<(), WaitError> {
        self.send(JobId::default(), HAND_OVER, format!("{root}\0").as_bytes())
    }

    /// Whether the channel is neither held nor behind with its writing.
    pub fn has_room(&self) -> bool {
        self.shared.state.lock().has_room()
    }

    /// Lets one thread wait for many channels.
    pub fn unpark_on_change(&self, watcher: thread::Thread) {
        self.shared.state.lock().watcher = Some(watcher);
    }

    pub fn is_closed(&self) -> bool {
        self.shared.state.lock().closed
    }

    /// Waits until all that the guest sent before its end has been dealt with.
    pub fn wait_closed(&self, timeout: Duration) {
        self.wait_for(timeout, |_| false).ok();
    }

    pub fn kill(&self, job: JobId, signal: Signal) -> Result<(), WaitError> {
        self.send(job, KILL, &(signal as i32).to_le_bytes())
    }

    pub fn wait_exit(&self, job: JobId, timeout: Duration) -> Result<(), WaitError> {
        self.wait_for(timeout, |state| state.jobs[&job].code.is_some()).map(drop)
    }

    pub fn received<T>(&self, job: JobId, look: impl FnOnce(&Received) -> T) -> T {
        look(&self.shared.state.lock().jobs[&job])
    }

    pub fn forget(&self, job: JobId) {
        self.shared.state.lock().jobs.remove(&job);
    }

    fn wait_for(&self, timeout: Duration, done: impl Fn(&State) -> bool) -> Result<MutexGuard<'_, State>, WaitError> {
        let mut state = self.shared.state.lock();
        self.shared.changed.wait_while_for(&mut state, |state| !done(state) && !state.closed, timeout);
        match (done(&state), state.closed) {
            (true, _) => Ok(state),
            (false, true) => Err(WaitError::Closed),
            (false, false) => Err(WaitError::TimedOut),
        }
    }

    pub fn send(&self, job: JobId, kind: u32, payload: &[u8]) -> Result<(), WaitError> {
        self.send_all(job, [(kind, payload)])
    }

    fn send_all<'a>(&self, job: JobId, frames: impl IntoIterator<Item = (u32, &'a [u8])>) -> Result<(), WaitError> {
        let mut state = self.shared.state.lock();
        frames.into_iter().try_for_each(|(kind, payload)| {
            if let Some(words) = command_in(kind, payload).filter(|_| !state.closed) {
                self.shared.timeline.start_command(job.0, words);
            }
            self.queue(&mut state, &frame(kind, job, payload))
        })
    }

    fn queue(&self, state: &mut State, frames: &[u8]) -> Result<(), WaitError> {
        if state.closed {
            return Err(WaitError::Closed);
        }
        state.hold.as_mut().map_or(&mut state.unsent, |hold| &mut hold.deferred).extend(frames);
        self.shared.queued.notify_one();
        Ok(())
    }
}

impl Shared {
    fn announce_change(&self, state: &State) {
        self.changed.notify_all();
        state.watcher.iter().for_each(thread::Thread::unpark);
    }

    fn write_queued(&self, mut stream: &UnixStream) {
        let mut state = self.state.lock();
        loop {
            self.queued.wait_while(&mut state, |state| state.unsent.is_empty() && !state.closed);
            let frames = mem::take(&mut state.unsent);
            if state.closed {
                return;
            } else if frames.len() >= MAX_UNSENT {
                self.announce_change(&state);
            }
            if MutexGuard::unlocked(&mut state, || stream.write_all(&frames)).is_err() {
                // Half a frame may have gone out, so nothing can follow it.
                stream.shutdown(Shutdown::Both).ok();
                return;
            }
        }
    }

    fn receive(&self, reader: &mut impl Read) -> io::Result<()> {
        let (kind, job, payload) = read_frame(reader)?;
        match kind {
            READY => {
                self.timeline.end_all_commands();
                self.kernel_log.lock().start_boot();
            }
            LOG => {
                let (at, (&clock, records)) = (host::clock::now(), payload.split_first_chunk().ok_or(InvalidData)?);
                self.kernel_log.lock().add_live(records, Duration::from_micros(u64::from_le_bytes(clock)), at);
            }
            // Even if its owner has gone.
            EXIT => self.timeline.end_command(job.0, exit_code(&payload)?),
            HEALTH => {
                let (&[taint, warnings], []) = payload.as_chunks() else { return Err(InvalidData.into()) };
                self.kernel_log.lock().compare(u64::from_le_bytes(taint), u64::from_le_bytes(warnings));
            }
            _ => {}
        }
        let state = &mut *self.state.lock();
        match (kind, state.jobs.get_mut(&job)) {
            (READY, _) => {
                state.boots = state.boots.saturating_add(1);
                state.jobs.values_mut().for_each(|job| _ = job.code.get_or_insert(KILLED));
            }
            (STDOUT, Some(job)) => append(&mut job.stdout, &payload),
            (STDERR, Some(job)) => append(&mut job.stderr, &payload),
            (EXIT, Some(job)) => job.code = Some(exit_code(&payload)?),
            (FED, Some(job)) => job.is_feeding = false,
            (ACCEPTED, Some(job)) => job.has_accepted = true,
            (STDOUT | STDERR | EXIT | FED | ACCEPTED, None) | (LOG | HEALTH, _) => {}
            _ => return Err(InvalidData.into()),
        }
        self.announce_change(state);
        Ok(())
    }
}

fn exit_code(payload: &[u8]) -> io::Result<i32> {
    Ok(i32::from_le_bytes(payload.try_into().or(Err(InvalidData))?))
}

fn append(output: &mut Vec<u8>, bytes: &[u8]) {
    if output.len() + bytes.len() > 2 * KEPT_OUTPUT {
        output.drain(..output.len() - KEPT_OUTPUT);
    }
    output.extend(bytes);
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) const LONG: Duration = Duration::from_secs(60);

    /// A channel, new or restored, and the agent's end of it.
    pub(crate) fn connect(saved: Option<&SavedChannel>) -> (Channel, UnixStream) {
        let (host, guest) = UnixStream::pair().unwrap();
        guest.set_read_timeout(Some(LONG)).unwrap();
        let kernel_log = Arc::new(KernelLog::unsaved("node1", crate::judge::Judge::default()).into());
        let channel = match saved {
            Some(saved) => Channel::restored(host, kernel_log, saved),
            None => Channel::new(host, kernel_log),
        };
        (channel.unwrap(), guest)
    }

    #[test]
    fn a_command_goes_out_after_its_input() {
        let (channel, mut guest) = connect(None);
        channel.run(b"cat\0", b"hi").unwrap();
        let mut sent = [0; 30];
        guest.read_exact(&mut sent).unwrap();
        assert_eq!(&sent, b"\x01\0\0\0\x01\0\0\0\x02\0\0\0hi\x02\0\0\0\x01\0\0\0\x04\0\0\0cat\0");
    }

    #[test]
    fn interleaved_output_reaches_the_right_job() {
        let (channel, mut guest) = connect(None);
        let [a, b] = [b"a\0", b"b\0"].map(|argv| channel.run(argv, &[]).unwrap());
        let frames: [(_, _, &[u8]); 5] = [
            (STDOUT, a, b"1"),
            (STDERR, b, b"2"),
            (STDOUT, JobId(9), b"?"),
            (STDOUT, a, b"3"),
            (EXIT, a, b"\x07\0\0\0"),
        ];
        for (kind, job, payload) in frames {
            guest.write_all(&frame(kind, job, payload)).unwrap();
        }
        channel.wait_exit(a, LONG).unwrap();
        assert_eq!(channel.received(a, |got| (got.stdout.clone(), got.code)), (b"13".into(), Some(7)));
        assert_eq!(channel.received(b, |got| got.stderr.clone()), b"2");
        assert_eq!(channel.wait_exit(b, Duration::ZERO), Err(WaitError::TimedOut));
        drop(guest);
        assert_eq!(channel.wait_exit(b, LONG), Err(WaitError::Closed));
    }

    #[test]
    fn nonsense_from_the_guest_closes_the_channel() {
        let too_short = [EXIT, HEALTH, LOG].map(|kind| frame(kind, JobId(1), b"x"));
        for nonsense in [vec![0xff; 12], frame(99, JobId(0), &[])].into_iter().chain(too_short) {
            let (channel, mut guest) = connect(None);
            channel.run(b"a\0", &[]).unwrap();
            guest.write_all(&nonsense).unwrap();
            assert_eq!(channel.wait_ready(1, LONG), Err(WaitError::Closed));
        }
    }

    #[test]
    fn endless_output_keeps_its_end_in_bounded_memory() {
        let mut output = Vec::new();
        (0..100).for_each(|n| append(&mut output, &vec![n; MAX_PAYLOAD]));
        assert!((16 << 20..=32 << 20).contains(&output.len()));
        assert_eq!(output.last(), Some(&99));
    }
}

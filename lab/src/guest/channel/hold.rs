//! Empties a channel, so that its guest can be saved, and takes it up again with a restored guest.
//!
//! HOLD is the host's last frame and its answer is the agent's. So once the answer is here, nothing is on its way.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{ABANDON, Channel, HOLD, JobId, RELEASE, Received, State, WaitError, frame};
use crate::judge::KernelLog;

/// What the host must remember of the channel to a saved guest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedChannel {
    boots: u32,
    last_job: u32,
}

pub(super) struct Hold {
    /// The job that ends when the agent holds. A restored agent already does.
    request: Option<JobId>,
    /// The boot whose agent was asked.
    boot: u32,
    /// The frames to send after the release.
    pub deferred: Vec<u8>,
}

impl Channel {
    /// The channel to a restored guest, which is held until [`Self::release`]. Commands that have no owner by then
    /// keep running, with their input closed and their output discarded.
    pub fn restored(stream: UnixStream, kernel_log: Arc<Mutex<KernelLog>>, saved: &SavedChannel) -> io::Result<Self> {
        let &SavedChannel { boots, last_job } = saved;
        let hold = Some(Hold { request: None, boot: boots, deferred: Vec::new() });
        Self::start(stream, kernel_log, State { boots, last_job, hold, ..State::default() })
    }

    /// Becomes the owner of a restored guest's job, with what it had sent at the save. This must precede the release.
    pub fn adopt(&self, job: JobId, received: Received) {
        self.shared.state.lock().jobs.insert(job, received);
    }

    /// Waits until the agent has read all that was sent, and has sent its last frame, after the kernel's log so far.
    /// The guest runs on. From now until [`Self::release`], even if this fails, frames are queued and streams wait.
    pub fn hold(&self, timeout: Duration) -> Result<(), WaitError> {
        let mut state = self.shared.state.lock();
        if state.hold.is_none() {
            let request = state.new_job();
            self.queue(&mut state, &frame(HOLD, request, &[]))?;
            state.hold = Some(Hold { request: Some(request), boot: state.boots, deferred: Vec::new() });
        }
        drop(state);
        let is_held = |state: &State| {
            let has_ended = |job| state.jobs[&job].code.is_some();
            !state.closed
                && state
                    .hold
                    .as_ref()
                    .is_some_and(|hold| hold.boot == state.boots && hold.request.is_none_or(has_ended))
        };
        self.wait_for(timeout, is_held).map(drop)
    }

    /// Makes sure that the channel is still held, and so empty both ways, and returns its state.
    pub fn seal(&self, timeout: Duration) -> Result<SavedChannel, WaitError> {
        self.hold(timeout)?;
        let state = self.shared.state.lock();
        Ok(SavedChannel { boots: state.boots, last_job: state.last_job })
    }

    /// Lets both sides go on. It does nothing unless a hold was asked for.
    pub fn release(&self) -> Result<(), WaitError> {
        let mut state = self.shared.state.lock();
        let Some(hold) = state.hold.take() else { return Ok(()) };
        let mut frames = frame(RELEASE, JobId::default(), &[]);
        if let Some(request) = hold.request {
            state.jobs.remove(&request);
        } else {
            let owned: Vec<u8> = state.jobs.keys().flat_map(|job| job.0.to_le_bytes()).collect();
            frames.extend(frame(ABANDON, JobId::default(), &owned));
        }
        frames.extend(hold.deferred);
        self.shared.announce_change(&state);
        self.queue(&mut state, &frames)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::tests::{LONG, connect};
    use super::super::{EXIT, READY, RUN, STDOUT, read_frame};
    use super::*;

    fn expect(guest: &mut UnixStream, kind: u32) -> JobId {
        let (got, job, _) = read_frame(guest).unwrap();
        assert_eq!(got, kind);
        job
    }

    /// Asks for a hold, and returns the job that the agent must end.
    fn ask(channel: &Channel, guest: &mut UnixStream) -> JobId {
        assert_eq!(channel.hold(Duration::ZERO), Err(WaitError::TimedOut));
        expect(guest, HOLD)
    }

    #[test]
    fn a_hold_comes_after_all_output_and_defers_what_is_sent() {
        let (channel, mut guest) = connect(None);
        let first = channel.run(b"a\0", &[]).unwrap();
        expect(&mut guest, RUN);
        let request = ask(&channel, &mut guest);
        let second = channel.run(b"b\0", &[]).unwrap();
        guest.write_all(&[frame(STDOUT, first, b"last"), frame(EXIT, request, &[0; 4])].concat()).unwrap();
        channel.seal(LONG).unwrap();
        assert_eq!(channel.received(first, |got| got.stdout.clone()), b"last");
        channel.release().unwrap();
        expect(&mut guest, RELEASE);
        assert_eq!(expect(&mut guest, RUN), second);
    }

    #[test]
    fn neither_a_late_answer_nor_a_reboot_passes_for_a_hold() {
        let (channel, mut guest) = connect(None);
        let late = ask(&channel, &mut guest);
        channel.release().unwrap();
        expect(&mut guest, RELEASE);
        ask(&channel, &mut guest);
        let marker = channel.new_job();
        guest.write_all(&[late, marker].map(|job| frame(EXIT, job, &[0; 4])).concat()).unwrap();
        channel.wait_exit(marker, LONG).unwrap();
        assert_eq!(channel.seal(Duration::ZERO), Err(WaitError::TimedOut));
        guest.write_all(&frame(READY, JobId::default(), &[])).unwrap();
        channel.wait_ready(1, LONG).unwrap();
        assert_eq!(channel.seal(Duration::ZERO), Err(WaitError::TimedOut));
    }

    #[test]
    fn a_restored_channel_counts_on_and_abandons_the_old_jobs() {
        let (channel, mut guest) = connect(Some(&SavedChannel { boots: 2, last_job: 7 }));
        assert_eq!(channel.boots(), 2);
        assert_eq!(channel.run(b"a\0", &[]), Ok(JobId(8)));
        channel.release().unwrap();
        expect(&mut guest, RELEASE);
        assert_eq!(read_frame(&mut guest).unwrap(), (ABANDON, JobId(0), vec![8, 0, 0, 0]));
        expect(&mut guest, RUN);
    }
}

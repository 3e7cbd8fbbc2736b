//! Puts a guest's kernel messages and commands on the timeline, which its servers keep.

mod outbox;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use qibemu_control::{GuestEvent, HostTime};
use qibemu_trace::format::What;

pub(crate) use self::outbox::Outbox;
use crate::host;
use crate::kernel_log::LogLine;

/// One guest's part. The default is that of a guest with no adapter, and tells nobody.
#[derive(Default)]
pub(crate) struct GuestTimeline {
    /// Each of its servers, with the index of its first adapter there.
    servers: Vec<(Arc<Outbox>, usize)>,
    last_message: Mutex<HostTime>,
    /// The number and the text of each command, by its job. A restored guest uses the numbers of jobs again.
    running: Mutex<BTreeMap<u32, (u64, String)>>,
}

impl GuestTimeline {
    pub fn new(servers: Vec<(Arc<Outbox>, usize)>) -> Self {
        Self { servers, ..Self::default() }
    }

    /// A kernel's first messages come only when its agent starts, which `await_agent` waits for.
    pub fn while_booting<T>(&self, await_agent: impl FnOnce() -> T) -> T {
        self.servers.iter().for_each(|(outbox, _)| outbox.start_boot());
        let outcome = await_agent();
        self.servers.iter().for_each(|(outbox, _)| outbox.end_boot());
        outcome
    }

    /// Takes lines of a log whose clock had reached `clock` by the time `at`.
    ///
    /// Only a line's age is taken from the guest. Its clock stands still in a pause and goes back in a restore, so no
    /// offset to ours would last. A delay or a pause can make a line seem later than it was, and never earlier.
    pub fn add_messages(&self, lines: &[LogLine], clock: Duration, at: HostTime) {
        let mut last = self.last_message.lock();
        for line in lines {
            let Some(stamp) = line.time else { continue };
            *last = at.minus(clock.saturating_sub(stamp)).max(*last);
            let uptime_us = stamp.as_micros().try_into().unwrap_or(u64::MAX);
            self.add(*last, &What::Kernel { level: line.level(), uptime_us, text: shortened(&line.text) });
        }
    }

    /// Comes before the guest hears of the command.
    pub fn start_command<'a>(&self, job: u32, words: impl Iterator<Item = &'a [u8]>) {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let text = shortened(&shell_words::join(words.map(String::from_utf8_lossy)));
        let id = NUMBERS.fetch_add(1, Relaxed);
        self.running.lock().insert(job, (id, text.clone()));
        self.add(host::clock::now(), &What::Command { action: "start".into(), id, text, code: None });
    }

    /// Does nothing if the job is no command.
    pub fn end_command(&self, job: u32, code: i32) {
        let ended = self.running.lock().remove(&job);
        self.end(ended, Some(code));
    }

    /// The guest has ended or rebooted.
    pub fn end_all_commands(&self) {
        let ended = mem::take(&mut *self.running.lock());
        self.end(ended.into_values(), None);
    }

    fn end(&self, commands: impl IntoIterator<Item = (u64, String)>, code: Option<i32>) {
        for (id, text) in commands {
            self.add(host::clock::now(), &What::Command { action: "end".into(), id, text, code });
        }
    }

    fn add(&self, at: HostTime, record: &What) {
        for &(ref outbox, adapter) in &self.servers {
            outbox.add(GuestEvent { adapter, at, record: record.clone() });
        }
    }
}

fn shortened(text: &str) -> String {
    const ELLIPSIS: &str = "...";
    if text.len() <= GuestEvent::MAX_TEXT_BYTES {
        return text.into();
    }
    [&text[..text.floor_char_boundary(GuestEvent::MAX_TEXT_BYTES - ELLIPSIS.len())], ELLIPSIS].concat()
}

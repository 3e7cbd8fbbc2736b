//! Carries events to one server in batches, on a thread of its own, so that no guest waits for the server.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{mem, thread};

use parking_lot::Mutex;
use qibemu_control::{Client, Error, GuestEvent};
use qibemu_trace::format::What;

use crate::host;

/// How long an event waits for others to go with it.
const GATHERING: Duration = Duration::from_millis(20);
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
/// Of each guest.
const MAX_WAITING: usize = 8192;
/// Even if each byte of their texts needs an escape, so many fit the longest line that a server takes.
const PER_REQUEST: usize = 128;

pub(crate) struct Outbox {
    client: Client,
    /// Whether a guest boots, as the server last heard it. It is locked while sending, which keeps events in order.
    told_booting: Mutex<Option<bool>>,
    booting: AtomicUsize,
    /// By adapter, so that one guest's flood loses nothing of another's.
    waiting: Mutex<BTreeMap<usize, Waiting>>,
    bell: mpsc::SyncSender<()>,
}

#[derive(Default)]
struct Waiting {
    events: Vec<GuestEvent>,
    lost: u64,
}

impl Outbox {
    pub fn new(client: Client) -> Arc<Self> {
        let (bell, rung) = mpsc::sync_channel(1);
        let (told_booting, booting, waiting) = Default::default();
        let outbox =
            Arc::new(Self { client: client.with_timeout(REPLY_TIMEOUT), told_booting, booting, waiting, bell });
        let weak = Arc::downgrade(&outbox);
        thread::spawn(move || {
            for () in rung {
                thread::sleep(GATHERING);
                weak.upgrade().inspect(|outbox| outbox.flush());
            }
        });
        outbox
    }

    pub(super) fn add(&self, event: GuestEvent) {
        // A kernel's flood leaves room for the commands.
        let limit = if matches!(event.record, What::Kernel { .. }) { MAX_WAITING } else { 2 * MAX_WAITING };
        let mut all = self.waiting.lock();
        let waiting = all.entry(event.adapter).or_default();
        if waiting.events.len() < limit {
            waiting.events.push(event);
        } else {
            waiting.lost += 1;
        }
        self.bell.try_send(()).ok();
    }

    /// Makes a trace wait for a guest's first messages.
    pub(super) fn start_boot(&self) {
        self.booting.fetch_add(1, SeqCst);
        self.bell.try_send(()).ok();
    }

    pub(super) fn end_boot(&self) {
        self.booting.fetch_sub(1, SeqCst);
        self.bell.try_send(()).ok();
    }

    /// Returns once the server has all that was added, or has failed to take it. That is no reason to fail a run.
    pub fn flush(&self) {
        let mut told_booting = self.told_booting.lock();
        // Read first and sent last, so that a boot ends only after its messages.
        let is_booting = self.booting.load(SeqCst) > 0;
        let all = mem::take(&mut *self.waiting.lock());
        let mut is_taking = true;
        for (adapter, Waiting { mut events, lost }) in all {
            if lost > 0 {
                let record = What::Lost { count: lost, of: Some("kernel messages or commands".into()) };
                events.push(GuestEvent { adapter, at: host::clock::now(), record });
            }
            for batch in events.chunks(PER_REQUEST) {
                let outcome = is_taking.then(|| self.client.tell(batch.into()));
                is_taking = matches!(outcome, Some(Ok(())));
                // A server that is only slow will yet read the request.
                if !matches!(outcome, Some(Ok(()) | Err(Error::NoAnswer { .. }))) {
                    self.waiting.lock().entry(adapter).or_default().lost += batch.iter().map(weight).sum::<u64>();
                }
            }
        }
        if is_taking && *told_booting != Some(is_booting) {
            *told_booting = self.client.booting(is_booting).ok().map(|()| is_booting);
        }
    }
}

/// How many events are lost with this one.
fn weight(event: &GuestEvent) -> u64 {
    if let What::Lost { count, .. } = event.record { count } else { 1 }
}

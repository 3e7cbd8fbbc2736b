//! The requests that put guests on the timeline, and that save its recent part.

use std::path::{self, Path};

use qibemu_control::{Done, GuestEvent, RecordingState, RecordingStatus, Refusal};
use qibemu_trace::format::What;

use super::saved;
use crate::host_clock;
use crate::runtime::Runtime;

/// Takes all of the events, or none.
pub(super) fn tell(runtime: &Runtime, events: Vec<GuestEvent>) -> Result<Done, Refusal> {
    let adapters = &runtime.system.network.adapters;
    for GuestEvent { adapter, record, .. } in &events {
        let bytes = match record {
            What::Kernel { text, .. } | What::Lost { of: Some(text), .. } => text.len(),
            What::Command { action, text, .. } if action == "start" || action == "end" => text.len(),
            _ => return Err("an event must be a kernel's message, a command's start or end, or a loss of those".into()),
        };
        if bytes > GuestEvent::MAX_TEXT_BYTES {
            return Err(format!("an event's text may have at most {} bytes", GuestEvent::MAX_TEXT_BYTES).into());
        } else if *adapter >= adapters.len() {
            return Err(format!("there is no adapter {adapter}: the server has {}, from 0", adapters.len()).into());
        }
    }
    let now = host_clock::now();
    for GuestEvent { adapter, at, record } in events {
        runtime.recordings.guest_event(at.min(now), adapters[adapter].id, record);
    }
    Ok(Done {})
}

pub(super) fn save(runtime: &Runtime, path: &Path) -> Result<RecordingStatus, Refusal> {
    let mut excerpt = runtime.recordings.recent_events(path)?;
    // An adapter stands still only while its rings are copied.
    let adapters = runtime.system.network.adapters.iter();
    let copies = Vec::from_iter(adapters.map(|it| (it, it.with_host(|bus| bus.recent_packets.clone()))));
    for (adapter, packets) in copies {
        packets.iter().for_each(|packets| packets.add_to(&mut excerpt, adapter.id, &adapter.name));
    }
    let (written, lost) = excerpt.counts();
    let saved = saved::write(path, &runtime.recordings.format_excerpt(excerpt)).and_then(|()| path::absolute(path));
    let path = saved.map_err(|cause| format!("cannot save the trace to {path:?}: {cause}"))?.display().to_string();
    Ok(RecordingStatus { path, state: RecordingState::Stopped, written, lost, error: None })
}

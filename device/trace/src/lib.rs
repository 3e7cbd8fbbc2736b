//! Events, the trace format and its views. Internal to qibemu, with no stable interface.
//!
//! Each part depends only on those above it:
//!
//! | Part | Holds |
//! |---|---|
//! | [`Event`] | What a chip reports as it runs, such as an access, a [`DropReason`] or a driver's [`Mistake`] |
//! | [`Incidents`] | A server's count of what has gone wrong |
//! | [`names`] | The lookup of a register by its name or offset |
//! | [`format`](mod@format) | The trace file: a JSON record for each event, with a reader and a filter |
//! | [`views`] | A trace as a story, a timeline or waveforms, and the register table as text |
//!
//! Nothing here opens a file or reads a clock.

mod event;
pub mod format;
mod incident;
pub mod names;
pub mod views;

pub use event::{
    Direction, DmaPurpose, DropReason, Event, FabricDrop, Mistake, Passage, ReceiveDrop, SdmaMistake, SendDrop,
    SendPath,
};
pub use incident::{Incident, IncidentKind, Incidents};

//! Views that explain registers and traces. Internal to qibemu, with no stable interface.
//!
//! [`registers`] and [`reference`] read the register table. A [`Story`] folds a trace into chapters, [`Perfetto`]
//! lays those and their records on a timeline, and [`Waves`] draws the pins and the interrupt lines.

pub mod fidelity;
mod perfetto;
pub mod reference;
pub mod registers;
mod story;
mod topic;
mod waves;

pub use perfetto::Perfetto;
pub use story::Story;
pub use waves::Waves;

/// A view would need more memory than it may take.
#[derive(Debug, thiserror::Error)]
#[error("this view holds at most {limit} {what}; choose a part of the trace with --node, --from and --to")]
pub struct TooLarge {
    limit: usize,
    what: &'static str,
}

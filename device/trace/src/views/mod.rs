//! Views that explain registers and traces.
//!
//! [`registers`] and [`reference`](mod@reference) describe the register table. A [`Story`] groups a
//! trace into chapters, [`Perfetto`] puts those and their records on a timeline, and [`Waves`] draws the pins and the
//! interrupt lines.

mod perfetto;
pub mod reference;
pub mod registers;
mod story;
mod topic;
mod waves;

pub use perfetto::Perfetto;
pub use story::{Story, TooLarge};
pub use waves::Waves;

//! Views that explain registers and traces.
//!
//! [`registers`], [`reference`](mod@reference) and [`fidelity`] describe the register table. A [`Story`] groups a
//! trace into chapters, [`Perfetto`] puts those and their records on a timeline, and [`Waves`] draws the pins and the
//! interrupt lines.

pub mod fidelity;
mod limit;
mod perfetto;
pub mod reference;
pub mod registers;
mod story;
mod topic;
mod waves;

pub use limit::TooLarge;
pub use perfetto::Perfetto;
pub use story::Story;
pub use waves::Waves;

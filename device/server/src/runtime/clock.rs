//! The one place where the time of the model is read.

use std::sync::LazyLock;
use std::time::Instant;

use qibemu_mad::Time;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

#[inline]
pub(crate) fn now() -> Time {
    Time(START.elapsed())
}

//! The error of a view that has reached one of its limits.

/// A view would need more memory than it may take.
#[derive(Debug, thiserror::Error)]
#[error("this view holds at most {limit} {what}; choose a part of the trace with --node, --from and --to")]
pub struct TooLarge {
    pub(super) limit: usize,
    pub(super) what: &'static str,
}

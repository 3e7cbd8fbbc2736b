//! Joins `vmm-sys-util`, which knows only raw descriptors, to the typed ones of `std` and `nix`.

#![allow(unsafe_code, reason = "the crate's eventfd and timer have no safe conversions")]

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};

use vmm_sys_util::eventfd::EventFd;
use vmm_sys_util::timerfd::TimerFd;

/// What keeps its descriptor open for as long as it lives.
pub trait Owner: AsRawFd {}
impl Owner for EventFd {}
impl Owner for TimerFd {}

pub fn borrow(owner: &impl Owner) -> BorrowedFd<'_> {
    // SAFETY: the descriptor stays open while its owner is borrowed.
    unsafe { BorrowedFd::borrow_raw(owner.as_raw_fd()) }
}

pub fn into_eventfd(file: File) -> EventFd {
    // SAFETY: the file gives up its descriptor, so the result is the only owner.
    unsafe { EventFd::from_raw_fd(file.into_raw_fd()) }
}

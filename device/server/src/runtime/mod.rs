//! Runs the system in real time: a thread and a timer for each task, and a session for each QEMU.

mod batching;
mod bus;
pub mod clock;
pub mod listener;
mod parking;
mod pause;
mod session;
mod state;
mod threads;

pub(crate) use self::bus::Bus;
pub(crate) use self::session::Session;
pub(crate) use self::state::Runtime;

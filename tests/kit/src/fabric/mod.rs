//! A fabric in virtual time, three topologies for it, and packets to send.

pub mod managed;
pub mod manual;
pub mod packets;
mod rig;
pub mod ring;

pub use self::rig::{Carried, Rig, at};

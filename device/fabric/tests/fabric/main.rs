//! The fabric in virtual time. The tests play external ports, and see only what comes out of their cables.
//!
//! Statuses and other codes are written as the specification's numbers.

mod administrator;
mod attributes;
mod counters;
mod directed;
mod forwarding;
mod impairments;
mod malformed;
mod manager;
mod mkey;
mod multicast;
mod partitions;
mod port_info;
mod rates;
mod traps;

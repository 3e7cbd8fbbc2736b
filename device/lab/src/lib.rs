//! Provisions and boots guests. Internal to qibemu, with no stable interface.

pub mod qemu_args;

//! The subnet administrator, as the ports of a subnet see it.

mod arbitration;
mod broadcast;
mod groups;
mod inventory;
mod limits;
mod multipath;
mod paths;
mod services;
mod subscriptions;
mod transfers;

const BUSY: u16 = 0x0001;
const NO_RESOURCES: u16 = 0x0100;
const INVALID: u16 = 0x0200;
const NO_RECORDS: u16 = 0x0300;
const TOO_MANY_RECORDS: u16 = 0x0400;
const INVALID_GID: u16 = 0x0500;
const INSUFFICIENT_COMPONENTS: u16 = 0x0600;
const DENIED: u16 = 0x0700;

//! The built-in manager, checked by what it leaves in the switches and stand-ins.

mod bring_up;
mod election;
mod hostile;
mod requests;

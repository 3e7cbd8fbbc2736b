//! The manager's state, and its jobs, one in each file. A file calls only into those in earlier rows:
//!
//! 1. `state`
//! 2. `wanted`, `reading`, `multicast`
//! 3. `election`, `smps`, `sweep`
//! 4. `discovery`, `requests`
//! 5. `run`

mod discovery;
mod election;
mod multicast;
mod reading;
mod requests;
mod run;
mod smps;
mod state;
mod sweep;
mod wanted;

pub use self::run::{ManagedPort, ManagerStatus};
pub use self::state::Manager;

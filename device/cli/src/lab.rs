//! `qibemu lab`: labs that stay up between commands.
//!
//! `up` starts a *holder*, a process of its own that has the [`qibemu_lab::Lab`]. The other verbs find it in the
//! registry, and make requests on its socket.

mod builds;
mod checkpoints;
mod client;
mod exec;
mod holder;
mod list;
mod name;
mod protocol;
mod registry;
mod requests;
mod up;

use qibemu_lab::Verdict;

use self::client::Client;
pub use self::list::list;
pub use self::name::Name;
use self::protocol::Request;
pub use self::registry::Entry;
use crate::interruptible;

/// Keep a lab up, run commands in it, and save and restore it
#[derive(clap::Subcommand)]
#[command(after_help = "These have the exit codes of `qibemu run`.")]
pub enum Command {
    Up(Box<up::Args>),
    Exec(exec::Args),
    /// Save the whole lab as a checkpoint, which lasts until the lab is down
    Save(CheckpointArgs),
    /// Put the whole lab back as it was at a checkpoint. Commands that are running end
    Restore(CheckpointArgs),
    /// Build the lab's modules again, load those that have changed, and bring the addresses back
    Reload(Which),
    List(list::Args),
    /// Judge the kernels a last time, and stop the lab
    Down(Which),
}

#[derive(clap::Args)]
pub struct Which {
    /// The lab [default: the one named default, or else the only one]
    #[arg(long)]
    name: Option<Name>,
}

impl Which {
    fn entry(&self) -> anyhow::Result<Entry> {
        Entry::choose(self.name.as_ref())
    }
}

#[derive(clap::Args)]
pub struct CheckpointArgs {
    #[command(flatten)]
    which: Which,
    /// The checkpoint's name
    checkpoint: Name,
}

pub fn run(command: Command) -> anyhow::Result<Verdict> {
    let ask = |which: Which, request| Ok(Client::connect(&which.entry()?)?.conclude(&request)?.tell());
    match command {
        Command::Up(args) => up::run(&args),
        Command::Exec(args) => interruptible(|| exec::run(args)),
        Command::Save(CheckpointArgs { which, checkpoint }) => ask(which, Request::Save(checkpoint)),
        Command::Restore(CheckpointArgs { which, checkpoint }) => ask(which, Request::Restore(checkpoint)),
        Command::Reload(which) => ask(which, Request::Reload),
        Command::List(args) => list(args).map(|()| Verdict::Passed),
        Command::Down(which) => Ok(client::take_down(&which.entry()?)?.tell()),
    }
}

//! `qibemu serve`: adapters on sockets, until a signal ends them.

use std::path::PathBuf;
use std::{io, panic};

use clap::builder::{OsStringValueParser, TypedValueParser};
use nix::sys::signal::{SigSet, Signal};
use qibemu_server::{Board, Config, LogQueue, Server, SocketGroup, SocketSpec};

/// Present adapters to QEMU, one on each socket
#[derive(clap::Args)]
#[command(after_help = "Adapters are cabled back to back in pairs, in the order of their sockets.\n\
    `qibemu qemu-args` prints the arguments that attach one. RUST_LOG=debug or trace shows more.")]
pub struct Args {
    /// A socket to create, and its adapter's name (node1, node2, ... by default); repeat it for more adapters
    #[arg(long = "socket", value_name = "[NODE=]PATH", required = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(SocketSpec::try_from))]
    sockets: Vec<SocketSpec>,
    /// The board: qle7340 has one port, qle7342 has two
    #[arg(long, default_value_t)]
    board: Board,
    /// The subnet manager
    #[arg(long, value_enum, ignore_case = true, default_value_t = SubnetManager::None)]
    sm: SubnetManager,
    /// The socket for `qibemu ctl` [default: $XDG_RUNTIME_DIR/qibemu/control]
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Let this group use the adapters' sockets, for a QEMU that runs as another user
    #[arg(long, value_name = "GROUP")]
    socket_group: Option<SocketGroup>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SubnetManager {
    /// Run one in a guest, such as OpenSM
    None,
}

pub fn run(args: Args, mut logger: env_logger::Builder) -> anyhow::Result<()> {
    let Args { sockets, board, sm: SubnetManager::None, control, socket_group } = args;
    // Every thread inherits the mask, so only `wait` below sees these signals.
    let signals = Signal::SIGINT | Signal::SIGTERM;
    SigSet::thread_block(&signals)?;

    // QEMU gives up a device that stalls, so no thread may wait for standard error, even to report a panic.
    let queue = LogQueue::start(io::stderr())?;
    logger.target(env_logger::Target::Pipe(Box::new(queue.clone()))).init();
    panic::set_hook(Box::new(|panic| log::error!("{panic}")));

    let outcome = Server::start(&Config { sockets, board, control, socket_group }).map(|_server| {
        if let Ok(signal) = signals.wait() {
            log::info!("stopping on {signal}");
        }
    });
    queue.drain();
    Ok(outcome?)
}

//! `qibemu serve`: adapters on sockets, until a signal ends them.

use std::path::{Path, PathBuf};

use clap::builder::{BoolishValueParser, OsStringValueParser, TypedValueParser};
use nix::sys::signal::{SigSet, Signal};
use qibemu_control::{CaptureSpec, Role, ScenarioFile, TraceSpec};
use qibemu_lab::{StdWriter, Verdict, tell};
use qibemu_mad::Guid;
use qibemu_server::{Board, BrokenSpec, CableSpec, Config, LogQueue, Server, SocketGroup, SocketSpec};
use qibemu_topology::DEFAULT_GUID_BASE;
use qibemu_trace::format::printable;

use crate::files;

/// Present adapters to QEMU, one on each socket
#[derive(clap::Args)]
#[command(after_help = "With no topology, every port is on one switch.\n\
    `qibemu qemu-args` prints the arguments that attach an adapter. RUST_LOG=debug or trace shows more.")]
pub struct Args {
    /// A socket to create, and its adapter (node1, node2, ... or the topology's next); repeat it for more adapters
    #[arg(long = "socket", value_name = "[NODE=]PATH", required_unless_present = "topology")]
    #[arg(value_parser = OsStringValueParser::new().map(SocketSpec::from))]
    sockets: Vec<SocketSpec>,
    /// A lab's --adapter
    #[arg(long = "adapter", hide = true, value_delimiter = ',')]
    adapters: Vec<String>,
    /// Let nodeN always be the adapter of the Nth socket, as it is in a lab
    #[arg(long, hide = true, env = qibemu_lab::Server::NUMBERED)]
    numbered: bool,
    /// The board: qle7340 has one port, qle7342 has two [default: qle7340, or what fits the topology]
    #[arg(long)]
    board: Option<Board>,
    /// Give an adapter, by default the first, a defect. `qibemu learn boards` names them; with blind, --seed picks one
    #[arg(long, value_name = "[NODE=]DEFECT|blind|CODE")]
    broken: Vec<BrokenSpec>,
    /// The subnet: qibemu's TOML, the output of ibnetdiscover or iblinkinfo, a .lst file, or an ibsim net file
    #[arg(long, value_name = "FILE")]
    topology: Option<PathBuf>,
    /// The subnet manager
    #[arg(long, value_enum, ignore_case = true, default_value_t = SubnetManager::Builtin)]
    sm: SubnetManager,
    /// Where the GUIDs of this server's nodes start; servers that share a subnet need 0x1000000 between them
    #[arg(long, value_name = "HEX", default_value_t = DEFAULT_GUID_BASE)]
    guid_base: Guid,
    /// A socket to create for a cable from another server, and our port [default: the first free one of a switch]
    #[arg(long, value_name = "[NODE:PORT=]PATH", value_parser = cable(Role::Listen))]
    cable_listen: Vec<CableSpec>,
    /// The --cable-listen socket of another server, or one that `ssh -L` forwards to it; both can be repeated
    #[arg(long, value_name = "[NODE:PORT=]PATH", value_parser = cable(Role::Connect))]
    cable_connect: Vec<CableSpec>,
    /// Write every packet to this file or FIFO, for Wireshark; - is standard output
    #[arg(long, value_name = "FILE")]
    capture: Option<PathBuf>,
    /// Capture only what enters or leaves this node or port; repeat it for more
    #[arg(long, alias = "capture-node", value_name = "NODE[:PORT]", value_delimiter = ',', requires = "capture")]
    capture_port: Vec<String>,
    /// Write every event to this file or FIFO, for `qibemu trace`; - is standard output
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Trace only this node; repeat it for more
    #[arg(long, value_name = "NODE", value_delimiter = ',', requires = "trace")]
    trace_node: Vec<String>,
    /// Trace only records of these kinds, such as link,drop,mistake
    #[arg(long, value_name = "KIND", value_delimiter = ',', requires = "trace")]
    trace_kind: Vec<String>,
    /// Keep the latest packets and events in memory, for `qibemu ctl trace save`. A lab's server does
    #[arg(long, env = qibemu_lab::Server::KEEP_RECENT, value_name = "yes|no", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "yes", hide_possible_values = true)]
    keep_recent: Option<bool>,
    /// The socket for `qibemu ctl` [default: $XDG_RUNTIME_DIR/qibemu/control]
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// Let this group use the adapters' sockets, for a QEMU that runs as another user
    #[arg(long, value_name = "GROUP")]
    socket_group: Option<SocketGroup>,
    /// What the random choices of faults follow from: the same seed makes the same choices [default: the scenario's, or 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Play this scenario from the start: faults and other commands, each at a time or on an event
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// Do without the seccomp filter, as a profiler or sanitizer inside the process may need
    #[arg(long)]
    unconfined: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum SubnetManager {
    /// Ours, which gives way to one that starts in a guest
    Builtin,
    /// Run one in a guest, such as OpenSM
    None,
}

fn cable(role: Role) -> impl TypedValueParser<Value = CableSpec> {
    OsStringValueParser::new().try_map(move |text| CableSpec::parse(role, &text))
}

fn check_files(config: &Config, scenario: Option<&Path>) -> anyhow::Result<()> {
    let inputs = [("--topology", config.topology.as_deref()), ("--scenario", scenario)];
    let recordings = [
        ("--capture", config.capture.as_ref().map(|spec| spec.path.as_path())),
        ("--trace", config.trace.as_ref().map(|spec| spec.path.as_path())),
    ];
    let [inputs, recordings] =
        [inputs, recordings].map(|files| Vec::from_iter(files.into_iter().filter_map(|(it, path)| Some((it, path?)))));
    files::check_distinct(&inputs, &recordings)?;
    // The server itself refuses two sockets with one path.
    let cables = config.cables.iter().map(|cable| ("a cable's socket", cable.path.as_path()));
    let adapters = config.sockets.iter().map(|socket| ("--socket", socket.path.as_path()));
    let mut sockets = adapters.chain(config.control.as_deref().map(|path| ("--control", path))).chain(cables);
    sockets.try_for_each(|socket| files::check_distinct(&inputs, &[&recordings[..], &[socket]].concat()))
}

pub fn run(args: Args, mut logger: env_logger::Builder) -> anyhow::Result<Verdict> {
    let file = |path: PathBuf| if path.as_os_str() == "-" { "/dev/stdout".into() } else { path };
    let config = Config {
        sockets: args.sockets,
        adapters: args.adapters,
        numbered: args.numbered,
        capture: args.capture.map(|path| CaptureSpec { path: file(path), ports: args.capture_port }),
        trace: args.trace.map(|path| TraceSpec { path: file(path), nodes: args.trace_node, kinds: args.trace_kind }),
        keep_recent: args.keep_recent.unwrap_or(false),
        board: args.board,
        broken: args.broken,
        topology: args.topology,
        guid_base: Some(args.guid_base),
        no_manager: args.sm != SubnetManager::Builtin,
        control: args.control,
        socket_group: args.socket_group,
        cables: [args.cable_listen, args.cable_connect].concat(),
        seed: args.seed,
        scenario: args.scenario.as_deref().map(ScenarioFile::read).transpose()?,
        confine: !args.unconfined,
    };
    check_files(&config, args.scenario.as_deref())?;
    // Every thread inherits the mask, so only `wait` below sees these signals.
    let signals = Signal::SIGINT | Signal::SIGTERM;
    SigSet::thread_block(&signals)?;

    // QEMU gives up a device that stalls, so no thread may wait for standard error, even to report a panic.
    let queue = LogQueue::start(StdWriter::Stderr)?;
    let printer = logger.target(env_logger::Target::Pipe(Box::new(queue.clone()))).build();
    let level = printer.filter();
    qibemu_server::install_logger(printer, level)?;

    let outcome = Server::start(&config).map(|server| {
        if let Ok(signal) = signals.wait() {
            log::info!("stopping on {signal}");
        }
        server.finish()
    });
    queue.drain();
    let Err(failure) = outcome? else { return Ok(Verdict::Passed) };
    StdWriter::stop_waiting();
    tell!("qibemu: {}", printable(&failure.to_string()));
    Ok(Verdict::RigBroken)
}

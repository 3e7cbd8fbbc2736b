//! Boots guests and runs one script in each, side by side: the quick way to try something on the model.
//!
//!     cargo run -p qibemu-lab --example exec -- --qibemu target/debug/qibemu 'ibstat' 'ibstat'

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use qibemu_lab::qemu_args::{MemorySize, QemuArgs};
use qibemu_lab::{Cache, Guest, KernelSeries, Lab, Node, Result, Spec, tail};

#[derive(Parser)]
struct Options {
    /// How many guests [default: one for each script]
    #[arg(long)]
    nodes: Option<usize>,
    /// 6.12 or 6.1
    #[arg(long, default_value_t)]
    kernel: KernelSeries,
    /// More for the kernel's command line
    #[arg(long, default_value = "")]
    append: String,
    /// The vCPUs of each guest
    #[arg(long, default_value_t = 1)]
    cpus: u32,
    /// The RAM of each guest
    #[arg(long, default_value = "1G")]
    memory: MemorySize,
    /// The binary that serves the adapters
    #[arg(long, default_value = "target/debug/qibemu")]
    qibemu: PathBuf,
    /// The arguments for `qibemu serve`, besides its sockets
    #[arg(long, default_value = "", allow_hyphen_values = true)]
    serve: String,
    /// Leave the driver unloaded
    #[arg(long)]
    no_driver: bool,
    /// Boot one guest, with no server and no adapter
    #[arg(long)]
    no_adapter: bool,
    /// How many seconds a script may take
    #[arg(long, default_value_t = 120)]
    timeout: u64,
    /// Where the logs go
    #[arg(long, default_value = "target/exec-logs")]
    logs: PathBuf,
    /// A bash script for node1, one for node2, and so on
    #[arg(required = true)]
    scripts: Vec<String>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let passed = boot_and_run(&options).inspect_err(|error| eprintln!("{error}"));
    println!("The logs are in {}", options.logs.display());
    if matches!(passed, Ok(true)) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn boot_and_run(options: &Options) -> Result<bool> {
    let start = Instant::now();
    if options.no_adapter {
        let parts = Cache::from_env()?.parts(options.kernel)?;
        let mut qemu = Command::new(&parts.qemu);
        qemu.args(QemuArgs::new(options.memory).words());
        let guest = Guest::new("node1", parts, &options.logs);
        let node = Node::boot(qemu, Guest { cpus: options.cpus, kernel_args: options.append.clone(), ..guest })?;
        return Ok(run_all(&[node], options, start));
    }
    let lab = Lab::start(&Spec {
        serve_args: options.serve.split_whitespace().map(Into::into).collect(),
        nodes: options.nodes.unwrap_or(options.scripts.len()),
        kernel: options.kernel,
        cpus: options.cpus,
        memory: options.memory,
        kernel_args: options.append.clone(),
        // Loaded later, so that the scripts run even if the probe fails.
        load_driver: false,
        ..Spec::new(&options.qibemu, &options.logs)
    })?;
    let passed = run_all(lab.nodes(), options, start);
    if let Ok(status) = lab.server().status() {
        std::fs::write(options.logs.join("status.json"), format!("{status:#}\n")).ok();
    }
    Ok(passed)
}

fn run_all(nodes: &[Node], options: &Options, start: Instant) -> bool {
    println!("Booted in {:.1?}", start.elapsed());
    let scripts = options.scripts.iter().map(String::as_str).chain(std::iter::repeat("true"));
    let passed: Vec<_> = thread::scope(|scope| {
        let runs: Vec<_> =
            nodes.iter().zip(scripts).map(|(node, script)| scope.spawn(|| run(node, script, options))).collect();
        runs.into_iter().map(|run| run.join().is_ok_and(|passed| passed)).collect()
    });
    for node in nodes {
        if let Ok(log) = node.kernel_log() {
            println!("==== {}: the kernel log ends\n{}", node.name(), tail(&log));
        }
    }
    !passed.contains(&false)
}

fn run(node: &Node, script: &str, options: &Options) -> bool {
    let loaded = if options.no_driver || options.no_adapter { Ok(()) } else { node.load_driver() };
    let loaded = loaded.inspect_err(|error| println!("==== {error}")).is_ok();
    match node.run(script, Duration::from_secs(options.timeout)) {
        Ok(output) => {
            println!("==== {}: exit code {}\n{}{}", node.name(), output.code, output.stdout, output.stderr);
            loaded && output.success()
        }
        Err(error) => {
            println!("==== {error}");
            false
        }
    }
}

//! The `qibemu` command. Each verb has a module of its own.

mod ctl;
mod demo;
mod doctor;
mod faults;
mod qemu_args;
mod recording;
mod serve;
mod setup;
mod table;
mod topology;
mod trace;

use std::process::ExitCode;

use clap::Parser;

/// An InfiniBand adapter in software: the QLogic IBA7322 as a vfio-user server for QEMU
#[derive(Parser)]
#[command(name = "qibemu", version)]
enum Verb {
    Demo(demo::Args),
    Setup(setup::Args),
    Doctor(doctor::Args),
    Serve(serve::Args),
    QemuArgs(qemu_args::Args),
    Ctl(ctl::Args),
    Topology(topology::Args),
    Trace(trace::Args),
}

fn main() -> ExitCode {
    let verb = Verb::parse();
    let mut logger = env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("info,vfio_user=warn"));
    // `serve` starts the logger itself, behind a queue.
    if !matches!(verb, Verb::Serve(_)) {
        logger.init();
    }
    let outcome = match verb {
        Verb::Demo(args) => demo::run(args),
        Verb::Setup(args) => setup::run(args),
        Verb::Doctor(args) => doctor::run(args),
        Verb::Serve(args) => serve::run(args, logger),
        Verb::Ctl(args) => ctl::run(args),
        Verb::QemuArgs(args) => qemu_args::run(args),
        Verb::Topology(args) => topology::run(args),
        Verb::Trace(args) => trace::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("qibemu: {error:#}");
            ExitCode::FAILURE
        }
    }
}

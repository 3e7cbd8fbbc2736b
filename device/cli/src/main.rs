//! The `qibemu` command. Each verb has a module of its own.

mod qemu_args;

use std::process::ExitCode;

use clap::Parser;

/// An InfiniBand adapter in software: the QLogic IBA7322 as a vfio-user server for QEMU
#[derive(Parser)]
#[command(name = "qibemu", version)]
enum Verb {
    QemuArgs(qemu_args::Args),
}

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("info")).init();
    let outcome = match Verb::parse() {
        Verb::QemuArgs(args) => qemu_args::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("qibemu: {error:#}");
            ExitCode::FAILURE
        }
    }
}

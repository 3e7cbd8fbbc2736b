//! The `qibemu` command. Each verb has a module of its own.

mod demo;
mod doctor;
mod qemu_args;
mod setup;

use std::process::ExitCode;

use clap::Parser;

/// An InfiniBand adapter in software: the QLogic IBA7322 as a vfio-user server for QEMU
#[derive(Parser)]
#[command(name = "qibemu", version)]
enum Verb {
    Demo(demo::Args),
    Setup(setup::Args),
    Doctor(doctor::Args),
    QemuArgs(qemu_args::Args),
}

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("info")).init();
    let outcome = match Verb::parse() {
        Verb::Demo(args) => demo::run(args),
        Verb::Setup(args) => setup::run(args),
        Verb::Doctor(args) => doctor::run(args),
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

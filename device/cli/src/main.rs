//! The `qibemu` command. Each verb has a module, which a few small ones share.

mod ctl;
mod debugger;
mod demo;
mod explore;
mod files;
mod help;
mod lab;
mod lab_args;
mod learn;
mod qemu_args;
mod recording;
mod regs;
mod repeat;
mod reports;
mod run;
mod run_logs;
mod scenario;
mod serve;
mod server_args;
mod setup;
mod source;
mod table;
mod test;
mod top;
mod topology;
mod trace;

use std::io::Write;
use std::process::ExitCode;
use std::{env, io, panic};

use anstream::{AutoStream, ColorChoice};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use qibemu_lab::{StdWriter, Verdict, tell};
use qibemu_trace::format::printable_lines;

/// The verbs whose exit code is a verdict on a kernel, or on a learner's work.
const JUDGES: [&str; 6] = ["run", "shell", "lab", "test", "explore", "learn"];

/// An InfiniBand adapter in software: the QLogic IBA7322 as a vfio-user server for QEMU
#[derive(Parser)]
#[command(name = "qibemu", version)]
enum Verb {
    Demo(demo::Args),
    Run(run::Args),
    Shell(run::ShellArgs),
    #[command(subcommand)]
    Lab(lab::Command),
    Test(test::Args),
    Explore(explore::Args),
    Source(source::Args),
    Kconfig(setup::KconfigArgs),
    Setup(setup::Args),
    Doctor(setup::DoctorArgs),
    Serve(serve::Args),
    QemuArgs(qemu_args::Args),
    Ctl(ctl::Args),
    Topology(topology::Args),
    Top(top::Args),
    Trace(trace::Args),
    Regs(regs::Args),
    #[command(subcommand)]
    Learn(learn::Command),
    Completions(help::CompletionsArgs),
    Man(help::ManArgs),
}

fn command() -> clap::Command {
    help::with_examples(ctl::with_flags(Verb::command(), "qibemu"), "qibemu")
}

fn main() -> ExitCode {
    // A bisect would take the usual 1, 2 and 101 for a bad kernel.
    let judges = env::args_os().nth(1).is_some_and(|verb| JUDGES.iter().any(|judge| verb == *judge));
    let failure = |usual: u8| ExitCode::from(if judges { Verdict::RigBroken.code() } else { usual });
    let parsed = command().try_get_matches().and_then(|matches| Ok((Verb::from_arg_matches(&matches)?, matches)));
    let outcome = match parsed {
        Ok((verb, matches)) => panic::catch_unwind(panic::AssertUnwindSafe(|| dispatch(verb, &matches))),
        Err(error) if error.use_stderr() => {
            print_styled(StdWriter::Stderr, &error);
            return failure(2);
        }
        Err(help) => {
            print_styled(StdWriter::Stdout, &help);
            Ok(Ok(Verdict::Passed))
        }
    };
    let loss = StdWriter::loss();
    match outcome {
        Ok(Ok(verdict)) => {
            loss.inspect(|loss| tell!("qibemu: {loss}"));
            if loss.is_some() && verdict == Verdict::Passed { Verdict::RigBroken } else { verdict }.code().into()
        }
        Ok(Err(error)) => {
            tell!("qibemu: {}", printable_lines(&format!("{error:#}")));
            failure(if loss.is_some() { Verdict::RigBroken.code() } else { 1 })
        }
        Err(_) => failure(101),
    }
}

fn has_colour(stream: StdWriter) -> bool {
    let choice = match stream {
        StdWriter::Stdout => AutoStream::choice(&io::stdout()),
        StdWriter::Stderr => AutoStream::choice(&io::stderr()),
    };
    choice != ColorChoice::Never
}

/// The stream remembers a failure.
fn print_styled(mut stream: StdWriter, message: &clap::Error) {
    let text = message.render();
    if has_colour(stream) { write!(stream, "{}", text.ansi()) } else { write!(stream, "{text}") }.ok();
}

fn dispatch(verb: Verb, matches: &ArgMatches) -> anyhow::Result<Verdict> {
    let mut logger = env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("info,vfio_user=warn"));
    // `serve` starts the logger itself, behind a queue.
    if !matches!(verb, Verb::Serve(_)) {
        if has_colour(StdWriter::Stderr) && env::var_os(env_logger::DEFAULT_WRITE_STYLE_ENV).is_none() {
            logger.write_style(env_logger::WriteStyle::Always);
        }
        logger.target(env_logger::Target::Pipe(Box::new(StdWriter::Stderr))).init();
    }
    let outcome = match verb {
        Verb::Demo(args) => demo::run(args),
        Verb::Run(args) => return interruptible(|| run::run(args)),
        Verb::Shell(args) => return interruptible(|| run::shell(args)),
        Verb::Lab(lab::Command::List(args)) => lab::list(args),
        Verb::Lab(command) => return lab::run(command),
        Verb::Test(args) => return interruptible(|| test::run(args)),
        Verb::Explore(args) => return interruptible(|| explore::run(args)),
        Verb::Source(args) => source::run(args),
        Verb::Kconfig(args) => setup::kconfig(args),
        Verb::Setup(args) => setup::run(args),
        Verb::Doctor(_) => setup::doctor(),
        Verb::Serve(args) => return serve::run(args, logger),
        Verb::Ctl(args) => ctl::run(args, matches),
        Verb::QemuArgs(args) => qemu_args::run(args),
        Verb::Topology(args) => topology::run(args),
        Verb::Top(args) => top::run(args),
        Verb::Trace(args) => trace::run(args),
        Verb::Regs(args) => regs::run(args),
        Verb::Learn(command @ learn::Command::Debug { .. }) => return interruptible(|| learn::run(command)),
        Verb::Learn(command) => return learn::run(command),
        Verb::Completions(args) => help::completions(args),
        Verb::Man(args) => help::man(args),
    };
    match outcome {
        // A reader that has seen enough, such as `head`, is no failure.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => {
            Ok(Verdict::Passed)
        }
        outcome => outcome.map(|()| Verdict::Passed),
    }
}

/// Ctrl-C and its like end such a verb only once it has saved its findings.
fn interruptible(verb: impl FnOnce() -> anyhow::Result<Verdict>) -> anyhow::Result<Verdict> {
    qibemu_lab::interrupt::catch()?;
    let outcome = verb();
    qibemu_lab::interrupt::reraise();
    outcome
}

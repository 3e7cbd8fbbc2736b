//! `qibemu demo`: two guests, an Active port, a ping and a bandwidth figure.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use qibemu_lab::{Assembly, Cache, Guest, Judge, KernelChoice, Lab, Node, Recipe, ServerPlan, StdWriter};

const TIMEOUT: Duration = Duration::from_secs(180);
const BANDWIDTH_TEST: &str = "ib_write_bw --iters 2000 --CPU-freq";

/// Boot two guests, then show ibstat, a ping over IPoIB and a bandwidth figure
#[derive(clap::Args)]
#[command(after_help = "The first run downloads what it needs, as `qibemu setup` does.")]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<()> {
    let assembly = Cache::from_env()?.assemble(&Recipe::of(KernelChoice::Debian(Default::default())))?;
    let logs = tempfile::Builder::new().prefix("qibemu-demo-").tempdir().context("cannot make a folder for logs")?;
    // A bare I/O error is a failed write to standard output, which the logs cannot explain.
    show(&assembly, logs.path()).map_err(|error| match error.is::<io::Error>() {
        true => error,
        false => anyhow::anyhow!("{error:#}\nThe logs are in {}", logs.keep().display()),
    })
}

fn show(assembly: &Assembly, logs: &Path) -> anyhow::Result<()> {
    let start = Instant::now();
    let say = |text: &str| writeln!(StdWriter::Stdout, "[{:4.1} s] {text}", start.elapsed().as_secs_f32());

    say("Booting two guests, each with a QLE7340, and loading ib_qib")?;
    let server = ServerPlan::new(std::env::current_exe().context("cannot find this program")?, &[]);
    let plan = assembly.plan(server, vec![Guest::new(assembly.parts.clone()); 2]);
    let lab = Lab::start(plan, &Judge::default(), logs)?;
    lab.load_driver()?;
    lab.address_interfaces()?;
    lab.configure()?;

    say("Waiting for the links to train, and for the built-in subnet manager to make them Active")?;
    lab.await_ports()?;
    let [node1, node2] = lab.nodes() else { unreachable!("the plan has two nodes") };
    run_and_show(node1, "ibstat")?;

    run_and_show(node1, "ping -c 3 -i 0.2 node2")?;

    writeln!(StdWriter::Stdout, "\nnode2# {BANDWIDTH_TEST} &")?;
    let receiver = node2.spawn(BANDWIDTH_TEST)?;
    node2.wait_until("ss -Hltn | grep :18515", TIMEOUT)?;
    run_and_show(node1, &format!("{BANDWIDTH_TEST} node2"))?;
    receiver.check(TIMEOUT)?;
    Ok(say("Done")?)
}

/// Shows a command and its output as a terminal would.
fn run_and_show(node: &Node, command: &str) -> anyhow::Result<()> {
    writeln!(StdWriter::Stdout, "\n{}# {command}", node.name())?;
    Ok(write!(StdWriter::Stdout, "{}", node.check(command, TIMEOUT)?)?)
}

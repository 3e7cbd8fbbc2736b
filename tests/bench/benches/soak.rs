//! Checked traffic under random faults, while a third guest reloads its driver and is replaced, again and again.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use qibemu_suite::{BackgroundTraffic, Layout, Machine, Outcome, Shell, Subnet, TestEnv};

const VICTIM: usize = 3;
/// How far the server's own memory may rise from the first third of the run to the last.
const MEMORY_SLACK_KIB: u64 = 1024;
const FAULT_LIFE: Duration = Duration::from_secs(3);

/// RC makes up for each of these, and none makes the kernel log a warning.
const FAULTS: [&str; 14] = [
    "drop --opcode rc --rate 0.005",
    "duplicate --opcode rc --rate 0.02",
    "delay --time 5ms --opcode rc --rate 0.02",
    "reorder --opcode rc --rate 0.02",
    "corrupt --opcode rc --rate 0.005",
    "corrupt --crc vcrc --opcode rc --rate 0.005",
    "truncate --opcode rc --rate 0.005",
    "wrong-lid --opcode rc --rate 0.005",
    "sdma-halt --error none --opcode rc --skip 20 --first 1",
    "send-error --opcode rc --rate 0.005",
    "receive-overflow --queue header --opcode rc --rate 0.005",
    "receive-overflow --queue eager --opcode rc --rate 0.005",
    "symbol-errors --period 1s",
    "error-recovery --period 1s",
];

/// Soak the server with three guests
#[derive(Parser)]
#[command(bin_name = "scripts/dev/soak")]
struct Args {
    /// How long the traffic lasts. The reloads and reconnects are spread over it, and prolong it if they must
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// How often node3 unloads and loads its driver
    #[arg(long, default_value_t = 50)]
    reloads: u32,
    /// How often node3's QEMU is killed, and another takes its socket
    #[arg(long, default_value_t = 20)]
    reconnects: u32,
    /// Chooses the faults, and the order of reloads and reconnects
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// A short trial: 1 minute, 2 reloads and 1 reconnect
    #[arg(long, conflicts_with_all = ["minutes", "reloads", "reconnects"])]
    trial: bool,
    /// The server
    #[arg(long, env = "QIBEMU", hide = true)]
    qibemu: PathBuf,
}

/// What the server holds. Guest RAM is shared, and so no part of `memory_kib`.
#[derive(Clone, Copy, Debug)]
struct Resources {
    memory_kib: u64,
    descriptors: usize,
    threads: usize,
}

struct Soak {
    subnet: Subnet,
    seed: u64,
    draws: u64,
    faults: u64,
    hits: u64,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("soak");
    let args = if args.trial { Args { minutes: 1, reloads: 2, reconnects: 1, ..args } } else { args };
    soak(&args, &TestEnv::new(&args.qibemu, &logs)).map_or_else(
        |error| {
            eprintln!("FAILED: {error}\nThe logs are in {}", logs.display());
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn soak(args: &Args, env: &TestEnv) -> Outcome {
    let subnet = Layout::of([Machine::NEW, Machine::OLD, Machine::NEW]).boot(env)?;
    let mut soak = Soak { subnet, seed: args.seed, draws: 0, faults: 0, hits: 0 };
    let (steady, start) = (BackgroundTraffic::start(&soak.subnet, 1, 2)?, Instant::now());
    let (steps, length) = (args.reloads + args.reconnects, Duration::from_secs(60) * args.minutes);
    let (mut reloads, mut bytes, mut samples) = (0, 0, Vec::new());
    println!("seconds  after      runs  faults    hits  memory KiB  descriptors  threads");
    // The last stretch of traffic has no step after it.
    for step in 0..=steps {
        let victims = BackgroundTraffic::start(&soak.subnet, 1, VICTIM)?;
        soak.change_fault()?;
        while start.elapsed() < length * (step + 1) / (steps + 1) {
            sleep(FAULT_LIFE);
            soak.change_fault()?;
        }
        bytes += victims.finish(&soak.subnet)?;
        soak.subnet.check_health()?;
        let (held, runs) = (resources(soak.subnet.server().process_id())?, steady.runs(&soak.subnet)?);
        let (Resources { memory_kib, descriptors, threads }, Soak { faults, hits, .. }) = (held, &soak);
        let (seconds, done) = (start.elapsed().as_secs(), format!("{reloads}+{}", step - reloads));
        println!("{seconds:7}  {done:7} {runs:7} {faults:7} {hits:7} {memory_kib:11} {descriptors:12} {threads:8}");
        samples.push(held);

        if step == steps {
            break;
        } else if soak.draw((steps - step) as usize) < (args.reloads - reloads) as usize {
            soak.reload()?;
            reloads += 1;
        } else {
            soak.reconnect()?;
        }
    }
    bytes += steady.finish(&soak.subnet)?;
    soak.subnet.check_health()?;
    check_flat(&samples)?;
    if soak.hits == 0 {
        return Err("no fault hit anything".into());
    }
    let (seconds, mib) = (start.elapsed().as_secs(), bytes >> 20);
    println!("Passed: {seconds} s, {reloads} reloads, {} reconnects, {mib} MiB checked", steps - reloads);
    Ok(())
}

impl Soak {
    fn draw(&mut self, below: usize) -> usize {
        self.draws += 1;
        let mut hasher = DefaultHasher::new();
        (self.seed, self.draws).hash(&mut hasher);
        usize::try_from(hasher.finish() % below as u64).expect("it is below a usize")
    }

    fn change_fault(&mut self) -> Outcome {
        self.hits += self.subnet.hits()?.values().sum::<u64>();
        self.faults += 1;
        let (fault, node) = (FAULTS[self.draw(FAULTS.len())], 1 + self.draw(VICTIM));
        self.subnet.ctl("fault clear")?;
        self.subnet.ctl(&format!("fault add {fault} --node node{node}")).map(drop)
    }

    fn reload(&self) -> Outcome {
        self.subnet.node(VICTIM).sh("rmmod ib_qib")?;
        self.subnet.node(VICTIM).load_driver()?;
        self.subnet.await_ipoib()
    }

    /// QEMU dies in the middle of transfers.
    fn reconnect(&mut self) -> Outcome {
        let interrupted = BackgroundTraffic::start(&self.subnet, 1, VICTIM)?;
        self.subnet.replace_last_node()?;
        interrupted.abandon(&self.subnet)
    }
}

fn resources(process: u32) -> Outcome<Resources> {
    // The thread and the socket of the last `ctl` may not have gone yet.
    sleep(Duration::from_millis(300));
    let count = |folder| fs::read_dir(format!("/proc/{process}/{folder}")).map(Iterator::count);
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let memory = qibemu_suite::field(&status, "RssAnon")?.trim_end_matches("kB").trim();
    Ok(Resources { memory_kib: memory.parse()?, descriptors: count("fd")?, threads: count("task")? })
}

/// A leak raises the least of the last third above the most of the first.
fn check_flat(samples: &[Resources]) -> Outcome {
    let third = samples.len().div_ceil(3);
    let (first, last) = (&samples[..third], &samples[samples.len() - third..]);
    let rises = |measure: fn(&Resources) -> u64, slack: u64| {
        last.iter().map(measure).min() > first.iter().map(|held| measure(held) + slack).max()
    };
    if rises(|it| it.memory_kib, MEMORY_SLACK_KIB)
        || rises(|it| it.descriptors as u64, 0)
        || rises(|it| it.threads as u64, 0)
    {
        return Err(format!("the server has grown from {:?} to {:?}", first[0], last[third - 1]).into());
    }
    Ok(())
}

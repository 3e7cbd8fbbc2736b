//! `qibemu explore`: runs plans of overlapping events until the kernel fails, and cuts each failure down to a test.

mod round;
mod rounds;
mod script;
mod search;

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use qibemu_explore::{Choices, Kind, Plan, Workload};
use qibemu_lab::{Driver, KernelChoice, Verdict};
use qibemu_server::FileId;
use strum::VariantArray;

use self::rounds::Rounds;
use self::script::Scripts;
use self::search::Search;
use crate::run::seconds;
use crate::test::{TestingArgs, say};

const USUAL_TIME: Duration = Duration::from_secs(600);

/// Search a kernel for bugs: disturb workloads with overlapping events, and cut each failure down to a short test
#[derive(clap::Args)]
#[command(after_help = "The exit codes are those of `qibemu run`.")]
pub struct Args {
    /// The seed of the first round. Later rounds count up from it [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// The steps of each round
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=i64::from(Choices::MAX_STEPS)))]
    steps: u16,
    /// Start no round after so many seconds. A failure is still cut down [default: 600, but with --seed or --rounds, none]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time: Option<Duration>,
    /// Run at most so many rounds [default: 1 with --seed and no --time]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// The kinds of step, with commas between them [default: all]
    #[arg(long, value_name = "KIND", value_delimiter = ',', ignore_case = true, value_parser = one_of::<Kind>())]
    kinds: Vec<Kind>,
    /// What runs meanwhile, with commas between them [default: all, but storage only with --driver extended]
    #[arg(long, value_name = "NAME", value_delimiter = ',', ignore_case = true, value_parser = one_of::<Workload>())]
    workloads: Vec<Workload>,
    /// How many guests, from 2 to 8
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(2..=8))]
    nodes: u8,
    /// The vCPUs of each
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    cpus: u8,
    /// The seconds that a step may take to end, or traffic to flow again, from 30 to 3600. Raise it for a slow kernel
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(30..=3600))]
    timeout: u32,
    /// How often to run each test that it has cut down, to tell how reliably that fails
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    tries: u16,
    /// Write a test for each failure into this folder, for `qibemu test --tests`
    #[arg(long, value_name = "FOLDER", default_value = "qibemu-found")]
    found: PathBuf,
    /// Print the plan of the first round, and run nothing
    #[arg(long)]
    print: bool,
    #[command(flatten)]
    testing: TestingArgs,
}

fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + Copy + Into<&'static str> + std::str::FromStr<Err = strum::ParseError> + Send + Sync,
{
    PossibleValuesParser::new(T::VARIANTS.iter().map(|&it| it.into())).try_map(|name| name.parse())
}

/// Those that are `named`, or else all that are `usual`. Their order on the command line changes no plan.
fn chosen<T: VariantArray + Copy + PartialEq>(named: &[T], is_usual: impl Fn(T) -> bool) -> Vec<T> {
    T::VARIANTS.iter().copied().filter(|it| if named.is_empty() { is_usual(*it) } else { named.contains(it) }).collect()
}

impl Args {
    fn choices(&self) -> anyhow::Result<Choices> {
        let can_run = |workload| workload != Workload::Storage || self.testing.kernel.driver == Driver::Extended;
        let (kinds, workloads) = (chosen(&self.kinds, |_| true), chosen(&self.workloads, can_run));
        anyhow::ensure!(workloads.iter().copied().all(can_run), "the workload storage needs --driver extended");
        Ok(Choices { nodes: self.nodes, steps: self.steps, kinds, workloads })
    }

    /// The most rounds, and the time after which none starts.
    fn limits(&self) -> (u32, Duration) {
        match (self.rounds, self.time) {
            (None, None) if self.seed.is_some() => (1, Duration::MAX),
            (None, None) => (u32::MAX, USUAL_TIME),
            (rounds, time) => (rounds.unwrap_or(u32::MAX), time.unwrap_or(Duration::MAX)),
        }
    }
}

pub fn run(args: Args) -> anyhow::Result<Verdict> {
    let (choices, seed) = (args.choices(), args.seed.unwrap_or_else(|| fastrand::u32(..1_000_000)));
    if args.print {
        say(format!("# The seed is {seed}.\n{}", Plan::draw(seed, &choices?)).trim_end());
        return Ok(Verdict::Passed);
    }
    args.testing.check_outputs(std::slice::from_ref(&args.found))?;
    args.testing.report(search::BASELINE, |run_logs, reports| {
        let choices = choices?;
        script::check_folder(&args.found)?;
        let is_shared = FileId::of(&args.found).is_some_and(|id| Some(id) == FileId::of(run_logs.path()));
        anyhow::ensure!(!is_shared, "--found and --logs each need a folder of their own");
        let kernel = args.testing.own_kernel(reports)?;
        let can_build = matches!(kernel.kernel, KernelChoice::Debian(_)) || kernel.assembly.build_folder.is_some();
        let (release, driver) = (&kernel.assembly.release, args.testing.kernel.driver);
        say(&format!("Exploring Linux {release} with the {driver} driver, from seed {seed}"));
        if !can_build {
            say("The port cache is not checked, since that needs a module: give --kernel the build folder");
        }
        run_logs.replace_earlier(&mut [])?;
        let scripts = Scripts::new(&args, can_build);
        let rounds = Rounds::new(&args.testing, &scripts, run_logs.path(), kernel)?;
        Search::new(&args, &scripts, rounds, reports).run(seed, &choices)
    })
}

//! What a test's header asks for, as the options of `qibemu run`.

use std::error::Error as _;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Parser;
use qibemu_control::{ScenarioFile, ScenarioRequest};
use qibemu_lab::{Error, Scratch, Server};
use qibemu_suite::{Header, Key, Setting};
use regex::Regex;

use crate::lab_args::{KernelArgs, LabArgs};
use crate::run;

pub const MAX_TIMEOUT: u64 = 86_400;
/// The keys that only `qibemu serve` can check.
const SUBNET_KEYS: [Key; 6] = [Key::Board, Key::Topology, Key::Adapter, Key::Sm, Key::Seed, Key::Scenario];

pub struct Needs {
    path: PathBuf,
    header: Header,
    pub timeout: Option<Duration>,
    pub allowed: Vec<Regex>,
    /// It starts with the test. As an option, it would start with the boot, and the lab could not be restored.
    pub scenario: Option<ScenarioFile>,
    /// The other settings, each with its option.
    options: Vec<(Key, OsString)>,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Options {
    #[command(flatten)]
    lab_args: LabArgs,
}

impl Needs {
    /// `path` is the test's.
    pub fn new(path: &Path, header: Header) -> anyhow::Result<Self> {
        let (settings, (timeout, allowed, scenario, options)) = (header.settings.clone(), Default::default());
        let mut needs = Self { path: path.into(), header, timeout, allowed, scenario, options };
        for setting in &settings {
            let place = || format!("{}:{}: {} = {:.100}", path.display(), setting.line, setting.key, setting.value);
            needs.add(setting).with_context(place)?;
        }
        Ok(needs)
    }

    fn add(&mut self, setting @ Setting { key, value, .. }: &Setting) -> anyhow::Result<()> {
        let file = self.file(setting);
        file.iter()
            .try_for_each(|file| file.metadata().map(drop).context(format!("cannot read {}", file.display())))?;
        let value: OsString = match (key, file) {
            (Key::Timeout, _) => {
                let seconds = run::seconds(value.trim_end_matches('s')).ok();
                let seconds = seconds.filter(|it| !it.is_zero() && it.as_secs() <= MAX_TIMEOUT);
                self.timeout = Some(seconds.context(format!("it is a number of seconds, up to {MAX_TIMEOUT}"))?);
                return Ok(());
            }
            (Key::AllowWarning, _) => {
                self.allowed.push(run::pattern(value)?);
                return Ok(());
            }
            (Key::Scenario, Some(file)) => {
                self.scenario = Some(ScenarioFile::read(&file)?);
                return Ok(());
            }
            (Key::Lenient | Key::Unload, _) => return Ok(()),
            (Key::Package, _) => Vec::from_iter(value.replace(',', " ").split_whitespace()).join(",").into(),
            (_, Some(file)) => file.into(),
            (_, None) => value.into(),
        };
        let option = OsString::from_iter([format!("--{key}{}", if key.is_switch() { "" } else { "=" }).into(), value]);
        let explain =
            |error: clap::Error| anyhow!(error.source().map_or(error.kind().to_string(), ToString::to_string));
        Options::try_parse_from([&option]).map_err(explain)?;
        self.options.push((*key, option));
        Ok(())
    }

    /// The file that a setting names, if it names one.
    fn file(&self, Setting { key, value, .. }: &Setting) -> Option<PathBuf> {
        matches!(key, Key::Topology | Key::Scenario | Key::Module).then(|| self.path.with_file_name(value))
    }

    pub fn unloads(&self) -> bool {
        self.header.get(Key::Unload).is_some()
    }

    pub fn is_strict(&self) -> bool {
        self.header.get(Key::Lenient).is_none()
    }

    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.header.settings.iter().filter_map(|setting| self.file(setting))
    }

    /// The test's lab, with the kernel of the command line.
    pub fn lab_args(&self, kernel: &KernelArgs) -> anyhow::Result<LabArgs> {
        // The caller chooses the folder to share.
        let options = self.options.iter().map(|(_, option)| option.clone()).chain(["--share-home".into()]);
        let mut lab_args = Options::try_parse_from(options)?.lab_args;
        let driver = self.header.get(Key::Driver).map_or(kernel.driver, |_| lab_args.kernel.driver);
        lab_args.kernel = kernel.clone().and(lab_args.kernel);
        lab_args.kernel.driver = driver;
        Ok(lab_args)
    }

    /// Has a server with no guests check the subnet and the scenario, so that a mistake in them costs no run.
    pub fn check_subnet(&self, qibemu: &Path, kernel: &KernelArgs) -> anyhow::Result<()> {
        let settings = Vec::from_iter(self.header.settings.iter().filter(|it| SUBNET_KEYS.contains(&it.key)));
        let Some(first) = settings.first() else { return Ok(()) };
        let options = self.options.iter().filter(|(key, _)| SUBNET_KEYS.contains(key));
        let options = Vec::from_iter(options.map(|(_, option)| option.clone()));
        let (nodes, scratch) = (self.lab_args(kernel)?.guest_count()?, Scratch::new()?);
        let complaint = match (Server::start(qibemu, nodes, &options, scratch.path().join("log")), &self.scenario) {
            (Ok(_), None) => return Ok(()),
            (Ok(server), Some(scenario)) => {
                match server.request(|client| Ok(client.scenario(ScenarioRequest::Check(scenario.clone()))))? {
                    Ok(_) => return Ok(()),
                    Err(refusal) => refusal.to_string(),
                }
            }
            (Err(Error::Server { output, .. }), _) => output.lines().next().unwrap_or_default().trim().into(),
            (Err(error), _) => return Err(error.into()),
        };
        let line = settings.iter().find(|setting| complaint.contains(&setting.value)).unwrap_or(first).line;
        let complaint = complaint.trim_start_matches("qibemu: ").trim_start_matches("error: ");
        Err(anyhow!("{}:{line}: {complaint}", self.path.display()))
    }
}

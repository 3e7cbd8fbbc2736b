//! The options that `run`, `shell` and `test` share.

use std::borrow::Borrow;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Context;
use clap::builder::{OsStringValueParser, TypedValueParser};
use nix::unistd::{User, getuid};
use qibemu_lab::qemu_args::MemorySize;
use qibemu_lab::{
    AcceleratorChoice, Addition, Assembly, Cache, DiskSize, Driver, Guest, KernelChoice, MAX_DISKS, Plan, Recipe,
    ServerPlan, tell,
};
use qibemu_server::FileId;

use crate::debugger::Debugger;
use crate::files;

/// The kernel cuts its command line off at 2,048 bytes, and some are ours.
const MAX_KERNEL_ARGS: usize = 1800;
const MAX_GUESTS: u8 = 64;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "The kernel")]
pub struct KernelArgs {
    /// 6.12, 6.1, 5.10, latest or debian:VERSION for Debian's, a bzImage, or a build folder. One with no ib_qib gets that of 6.12
    #[arg(long, value_name = "SERIES|IMAGE|BUILD_DIR", default_value = "6.12")]
    kernel: KernelChoice,
    /// extended adds fast memory registration, which NVMe over Fabrics, NFS, SRP, iSER, RDS and RTRS need
    #[arg(long, value_name = "stock|extended", default_value = "stock", value_parser = driver)]
    pub driver: Driver,
    /// A module to use in place of the kernel's own or on top of them, or a folder of source to build. Repeat it for more
    #[arg(long = "module", value_name = "FILE.ko|FOLDER")]
    modules: Vec<PathBuf>,
    /// A header to force in front of a carried or extended driver, after qibemu's own
    #[arg(long, value_name = "FILE.h")]
    shim: Option<PathBuf>,
    /// Fetch the symbols of Debian's kernel, about 1 GB, for the lines in reports and for --gdb. They stay in the cache
    #[arg(long)]
    symbols: bool,
    /// A module parameter, by default of ib_qib. Repeat it for more
    #[arg(long = "param", value_name = "[MODULE.]NAME=VALUE", value_parser = Parameter::parse)]
    parameters: Vec<Parameter>,
    /// More for the kernel's command line
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    append: Vec<String>,
    /// Put the adapter behind a strict IOMMU, so that DMA to memory that is not mapped for it fails the run
    #[arg(long)]
    pub iommu: bool,
    /// How QEMU runs it. auto takes KVM if that works and is fast, else TCG; kvm fails where it does not work
    #[arg(long, value_name = "auto|kvm|tcg", env = "QIBEMU_ACCEL", default_value = "auto")]
    accel: AcceleratorChoice,
    /// Boot it, even where a saved lab could be restored, and save none
    #[arg(long)]
    pub cold: bool,
}

fn driver(text: &str) -> Result<Driver, &'static str> {
    text.trim().parse().map_err(|_| "it is stock or extended")
}

#[derive(Clone)]
struct Parameter {
    module: String,
    name: String,
    value: String,
}

impl Parameter {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (key, value) = text.split_once('=').ok_or("write it as NAME=VALUE, such as krcvqs=2")?;
        let (module, name) = key.split_once('.').unwrap_or(("ib_qib", key));
        let is_name = |it: &str| !it.is_empty() && it.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if !is_name(module) || !is_name(name) {
            return Err("the names of modules and parameters have only letters, digits, - and _");
        } else if value.contains(|character: char| character == '"' || character.is_control()) {
            return Err("the kernel's command line cannot carry a double quote or a control character");
        }
        Ok(Self { module: module.into(), name: name.into(), value: value.into() })
    }
}

impl KernelArgs {
    /// These options, with those of a test on top. The driver stays.
    pub fn and(mut self, test: Self) -> Self {
        self.modules.extend(test.modules);
        self.parameters.extend(test.parameters);
        self.append.extend(test.append);
        Self { iommu: self.iommu || test.iommu, ..self }
    }

    pub fn recipe(&self) -> Recipe {
        let (modules, shim) = (self.modules.clone(), self.shim.clone());
        Recipe {
            driver: self.driver,
            modules,
            shim,
            fetches_symbols: self.symbols,
            accelerator: Some(self.accel),
            ..Recipe::of(self.kernel.clone())
        }
    }

    pub fn command_line(&self) -> anyhow::Result<String> {
        let quoted = |value: &str| if value.contains(' ') { format!("\"{value}\"") } else { value.into() };
        let parameters = self.parameters.iter().map(|it| format!("{}.{}={}", it.module, it.name, quoted(&it.value)));
        let line = parameters.chain(self.append.iter().cloned()).collect::<Vec<_>>().join(" ");
        anyhow::ensure!(line.len() <= MAX_KERNEL_ARGS, "--param and --append have room for {MAX_KERNEL_ARGS} bytes");
        Ok(line)
    }

    /// The files that these options read, each after its option.
    pub fn inputs(&self) -> Vec<(&str, &Path)> {
        let kernel = if let KernelChoice::Own(path) = &self.kernel { Some(("--kernel", &**path)) } else { None };
        let modules = self.modules.iter().map(|path| ("--module", &**path));
        modules.chain(kernel).chain(self.shim.as_deref().map(|path| ("--shim", path))).collect()
    }

    pub fn parameter_names(&self) -> Vec<String> {
        self.parameters.iter().map(|parameter| parameter.name.clone()).collect()
    }
}

#[derive(clap::Args)]
pub struct LabArgs {
    #[command(flatten)]
    pub kernel: KernelArgs,
    #[command(flatten)]
    pub guests: GuestArgs,
    #[command(flatten)]
    subnet: SubnetArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The guests")]
pub struct GuestArgs {
    /// How many guests, each with one adapter [default: 1, or one for each --adapter]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_GUESTS)))]
    nodes: Option<u8>,
    /// The vCPUs of each
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    cpus: u8,
    /// The RAM of each
    #[arg(long, value_name = "SIZE", default_value = "1G")]
    memory: MemorySize,
    /// An empty disk for each, as /dev/disk/by-id/virtio-scratch1. Repeat it for scratch2 and more
    #[arg(long = "disk", value_name = "SIZE")]
    disks: Vec<DiskSize>,
    /// More of Debian 13's packages, with commas between them. With udev, its daemon runs
    #[arg(long = "package", value_name = "NAME", value_delimiter = ',', conflicts_with = "root")]
    packages: Vec<String>,
    /// Add the PSM library, rebuilt so that it works, and qibemu-psmcheck
    #[arg(long, conflicts_with = "root")]
    psm: bool,
    /// Add those, and Debian 12's Open MPI, which can use PSM
    #[arg(long, conflicts_with = "root")]
    psm_mpi: bool,
    /// Your own distribution, started with its own init. It is left unchanged
    #[arg(long, value_name = "FOLDER|IMAGE")]
    root: Option<PathBuf>,
    /// A variable for commands. With no value, it has the one that it has here
    #[arg(long = "env", value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
    variables: Vec<OsString>,
    /// A folder that guests can write to, as /results
    #[arg(long, value_name = "FOLDER")]
    results: Option<PathBuf>,
    /// Let guests read the working folder even if it is your home folder, or one above it
    #[arg(long)]
    share_home: bool,
    /// Let guests reach the host's networks, through eth0
    #[arg(long)]
    network: bool,
    /// Leave ib_qib unloaded
    #[arg(long)]
    no_driver: bool,
    /// Do not wait for Active ports
    #[arg(long)]
    no_wait: bool,
    /// Leave it to the driver to start the links, which it does once it has read the cable's module
    #[arg(long)]
    slow_start: bool,
    /// Have node1 wait for gdb on this socket before it boots. Nothing then times out
    #[arg(long, value_name = "SOCKET", num_args = 0..=1, require_equals = true, default_missing_value = "qibemu.gdb")]
    pub gdb: Option<PathBuf>,
}

/// `qibemu serve` checks these.
#[derive(clap::Args)]
#[command(next_help_heading = "The subnet, as in `qibemu serve`")]
struct SubnetArgs {
    /// The adapters' board
    #[arg(long, value_name = "qle7340|qle7342")]
    board: Option<OsString>,
    /// One more adapter, for a QEMU that you start yourself. Repeat it for more
    #[arg(long = "socket", value_name = "[NODE=]PATH")]
    sockets: Vec<OsString>,
    /// Give an adapter a defect. The driver is then left for you to load
    #[arg(long, value_name = "[NODE=]DEFECT|blind|CODE")]
    broken: Vec<OsString>,
    /// Nodes and cables. The guests take its first hosts
    #[arg(long, value_name = "FILE")]
    topology: Option<OsString>,
    /// The topology's adapters for node1, node2 and so on, by name or GUID, with commas between them
    #[arg(long = "adapter", value_name = "NODE", value_delimiter = ',')]
    adapters: Vec<String>,
    /// The subnet manager. With none, nothing waits for Active ports
    #[arg(long, value_name = "builtin|none")]
    sm: Option<OsString>,
    /// Faults and other steps
    #[arg(long, value_name = "FILE")]
    scenario: Option<OsString>,
    /// Makes the faults' random choices repeat, and chooses the defect of --broken blind. random draws and prints a new one for each run
    #[arg(long, value_name = "N|random")]
    seed: Option<OsString>,
    /// Write packets for Wireshark
    #[arg(long, value_name = "FILE")]
    capture: Option<OsString>,
    /// Write every event
    #[arg(long, value_name = "FILE")]
    trace: Option<OsString>,
}

pub fn variable(mut text: OsString) -> Result<OsString, String> {
    match text.as_bytes().iter().position(|&byte| byte == b'=') {
        Some(0) => Err("a variable needs a name".into()),
        Some(_) => Ok(text),
        None => {
            let value = env::var_os(&text).ok_or("it is not set here; give it a value with =")?;
            text.extend(["=".into(), value]);
            Ok(text)
        }
    }
}

impl LabArgs {
    pub fn guest_count(&self) -> anyhow::Result<usize> {
        let chosen = self.subnet.adapters.len();
        let count = self.guests.nodes.map_or(chosen.clamp(1, MAX_GUESTS.into()), usize::from);
        anyhow::ensure!(chosen <= count, "--adapter names {chosen} adapters, but there are only {count} --nodes");
        Ok(count)
    }

    /// Whether the guests may have names besides `nodeN`.
    pub fn has_topology(&self) -> bool {
        self.subnet.topology.is_some()
    }

    pub fn recipe(&self) -> Recipe {
        let GuestArgs { packages, root, psm, psm_mpi, .. } = &self.guests;
        let wanted = [(psm | psm_mpi).then_some(Addition::Psm), psm_mpi.then_some(Addition::OpenMpi)];
        let additions = wanted.into_iter().flatten().collect();
        Recipe { packages: packages.clone(), additions, root: root.clone(), ..self.kernel.recipe() }
    }

    /// Refuses a capture or a trace that would take the place of something else. `others` are files that it reads.
    pub fn check_outputs(&self, others: &[(&str, &Path)]) -> anyhow::Result<()> {
        let SubnetArgs { topology, scenario, capture, trace, .. } = &self.subnet;
        let outputs = given([("--capture", capture), ("--trace", trace)]);
        for (option, path) in &outputs {
            // The server's own standard files are its log.
            anyhow::ensure!(
                !matches!(files::descriptor(path), Some(0..=2)),
                "{option} cannot write to {path:?}, which is the command's; give it a file, or a FIFO made with mkfifo"
            );
        }
        let root = self.guests.root.as_deref().map(|path| ("--root", path));
        let standard = [files::standard_input(), files::standard_output(), files::standard_error()];
        let mut inputs =
            [given([("--topology", topology), ("--scenario", scenario)]), self.kernel.inputs(), others.into()].concat();
        inputs.extend(standard.into_iter().chain(root));
        files::check_distinct(&inputs, &outputs)
    }

    /// The folders that hold a user's private files are shared only on request.
    fn shared_folder(&self) -> anyhow::Result<Option<PathBuf>> {
        let folder = env::current_dir().context("cannot find the working folder")?;
        if !self.guests.share_home && holds_home(&folder) {
            let folder = folder.display();
            tell!("qibemu: guests do not see {folder}, which is or holds your home folder; --share-home lets them");
            return Ok(None);
        }
        Ok(Some(folder))
    }

    /// With `--seed random`, gives the plan a new seed, and tells the user.
    pub fn draw_seed(&self, plan: &mut Plan) -> Option<u32> {
        let seed = self.subnet.has_random_seed().then(|| fastrand::u32(..))?;
        tell!("qibemu: the seed is {seed}");
        plan.servers[0].args.push(format!("--seed={seed}").into());
        // No later run would ask for a lab with this seed.
        plan.starts_warm = false;
        Some(seed)
    }

    /// What `--gdb` asks for.
    pub fn debugger(&self, assembly: &Assembly) -> anyhow::Result<Option<Debugger>> {
        self.guests.gdb.as_ref().map(|socket| Debugger::new(socket, assembly)).transpose()
    }

    /// What to boot, and the files that it boots from. Mistakes in the options are found before anything is fetched.
    pub fn prepare(&self) -> anyhow::Result<(Plan, Assembly)> {
        self.prepare_with(|| Ok(Cache::from_env()?.assemble(&self.recipe())?))
    }

    /// The same, for a caller that may have assembled the [recipe](Self::recipe) before.
    pub fn prepare_with<A: Borrow<Assembly>>(
        &self,
        assemble: impl FnOnce() -> anyhow::Result<A>,
    ) -> anyhow::Result<(Plan, A)> {
        let Self { kernel, guests, subnet } = self;
        let count = self.guest_count()?;
        anyhow::ensure!(guests.disks.len() <= MAX_DISKS, "--disk can be given at most {MAX_DISKS} times");
        // A debugger finds symbols only where the linker put them.
        let kernel_args = kernel.command_line()? + if guests.gdb.is_some() { " nokaslr" } else { "" };
        let results = guests.results.as_ref().map(|folder| {
            let made = fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
            made.with_context(|| format!("cannot make the folder {}", folder.display()))
        });
        let (folder, results) = (self.shared_folder()?, results.transpose()?);
        let qibemu = env::current_exe().context("cannot find this program")?;

        let assembled = assemble()?;
        let assembly: &Assembly = assembled.borrow();
        let guest = Guest {
            cpus: guests.cpus.into(),
            memory: guests.memory,
            kernel_args,
            iommu: kernel.iommu,
            disks: guests.disks.clone(),
            ..Guest::new(assembly.parts.clone())
        };
        let await_ports = !guests.no_wait && subnet.sm.as_ref().is_none_or(|sm| !sm.eq_ignore_ascii_case("none"));
        let plan = Plan {
            load_driver: !guests.no_driver && subnet.broken.is_empty(),
            start_links: await_ports && !guests.slow_start,
            await_ports,
            variables: guests.variables.clone(),
            folder,
            results,
            network: guests.network,
            gdb: guests.gdb.clone(),
            starts_warm: !kernel.cold && guests.gdb.is_none() && !subnet.concerns_bring_up(),
            ..assembly.plan(subnet.plan(qibemu), vec![guest; count])
        };
        Ok((plan, assembled))
    }
}

pub fn holds_home(folder: &Path) -> bool {
    let homes = [env::home_dir(), User::from_uid(getuid()).ok().flatten().map(|user| user.dir), Some("/".into())];
    let homes = homes.into_iter().flatten().flat_map(|home| [home.canonicalize().ok(), Some(home)]).flatten();
    let is_above = |home: PathBuf| home.ancestors().any(|above| FileId::of(above) == FileId::of(folder));
    homes.into_iter().any(is_above)
}

fn given<'a>(options: [(&'a str, &'a Option<OsString>); 2]) -> Vec<(&'a str, &'a Path)> {
    options.into_iter().filter_map(|(option, value)| Some((option, value.as_ref()?.as_ref()))).collect()
}

impl SubnetArgs {
    /// Whether an option is meant to watch or to change how the guests come up.
    fn concerns_bring_up(&self) -> bool {
        let is_watched = self.trace.is_some() || self.capture.is_some();
        is_watched || self.scenario.is_some() || !self.broken.is_empty() || !self.sockets.is_empty()
    }

    fn has_random_seed(&self) -> bool {
        self.seed.as_ref().is_some_and(|seed| seed.eq_ignore_ascii_case("random"))
    }

    fn plan(&self, qibemu: PathBuf) -> ServerPlan {
        let Self { board, sockets, broken, topology, adapters, sm, scenario, seed, capture, trace } = self;
        let seed = if self.has_random_seed() { &None } else { seed };
        let options = [
            ("--board=", board),
            ("--sm=", sm),
            ("--scenario=", scenario),
            ("--seed=", seed),
            ("--capture=", capture),
            ("--trace=", trace),
        ];
        let given = options.into_iter().filter_map(|(option, value)| Some((option, value.as_ref()?)));
        let word = |(option, value): (&str, &OsString)| [option.into(), value.clone()].into_iter().collect();
        let given = given.chain(sockets.iter().map(|value| ("--socket=", value)));
        let args = given.chain(broken.iter().map(|value| ("--broken=", value))).map(word);
        let args = args.chain(adapters.iter().map(|name| format!("--adapter={name}").into())).collect();
        ServerPlan { qibemu, args, topology: topology.clone().map(Into::into) }
    }
}

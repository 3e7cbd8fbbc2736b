//! What a group boots: its guests, their cables and their subnet manager. It becomes a [`Plan`] once the kernels are known.

use std::sync::Arc;

use qibemu_lab::{Cache, Driver, KernelChoice, Plan, Recipe, ServerPlan, log_folder};

use crate::{Machine, OpenSm, Outcome, OwnKernel, PORT, Skip, Subnet, TestEnv};

/// Who makes the ports Active.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    BuiltIn,
    /// OpenSM on node1, with the server's own turned off.
    OpenSm,
}

/// One boot. Start from [`Layout::of`], as in `Layout { manager: Manager::OpenSm, ..Layout::of([Machine::NEW; 3]) }`.
#[derive(Clone, Debug)]
pub struct Layout {
    /// node1, node2 and so on. They take the first hosts of the topology.
    pub machines: Vec<Machine>,
    /// The text of a topology file, in any format.
    pub topology: Option<&'static str>,
    /// More for `qibemu serve`, such as `["--board", "qle7342"]`.
    pub serve_args: &'static [&'static str],
    pub manager: Manager,
    /// With the extended driver, all guests have the kernel of the first.
    pub driver: Driver,
    /// More of Debian's packages.
    pub packages: &'static [&'static str],
    /// Runs once a start, when IPoIB works.
    pub prepare: fn(&Subnet) -> Outcome,
}

impl Layout {
    /// These guests on one switch, under the built-in manager.
    pub fn of(machines: impl Into<Vec<Machine>>) -> Self {
        Self {
            machines: machines.into(),
            topology: None,
            serve_args: &[],
            manager: Manager::BuiltIn,
            driver: Driver::Stock,
            packages: &[],
            prepare: |_| Ok(()),
        }
    }

    /// Starts the server, the guests and the subnet manager, and waits for IPoIB. All that is saved, and layouts that
    /// differ only in [`Self::prepare`] share it.
    pub fn boot(&self, env: &TestEnv) -> Outcome<Subnet> {
        let env = &self.with_its_driver(env)?;
        let subnet =
            Subnet::start(env, self.plan(env)?, &self.machines, &format!("for IPoIB under {:?}", self.manager))?;
        self.bring_up(&subnet).inspect_err(|_| subnet.lab.timeline().save())?;
        Ok(subnet)
    }

    fn bring_up(&self, subnet: &Subnet) -> Outcome {
        if !subnet.lab.is_prepared() {
            if self.manager == Manager::OpenSm {
                subnet.until_on_each(&format!("grep INIT {PORT}/state"))?;
                OpenSm::start(subnet.node(1), "")?;
            }
            subnet.await_ipoib()?;
            subnet.save_prepared()?;
        }
        (self.prepare)(subnet)
    }

    /// The user's choice of a driver stands.
    fn with_its_driver(&self, env: &TestEnv) -> Outcome<TestEnv> {
        if self.driver == Driver::Stock || env.own_kernel.is_some() {
            return Ok(env.clone());
        }
        let recipe = Recipe { driver: self.driver, ..Recipe::of(KernelChoice::Debian(self.machines[0].kernel)) };
        Ok(TestEnv { own_kernel: Some(Arc::new(OwnKernel::of(recipe)?)), ..env.clone() })
    }

    /// What to boot for it. The driver is left to start the links, as on a real card.
    pub(crate) fn plan(&self, env: &TestEnv) -> Outcome<Plan> {
        let mut server = ServerPlan::new(&env.qibemu, self.serve_args);
        if let Some(text) = self.topology {
            let file = env.log_dir.join("topology");
            log_folder::write(&file, text)?;
            server.topology = Some(file);
        }
        if self.manager == Manager::OpenSm {
            server.args.extend(["--sm", "none"].map(Into::into));
        }
        let mut guests = self.machines.iter().map(|machine| machine.guest(env)).collect::<Result<Vec<_>, _>>()?;
        if !self.packages.is_empty() {
            let root = Cache::from_env()?.root_image(&Vec::from_iter(self.packages.iter().map(|&name| name.into())));
            let root = root.map_err(|error| Skip(format!("it needs more packages: {error}")))?;
            guests.iter_mut().for_each(|guest| guest.parts.root_image.clone_from(&root));
        }
        Ok(Plan { start_links: false, starts_warm: env.starts_warm, ..Plan::new(vec![server], guests) })
    }
}

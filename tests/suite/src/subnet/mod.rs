//! Guests on one subnet, with their ports Active and IPoIB addressed.

mod control;
mod logs;
mod traffic;

use std::fs;

use qibemu_lab::{Attach, Cache, KernelChoice, Lab, Module, Monitor, Node, Plan, Server, in_parallel};
use regex::Regex;

pub(crate) use self::logs::LogsNotClean;
use crate::{Machine, Outcome, OwnKernel, PORT, Shell, Skip, TestEnv, step_timeout};

/// The IPoIB address of the guest with this number, counting from 1.
pub fn address(number: usize) -> String {
    qibemu_lab::address(number, 1)
}

/// What most tests run on: a [`Lab`] with its driver loaded, and what the running test allows it to log. Dropping it
/// makes the lab's final check.
pub struct Subnet {
    pub(crate) lab: Lab,
    machines: Vec<Machine>,
    allowed: Allowed,
    env: TestEnv,
}

/// What the running test allows.
#[derive(Default)]
struct Allowed {
    messages: Vec<Regex>,
    reports: Vec<Regex>,
}

impl Subnet {
    /// Starts a plan whose guests are these `machines`, with the driver loaded. It waits for no port. If a lab has been
    /// saved after the `preparation` of this name, that is restored.
    pub(crate) fn start(env: &TestEnv, plan: Plan, machines: &[Machine], preparation: &str) -> Outcome<Self> {
        let servers = plan.serve(&env.log_dir)?;
        let lab = Lab::restore_or_boot(plan, servers, &env.judge, &env.log_dir, preparation)?;
        let subnet = Self { lab, machines: machines.into(), allowed: Allowed::default(), env: env.clone() };
        if !subnet.lab.is_prepared() {
            subnet.lab.load_driver().inspect_err(|_| subnet.lab.timeline().save())?;
        }
        Ok(subnet)
    }

    pub(crate) fn save_prepared(&self) -> Outcome {
        Ok(self.lab.save_prepared(|| self.apply_allowances())?)
    }

    pub fn nodes(&self) -> &[Node] {
        self.lab.nodes()
    }

    /// The guest with this number, counting from 1.
    pub fn node(&self, number: usize) -> &Node {
        &self.nodes()[number - 1]
    }

    /// The first server, which is nearly always the only one.
    pub fn server(&self) -> &Server {
        &self.lab.servers()[0]
    }

    pub fn env(&self) -> &TestEnv {
        &self.env
    }

    /// Runs `action` on all guests in parallel, each with its number, and returns the results in order.
    pub fn on_each<T: Send>(&self, action: impl Fn(usize, &Node) -> qibemu_lab::Result<T> + Sync) -> Outcome<Vec<T>> {
        Ok(in_parallel(self.nodes(), action)?)
    }

    /// Runs a script that must exit with 0 on all guests in parallel, and returns what each prints.
    pub fn sh_on_each(&self, script: &str) -> Outcome<Vec<String>> {
        self.on_each(|_, node| node.check(script, step_timeout()))
    }

    /// [`Shell::assert_prints`] on one guest after another.
    pub fn each_prints(&self, script: &str, wanted: &str) -> Outcome {
        self.nodes().iter().try_for_each(|node| node.assert_prints(script, wanted))
    }

    /// [`Shell::until`] on one guest after another.
    pub fn until_on_each(&self, script: &str) -> Outcome {
        self.nodes().iter().try_for_each(|node| node.until(script).map(drop))
    }

    /// Waits until each guest's first port is Active, gives it its [`address`], and waits until it can ping node1.
    pub fn await_ipoib(&self) -> Outcome {
        // A neighbour may have a new address. Flushing one that is still being sought would fail a bystander's `connect`.
        const FORGET: &str = "ip neigh flush dev ib0 nud reachable nud stale nud delay nud probe";
        self.on_each(|number, node| {
            let own = address(number);
            node.wait_until(&format!("ip address replace {own}/24 dev ib0 && ip link set ib0 up"), step_timeout())?;
            node.wait_until(&format!("[[ $(<{PORT}/state) = *ACTIVE ]] && {FORGET}"), step_timeout())
        })?;
        self.on_each(|_, node| node.wait_until(&format!("ping -c 1 -W 1 {}", address(1)), step_timeout())).map(drop)
    }

    /// Builds a module for a guest's kernel, puts it in that guest, and returns its path there.
    pub fn put_module(&self, number: usize, module: &Module) -> Outcome<String> {
        let built = match self.env().own_kernel.as_deref() {
            None => fs::read(Cache::from_env()?.module(self.machines[number - 1].kernel, module)?)?,
            Some(OwnKernel { kernel: KernelChoice::Debian(series), .. }) => {
                fs::read(Cache::from_env()?.module(*series, module)?)?
            }
            Some(OwnKernel { assembly, .. }) => {
                let skip = |why: String| Skip(format!("it needs the module {}, and {why}", module.name));
                let folder =
                    assembly.build_folder.as_ref().ok_or_else(|| skip("the kernel has no build folder".into()))?;
                module.build_in(folder, &assembly.release).map_err(|error| skip(error.to_string()))?
            }
        };
        let path = format!("/tmp/{}.ko", module.name);
        self.node(number).put(&path, &built, 0o644)?;
        Ok(path)
    }

    /// Kills the last guest's QEMU with no warning, boots another on the same socket, and waits for IPoIB.
    pub fn replace_last_node(&mut self) -> Outcome {
        self.check_health()?;
        self.save_coverage();
        self.replace_last_node_unchecked(Attach::AtStart)
    }

    /// The same for a guest that may have ended already.
    pub(crate) fn replace_last_node_unchecked(&mut self, attach: Attach) -> Outcome {
        self.lab.replace_last_node(attach, &self.env.log_dir.join("replaced"))?.load_driver()?;
        self.await_ipoib()
    }

    /// Lets `cause` reboot a guest in the same QEMU, and loads the driver. It waits for no port.
    pub fn restart(
        &mut self,
        number: usize,
        cause: impl FnOnce(&Node, &mut Monitor) -> qibemu_lab::Result<()>,
    ) -> Outcome {
        self.check_health()?;
        self.node(number).restart(cause)?;
        Ok(self.node(number).load_driver()?)
    }

    /// A guest that has crashed has no counts to save, which is no further failure.
    fn save_coverage(&self) {
        if let Some(folder) = self.env.own_kernel.as_ref().and_then(|own| own.coverage.as_ref()) {
            self.on_each(|_, node| node.save_coverage(folder)).ok();
        }
    }
}

impl Drop for Subnet {
    fn drop(&mut self) {
        self.save_coverage();
        self.lab.finish();
        self.apply_allowances();
    }
}

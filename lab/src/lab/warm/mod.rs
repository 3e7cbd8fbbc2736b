//! Warm starts: a lab is restored in place of a boot, if nothing that it was booted from has changed.
//!
//! A lab is saved at each [`Stage`] of its start, and a later one is restored from the last stage that has not changed.

mod key;
mod store;

use std::path::Path;
use std::sync::Once;

pub(crate) use self::key::Key;
pub(crate) use self::store::Store;
use super::saving::{not_saved, seal};
use super::{Lab, Plan};
use crate::error::{Error, Result};
use crate::guest::{COMMAND_TIMEOUT, Node, Restoring, SavedNode};
use crate::host::interrupt;
use crate::host::process::in_parallel;
use crate::host::saved_files::{SavedReader, SavedWriter};
use crate::judge::Judge;
use crate::server::Server;

/// How far a lab has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// No InfiniBand module is loaded. Each guest's kernel is saved alone, and serves any subnet.
    Booted,
    /// The driver is up, with no protocol on top of it. It is saved only for a user's own modules, which may change.
    DriverUp,
    /// It is about to be used.
    Prepared,
}

/// Where a lab is saved at each stage.
pub(super) struct Keys {
    store: Store,
    kernels: Vec<Key>,
    /// The latest stage comes first.
    labs: Vec<(Stage, Key)>,
}

impl Keys {
    fn of(plan: &Plan, preparation: &str) -> Result<Self> {
        let kernels = plan.guests.iter().map(|guest| Key::of_kernel(plan, guest)).collect::<Result<Vec<_>>>()?;
        let may_change = plan.load_driver && plan.guests.iter().any(|guest| guest.parts.module_updates.is_some());
        let stages = [Stage::Prepared].into_iter().chain(may_change.then_some(Stage::DriverUp));
        let labs = stages.map(|stage| Ok((stage, Key::of_lab(plan, &kernels, preparation, stage)?)));
        Ok(Self { labs: labs.collect::<Result<_>>()?, kernels, store: Store::from_env()? })
    }

    /// Lets `restore` have what is saved under `key`, if anything is. What cannot be restored is removed.
    fn restore<T>(&self, key: &Key, restore: impl FnOnce(&Path) -> Result<T>) -> Result<Option<T>> {
        let Some(folder) = self.store.find(key) else { return Ok(None) };
        restore(&folder).map(Some).or_else(|cause| {
            interrupt::check()?;
            self.store.remove(&folder);
            Err(Error::NotRestored(cause.into()))
        })
    }
}

impl Lab {
    /// As [`Self::boot`], but restores what has been saved if the plan [starts warm](Plan::starts_warm). Unless the lab
    /// then [is prepared](Self::is_prepared), the caller prepares it in the way that `preparation` names, and calls
    /// [`Self::save_prepared`].
    pub fn restore_or_boot(
        plan: Plan,
        servers: Vec<Server>,
        judge: &Judge,
        log_dir: &Path,
        preparation: &str,
    ) -> Result<Self> {
        let keys = match plan.starts_warm.then(|| Keys::of(&plan, preparation)) {
            Some(Ok(keys)) => keys,
            Some(Err(error @ Error::BadSavedLimit(_))) => return Err(error),
            cold => {
                cold.and_then(Result::err).inspect(say_not_saved);
                return Self::boot(plan, servers, judge, log_dir);
            }
        };
        let mut lab = Self::new(plan.clone(), servers, judge, log_dir)?;
        match lab.start_guests(&keys, true) {
            Err(Error::NotRestored(cause)) => {
                tell!("qibemu: booting cold, since the saved lab cannot be restored: {}", one_line(&cause));
                // Nothing of that attempt may count, in the servers or with the judge.
                drop(lab);
                judge.forget();
                lab = Self::new(plan.clone(), plan.serve(log_dir)?, judge, log_dir)?;
                lab.start_guests(&keys, false)?;
            }
            started => started?,
        }
        lab.keys = Some(keys);
        Ok(lab)
    }

    fn start_guests(&mut self, keys: &Keys, may_restore: bool) -> Result<()> {
        for &(stage, ref key) in keys.labs.iter().filter(|_| may_restore) {
            if keys.restore(key, |folder| self.restore_at(Some(stage), folder))?.is_some() {
                log::debug!("restored the lab at the stage {stage:?}");
                self.stage = stage;
                return Ok(());
            }
        }
        self.start_nodes(|lab, number| {
            let key = &keys.kernels[number - 1];
            if may_restore && let Some(node) = keys.restore(key, |folder| lab.restore_kernel(number, folder))? {
                return Ok(node);
            }
            let node = lab.boot_node(number, lab.plan.guests[number - 1].clone(), &lab.log_dir)?;
            if !keys.kernels[..number - 1].contains(key) && lab.judge.is_clean() {
                excuse(keys.store.add(key, node.saved_size(), |folder| save_kernel(&node, folder)))?;
            }
            Ok(node)
        })
    }

    fn restore_kernel(&self, number: usize, folder: &Path) -> Result<Node> {
        let (files, saved): (_, SavedNode) = SavedReader::open(folder)?;
        let (guest, surroundings) = (self.plan.guests[number - 1].clone(), self.surroundings(number, &self.log_dir)?);
        let node = Node::restore(guest, surroundings, &saved, &files, Restoring::WarmStart)?;
        node.resume()?;
        node.wake(&Stage::Booted.changes(&node))?;
        log::debug!("{}: restored the kernel", node.name());
        Ok(node)
    }

    /// Whether it was restored with its preparation done.
    pub fn is_prepared(&self) -> bool {
        self.stage == Stage::Prepared
    }

    /// Saves the lab for later warm starts, unless the judge has something against it. `allow` may first take findings
    /// from the judge. It fails only if the lab does.
    pub fn save_prepared(&self, allow: impl FnOnce()) -> Result<()> {
        self.save_at(Stage::Prepared, allow)
    }

    /// Saves [`Stage::DriverUp`], if that is wanted, once `await_ports` has returned.
    pub(super) fn save_driver_up(&self, await_ports: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.key(Stage::DriverUp).is_none() {
            return Ok(());
        }
        await_ports()?;
        // The kernel may have loaded one of the upper layers by itself, and a later run would not get its new build.
        let has_upper_layer = |_, node: &Node| {
            let loaded = node.exec(&["cat", "/proc/modules"], &[])?.wait(COMMAND_TIMEOUT)?.stdout;
            let is_upper = |name: &str| node.guest.parts.module_updates.iter().any(|it| it.upper.contains_key(name));
            Ok::<_, Error>(loaded.lines().filter_map(|line| line.split(' ').next()).any(is_upper))
        };
        if in_parallel(&self.nodes, has_upper_layer)?.contains(&true) {
            Ok(())
        } else {
            self.save_at(Stage::DriverUp, || ())
        }
    }

    fn key(&self, stage: Stage) -> Option<(&Store, &Key)> {
        let Keys { store, labs, .. } = self.keys.as_ref()?;
        labs.iter().find(|lab| lab.0 == stage).map(|(_, key)| (store, key))
    }

    fn save_at(&self, stage: Stage, allow: impl FnOnce()) -> Result<()> {
        let Some((store, key)) = self.key(stage) else { return Ok(()) };
        self.collect_findings(self.plan.scale(COMMAND_TIMEOUT))?;
        allow();
        // A new server would not have them.
        let incidents = self.servers.iter().map(|server| Ok(server.incidents()?.total())).sum::<Result<u64>>()?;
        if incidents > 0 || !self.judge.is_clean() {
            return Ok(());
        }
        let size = self.nodes.iter().map(Node::saved_size).sum();
        // A report may have come until the guests stopped, and the saved log would hold it.
        excuse(store.add(key, size, |folder| self.save(folder).map(|()| self.judge.is_clean())))
    }
}

impl Stage {
    /// The arguments of [`Node::wake`] after a warm start at this stage.
    pub(super) fn changes(self, node: &Node) -> Vec<&str> {
        [node.name()].into_iter().chain((self != Self::Prepared).then_some("modules")).collect()
    }
}

/// Says whether it is worth keeping. It is not if the driver is built in, since the chip would have state of its own.
fn save_kernel(node: &Node, folder: &Path) -> Result<bool> {
    let save = || {
        let channel = seal(node)?;
        node.stop()?;
        let (adapters, files) = (node.read_adapters()?, SavedWriter::new(folder));
        if adapters.has_driver() {
            return Ok(false);
        }
        let saved = node.save(channel, adapters, &files)?;
        files.finish(saved).map(|()| true)
    };
    let saved = save().map_err(not_saved);
    node.resume().and_then(|()| node.wake(&[])).and(saved)
}

/// A lab that could not be saved goes on, if it can.
fn excuse(saved: Result<()>) -> Result<()> {
    match saved {
        Err(error @ (Error::Io { .. } | Error::NotSaved(_))) => interrupt::check().map(|()| say_not_saved(&error)),
        other => other,
    }
}

fn say_not_saved(cause: &Error) {
    static SAID: Once = Once::new();
    SAID.call_once(|| tell!("qibemu: the next run will boot cold too: {}", one_line(cause)));
}

fn one_line(error: &Error) -> String {
    format!("{:.500}", Vec::from_iter(error.to_string().split_whitespace()).join(" "))
}

//! Takes modules out of running guests: for good at the end of a run, or to load them anew.

use std::collections::BTreeSet;

use super::Lab;
use super::leaks::LeakScan;
use crate::error::{Error, Result};
use crate::guest::{COMMAND_TIMEOUT, IPOIB, LOWER_LAYERS, ModuleUpdates, Node, Output};
use crate::host::excerpt::tail;
use crate::host::process::in_parallel;

/// What a lab loads. All else depends on one of these, even if a kernel has the core built in.
pub(crate) const INFINIBAND: [&str; 10] =
    ["ib_core", "rdmavt", "ib_qib", "ib_cm", "iw_cm", "rdma_cm", "rdma_ucm", "ib_umad", "ib_uverbs", "ib_ipoib"];

/// Takes modules. Removes those that are loaded, after all that need them, and prints each name. It fails at the first
/// that stays. A module may let go of another only some time after its last user has left.
const REMOVE: &str = r#"
    remove() {
        local holder
        [[ -e /sys/module/$1/initstate ]] || return 0
        for holder in /sys/module/"$1"/holders/*; do remove "${holder##*/}"; done
        for _ in {1..50}; do read -r users <"/sys/module/$1/refcnt" && ((users > 0)) && sleep 0.1 || break; done
        rmmod -- "$1" || exit
        echo "$1"
    }
    for module; do remove "$module"; done"#;
/// A daemon that a command has left running, such as OpenSM, would keep its modules in use.
const END_USERS: &str = r#"
    find /proc/[0-9]*/fd \( -lname '/dev/infiniband/*' -o -lname '/dev/ipath*' \) 2>/dev/null |
        cut -d/ -f3 | xargs -r kill -KILL"#;

impl Lab {
    /// Removes the InfiniBand modules and the user's own from each guest. The judge then gets the memory that has
    /// leaked, where the kernel can tell.
    pub fn unload(&self) -> Result<()> {
        let timeout = self.plan.scale(COMMAND_TIMEOUT);
        let modules = Vec::from_iter(self.plan.modules.iter().map(String::as_str).rev().chain(INFINIBAND));
        let unload = |number: usize, node: &Node| {
            let scan = LeakScan::prepare(node, timeout)?;
            node.run(END_USERS, timeout)?;
            self.remove(node, &modules)?.1?;
            let Some(scan) = scan else {
                self.judge.note("this kernel cannot scan for leaks; `qibemu kconfig --debug` adds kmemleak".into());
                return Ok(());
            };
            let leaks = scan.finish(node, timeout)?;
            node.sync_log(false, timeout)?;
            // The kernel's own count says less than the leaks, and no pattern for one of them would allow it.
            self.judge.allow(|finding| !leaks.is_empty() && finding.text.contains("new suspected memory leaks"));
            let symbols = &self.plan.guests[number - 1].parts.symbols;
            leaks.iter().for_each(|leak| self.judge.add_report(node.name(), leak, symbols.get()));
            Ok(())
        };
        in_parallel(&self.nodes, unload).map(drop)
    }

    /// Gives each guest these updates in the place of those that it has, and loads anew the modules that differ, with
    /// those that need them. `added` are to be loaded with the driver. Returns the names of those that differ.
    /// `between` is called when the judge has all reports of the old code, and none of the new has run.
    pub fn reload(
        &self,
        updates: &ModuleUpdates,
        added: &[String],
        between: impl FnOnce(),
    ) -> Result<BTreeSet<String>> {
        let timeout = self.plan.scale(COMMAND_TIMEOUT);
        let mut awaited = self.hosts.usable_ports();
        for (node, ports) in self.nodes.iter().zip(&mut awaited) {
            // A port that was down for a reason of its own would stay down.
            let down = node.run("cd /sys/class/infiniband/qib0/ports && grep -L ACTIVE */state", timeout)?.stdout;
            ports.retain(|port| !down.contains(&format!("{port}/")));
        }
        // Only a guest knows, since it may have been restored from a checkpoint.
        let sums = in_parallel(&self.nodes, |_, node| node.check(&format!("cat /{}", ModuleUpdates::SUMS), timeout))?;
        let changed = BTreeSet::from_iter(sums.iter().flat_map(|sums| updates.differences(sums)));
        let names = Vec::from_iter(changed.iter().map(String::as_str));
        let (removed, refusals): (Vec<_>, Vec<_>) =
            in_parallel(&self.nodes, |_, node| self.remove(node, &names))?.into_iter().unzip();
        let refusal = refusals.into_iter().collect::<Result<()>>();
        self.collect_findings(timeout)?;
        // If a module stays on one node, all get their old ones back.
        if refusal.is_ok() {
            between();
            if !changed.is_empty() {
                let archive = updates.archive()?;
                let unpack = |_, node: &Node| node.exec(&["tar", "-xC", "/usr/lib/modules"], &archive)?.check(timeout);
                in_parallel(&self.nodes, unpack)?;
            }
        }
        let drivers = in_parallel(&self.nodes, |_, node| node.run("test -e /sys/module/ib_qib", timeout))?;
        if !drivers.iter().all(Output::success) {
            self.load_lower_layers()?;
        }
        let load = |number: usize, node: &Node| {
            let is_known =
                |name: &&str| node.exec(&["modinfo", "--", name], &[]).and_then(|it| it.check(timeout)).is_ok();
            let removed = removed[number - 1].iter().map(String::as_str).filter(is_known);
            // An earlier reload may have failed before it had loaded them all.
            let usual = LOWER_LAYERS.into_iter().chain([IPOIB]).chain(added.iter().map(String::as_str));
            let names = removed.chain(usual.filter(|_| self.plan.load_driver));
            let argv = Vec::from_iter(["modprobe", "-a", "--"].into_iter().chain(names));
            if argv.len() > 3 { node.exec(&argv, &[])?.check(timeout).map(drop) } else { Ok(()) }
        };
        in_parallel(&self.nodes, load)?;
        self.address_interfaces()?;
        self.await_links(&awaited, self.plan.root.is_none())?;
        refusal.map(|()| changed)
    }

    /// Returns the modules that it has removed, in an order in which they can be loaded, and whether that is all.
    fn remove(&self, node: &Node, modules: &[&str]) -> Result<(Vec<String>, Result<()>)> {
        let argv = [&["bash", "-c", REMOVE, "rmmod"], modules].concat();
        let Output { code, stdout, stderr } =
            node.exec(&argv, &[])?.named("rmmod").wait(self.plan.scale(COMMAND_TIMEOUT))?;
        let refusal =
            Error::CommandFailed { node: node.name().into(), command: "rmmod".into(), code, output: tail(&stderr) };
        Ok((stdout.split_whitespace().rev().map(String::from).collect(), if code == 0 { Ok(()) } else { Err(refusal) }))
    }
}

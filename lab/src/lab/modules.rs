//! Takes modules out of running guests: for good at the end of a run, or to load them anew.

use std::collections::BTreeSet;

use super::Lab;
use super::leaks::LeakScan;
use crate::error::{Error, Result};
use crate::guest::{COMMAND_TIMEOUT, IPOIB, LOWER_LAYERS, ModuleUpdates, Node};
use crate::host::process::in_parallel;

/// All else depends on one of these, even if a kernel has the core built in.
const INFINIBAND: [&str; 9] =
    ["ib_core", "rdmavt", "ib_qib", "ib_cm", "iw_cm", "rdma_cm", "ib_umad", "ib_uverbs", "ib_ipoib"];

/// Takes modules. Removes those that are loaded, after all that need them, and prints each name. If one stays, it loads
/// the others again. A module may let go of another only some time after its last user has left.
const REMOVE: &str = r#"
    remove() {
        local holder
        [[ -e /sys/module/$1/initstate ]] || return 0
        for holder in /sys/module/"$1"/holders/*; do remove "${holder##*/}"; done
        for _ in {1..50}; do read -r users <"/sys/module/$1/refcnt" && ((users > 0)) && sleep 0.1 || break; done
        rmmod -- "$1" || { modprobe -qa -- "${removed[@]}"; exit 1; }
        removed=("$1" "${removed[@]}")
    }
    for module; do remove "$module"; done
    echo "${removed[@]}""#;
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
            self.remove(node, &modules)?;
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
        let mut awaited = self.ports(true)?;
        for (node, ports) in self.nodes.iter().zip(&mut awaited) {
            // A port that was down for a reason of its own would stay down.
            let down = node.run("cd /sys/class/infiniband/qib0/ports && grep -L ACTIVE */state", timeout)?.stdout;
            ports.retain(|port| !down.contains(&format!("{port}/")));
        }
        let replace = |_, node: &Node| {
            // Only the guest knows, since it may have been restored from a checkpoint.
            let changed = updates.differences(&node.check(&format!("cat /{}", ModuleUpdates::SUMS), timeout)?);
            let removed = self.remove(node, &Vec::from_iter(changed.iter().map(String::as_str)))?;
            if !changed.is_empty() {
                node.exec(&["tar", "-xC", "/usr/lib/modules"], &updates.archive()?)?.check(timeout)?;
            }
            Ok::<_, Error>((changed, removed, node.run("test -e /sys/module/ib_qib", timeout)?.success()))
        };
        let replaced = in_parallel(&self.nodes, replace)?;
        self.collect_findings(timeout)?;
        between();
        if replaced.iter().any(|&(.., has_driver)| !has_driver) {
            self.load_lower_layers()?;
        }
        let load = |number: usize, node: &Node| {
            let is_known =
                |name: &&str| node.exec(&["modinfo", "--", name], &[]).and_then(|it| it.check(timeout)).is_ok();
            let removed = replaced[number - 1].1.iter().map(String::as_str).filter(is_known);
            // An earlier reload may have failed before it had loaded them all.
            let usual = LOWER_LAYERS.into_iter().chain([IPOIB]).chain(added.iter().map(String::as_str));
            let names = removed.chain(usual.filter(|_| self.plan.load_driver));
            let argv = Vec::from_iter(["modprobe", "-a", "--"].into_iter().chain(names));
            if argv.len() > 3 { node.exec(&argv, &[])?.check(timeout).map(drop) } else { Ok(()) }
        };
        in_parallel(&self.nodes, load)?;
        self.address_interfaces()?;
        self.await_links(&awaited, self.plan.root.is_none())?;
        Ok(replaced.into_iter().next().unwrap_or_default().0)
    }

    /// Returns the modules that it has removed, in an order in which they can be loaded.
    fn remove(&self, node: &Node, modules: &[&str]) -> Result<Vec<String>> {
        let argv = [&["bash", "-c", REMOVE, "rmmod"], modules].concat();
        let removed = node.exec(&argv, &[])?.named("rmmod").check(self.plan.scale(COMMAND_TIMEOUT))?;
        Ok(removed.split_whitespace().map(String::from).collect())
    }
}

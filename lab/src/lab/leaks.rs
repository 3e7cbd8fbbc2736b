//! Asks a kernel's kmemleak for the memory that nothing points to any more.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use regex::{Captures, Regex};

use crate::error::Result;
use crate::guest::Node;
use crate::kernel_log::Report;

/// Prints the functions of the modules, if kmemleak works. It turns itself off when it runs out of memory.
const PREPARE: &str = r"echo scan=off >/sys/kernel/debug/kmemleak && sed -n '/ [tT] .*\]$/p' /proc/kallsyms";
/// kmemleak suspects only an object that is 5 s old, and that has not changed from one scan to the next.
const SCAN: &str = "cd /sys/kernel/debug; echo scan >kmemleak && sleep 5 && echo scan >kmemleak && head -c 1M kmemleak";
const HEADLINE: &str = "unreferenced object ";
/// The most that a function may take, as a bound for the last one of a module.
const MAX_FUNCTION_BYTES: u64 = 1 << 16;

/// kmemleak prints a frame of a module that has gone as a bare address. This holds the names from before.
pub(super) struct LeakScan {
    /// Each function and its module, by its address.
    functions: BTreeMap<u64, (String, String)>,
}

impl LeakScan {
    /// Gives nothing if the kernel has no kmemleak.
    pub fn prepare(node: &Node, timeout: Duration) -> Result<Option<Self>> {
        let output = node.run(PREPARE, timeout)?;
        Ok(output.success().then(|| Self::of(&output.stdout)))
    }

    fn of(kallsyms: &str) -> Self {
        let function = |line: &str| {
            let [address, _, name, module] = Vec::from_iter(line.split_whitespace())[..] else { return None };
            Some((u64::from_str_radix(address, 16).ok()?, (name.into(), module.into())))
        };
        Self { functions: kallsyms.lines().filter_map(function).collect() }
    }

    /// A report for each leak.
    pub fn finish(&self, node: &Node, timeout: Duration) -> Result<Vec<Report>> {
        Ok(self.reports(&node.check(SCAN, timeout)?))
    }

    fn reports(&self, leaks: &str) -> Vec<Report> {
        static ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m) 0x([0-9a-f]{16})$").unwrap());
        let leaks = ADDRESS.replace_all(leaks, |found: &Captures| self.frame(&found[1]).unwrap_or(found[0].into()));
        let report = |text: &str| {
            let lines = Vec::from_iter(format!("{HEADLINE}{text}").lines().map(String::from));
            Report { headline: lines[0].clone(), lines, ..Report::default() }
        };
        leaks.split(HEADLINE).skip(1).map(report).collect()
    }

    /// An address as the kernel would have printed it.
    fn frame(&self, address: &str) -> Option<String> {
        let address = u64::from_str_radix(address, 16).ok()?;
        let (start, (name, module)) = self.functions.range(..=address).next_back()?;
        let end = self.functions.range(address.checked_add(1)?..).next().map_or(address, |(&end, _)| end);
        (address - start < MAX_FUNCTION_BYTES)
            .then(|| format!(" {name}+{:#x}/{:#x} {module}", address - start, end - start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_leak_is_a_report_and_the_frames_of_a_module_that_has_gone_get_their_names_back() {
        let scan = LeakScan::of("ffffffffa0001000 t probe\t[own]\nffffffffa0001080 T remove\t[own]\n");
        let leak = "unreferenced object 0xffff888001 (size 8):\n    kmalloc+0x1/0x9\n    0xffffffffa0001012\n    0xffffffffa0900000\n";
        let reports = scan.reports(&leak.repeat(2));
        assert_eq!(reports.len(), 2);
        assert_eq!(reports[1].headline, "unreferenced object 0xffff888001 (size 8):");
        assert_eq!(
            reports[1].lines[1..],
            ["    kmalloc+0x1/0x9", "    probe+0x12/0x80 [own]", "    0xffffffffa0900000"]
        );
    }
}

//! The small disk that is made for one run: the modules that differ from those on the kernel's own disk.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::kernel::Kernel;
use super::module_index::Dependencies;
use super::modules_disk::{BOOT_MODULES, DRIVER, module_name, round_up, unpack};
use super::toolchain::Toolchain;
use super::tree;
use crate::error::{IoContext, Result};
use crate::guest::ModuleUpdates;
use crate::host::process::run_tool;

/// Where a kernel has IPoIB and the other upper-layer protocols.
const PROTOCOLS: [&str; 6] =
    ["drivers/infiniband/ulp/", "drivers/nvme/", "drivers/block/rnbd/", "net/sunrpc/", "net/rds/", "fs/nfs"];

/// Makes the disk of these `modules`, each a name and a file. `out` also gets the kernel's boot modules, updated.
pub fn pack(
    toolchain: &Toolchain,
    kernel: &Kernel,
    modules: &BTreeMap<String, PathBuf>,
    out: &Path,
) -> Result<ModuleUpdates> {
    let (stock, disk) = (kernel.modules()?, out.join("updates"));
    let to = disk.join("usr/lib/modules").join(&stock.release);
    let stock_list = stock.list("modules.dep");
    let paths = stock_list.lines().filter_map(|line| line.split(':').next());
    let protocols = paths.filter(|path| PROTOCOLS.iter().any(|folder| path.contains(folder)));
    let mut updates = ModuleUpdates {
        image: out.join("updates.squashfs"),
        files: disk.clone(),
        upper: protocols.map(|path| (module_name(path), None)).collect(),
        lower: BTreeMap::new(),
    };

    let places = Vec::from_iter(modules.keys().map(|name| format!("updates/{name}.ko")));
    let (mut dependencies, mut settings) = (Dependencies::parse(&stock_list), String::new());
    for ((name, from), place) in modules.iter().zip(&places) {
        let file = unpack(toolchain, from, to.join(place))?;
        let info = run_tool(toolchain.command("modinfo").arg(&file))?;
        let field = |key| info.lines().filter_map(move |line| Some(line.strip_prefix(key)?.trim()));
        dependencies.insert(place, field("depends:").flat_map(|names| names.split(',')).map(module_name).collect());
        settings.extend(field("alias:").map(|alias| format!("alias {alias} {name}\n")));
        settings.extend(field("softdep:").map(|others| format!("softdep {name} {others}\n")));

        let sum = tree::hash(&file)?;
        if updates.upper.contains_key(name) || (name != DRIVER && !stock.has(name)) {
            updates.upper.insert(name.clone(), Some(sum));
        } else {
            updates.lower.insert(name.clone(), sum);
        }
    }
    let (list, index) = dependencies.files();
    tree::write(&to.join("modules.dep"), list)?;
    tree::write(&to.join("modules.dep.bin"), index)?;
    // modprobe reads this as one of its configuration files, so it can hold aliases too.
    tree::write(&to.join("modules.softdep"), settings + &stock.list("modules.softdep"))?;
    tree::write(&disk.join(ModuleUpdates::SUMS), updates.sums())?;
    toolchain.pack(&disk, &updates.image)?;
    round_up(&updates.image)?;

    fs::create_dir(out.join(BOOT_MODULES)).at("create", out)?;
    for module in kernel.boot_modules()? {
        let file = tree::name(&module);
        let name = module_name(file.split_once('-').map_or(&file, |(_number, name)| name));
        let from = if modules.contains_key(&name) { to.join(format!("updates/{name}.ko")) } else { module };
        tree::write(&out.join(BOOT_MODULES).join(file), tree::read(&from)?)?;
    }
    Ok(updates)
}

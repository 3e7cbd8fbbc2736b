//! Times the loading of fat trees in each format.

use std::error::Error;
use std::fs;
use std::time::{Duration, Instant};

use qibemu_topology::{DEFAULT_GUID_BASE, Topology};

fn main() -> Result<(), Box<dyn Error>> {
    let file = tempfile::NamedTempFile::new()?;
    for adapters in [2_048, 20_000, 40_000] {
        let tree = Topology::fat_tree(adapters, DEFAULT_GUID_BASE)?;
        for (format, text) in [("toml", tree.to_toml()), ("ibnetdiscover", tree.to_ibnetdiscover())] {
            fs::write(&file, &text)?;
            let mut best = Duration::MAX;
            for _ in 0..5 {
                let start = Instant::now();
                Topology::load(file.path(), DEFAULT_GUID_BASE)?;
                best = best.min(start.elapsed());
            }
            println!("{adapters:>6} adapters  {format:<13} {:>6} KiB  {best:.0?}", text.len() >> 10);
        }
    }
    Ok(())
}

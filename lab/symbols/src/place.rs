//! A place in the source, and how a report shows it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub function: String,
    pub file: String,
    pub line: u32,
}

/// What follows a frame. `places` starts with the innermost of the functions that were inlined in it.
pub(crate) fn describe(places: &[Place]) -> String {
    let at = |place: &Place| format!(" at {}:{}", short_path(&place.file), place.line);
    match places {
        [only] => at(only),
        _ => Vec::from_iter(places.iter().map(|it| format!("{} in {}", at(it), it.function))).join("\n     inlined"),
    }
}

/// The folders in which Debian builds its kernels, and those of its headers, mean nothing to a reader.
fn short_path(file: &str) -> String {
    static DEBIAN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(.*/)?(debian/build|usr/src/linux-headers-)/?[^/]+/(\.\./)*").unwrap());
    // A module's relative path comes joined to the folder in which the compiler ran, where the file need not be.
    let file = file.rsplit_once("/./").filter(|_| !Path::new(file).exists()).map_or(file, |(_, relative)| relative);
    let plain = PathBuf::from_iter(Path::new(&*DEBIAN.replace(file, "")).components());
    plain.strip_prefix(".").unwrap_or(&plain).display().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_folders_that_lead_to_no_source_are_left_out_of_a_path() {
        for (file, short) in [
            ("./debian/build/build_amd64_none_amd64/init/main.c", "init/main.c"),
            ("/c/tree/usr/src/linux-headers-6.12.3+deb13-common/include/linux/list.h", "include/linux/list.h"),
            ("/home/me/linux/mm/slub.c", "/home/me/linux/mm/slub.c"),
            ("/home/me/build/./qib_init.c", "qib_init.c"),
            (concat!(env!("CARGO_MANIFEST_DIR"), "/./src/lib.rs"), concat!(env!("CARGO_MANIFEST_DIR"), "/src/lib.rs")),
        ] {
            assert_eq!(short_path(file), short);
        }
    }
}

//! Every link in the manual leads somewhere, and every path of this repository that it names exists.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Folders that a tool makes, so that a checkout lacks them.
const GENERATED: [&str; 2] = ["tests/fuzz/corpus/", "tests/fuzz/artifacts/"];

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let sources = entries.filter(|path| !path.ends_with("target") && !path.ends_with(".git"));
    sources.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// Each page's path and text.
fn pages() -> Vec<(PathBuf, String)> {
    let mut paths = files_under(&repository().join("docs"));
    paths.retain(|path| path.extension().is_some_and(|it| it == "md"));
    paths.extend(["README.md", "CHANGELOG.md"].map(|name| repository().join(name)));
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The anchors that GitHub makes of the headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.split("```").step_by(2).flat_map(str::lines).filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_and_anchor_resolves() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let mut broken = Vec::new();
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&found[1]) };
            let has =
                |anchor: regex::Match| anchors(&fs::read_to_string(&target).unwrap()).contains(&anchor.as_str().into());
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_path_set_as_code_exists() {
    let code = Regex::new(r"(?m)(?s:```.*?```)|`[^`]+`|^    .*").unwrap();
    let word = Regex::new(r"[\w./-]+").unwrap();
    let from_the_top = Regex::new(r"^(\.ci|device|docs|lab|mad|qemu-configs|regs|scripts|tests)/").unwrap();
    let first_cell = Regex::new(r"(?m)^\| `[^|]*\|").unwrap();
    let files = files_under(&repository());
    let mut missing = Vec::new();
    for (page, text) in pages() {
        // The changelog's table of moves has the old paths in its first column.
        let text = if page.ends_with("CHANGELOG.md") { first_cell.replace_all(&text, "").into() } else { text };
        for path in code.find_iter(&text).flat_map(|code| word.find_iter(code.as_str())).map(|it| it.as_str()) {
            let exists = if from_the_top.is_match(path) {
                repository().join(path).exists() || GENERATED.contains(&path)
            } else {
                // A source file may be named by the end of its path.
                !path.ends_with(".rs") || files.iter().any(|file| file.ends_with(path))
            };
            if !exists {
                missing.push(format!("{}: {path}", page.display()));
            }
        }
    }
    assert!(missing.is_empty(), "{missing:#?}");
}

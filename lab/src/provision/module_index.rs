//! `modules.dep`, and the binary form of it that modprobe reads. depmod would read every module to change one line.

use std::collections::{BTreeMap, BTreeSet};

use super::modules_disk::module_name;

/// Each module's path, and what it depends on, by its name.
pub struct Dependencies<'text>(BTreeMap<String, (&'text str, Vec<String>)>);

impl<'text> Dependencies<'text> {
    pub fn parse(modules_dep: &'text str) -> Self {
        let entry = |(path, needs): (&'text str, &str)| {
            (module_name(path), (path, needs.split_whitespace().map(module_name).collect()))
        };
        Self(modules_dep.lines().filter_map(|line| line.split_once(':')).map(entry).collect())
    }

    /// Adds a module, or replaces the one of its name.
    pub fn insert(&mut self, path: &'text str, needs: Vec<String>) {
        self.0.insert(module_name(path), (path, needs));
    }

    /// The contents of `modules.dep` and of `modules.dep.bin`.
    pub fn files(&self) -> (String, Vec<u8>) {
        let lines = Vec::from_iter(self.0.keys().map(|name| (name.as_bytes(), self.line(name))));
        let mut index = [MAGIC, VERSION, 0].map(u32::to_be_bytes).concat();
        let root = write_node(&mut index, &lines, 0);
        index[8..12].copy_from_slice(&root.to_be_bytes());
        (lines.iter().flat_map(|(_, line)| [line, "\n"]).collect(), index)
    }

    /// modprobe loads a line's modules from the last to the first.
    fn line(&self, name: &str) -> String {
        let mut paths = Vec::new();
        self.visit(name, &mut BTreeSet::new(), &mut paths);
        let own = paths.pop().unwrap_or_default();
        [own, ":"].into_iter().chain(paths.into_iter().rev().flat_map(|path| [" ", path])).collect()
    }

    fn visit<'a>(&'a self, name: &'a str, seen: &mut BTreeSet<&'a str>, paths: &mut Vec<&'text str>) {
        if let Some((path, needs)) = self.0.get(name).filter(|_| seen.insert(name)) {
            needs.iter().rev().for_each(|need| self.visit(need, seen, paths));
            paths.push(path);
        }
    }
}

// kmod's index is a trie. The top bits of a node's offset say which parts the node has.
const MAGIC: u32 = 0xb007_f457;
const VERSION: u32 = 0x0002_0001;
const HAS_PREFIX: u32 = 1 << 31;
const HAS_VALUES: u32 = 1 << 30;
const HAS_CHILDREN: u32 = 1 << 29;

/// Appends the node of these sorted keys, which agree in their first `depth` bytes, and returns its offset.
fn write_node(index: &mut Vec<u8>, entries: &[(&[u8], String)], depth: usize) -> u32 {
    let (Some((first, value)), Some((last, _))) = (entries.first(), entries.last()) else { return 0 };
    let end = depth + first[depth..].iter().zip(&last[depth..]).take_while(|(one, other)| one == other).count();
    let has_value = first.len() == end;
    let groups = entries[usize::from(has_value)..].chunk_by(|one, other| one.0[end] == other.0[end]);
    let children = BTreeMap::from_iter(groups.map(|group| (group[0].0[end], write_node(index, group, end + 1))));

    let mut offset = u32::try_from(index.len()).expect("an index is small") | HAS_PREFIX;
    index.extend(first[depth..end].iter().chain(&[0]));
    if let (Some((&low, _)), Some((&high, _))) = (children.first_key_value(), children.last_key_value()) {
        offset |= HAS_CHILDREN;
        index.extend([low, high]);
        index.extend((low..=high).flat_map(|byte| children.get(&byte).unwrap_or(&0).to_be_bytes()));
    }
    if has_value {
        offset |= HAS_VALUES;
        let (count, priority) = (1_u32, 0_u32);
        index.extend([&count.to_be_bytes(), &priority.to_be_bytes(), value.as_bytes(), &[0]].concat());
    }
    offset
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_of_a_replaced_module_load_its_new_dependencies_first() {
        let mut all = Dependencies::parse("k/top.ko: k/mid-dle.ko k/low.ko.xz\nk/mid-dle.ko:\nk/low.ko.xz:\nk/x.ko:\n");
        all.insert("updates/mid_dle.ko", vec!["x".into(), "built_in".into()]);
        assert_eq!(all.line("top"), "k/top.ko: updates/mid_dle.ko k/x.ko k/low.ko.xz");
        all.insert("updates/x.ko", vec!["mid_dle".into()]);
        assert_eq!(all.line("x"), "updates/x.ko: updates/mid_dle.ko");
    }
}

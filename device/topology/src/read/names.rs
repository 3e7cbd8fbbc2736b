//! Unique names that are safe on a command line, made from whatever a file calls its nodes.

use std::collections::{HashMap, HashSet};

use qibemu_mad::Guid;

use crate::Kind;
use crate::model::{check_name, is_name_character};

/// Leaves room in a name for a GUID and a count.
const MAX_STEM: usize = 40;

/// What `ibnetdiscover` calls a node.
pub(crate) fn id(kind: Kind, guid: Guid) -> String {
    let letter = match kind {
        Kind::Switch => 'S',
        Kind::Adapter => 'H',
        Kind::Router => 'R',
    };
    format!("{letter}-{:016x}", guid.0)
}

/// The GUID in an ID such as `H-0002c90300a1b2c0`.
pub(super) fn guid_in(id: &str) -> Option<Guid> {
    let (kind, digits) = id.split_once('-')?;
    let fits = matches!(kind, "S" | "H" | "R" | "s" | "h" | "r") && digits.len() == 16;
    digits.parse().ok().filter(|_| fits)
}

/// Names nodes by their description, or else by their ID. Each gets the first of its choices that no other node wants,
/// so that the order of a file does not matter.
pub(super) fn choose(nodes: &[(&str, Option<&str>)]) -> Vec<String> {
    let choices: Vec<_> = nodes.iter().map(|&(id, description)| choices(id, description)).collect();
    let mut names: Vec<Option<&String>> = vec![None; nodes.len()];
    let mut taken = HashSet::new();
    for round in 0..choices.first().map_or(0, |choices| choices.len()) {
        let mut demand: HashMap<&String, Vec<usize>> = HashMap::new();
        for (index, choices) in choices.iter().enumerate().filter(|(index, _)| names[*index].is_none()) {
            demand.entry(&choices[round]).or_default().push(index);
        }
        for (name, wanting) in demand {
            if wanting.len() == 1 && check_name(name).is_ok() && taken.insert(name.clone()) {
                names[wanting[0]] = Some(name);
            }
        }
    }
    let mut count = 0;
    let mut numbered = |stem: &str| loop {
        count += 1;
        let name = format!("{stem}-{count}");
        if taken.insert(name.clone()) {
            break name;
        }
    };
    names.into_iter().zip(&choices).map(|(name, [.., last])| name.cloned().unwrap_or_else(|| numbered(last))).collect()
}

/// In order of preference. Those that are not valid names, such as empty ones, are passed over.
fn choices(id: &str, description: Option<&str>) -> [String; 4] {
    let stem =
        |text| Some(safe(text)).filter(|name| !name.is_empty()).map(|name| name[..name.len().min(MAX_STEM)].to_owned());
    let Some(description) = description else {
        return [id.to_owned(), String::new(), safe(id), stem(id).unwrap_or_else(|| "node".to_owned())];
    };
    // Hosts describe adapters as "HOST DEVICE", and managed switches themselves as "MF0;HOST:MODEL/SLOT".
    let host = match description.strip_prefix("MF0;") {
        Some(rest) => rest.split(':').next(),
        None => description.split_whitespace().next(),
    };
    let guid = guid_in(id).map(|guid| format!("-{:016x}", guid.0)).unwrap_or_default();
    let unique = stem(description).map_or_else(|| id.to_owned(), |stem| stem + &guid);
    [
        description.trim().to_owned(),
        safe(host.unwrap_or_default()),
        safe(description.trim_start_matches("MF0;")),
        unique,
    ]
}

/// Text with one `_` for each run of characters that a name cannot hold.
fn safe(text: &str) -> String {
    let words: Vec<_> = text.split(|character| !is_name_character(character)).filter(|word| !word.is_empty()).collect();
    words.join("_").trim_start_matches(['-', '_']).to_owned()
}

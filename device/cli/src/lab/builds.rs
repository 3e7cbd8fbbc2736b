//! Which build of its modules a lab runs, as reloads and restores change that, so that the symbols follow.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use qibemu_lab::{Assembly, ModuleSet, Symbols};

use super::name::Name;
use crate::debugger::Debugger;

pub struct Builds {
    /// The guests, and those of each restore, read its files.
    pub assembly: Assembly,
    debugger: Option<Debugger>,
    running: Build,
    /// That of each checkpoint.
    saved: BTreeMap<String, Build>,
}

#[derive(Clone)]
pub struct Build {
    pub symbols: Arc<Symbols>,
    /// Keeps the files that those name. The assembly has the first build's.
    pub _set: Option<Arc<ModuleSet>>,
}

impl Builds {
    pub fn new(assembly: Assembly, debugger: Option<Debugger>) -> Self {
        let running = Build { symbols: assembly.parts.symbols.get(), _set: None };
        Self { assembly, debugger, running, saved: BTreeMap::new() }
    }

    /// Returns the earlier build, which its reports need until they have been ruled on.
    pub fn switch_to(&mut self, build: Build) -> Build {
        self.assembly.parts.symbols.set(build.symbols.clone());
        if let Some(Err(error)) = self.debugger.as_ref().map(Debugger::update) {
            log::warn!("{error:#}");
        }
        mem::replace(&mut self.running, build)
    }

    pub fn save(&mut self, checkpoint: &Name) {
        self.saved.insert(checkpoint.as_str().into(), self.running.clone());
    }

    pub fn restore(&mut self, checkpoint: &Name) {
        if let Some(build) = self.saved.get(checkpoint.as_str()) {
            self.switch_to(build.clone());
        }
    }
}

//! Tests, their tags, and the groups in which they share a boot.

use crate::{Layout, Outcome, Subnet, TestEnv};

/// Keeps a test out of some runs. One with no tag runs in CI and in `qibemu test`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// Runs only in `scripts/dev/test-long` and in `qibemu test --long`.
    Long,
    /// Tests the server or the lab and says nothing more of a kernel, so `qibemu test` leaves it out.
    Internal,
    /// Needs `--driver extended` in `qibemu test`. Each test gets this from a [`Layout`] with that driver.
    Extended,
    /// Needs a module that Debian's kernels lack, so only `qibemu test` runs it.
    OwnKernel,
}

/// A named function of its fixture, which is a [`Subnet`] or a [`TestEnv`].
pub struct Test<Fixture> {
    pub name: &'static str,
    pub body: fn(&mut Fixture) -> Outcome,
    pub tags: Vec<Tag>,
}

impl<Fixture> Test<Fixture> {
    /// For a table of tests that differ only in data.
    pub fn new(name: &'static str, body: fn(&mut Fixture) -> Outcome) -> Self {
        Self { name, body, tags: Vec::new() }
    }
}

/// Makes a list of [`Test`]s from function names, each after its [`Tag`]s: `tests![quick, #[Long] slow]`.
#[macro_export]
macro_rules! tests {
    ($($(#[$tag:ident])* $name:ident),* $(,)?) => {
        vec![$($crate::Test { name: stringify!($name), body: $name, tags: vec![$($crate::Tag::$tag),*] }),*]
    };
}

/// Tests whose names start with `name::`.
pub enum Group {
    /// The `tests` share one subnet of this `layout`, and each leaves it working.
    Shared { name: &'static str, layout: Layout, tests: Vec<Test<Subnet>> },
    /// Each of the `tests` starts what it needs, while no other guest runs. All are [`Tag::Internal`].
    Separate { name: &'static str, tests: Vec<Test<TestEnv>> },
}

impl Group {
    /// Gives each of its tests this tag.
    #[must_use]
    pub fn tagged(mut self, tag: Tag) -> Self {
        match &mut self {
            Self::Shared { tests, .. } => tests.iter_mut().for_each(|test| test.tags.push(tag)),
            Self::Separate { tests, .. } => tests.iter_mut().for_each(|test| test.tags.push(tag)),
        }
        self
    }
}

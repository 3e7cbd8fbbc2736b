//! Tests, and the groups in which they share a boot.

use crate::{Layout, Outcome, Rig, Subnet};

/// A named function of its subject, which is a [`Subnet`] or a [`Rig`].
pub struct Test<Subject> {
    /// The function's name.
    pub name: &'static str,
    /// The function.
    pub body: fn(&mut Subject) -> Outcome,
    /// Whether it is too slow for every run. The harness lists such a test as ignored.
    pub long: bool,
}

/// Makes a list of [`Test`]s from function names. Those after `; long:` are the long ones.
#[macro_export]
macro_rules! tests {
    ($($quick:ident),* $(,)? $(; long: $($long:ident),* $(,)?)?) => {
        vec![
            $($crate::Test { name: stringify!($quick), body: $quick, long: false },)*
            $($($crate::Test { name: stringify!($long), body: $long, long: true },)*)?
        ]
    };
}

/// Tests whose names start with `name::`.
#[expect(missing_docs, reason = "the fields are named in the variants' descriptions")]
pub enum Group {
    /// The `tests` share one subnet of this `layout`, and each leaves it working.
    Shared { name: &'static str, layout: Layout, tests: Vec<Test<Subnet>> },
    /// Each of the `tests` starts what it needs, while no other guest runs.
    Separate { name: &'static str, tests: Vec<Test<Rig>> },
}

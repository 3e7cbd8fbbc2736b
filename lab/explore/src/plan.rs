//! Steps that overlap in time, and the workloads that they disturb.

use std::fmt;
use std::time::Duration;

use crate::dice::Dice;
use crate::step::{Kind, Setting, Step, seconds};

/// Lets the workloads get going.
const LEAD: Duration = Duration::from_millis(1500);

/// Each has a function `turn_NAME` in the library.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Workload {
    Ipoib,
    RdmaCm,
    Verbs,
    Multicast,
    Mad,
    Storage,
}

/// What plans are drawn from.
#[derive(Clone, Debug)]
pub struct Choices {
    pub nodes: u8,
    /// At most [`Self::MAX_STEPS`].
    pub steps: u16,
    /// At least one.
    pub kinds: Vec<Kind>,
    /// At least one.
    pub workloads: Vec<Workload>,
}

impl Choices {
    /// Each step may hold a fault and a few processes.
    pub const MAX_STEPS: u16 = 200;
}

/// It prints as the commands of a test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub nodes: u8,
    pub workloads: Vec<Workload>,
    /// In the order of their starts.
    pub steps: Vec<Step>,
    /// How often the steps are taken. A race that is rare in one pass may be common in several.
    pub passes: u8,
}

impl Plan {
    pub fn draw(seed: u32, choices: &Choices) -> Self {
        // Each plan has a pace, a few kinds and a few workloads of its own. With all at once, traffic would hardly ever
        // get going, and one step would often mend what another had broken.
        let (mut dice, mut start) = (Dice::new(seed, 0), Duration::ZERO);
        let longest_gap = dice.pick(&[1000, 2000, 3000]);
        let (kinds, workloads) = (dice.some(&choices.kinds, 4), dice.some(&choices.workloads, 4));
        let is_connected = dice.pick(&[false, true]) && choices.kinds.contains(&Kind::Interface);
        let step = |number| {
            if number == 1 && is_connected {
                return Step::connect_all();
            }
            let mut dice = Dice::new(seed, number);
            start += dice.time(0..=longest_gap);
            let (kind, node) = (dice.pick(&kinds), format!("node{}", dice.among(1..=choices.nodes.into())));
            Step { start, kind, commands: Setting { dice, number, node }.commands(kind) }
        };
        let steps = (1..=choices.steps).map(step).collect();
        Self { nodes: choices.nodes, workloads, steps, passes: 1 }
    }

    /// All the workloads, and no step.
    pub fn undisturbed(choices: &Choices) -> Self {
        Self { nodes: choices.nodes, workloads: choices.workloads.clone(), steps: Vec::new(), passes: 1 }
    }

    /// From the start of a pass to the start of its last step.
    pub fn length(&self) -> Duration {
        self.steps.last().map_or(Duration::ZERO, |last| self.start_of(last))
    }

    /// A plan that has lost its first steps does not wait for them.
    fn start_of(&self, step: &Step) -> Duration {
        LEAD + step.start - self.steps[0].start
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "begin {}", self.nodes)?;
        self.workloads.iter().try_for_each(|workload| write!(f, " {workload}"))?;
        let (head, indent, tail) = match self.passes {
            1 => (String::new(), "", ""),
            passes => (format!("\nfor _ in {{1..{passes}}}; do"), "    ", "\n    start_over\ndone"),
        };
        write!(f, "{head}")?;
        for step in &self.steps {
            write!(f, "\n{indent}step {} '{}'", seconds(self.start_of(step)), step.commands)?;
        }
        writeln!(f, "{tail}\nsettle")
    }
}

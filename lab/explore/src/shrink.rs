//! Cuts a failing plan down, by leaving out its kinds of step, ever smaller runs of its steps, and its workloads.

use strum::VariantArray;

use crate::{Kind, Plan};

/// A plan that keeps more steps than this may hold a race, which has spared some tries by chance.
const FEW: usize = 5;
/// How often the steps of such a plan are then taken in each try.
const PASSES: u8 = 3;
/// So that it ends even where little can be left out.
const MAX_TRIES: usize = 60;
/// After so many tries in a row have passed, more of the same are of no use.
const MAX_VAIN_TRIES: usize = 8;

/// The smallest plan for which `fails` has said yes, or `plan` itself. An error from `fails` ends the search.
pub fn shrink<E>(plan: Plan, fails: impl FnMut(&Plan) -> Result<bool, E>) -> Result<Plan, E> {
    let mut search = Search { plan, fails, tries: 0, vain_tries: 0, passes: 1 };
    for &kind in Kind::VARIANTS {
        if search.plan.steps.iter().any(|step| step.kind == kind) {
            search.attempt(|plan| plan.steps.retain(|step| step.kind != kind))?;
        }
    }
    search.halve_steps()?;
    if search.plan.steps.len() > FEW {
        search.passes = PASSES;
        search.halve_steps()?;
    }
    (search.vain_tries, search.passes) = (0, search.plan.passes);
    search.leave_out(1, |plan| &mut plan.workloads)?;
    Ok(search.plan)
}

struct Search<F> {
    plan: Plan,
    fails: F,
    tries: usize,
    vain_tries: usize,
    /// For the plans that are tried.
    passes: u8,
}

impl<E, F: FnMut(&Plan) -> Result<bool, E>> Search<F> {
    fn halve_steps(&mut self) -> Result<(), E> {
        let mut run = self.plan.steps.len();
        self.vain_tries = 0;
        while run > 1 {
            run = run.min(self.plan.steps.len()).div_ceil(2);
            self.leave_out(run, |plan| &mut plan.steps)?;
        }
        Ok(())
    }

    /// Tries the plan without each run of so many items. Late ones go first, since a failure needs nothing after it.
    fn leave_out<T>(&mut self, run: usize, list: fn(&mut Plan) -> &mut Vec<T>) -> Result<(), E> {
        let mut end = list(&mut self.plan).len();
        while end > 0 {
            let start = end.saturating_sub(run);
            self.attempt(|plan| drop(list(plan).drain(start..end)))?;
            end = start;
        }
        Ok(())
    }

    /// Keeps the change if the plan still fails.
    fn attempt(&mut self, change: impl FnOnce(&mut Plan)) -> Result<(), E> {
        let mut shorter = Plan { passes: self.passes, ..self.plan.clone() };
        change(&mut shorter);
        // The workloads have passed with no step before the search began.
        if !shorter.steps.is_empty() && self.tries < MAX_TRIES && self.vain_tries < MAX_VAIN_TRIES {
            (self.tries, self.vain_tries) = (self.tries + 1, self.vain_tries + 1);
            if (self.fails)(&shorter)? {
                (self.plan, self.vain_tries) = (shorter, 0);
            }
        }
        Ok(())
    }
}

//! Cuts a failing plan down, by leaving out ever smaller runs of its steps, and then its workloads.

use crate::Plan;

/// A plan of more steps than this gets a second pass, since a race may have spared a try by chance.
const FEW: usize = 5;
/// So that it ends even where little can be left out.
const MAX_TRIES: usize = 60;
/// If no shorter plan has failed after so many tries, the failure is too rare to be cut down.
const MAX_VAIN_TRIES: usize = 12;

/// The smallest plan for which `fails` has said yes, or `plan` itself. An error from `fails` ends the search.
pub fn shrink<E>(plan: Plan, fails: impl FnMut(&Plan) -> Result<bool, E>) -> Result<Plan, E> {
    let mut search = Search { plan, fails, tries: 0, max_tries: MAX_VAIN_TRIES };
    let mut run = search.plan.steps.len();
    while run > 1 {
        run = run.min(search.plan.steps.len()).div_ceil(2);
        search.leave_out(run, |plan| &mut plan.steps)?;
    }
    if search.plan.steps.len() > FEW {
        search.leave_out(1, |plan| &mut plan.steps)?;
    }
    for run in [search.plan.workloads.len().div_ceil(2), 1] {
        search.leave_out(run, |plan| &mut plan.workloads)?;
    }
    Ok(search.plan)
}

struct Search<F> {
    plan: Plan,
    fails: F,
    tries: usize,
    max_tries: usize,
}

impl<E, F: FnMut(&Plan) -> Result<bool, E>> Search<F> {
    /// Tries the plan without each run of so many items. Late ones go first, since a failure needs nothing after it.
    fn leave_out<T>(&mut self, run: usize, list: fn(&mut Plan) -> &mut Vec<T>) -> Result<(), E> {
        let mut end = list(&mut self.plan).len();
        while end > 0 && self.tries < self.max_tries {
            let (start, mut shorter) = (end.saturating_sub(run), self.plan.clone());
            list(&mut shorter).drain(start..end);
            // The workloads have passed with no step before the search began.
            if !shorter.steps.is_empty() {
                self.tries += 1;
                if (self.fails)(&shorter)? {
                    (self.plan, self.max_tries) = (shorter, MAX_TRIES);
                }
            }
            end = start;
        }
        Ok(())
    }
}

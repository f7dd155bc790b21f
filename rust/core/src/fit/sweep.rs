//! Many fits with given steps, which share their passes over the rows.

use std::cell::RefCell;

use super::{Problem, Session, Settings, Solution, fit};
use crate::objective::Meter;
use crate::penalty::Penalty;
use crate::query::Dataset;
use crate::solver::Solver;
use crate::solver::stochastic::{Cohort, Member, Share};
use crate::{Error, Result, Watch};

/// The most values that wait for the members of a cohort, and about how many a parameter has in each epoch's record.
const MOST_WAITING: usize = 1 << 25;
const RECORD_VALUES: usize = 6;

/// The solution under each penalty and settings. The problem's own penalty is ignored.
///
/// All must have the same bounds, no start, and GD, SGD or Adam with given steps. `rows` are those of the problem's
/// data set, which may answer from their sums.
pub fn fit_together(
    problem: Problem,
    rows: &dyn Dataset,
    fits: &[(Penalty, Settings)],
    watch: &Watch,
) -> Result<Vec<Solution>> {
    let (report, count) = (watch.reporter(), rows.shape().rows);
    let (session, penalty) = Session::open(Problem { penalty: fits[0].0.clone(), ..problem }, &fits[0].1, watch)?;
    let meter = Meter::default();
    let objective = session.objective(&penalty, &meter);
    let start = session.feasible(&objective, objective.textbook_start());
    let budget = |place: &usize| {
        fits[*place].1.budget.unwrap_or(fits[*place].1.algorithm.default_budget(objective.kind(), count))
    };
    let member = |place: &usize| match fits[*place].1.algorithm.as_batches(count) {
        Some(batches) if batches.step.is_given() => Ok(Member { batches, penalty: &fits[*place].0 }),
        _ => Err(Error::Input("only given steps can share their passes".into())),
    };

    let (mut places, mut solutions): (Vec<usize>, _) = ((0..fits.len()).collect(), Vec::new());
    places.sort_by_key(budget);
    for alike in places.chunk_by(|a, b| budget(a) == budget(b)) {
        let epochs = budget(&alike[0]);
        let most = MOST_WAITING / epochs.saturating_mul(RECORD_VALUES * (start.len() + 8)).max(1);
        for some in alike.chunks(most.max(1)) {
            if some.len() == 1 || epochs == 0 {
                for place in some {
                    let (penalty, settings) = &fits[*place];
                    solutions.push((
                        place,
                        fit(Problem { dataset: rows, penalty: penalty.clone(), ..problem }, settings, watch)?,
                    ));
                }
                continue;
            }
            let members = some.iter().map(member).collect::<Result<_>>()?;
            let needs_gradients = some.iter().any(|place| fits[*place].1.reads_gradients());
            let cohort =
                &RefCell::new(Cohort::new((&objective, rows), members, start.clone(), epochs, needs_gradients)?);
            // The first member runs the epochs of all.
            let done = solutions.len() as f64;
            let progress: &dyn Fn(f64) = &|share| report((done + share * some.len() as f64) / fits.len() as f64);
            for (member, place) in some.iter().enumerate() {
                let ((penalty, settings), progress) = (&fits[*place], (member == 0).then_some(progress));
                let solver: &mut dyn Solver = &mut Share { cohort, member };
                solutions.push((
                    place,
                    session.solve_as((settings, Some(solver)), penalty, None, &mut session.newton(), progress)?.0,
                ));
            }
        }
    }
    solutions.sort_by_key(|(place, _)| *place);
    Ok(solutions.into_iter().map(|(_, solution)| solution).collect())
}

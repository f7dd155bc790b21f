//! Many fits with given steps, which share their passes over the rows.

use std::cell::RefCell;

use super::{Problem, Session, Settings, Solution, fit};
use crate::objective::{Meter, pass_work, statistics_cost_less};
use crate::penalty::Penalty;
use crate::query::{SufficientStatistics, Summarised, is_squared};
use crate::solver::Solver;
use crate::solver::stochastic::{Cohort, Member, Share};
use crate::{Error, Result, Watch};

/// The most values that wait for the members of a cohort, and about how many a parameter has in each epoch's record.
const MOST_WAITING: usize = 1 << 25;
const RECORD_VALUES: usize = 6;

/// The sufficient statistics of least squares, if they cost less than so many passes.
fn statistics_in_place_of(passes: f64, problem: &Problem, watch: &Watch) -> Result<Option<SufficientStatistics>> {
    let (rows, shape) = (problem.dataset, problem.dataset.shape());
    let is_least_squares = is_squared(problem.loss) && rows.modelled().is_none();
    if is_least_squares && statistics_cost_less(&shape, 1, passes * pass_work(shape.rows, shape.entries, 1)) {
        return SufficientStatistics::measure(rows, watch);
    }
    Ok(None)
}

/// The solution under each penalty and settings. The problem's own penalty is ignored.
///
/// All must have the same bounds, no start, and GD, SGD or Adam with given steps.
pub fn fit_together(problem: Problem, fits: &[(Penalty, Settings)], watch: &Watch) -> Result<Vec<Solution>> {
    let (report, rows, count) = (watch.reporter(), problem.dataset, problem.dataset.shape().rows);
    let budget = |place: &usize| {
        let settings = &fits[*place].1;
        settings.budget.unwrap_or(settings.algorithm.default_budget(problem.loss.traits().kind, count))
    };
    let mut places: Vec<usize> = (0..fits.len()).collect();
    places.sort_by_key(budget);
    let by_budget = places.chunk_by(|a, b| budget(a) == budget(b));

    // A member of a cohort needs its objective at the start and after every epoch.
    let passes = by_budget.clone().filter(|alike| alike.len() > 1).flatten().map(|place| 1.0 + budget(place) as f64);
    let statistics = statistics_in_place_of(passes.sum(), &problem, watch)?;
    let summarised = statistics.as_ref().map(|statistics| Summarised::new(rows, statistics));
    let dataset = summarised.as_ref().map_or(rows, |summarised| summarised);
    let shared = Problem { dataset, penalty: fits[0].0.clone(), ..problem };
    let (session, penalty) = Session::open(shared, &fits[0].1, watch)?;
    let meter = Meter::default();
    let objective = session.objective(&penalty, &meter);
    let start = session.feasible(&objective, objective.textbook_start());
    let member = |place: &usize| match fits[*place].1.algorithm.as_batches(count) {
        Some(batches) if batches.step.is_given() => Ok(Member { batches, penalty: &fits[*place].0 }),
        _ => Err(Error::Input("only given steps can share their passes".into())),
    };

    let mut solutions = Vec::new();
    for alike in by_budget {
        let epochs = budget(&alike[0]);
        let most = MOST_WAITING / epochs.saturating_mul(RECORD_VALUES * (start.len() + 8)).max(1);
        for some in alike.chunks(most.max(1)) {
            if some.len() == 1 || epochs == 0 {
                for place in some {
                    let (penalty, settings) = &fits[*place];
                    solutions.push((place, fit(Problem { penalty: penalty.clone(), ..problem }, settings, watch)?));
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

//! A family whose loss depends on a parameter that is estimated: the scale of Student's t, or the shape of the negative
//! binomial. Block coordinate descent fits the coefficients and that parameter in turn.

mod shape;
mod student;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{Callback, Problem, Record, Settings, Solution, Status, fit};
use crate::loss::{FreeScale, Loss, Scale};
use crate::model::Layout;
use crate::objective::Meter;
use crate::query::{Dataset, Partial, Query, Request};
use crate::{Error, Result, Watch};

/// The alternation ends once a new scale would lower the log loss by less than this, which leaves it six digits.
const LEAST_GAIN: f64 = 1e-13;
/// Near a minimum the scale and the coefficients are almost uncorrelated, so about ten rounds are usual.
const MOST_ROUNDS: usize = 200;

/// What the alternation needs to know of a family. Its parameter is called the scale here.
trait Search {
    fn first(&self, rows: &Rows) -> Result<f64>;

    fn loss(&self, scale: f64) -> Result<FreeScale>;

    /// The part of the mean log loss that depends on the scale, and not on the scores.
    fn own_term(&self, rows: &Rows, scale: f64) -> Result<f64>;

    /// The most likely scale at these coefficients, and about how much it lowers the log loss from that of `scale`.
    fn best(&self, rows: &Rows, solution: &Solution, scale: f64) -> Result<(f64, f64)>;

    /// A scale that may be likelier than the one at which the alternation ends.
    fn rival(&self) -> Option<f64> {
        None
    }
}

/// The data of a search, whose passes count as the fit's.
struct Rows<'a> {
    problem: &'a Problem<'a>,
    meter: &'a Meter,
    watch: &'a Watch<'a>,
}

impl Rows<'_> {
    /// The data set under any model that is not linear.
    fn plain(&self) -> &dyn Dataset {
        self.problem.dataset.modelled().map_or(self.problem.dataset, |modelled| modelled.rows)
    }

    fn without_model(&self, loss: &dyn Loss, request: Request) -> Result<Partial> {
        self.meter.charge(1.0, 0.0)?;
        let zeros = vec![0.0; self.plain().shape().columns + 1];
        self.plain().answer(loss, &Query::new(request, &zeros, 1), self.watch)
    }

    /// The means of two terms of a loss.
    fn value_and_curvature(&self, loss: &dyn Loss, solution: &Solution) -> Result<(f64, f64)> {
        self.meter.charge(1.0, 0.0)?;
        let query = Query { shift: &solution.shift, ..Query::new(Request::Gradient, &solution.params, 1) };
        let sums = self.problem.dataset.answer(loss, &query, self.watch)?;
        let means = (sums.loss.mean(), sums.curvature / sums.loss.weight());
        sums.overflow.map_or(Ok(means), |row| Err(Error::overflow(row)))
    }
}

/// `None` unless the loss depends on a scale that is estimated.
fn search_for(loss: &dyn Loss) -> Option<Box<dyn Search>> {
    match loss.traits().scale {
        Scale::StudentT { df, .. } => Some(Box::new(student::StudentScale { df })),
        Scale::NegativeBinomial { .. } => Some(Box::new(shape::CountShape)),
        Scale::Given | Scale::FromRisk => None,
    }
}

/// As `fit_with_scale`, where each fit is a `job` that depends on the scale in ways of its own. The rounds end once a new
/// scale would lower the mean log loss by less than `least_gain`.
pub(super) fn in_turn_with_scale<T>(
    problem: Problem,
    least_gain: f64,
    watch: &Watch,
    job: impl Fn(Problem) -> Result<(Solution, T)>,
) -> Result<((Solution, T), Option<f64>)> {
    let Some(search) = search_for(problem.loss) else { return Ok((job(problem)?, None)) };
    let meter = Meter::default();
    let rows = Rows { problem: &problem, meter: &meter, watch };
    let (mut scale, mut rounds) = (search.first(&rows)?, 1);
    loop {
        let (passes, seconds) = (meter.passes(), meter.seconds());
        let (mut solution, found) = job(Problem { loss: &search.loss(scale)?, ..problem.clone() })?;
        meter.charge(solution.history.last().map_or(0.0, |record| record.passes), 0.0)?;
        let is_finite = !matches!(solution.status, Status::Collapsed | Status::Diverged);
        let (best, gain) = if is_finite { search.best(&rows, &solution, scale)? } else { (scale, 0.0) };
        if gain < least_gain || rounds == MOST_ROUNDS {
            solution.begin_after(passes, seconds);
            let status = if gain < least_gain { solution.status } else { Status::Stopped };
            return Ok(((Solution { certified: false, status, ..solution }, found), Some(scale)));
        }
        (scale, rounds) = (best, rounds + 1);
    }
}

/// As `fit`. If the loss depends on a scale that is estimated, the solution is under that scale, which comes with it.
pub fn fit_with_scale(problem: Problem, settings: &Settings, watch: &Watch) -> Result<(Solution, Option<f64>)> {
    let Some(search) = search_for(problem.loss) else { return Ok((fit(problem, settings, watch)?, None)) };
    let (solution, scale) = alternate(problem, &*search, settings, watch)?;
    // The likelihood is not concave in the scale, so a duality gap holds only for the coefficients.
    Ok((Solution { certified: false, ..solution }, Some(scale)))
}

/// The callback's objectives include the scale's own term, so that they compare across rounds. Those of the history
/// do too, less the term of the last scale.
fn alternate(problem: Problem, search: &dyn Search, settings: &Settings, watch: &Watch) -> Result<(Solution, f64)> {
    let (meter, iterations, is_halted) = (Meter::default(), AtomicUsize::new(0), AtomicBool::new(false));
    let rows = Rows { problem: &problem, meter: &meter, watch };
    let first_layer = problem.dataset.modelled().and_then(|modelled| modelled.model.first_layer());
    let layout = first_layer.unwrap_or(Layout { columns: problem.dataset.shape().columns, outputs: 1 });
    let (mut scale, mut start) = (search.first(&rows)?, settings.start.map(<[f64]>::to_vec));
    let (mut history, mut stages, mut rounds, mut is_last) = (Vec::<Record>::new(), Vec::new(), 0, false);
    let unshifted = |solution: &Solution| {
        let mut params = solution.params.clone();
        layout.move_intercepts(&mut params, &solution.shift, -1.0);
        params
    };
    let mut rival = search.rival();
    loop {
        let own_term = search.own_term(&rows, scale)?;
        let (passes, seconds) = (meter.passes(), meter.seconds());
        let overall = move |own: &Record| Record {
            objective: own.objective + own_term,
            passes: passes + own.passes,
            seconds: seconds + own.seconds,
        };
        let observe = |_: usize, record: &Record, params: &[f64]| {
            let iteration = iterations.fetch_add(1, Relaxed) + 1;
            let stops = settings.callback.map_or(Ok(false), |call| call(iteration, &overall(record), params))?;
            is_halted.store(stops, Relaxed);
            Ok(stops)
        };
        let callback = settings.callback.filter(|_| !is_last).map(|_| &observe as Callback);
        let budget = if is_last { Some(0) } else { settings.budget };
        let loss = search.loss(scale)?;
        let round = Settings { start: start.as_deref(), callback, budget, ..*settings };
        let solution = fit(Problem { loss: &loss, ..problem.clone() }, &round, watch)?;
        rounds += 1;

        // A round begins at the coefficients with which the last one ended, so they have one record.
        history.pop();
        history.extend(solution.history.iter().map(overall));
        let last = history.len() - 1;
        meter.charge(history[last].passes - passes, 0.0)?;
        meter.exclude_seconds(meter.seconds() - history[last].seconds);
        for stage in &solution.stages {
            stages.extend((!stages.contains(stage)).then_some(*stage));
        }

        if !is_last && !matches!(solution.status, Status::Collapsed | Status::Diverged) {
            let (best, gain) = search.best(&rows, &solution, scale)?;
            let must_end = solution.status == Status::Stopped || is_halted.load(Relaxed) || rounds == MOST_ROUNDS;
            let mut next = (gain >= LEAST_GAIN).then(|| (best, unshifted(&solution)));
            if next.is_none()
                && !must_end
                && let Some(other) = rival.take().filter(|other| *other != scale)
            {
                let (loss, here) = (search.loss(other)?, unshifted(&solution));
                let trial = Settings { start: Some(&here), callback: None, ..*settings };
                let trial = fit(Problem { loss: &loss, ..problem.clone() }, &trial, watch)?;
                meter.charge(trial.history.last().map_or(0.0, |record| record.passes), 0.0)?;
                let is_likelier = trial.objective + search.own_term(&rows, other)? < solution.objective + own_term;
                next = is_likelier.then(|| (other, unshifted(&trial)));
            }
            if let Some((next, params)) = next {
                // A fit that must end gets a round of no steps, so that its status is that at its own best scale.
                (scale, start, is_last) = (next, Some(params), must_end);
                continue;
            }
        }
        history.iter_mut().for_each(|record| record.objective -= own_term);
        history[last] = Record { objective: solution.objective, passes: meter.passes(), seconds: meter.seconds() };
        return Ok((Solution { history, stages, ..solution }, scale));
    }
}

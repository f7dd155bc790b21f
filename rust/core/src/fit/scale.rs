//! Student's t with its scale estimated, by block coordinate descent: the coefficients, then the scale, in turn.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::{Callback, Problem, Record, Settings, Solution, Status, fit};
use crate::loss::{FreeScale, Loss, by_name};
use crate::model::Layout;
use crate::objective::Meter;
use crate::query::{Partial, Query, Request};
use crate::{Error, Result, Watch};

/// The alternation ends once a new scale would lower the log loss by less than this, which leaves it six digits.
const LEAST_GAIN: f64 = 1e-13;
/// Near a minimum the scale and the coefficients are almost uncorrelated, so about ten rounds are usual.
const MOST_ROUNDS: usize = 200;
/// A round changes the log of the scale by at most this, so that the coefficients follow a scale that collapses.
const LONGEST_MOVE: f64 = 8.0;
/// Newton's method on the log of the scale ends with a step this short. The next would be about its square.
const LAST_STEP: f64 = 1e-4;
/// Enough for bisection alone to get there.
const MOST_STEPS: usize = 30;

/// The step in the scale, for fixed coefficients.
struct ScaleSearch<'a> {
    problem: &'a Problem<'a>,
    df: f64,
    meter: &'a Meter,
    watch: &'a Watch<'a>,
}

impl ScaleSearch<'_> {
    fn ask(&self, loss: &dyn Loss, request: Request, params: &[f64], shift: &[f64]) -> Result<Partial> {
        self.meter.charge(1.0, 0.0)?;
        let sums = self.problem.dataset.answer(loss, &Query { shift, ..Query::new(request, params, 1) }, self.watch)?;
        sums.overflow.map_or(Ok(sums), |row| Err(Error::overflow(row)))
    }

    /// The standard deviation of y, or 1 if that is no use.
    fn first_scale(&self) -> Result<f64> {
        let Problem { dataset, loss, .. } = *self.problem;
        let rows = dataset.modelled().map_or(dataset, |modelled| modelled.rows);
        let columns = rows.shape().columns;
        self.meter.charge(1.0, 0.0)?;
        let sums = rows.answer(loss, &Query::new(Request::Moments, &vec![0.0; columns + 1], 1), self.watch)?;
        Ok(Some(sums.moments[columns].variance().sqrt()).filter(|sd| sd.is_normal()).unwrap_or(1.0))
    }

    /// The most likely scale, and about how much it lowers the log loss from that of `scale`.
    ///
    /// With u = r²/(r² + df·scale²) for a residual r, the log loss is convex in the log of the scale. Its slope is
    /// 1 − (df + 1)·mean(u), and its curvature is 2(df + 1)·mean(u(1 − u)).
    fn best_scale(&self, solution: &Solution, scale: f64) -> Result<(f64, f64)> {
        let (mut low, mut high, mut moved, mut first_slope) = (-LONGEST_MOVE, LONGEST_MOVE, 0.0f64, None);
        for _ in 0..MOST_STEPS {
            let shares = by_name("student_t_share", &[self.df, scale * moved.exp()])?;
            let sums = self.ask(&*shares, Request::Gradient, &solution.params, &solution.shift)?;
            let (mean, spread) = (sums.loss.mean(), sums.curvature / sums.loss.weight());
            let slope = 1.0 - (self.df + 1.0) * mean;
            first_slope.get_or_insert(slope);
            *(if slope > 0.0 { &mut high } else { &mut low }) = moved;
            // The log of mean(u) is nearly linear where the scale is too large.
            let newton = moved + ((self.df + 1.0) * mean).ln() * mean / (2.0 * spread);
            let next = if (low..=high).contains(&newton) { newton } else { 0.5 * (low + high) };
            if (std::mem::replace(&mut moved, next) - next).abs() < LAST_STEP {
                break;
            }
        }
        Ok((scale * moved.exp(), -0.5 * first_slope.unwrap_or(0.0) * moved))
    }
}

/// The solution under the loss of the estimated scale, and that scale.
///
/// The callback's objectives include the log of the scale, so that they compare across rounds. Those of the history
/// do too, less the log of the last scale.
pub fn fit_with_scale(problem: Problem, df: f64, settings: &Settings, watch: &Watch) -> Result<(Solution, f64)> {
    let (meter, iterations, is_halted) = (Meter::default(), AtomicUsize::new(0), AtomicBool::new(false));
    let search = ScaleSearch { problem: &problem, df, meter: &meter, watch };
    let first_layer = problem.dataset.modelled().and_then(|modelled| modelled.model.first_layer());
    let layout = first_layer.unwrap_or(Layout { columns: problem.dataset.shape().columns, outputs: 1 });
    let (mut scale, mut start) = (search.first_scale()?, settings.start.map(<[f64]>::to_vec));
    let (mut history, mut stages, mut rounds, mut is_last) = (Vec::<Record>::new(), Vec::new(), 0, false);
    loop {
        let (passes, seconds) = (meter.passes(), meter.seconds());
        let overall = move |own: &Record| Record {
            objective: own.objective + scale.ln(),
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
        let loss = FreeScale::student_t(df, scale)?;
        let round = Settings { start: start.as_deref(), callback, budget, ..*settings };
        let mut solution = fit(Problem { loss: &loss, ..problem.clone() }, &round, watch)?;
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
            let (best, gain) = search.best_scale(&solution, scale)?;
            if gain >= LEAST_GAIN {
                // A fit that must end gets a round of no steps, so that its status is that at its own best scale.
                is_last = solution.status == Status::Stopped || is_halted.load(Relaxed) || rounds == MOST_ROUNDS;
                layout.move_intercepts(&mut solution.params, &solution.shift, -1.0);
                (scale, start) = (best, Some(solution.params));
                continue;
            }
        }
        history.iter_mut().for_each(|record| record.objective -= scale.ln());
        history[last] = Record { objective: solution.objective, passes: meter.passes(), seconds: meter.seconds() };
        return Ok((Solution { history, stages, ..solution }, scale));
    }
}

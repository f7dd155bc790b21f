//! What `Auto` runs under a model that is not linear. What it finds is only a local minimum.

use super::plan::SAMPLE_GROWTH;
use super::stages::Solved;
use super::{Problem, Settings, Solution, fit};
use crate::certify::{Bound, Ending, Tolerance};
use crate::objective::{Descent, Objective};
use crate::solver::{Findings, GaussNewton, Goal, Lbfgs, Monitor, Outcome, minimise};
use crate::{Result, Watch};

/// A network's risk has long, nearly flat valleys. A step that gains less than this share changes no prediction.
pub const NETWORK_TOL: f64 = 1e-6;
/// L-BFGS is judged by its gain over this many steps, since on the kinks of ReLU units its gradient stays large.
const ROUND: usize = 100;
/// A sample gives a useful start if it has this many rows for each parameter, and at least the second number.
const LEAST_SAMPLE: (usize, usize) = (10, 2000);
/// The most steps on each sample.
const SAMPLE_ITERATIONS: usize = 500;
/// Minima whose values differ by less than this share are taken to be the same, or mirror images.
const DISTINCT_MINIMA: f64 = 1e-6;
/// A second run that is not lower after this many steps is given up.
const EXPLORING_ITERATIONS: usize = 50;

/// Levenberg-Marquardt.
pub fn by_gauss_newton(objective: &Objective, start: Vec<f64>, goal: Goal, monitor: &mut Monitor) -> Result<Solved> {
    let outcome = minimise(&mut GaussNewton::default(), objective, (start, &mut 0.0), goal, monitor)?;
    Ok(Solved { stages: vec!["gauss_newton"], ..Solved::of(outcome, None) })
}

/// Levenberg-Marquardt with a short first step and, if that held it back, with a long one.
///
/// From a far start the two often reach different minima, and neither is the better rule: a short step suits sigmoids
/// and a long one suits ratios. The lower minimum is kept.
pub fn by_short_and_long_steps(
    objective: &Objective,
    start: Vec<f64>,
    tolerance: &Tolerance,
    monitor: &mut Monitor,
) -> Result<Solved> {
    let (goal, mut cautious) = (Goal::Certified(tolerance), GaussNewton::default());
    let mut outcome = minimise(&mut cautious, objective, (start.clone(), &mut 0.0), goal, monitor)?;
    if cautious.was_held_back && monitor.ending().is_none() {
        let gain = DISTINCT_MINIMA * outcome.point.value.abs();
        let explore = |monitor: &mut Monitor| {
            minimise(&mut GaussNewton::bold(), objective, (start, &mut 0.0), Goal::Rough(gain), monitor)
        };
        let other = monitor.hidden(|monitor| monitor.within(EXPLORING_ITERATIONS, explore))?.point;
        if other.value < outcome.point.value - gain {
            outcome = minimise(&mut GaussNewton::default(), objective, (other.params, &mut 0.0), goal, monitor)?;
        }
    }
    Ok(Solved { stages: vec!["gauss_newton"], ..Solved::of(outcome, None) })
}

/// L-BFGS, after fits to growing samples unless there is a start.
pub fn by_lbfgs(
    objective: &Objective,
    start: Option<Vec<f64>>,
    tolerance: &Tolerance,
    monitor: &mut Monitor,
) -> Result<Solved> {
    let held = objective.dataset.held_sample().map(|sample| sample.stride);
    let finest = held.or(objective.dataset.can_sample().then_some(SAMPLE_GROWTH)).filter(|_| start.is_none());
    let least_rows = (LEAST_SAMPLE.0 * objective.layout.size()).max(LEAST_SAMPLE.1);
    let strides = std::iter::successors(finest, |stride| Some(SAMPLE_GROWTH * stride));
    let strides: Vec<usize> = strides.take_while(|stride| objective.shape().rows / stride >= least_rows).collect();

    let mut params = start.unwrap_or_else(|| objective.first_guess());
    for stride in strides.iter().rev() {
        // A sample may lack every row of positive weight.
        let sample = objective.sampled(*stride);
        if sample.value(&params)?.is_finite() {
            let found = in_rounds(&sample, params.clone(), tolerance, &mut Monitor::silent(SAMPLE_ITERATIONS))?;
            // A rare level or a far row that the sample has missed can make its fit worse than none.
            let larger = objective.sampled(if Some(*stride) == finest { 1 } else { stride / SAMPLE_GROWTH });
            if larger.value(&found.point.params)? < larger.value(&params)? {
                params = found.point.params;
            }
        }
    }
    let stages = if strides.is_empty() { vec!["lbfgs"] } else { vec!["subsample", "lbfgs"] };
    Ok(Solved { stages, ..Solved::of(in_rounds(objective, params, tolerance, monitor)?, None) })
}

/// Runs until the mean gain of a step in a round is within the tolerance. That gain stands for the gap.
fn in_rounds(objective: &Objective, start: Vec<f64>, tolerance: &Tolerance, monitor: &mut Monitor) -> Result<Outcome> {
    let (mut point, mut width) = (monitor.start(objective, objective.evaluate(start)?)?, 0.0);
    tolerance.note_start(point.value);
    loop {
        let (before, done) = (point.value, monitor.iterations());
        let outcome = monitor.within(ROUND, |monitor| {
            minimise(&mut Lbfgs::default(), objective, (point.params, &mut width), Goal::Rough(0.0), monitor)
        })?;
        point = outcome.point;
        // A round that was cut short shows less than a whole one, unless it could go no further.
        let steps = if outcome.ending == Ending::Spent { monitor.iterations() - done } else { ROUND };
        let gain = if steps == ROUND { (before - point.value).max(0.0) / ROUND as f64 } else { f64::INFINITY };
        let is_reached = gain <= tolerance.aim(objective, &point, gain)?;
        if let Some(ending) = is_reached.then_some(Ending::Reached).or(monitor.ending()) {
            return Ok(Outcome { bound: Bound::of_decrease(objective, &point, gain), point, ending, ..outcome });
        }
    }
}

/// What a named algorithm on a network is judged by: what a step along the scaled gradient would gain, if that is small.
pub fn by_gradient(objective: &Objective, params: Vec<f64>, tolerance: &Tolerance) -> Result<Findings> {
    let point = objective.evaluate(params)?;
    let bound = Bound::of_decrease(objective, &point, Descent::new(objective, &point).estimate);
    let is_small = tolerance.accepts(objective, &point, &bound)?;
    Ok(Findings { bound: if is_small { bound } else { Bound::default() }, ..Findings::default() })
}

/// The fit at each strength of a penalty, each from the model's own start. A strong penalty leaves a network at zero,
/// which is a saddle that no later fit of a path would leave.
pub fn at_each_strength(problem: Problem, lams: &[f64], settings: &Settings, watch: &Watch) -> Result<Vec<Solution>> {
    let report = watch.reporter();
    let at = |(done, lam): (usize, &f64)| {
        report(done as f64 / lams.len() as f64);
        fit(Problem { penalty: problem.penalty.scaled(*lam), ..problem.clone() }, settings, watch)
    };
    lams.iter().enumerate().map(at).collect()
}

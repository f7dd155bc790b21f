//! Minimises a loss with kinks through ever narrower smoothings of it (Nesterov 2005; Madsen and Nielsen 1993).
//!
//! A dual point of a smoothed problem is one of the true problem too. So the width need only shrink until the
//! *slack*, the part of the gap that is due to the smoothing, is small.

use super::run::run;
use super::{Goal, Monitor, Outcome, Solver};
use crate::Result;
use crate::certify::{Bound, Ending, Tolerance};
use crate::loss::{Form, Kind, Link, Smoothing};
use crate::objective::{Objective, Point, VALUE_ROUNDING};

/// Each width is between these shares of the last. A narrower one would have few of the same rows near the kink.
const NARROWING: (f64, f64) = (0.1, 0.5);
/// The next width aims at a slack of this share of the target, and one of at most the second share is narrow enough.
const SLACK_AIMED: f64 = 0.3;
const SLACK_ALLOWED: f64 = 0.8;
/// A run that ends at a share of rows near the kink aims no lower than this part of it. The last take the most steps.
const NEAR_AIMED: f64 = 0.6;
/// A stage is solved to this share of the slack that it will have.
const STAGE_ACCURACY: f64 = 0.1;
/// A solver without a Hessian underestimates its gap, so its stages are solved this much further.
/// It also takes the curvature at the kink for that of every direction, which is further off the narrower the width.
const FIRST_ORDER_ACCURACY: f64 = 1e-3;
/// So many stages may end stuck before the width counts as lost in rounding.
const MOST_FAILURES: usize = 3;
/// Rows that are tied at zero have no scale of their own, and take this share of the objective.
const TIED: f64 = 1e-11;
/// Huber's loss is first widened if its curved part is narrower than a typical residual by more than this.
const NARROW_HUBER: f64 = 10.0;
/// The relative accuracy of those wider stages.
const HUBER_ACCURACY: f64 = 1e-4;
/// A smoothing this much narrower than the last is as good as the kink itself.
const VANISHING: f64 = 1e-6;
/// A coefficient that such a step shrinks by more than this was on its way to zero.
const VANISHED: f64 = 1e-4;

/// A smoothing so wide that a typical row is near its kink.
pub fn first_width(point: &Point) -> f64 {
    if point.risk > 0.0 && point.slope_squares > 0.0 { point.risk / point.slope_squares } else { 1.0 }
}

/// Runs a solver, through smoothings if it and the loss need them.
/// `width` is where to begin, or zero if no run has been before, and is left at where this one ended.
pub fn minimise(
    solver: &mut dyn Solver,
    objective: &Objective,
    (mut params, width): (Vec<f64>, &mut f64),
    goal: Goal,
    monitor: &mut Monitor,
) -> Result<Outcome> {
    match objective.kind() {
        Kind::Kinked if solver.traits().needs_smoothing => {
            return narrow(solver, objective, (params, width), 0.0, goal, monitor);
        }
        Kind::PiecewiseQuadratic if solver.traits().is_exacting && *width == 0.0 => {
            *width = first_width(&objective.evaluate_lightly(params.clone())?);
            while *width > NARROW_HUBER && monitor.ending().is_none() {
                let wide = objective.smoothed(*width);
                let rough = Goal::Rough(HUBER_ACCURACY * wide.value(&params)?);
                params = monitor.hidden(|monitor| run(solver, &wide, params, rough, monitor))?.point.params;
                params = predict(solver, objective, params, *width, NARROWING.0 * *width)?;
                *width *= NARROWING.0;
            }
        }
        _ => {}
    }
    run(solver, objective, params, goal, monitor)
}

/// The minimiser at the `next` width if the same rows stay near the kink, unless it is higher there than `params`.
fn predict(
    solver: &mut dyn Solver,
    objective: &Objective,
    params: Vec<f64>,
    width: f64,
    next: f64,
) -> Result<Vec<f64>> {
    let same_rows = objective.in_form(Form::Smoothed(Smoothing { width: next, band: width }));
    let (predicted, narrower) = (solver.extrapolate(&same_rows, &params)?, objective.smoothed(next));
    Ok(match predicted {
        Some(predicted) if narrower.value(&predicted)? <= narrower.value(&params)? => predicted,
        _ => params,
    })
}

/// What a finished stage tells of its width.
struct Stage {
    /// The share of the rows that lie near their kink.
    near: f64,
    slack: f64,
}

impl Stage {
    fn new(smoothed: &Point, sharp: &Point, width: f64) -> Self {
        let near = smoothed.curvature * width;
        let slack = sharp.value - smoothed.value - 0.5 * width * smoothed.slope_squares + f64::EPSILON * sharp.value;
        // No row near its kink adds more than a quarter of the width, which is the sharper bound beside an outlier.
        Self { near, slack: slack.min(0.25 * near * width).max(0.0) }
    }
}

/// The slack to aim for. An outlier loosens the tolerance with the objective, though it does not move the minimiser.
/// So a regression also measures its slack against `spread`, a scale of the residuals that outliers do not move.
fn robust_target(objective: &Objective, point: &Point, target: f64, spread: f64, tolerance: &Tolerance) -> f64 {
    let robust = (tolerance.tol * spread).max(objective.parameter_rounding(point));
    if objective.loss.traits().link == Link::Identity && robust < 0.01 * target { robust } else { target }
}

/// The standard deviation of the scores, if the columns were uncorrelated.
pub(super) fn score_spread(objective: &Objective, point: &Point) -> f64 {
    let variance = |i: usize| objective.statistics.variance[objective.layout.column_of(i)];
    objective.layout.coefficients().map(|i| point.params[i].powi(2) * variance(i)).sum::<f64>().sqrt()
}

/// Stands for the spread of the residuals while most rows are near their kink. It falls with the width for as long as
/// outliers dwarf those rows, however large they are. It would fall for ever if the rows were tied at a score of zero.
fn unresolved_spread(objective: &Objective, point: &Point, width: f64) -> Result<f64> {
    let spread = width.max(score_spread(objective, point));
    if spread >= TIED * point.value {
        return Ok(spread);
    }
    let narrowest = f64::MIN_POSITIVE.sqrt();
    let at_zero = objective.smoothed(narrowest).evaluate_lightly(vec![0.0; point.params.len()])?;
    Ok(if at_zero.curvature * narrowest >= 0.5 { TIED * point.value } else { spread })
}

/// As `minimise` for a loss with kinks. It ends as `Outgrown` once less than the share `least_near` of the rows
/// lie near their kink, and its point then has the curvature of the smoothing.
pub fn narrow(
    solver: &mut dyn Solver,
    objective: &Objective,
    (start, width): (Vec<f64>, &mut f64),
    least_near: f64,
    goal: Goal,
    monitor: &mut Monitor,
) -> Result<Outcome> {
    let mut point = monitor.start(objective, objective.evaluate(start)?)?;
    if *width == 0.0 {
        *width = first_width(&point);
    }
    let (is_exacting, is_monitored) = (solver.traits().is_exacting, matches!(goal, Goal::Monitored));
    let widest = *width;
    let accuracy = |width: f64| match is_monitored {
        true => FIRST_ORDER_ACCURACY.min(STAGE_ACCURACY * width / widest),
        false => STAGE_ACCURACY,
    };
    let first_slack = ((*width * point.slope_squares).powi(2) / point.value.max(f64::MIN_POSITIVE)).min(point.value);
    let share = match goal {
        Goal::Certified(tolerance) => {
            tolerance.note_start(point.value);
            Some(tolerance.scaled(1.0 - SLACK_ALLOWED))
        }
        _ => None,
    };
    let (mut stage_goal, mut params) = (Goal::Rough(0.1 * accuracy(widest) * first_slack), point.params.clone());
    let (mut bound, mut spread, mut failures) = (Bound::default(), None, 0);

    loop {
        let smoothed = objective.smoothed(*width);
        let outcome = match is_monitored {
            true => run(solver, &smoothed, params, stage_goal, monitor)?,
            false => monitor.hidden(|monitor| run(solver, &smoothed, params, stage_goal, monitor))?,
        };
        point = objective.evaluate(outcome.point.params.clone())?;
        if !is_monitored {
            monitor.record(objective, &point)?;
        }
        let Stage { near, slack } = Stage::new(&outcome.point, &point, *width);
        let (estimate, was_certified) = (slack + outcome.estimate, matches!(stage_goal, Goal::Certified(_)));
        bound.absorb(outcome.bound.unsmoothed());
        failures += usize::from(outcome.ending == Ending::Stuck);
        // One over the density of the rows at the kink.
        spread = spread.or((0.0 < near && near < 0.5).then(|| *width / near));

        let mut unit = first_width(&point);
        // `due` is the slack from which a stage is worth certifying.
        let (target, due, is_reached) = match goal {
            Goal::Rough(gap) => (gap, 0.0, estimate <= gap),
            Goal::Monitored => (VALUE_ROUNDING * point.value, 0.0, false),
            Goal::Certified(tolerance) => {
                let plain = tolerance.target(objective, &point, slack, is_exacting)?;
                let mut target = plain;
                if is_exacting && failures == 0 && 0.0 < near && near < 1.0 - f64::EPSILON.sqrt() {
                    let spread = spread.map_or_else(|| unresolved_spread(objective, &point, *width), Ok)?;
                    unit = unit.min(spread);
                    target = robust_target(objective, &point, plain, spread, tolerance);
                }
                // A bound is taken as soon as it can meet the tolerance, since a narrower width may be lost in rounding.
                let is_met = tolerance.accepts(objective, &point, &bound)?;
                (target, if is_met { target } else { plain }, is_met && (slack <= target || failures > 0))
            }
        };
        let is_lost = failures > MOST_FAILURES || *width < VALUE_ROUNDING.powi(2) * unit;
        let ending = (is_reached.then_some(Ending::Reached))
            .or(monitor.ending())
            .or((outcome.ending == Ending::Outgrown || near < least_near).then_some(Ending::Outgrown))
            .or(is_lost.then_some(Ending::Stuck));
        if let Some(ending) = ending {
            if is_reached && was_certified && objective.is_small() {
                point = land_on_vertex(solver, objective, point, *width)?;
            }
            // The smoothed slopes are the subgradient that shows the point to be optimal.
            point.gradient = outcome.point.gradient;
            if ending == Ending::Outgrown {
                point.curvature = outcome.point.curvature;
            }
            return Ok(Outcome { point, bound, estimate, ending });
        }
        params = point.params;
        if let Some(share) = share.as_ref().filter(|_| slack <= SLACK_ALLOWED * due && !was_certified) {
            stage_goal = Goal::Certified(share);
            continue;
        }
        // With many rows near the kink the slack falls as the square of the width.
        let for_slack = (SLACK_AIMED * target / slack.max(f64::MIN_POSITIVE)).sqrt();
        let for_near = NEAR_AIMED * least_near / near.max(f64::MIN_POSITIVE);
        let factor = for_slack.max(for_near).clamp(NARROWING.0, NARROWING.1);
        params = predict(solver, objective, params, *width, factor * *width)?;
        *width *= factor;
        stage_goal = Goal::Rough(accuracy(*width) * (factor * factor * slack).max(0.1 * target));
    }
}

/// If the rows near the kink are those that end on it, one more predictor step lands on the minimiser itself.
fn land_on_vertex(solver: &mut dyn Solver, objective: &Objective, before: Point, width: f64) -> Result<Point> {
    let same_rows = objective.in_form(Form::Smoothed(Smoothing { width: VANISHING * width, band: width }));
    let Some(predicted) = solver.extrapolate(&same_rows, &before.params)? else { return Ok(before) };
    let (penalty, rounding) = (objective.penalty, 100.0 * objective.value_noise(&before));
    let mut landed = if objective.value(&predicted)? <= before.value { predicted } else { before.params.clone() };
    for (i, weight) in penalty.kink_weights().into_iter().enumerate() {
        let (old, new) = (before.params[i].abs(), landed[i].abs());
        let has_vanished = old == 0.0 || new < VANISHED * old || new * objective.mean_square(i).sqrt() < rounding;
        if weight > 0.0 && has_vanished && penalty.clamp(i, 0.0) == 0.0 {
            landed[i] = 0.0;
        }
    }
    let landed = objective.evaluate(landed)?;
    Ok(if landed.value <= before.value + rounding.min(VANISHING * width) + VALUE_ROUNDING * before.value {
        landed
    } else {
        before
    })
}

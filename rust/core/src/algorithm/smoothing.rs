//! Minimises a loss with kinks through ever narrower smoothings of it.
//!
//! The smoothed slopes α are a dual point of the true problem, with the value F_smooth + width·mean(α²)/2. So each
//! stage ends with a true duality gap, and the width need only shrink until that is small.

use super::driver::{Driver, Goal, Outcome, Verdict};
use super::objective::{Objective, Point};
use crate::Result;
use crate::loss::{Link, Smoothing};

/// An algorithm for smooth objectives.
pub trait Smooth {
    fn minimize(&mut self, objective: &Objective, start: Vec<f64>, goal: Goal, driver: &mut Driver) -> Result<Outcome>;

    /// Whether it holds a Hessian, and so can afford more accuracy than the tolerance asks for.
    fn is_dense(&self) -> bool {
        false
    }

    /// A start for `objective`, from the minimiser under the wider smoothing of `model`'s band.
    fn leap(&mut self, _model: &Objective, _objective: &Objective, params: Vec<f64>) -> Result<Vec<f64>> {
        Ok(params)
    }
}

/// A smoothing so wide that a typical row is near its kink.
pub fn first_width(point: &Point) -> f64 {
    if point.risk > 0.0 && point.slope_squares > 0.0 { point.risk / point.slope_squares } else { 1.0 }
}

/// Minimises a piecewise quadratic loss. If few rows lie in its curved part, it begins with a wider one.
pub fn minimize_rounded(
    algorithm: &mut dyn Smooth,
    objective: &Objective,
    mut params: Vec<f64>,
    goal: Goal,
    driver: &mut Driver,
) -> Result<Outcome> {
    let point = objective.evaluate_lightly(params.clone())?;
    let (mut width, was_muted) = (first_width(&point), std::mem::replace(&mut driver.muted, true));
    while width > 10.0 && !driver.is_spent() {
        let stage = objective.smoothed(Smoothing::new(width));
        let stage = algorithm.minimize(&stage, params, Goal::Rough(1e-4 * width * point.slope_squares), driver)?.point;
        let narrower = 0.1 * width;
        let model = objective.smoothed(Smoothing { width: narrower, band: width });
        params = algorithm.leap(&model, &objective.smoothed(Smoothing::new(narrower)), stage.params)?;
        width = narrower;
    }
    driver.muted = was_muted;
    algorithm.minimize(objective, params, goal, driver)
}

/// The point at `landed`, with zeros where the last leap from `before` left a penalised coefficient all but zero.
fn without_crumbs(objective: &Objective, before: Point, mut landed: Vec<f64>) -> Result<Point> {
    let (penalty, rounding) = (objective.penalty, 100.0 * objective.rounding(&before));
    for (i, weight) in penalty.sharp_weights().into_iter().enumerate() {
        let (old, new) = (before.params[i].abs(), landed[i].abs());
        let is_crumb =
            old == 0.0 || new < 1e-4 * old || new * objective.square(i / objective.outputs).sqrt() < rounding;
        if weight > 0.0 && is_crumb && penalty.clamp(i, 0.0) == 0.0 {
            landed[i] = 0.0;
        }
    }
    Ok(Some(objective.evaluate(landed)?).filter(|landed| landed.value <= before.value + rounding).unwrap_or(before))
}

/// `width` is where to begin, or zero, and is left at where it ended.
pub fn minimize(
    algorithm: &mut dyn Smooth,
    objective: &Objective,
    start: Vec<f64>,
    width: &mut f64,
    goal: Goal,
    driver: &mut Driver,
) -> Result<Outcome> {
    let mut point = objective.evaluate(start)?;
    driver.begin(objective, &point)?;
    if *width == 0.0 {
        *width = first_width(&point);
    }
    let (was_muted, mut params) = (driver.muted, point.params.clone());
    let slack = (*width * point.slope_squares).powi(2) / point.value.max(f64::MIN_POSITIVE);
    let (mut stage_goal, mut failures) = (Goal::Rough(0.01 * slack.min(point.value)), 0);
    // One over the density of rows at the kink: a scale of the residuals that outliers do not move.
    let (mut typical, mut proven) = (None, f64::NEG_INFINITY);
    loop {
        driver.muted = true;
        let stage = algorithm.minimize(&objective.smoothed(Smoothing::new(*width)), params, stage_goal, driver);
        driver.muted = was_muted;
        let stage = stage?;
        let dual = stage.point.value + 0.5 * *width * stage.point.slope_squares;
        point = objective.evaluate(stage.point.params.clone())?;
        if !was_muted {
            driver.record(objective, &point, driver.stamp(objective))?;
        }
        // No row near its kink adds more than a quarter of the width, which is the sharper bound beside an outlier.
        let near = stage.point.curvature * *width;
        let slack = (point.value - dual + f64::EPSILON * point.value).min(0.25 * near * *width).max(0.0);
        let gap = (slack + stage.gap).min(point.value);
        typical = typical.or((near < 0.5 && near > 0.0).then(|| *width / near));
        let enough = match goal {
            Goal::Proof if algorithm.is_dense() => driver.aim(objective, &point, gap),
            Goal::Proof => driver.target(objective, &point, gap)?,
            Goal::Rough(gap) => gap.max(objective.rounding(&point)),
        };
        // An outlier loosens the tolerance with the objective, though it does not move the minimiser.
        let robust = typical.map_or((driver.tol * *width).max(objective.rounding(&point)), |scale| driver.tol * scale);
        let guarded = goal == Goal::Proof && algorithm.is_dense() && objective.loss.traits().link == Link::Identity;
        let is_mixed = 0.0 < near && near < 1.0 - 1e-14;
        let target = if guarded && robust < 0.01 * enough && is_mixed && failures == 0 { robust } else { enough };
        let proved = stage_goal == Goal::Proof && stage.verdict == Verdict::Met;
        if proved {
            proven = proven.max(point.value - gap);
        }
        failures += usize::from(stage.verdict == Verdict::Stalled);
        let met = slack <= target && gap <= enough && (proved || goal != Goal::Proof)
            || failures > 0 && point.value - proven <= enough;
        if met && proved && objective.is_small() {
            // If the rows near the kink are those that end on it, this lands on the minimiser itself.
            let model = objective.smoothed(Smoothing { width: 1e-6 * *width, band: *width });
            let landed = algorithm.leap(&model, objective, point.params.clone())?;
            point = without_crumbs(objective, point, landed)?;
        }
        if met || driver.is_spent() || failures > 3 || stage.gap.is_infinite() {
            let unmet = if driver.is_spent() { Verdict::Stopped } else { Verdict::Stalled };
            let certified = proven.is_finite() && (stage.certified || algorithm.is_dense());
            let gap = if proven.is_finite() { (point.value - proven).max(0.0) } else { gap.max(stage.gap) };
            // The smoothed slopes are the subgradient that shows the point to be optimal.
            point.gradient = stage.point.gradient;
            let (gap, verdict) = (gap + 2.0 * f64::EPSILON * point.value, if met { Verdict::Met } else { unmet });
            return Ok(Outcome { point, gap, verdict, certified, ..stage });
        }
        params = point.params;
        let due = slack <= 0.8 * if proven.is_finite() { target } else { enough };
        if due && stage_goal != Goal::Proof && goal == Goal::Proof {
            stage_goal = Goal::Proof;
            continue;
        }
        // With many rows near the kink the slack falls as the square of the width.
        let factor = (0.3 * target / slack.max(f64::MIN_POSITIVE)).sqrt().clamp(0.1, 0.5);
        let model = objective.smoothed(Smoothing { width: factor * *width, band: *width });
        *width *= factor;
        params = algorithm.leap(&model, &objective.smoothed(Smoothing::new(*width)), params)?;
        stage_goal = Goal::Rough((0.1 * factor * factor * slack).max(0.01 * target));
    }
}

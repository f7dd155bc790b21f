//! The status of a finished fit.

use super::{Bound, Tolerance, is_convex, may_separate};
use crate::Result;
use crate::loss::{Kind, Scale};
use crate::objective::{Objective, Point};

/// Rounding excuses a gap of at most this share of the scale, however large the coefficients have grown.
const MOST_ROUNDING: f64 = 1e-6;
/// An estimated scale has collapsed once rounding changes the log loss of a row by this much.
const COLLAPSED: f64 = 0.01;

/// Why a run ended. It says nothing about the minimum.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Ending {
    /// It met its goal.
    Reached,
    /// The budget ended, or the callback asked to stop.
    Spent,
    /// It could not go lower.
    Stuck,
    /// The problem needs a solver of another kind.
    Outgrown,
    /// Given steps made the objective grow beyond all bounds.
    Diverged,
}

#[derive(Clone, PartialEq, Debug)]
pub enum Status {
    Converged,
    /// At a local minimum of a loss that is not convex, or where no step gains under a model that is not linear.
    Stationary,
    /// The budget ended, or the callback asked to stop.
    Stopped,
    /// Rounding prevents progress, and the gap is still above the tolerance.
    Stalled,
    /// The objective falls for ever along these columns. Empty for the intercept alone.
    NoMinimizer(Vec<usize>),
    /// The fit is exact, so an estimated scale falls to zero.
    Collapsed,
    Diverged,
}

pub struct Verdict {
    pub status: Status,
    pub gap: f64,
    /// Whether `gap` is a duality gap, and not an estimate.
    pub certified: bool,
}

/// Whether the perceptron has every row strictly on its own side.
pub fn is_separated_by(point: &Point) -> bool {
    point.slope_squares == 0.0 && point.value == 0.0
}

/// Whether the fit is exact up to rounding, so that the likelihood grows without bound as its scale falls.
fn has_collapsed(objective: &Objective, point: &Point) -> bool {
    match objective.loss.traits().scale {
        Scale::Given | Scale::NegativeBinomial { .. } => false,
        // The log loss moves with the log of the risk.
        Scale::FromRisk => objective.value_noise(point) >= COLLAPSED * point.risk,
        Scale::StudentT { scale, .. } => {
            // Scores of zero have no rounding, so the scale could fall until it underflows.
            let spread = Some(objective.statistics.y.variance().sqrt()).filter(|sd| *sd > 0.0).unwrap_or(1.0);
            objective.value_noise(point) >= COLLAPSED || scale < f64::EPSILON.powi(2) * spread
        }
    }
}

/// The only place that grants convergence. `estimate` is the solver's own guess at the gap, for when there is no bound.
pub fn verdict(
    objective: &Objective,
    point: &Point,
    (bound, estimate): (&Bound, f64),
    ending: Ending,
    tolerance: &Tolerance,
) -> Result<Verdict> {
    let kind = objective.kind();
    let unmet = match ending {
        Ending::Diverged => return Ok(Verdict { status: Status::Diverged, gap: f64::INFINITY, certified: false }),
        Ending::Spent => Status::Stopped,
        Ending::Reached | Ending::Stuck | Ending::Outgrown => Status::Stalled,
    };
    let perfect = Bound::of_perfect_fit(objective);
    let most = perfect.gap(point.value);
    if let Some(columns) = &bound.separating {
        let gap = bound.gap(point.value).min(most);
        return Ok(Verdict { status: Status::NoMinimizer(columns.clone()), gap, certified: false });
    }
    if has_collapsed(objective, point) {
        return Ok(Verdict { status: Status::Collapsed, gap: bound.gap(point.value).min(most), certified: false });
    }
    if unmet == Status::Stalled {
        // No more steps will come, so the null model is worth its cost.
        tolerance.note_start(f64::MAX);
    }
    let is_convex = is_convex(objective);
    let gap_of = |lower: Option<f64>| lower.map(|lower| (point.value - lower).max(0.0));
    // A loss that only approaches its floor may have no minimiser, however near the floor it is.
    let by_floor = gap_of(perfect.proven).filter(|_| !may_separate(objective));
    for (gap, certified) in [(gap_of(bound.proven), is_convex), (by_floor, is_convex), (gap_of(bound.estimated), false)]
    {
        let Some(gap) = gap else { continue };
        let is_met = if kind == Kind::Perceptron {
            is_separated_by(point)
        } else {
            is_within(objective, point, gap, tolerance)?
        };
        if is_met {
            let is_local = kind == Kind::NonConvex || !objective.is_linear();
            let status = if is_local { Status::Stationary } else { Status::Converged };
            return Ok(Verdict { status, gap: with_rounding(objective, point, gap, tolerance)?, certified });
        }
    }
    // A solver that could not go lower, and found no evidence, has no reason to believe its own guess.
    let estimate = if unmet == Status::Stalled { f64::INFINITY } else { estimate };
    Ok(match gap_of(bound.proven).or(by_floor.filter(|_| kind == Kind::Perceptron)) {
        Some(gap) => Verdict {
            status: unmet,
            gap: with_rounding(objective, point, gap.min(most), tolerance)?,
            certified: is_convex,
        },
        None => Verdict { status: unmet, gap: gap_of(bound.estimated).unwrap_or(estimate).min(most), certified: false },
    })
}

/// No bound is finer than the rounding of the value and of the scores that it rests on.
fn with_rounding(objective: &Objective, point: &Point, gap: f64, tolerance: &Tolerance) -> Result<f64> {
    let mut rounding = objective.parameter_rounding(point);
    if rounding > gap.max(tolerance.tol * point.value.abs()) && tolerance.tol > 0.0 {
        rounding = rounding.min(objective.measured_parameter_rounding(point)?);
    }
    Ok(gap.max(rounding).max(2.0 * f64::EPSILON * point.value.abs()))
}

fn is_within(objective: &Objective, point: &Point, gap: f64, tolerance: &Tolerance) -> Result<bool> {
    if gap > tolerance.allowed(objective, point, gap)? {
        return Ok(false);
    }
    let gap = with_rounding(objective, point, gap, tolerance)?;
    let share = tolerance.tol.max(MOST_ROUNDING);
    let null_guess = Point { params: objective.first_guess(), slope_squares: 1.0, ..Point::default() };
    Ok(gap <= share * point.value.abs()
        || gap <= objective.value_noise(&null_guess)
        || gap <= share * tolerance.scale(objective)?.abs())
}

//! Duality gaps.
//!
//! A dual point gives each row a slope α that its loss takes at some score. The lines with those slopes lie below the
//! losses, so their mean plus the penalty has a minimum below the objective's. That minimum is finite only if the
//! penalty can balance u = mean(α·x).
//!
//! Newton's step Δ gives such a point: α = L′ + L″·(x·Δ) has u = gradient + Hessian·Δ, which the step has balanced.
//! It is checked, not trusted. Each row's α must be a slope of its own loss, and u must be balanced up to the
//! rounding of its sum. So the bound holds for any Δ, whether its Hessian was sampled, stale, damped or singular.

use super::Bound;
use crate::Result;
use crate::loss::{Form, Kind};
use crate::objective::{Descent, Objective, Point, cg, difference, moved};
use crate::query::{DualCheck, DualSums, Want};
use crate::simd::dot;

/// Slopes may lie outside their range by this share of a typical slope, which is the rounding of a well-posed solve.
const SLOPE_SLACK: f64 = 1e-13;
/// Where the column statistics show that no curvature changes by more than this share, the rows are not read again.
const SMALL_MOVE: f64 = 0.1;
/// A row whose curvature is below this share of the typical one may be on its way to an infinite score.
pub(super) const FLAT: f64 = 1e-9;
/// Enough for the model's decrease to have two digits, up to a condition number of a million.
const THOROUGH: cg::Effort = cg::Effort { reduction: 1e-4, iterations: 2000 };
/// Keeps that solve finite on dependent columns.
const DAMPING: f64 = 1e-12;

/// A dual point, seen from a primal one.
pub struct DualPoint {
    /// The risk less the mean of the rows' lines, at the primal point.
    pub risk_gap: f64,
    /// u plus the gradient of the ridge.
    pub slopes: Vec<f64>,
    /// The rounding error of each entry of `slopes`.
    pub noise: Vec<f64>,
    /// Parameters at which the penalty about balances u.
    pub near: Vec<f64>,
}

impl DualPoint {
    /// The gap, and the factor by which α was scaled to make it finite.
    fn gap(&self, objective: &Objective, point: &Point) -> (f64, f64) {
        let (penalty, step) = (objective.penalty, difference(&self.near, &point.params));
        let at_near: Vec<f64> = (0..step.len()).map(|i| self.slopes[i] + penalty.ridge()[i] * step[i]).collect();
        let unbalanced = penalty.least_subgradient(&self.near, &at_near);
        let mut slopes = vec![0.0; step.len()];
        for i in objective.movable_parameters() {
            slopes[i] = self.slopes[i] - unbalanced[i].clamp(-self.noise[i], self.noise[i]);
        }
        let scale = penalty.feasible_scale(&self.near, &slopes);
        // The line of slope zero lies below a loss that is never negative, and so does any mixture with it.
        let of_risk = scale * self.risk_gap + (1.0 - scale) * point.risk;
        (of_risk + penalty.fenchel_gap(&point.params, &self.near, &slopes, scale), scale)
    }

    pub(super) fn bound(&self, objective: &Objective, point: &Point) -> Bound {
        let (gap, scale) = self.gap(objective, point);
        Bound { proven: (scale > 0.0 && gap.is_finite()).then_some(point.value - gap), ..Bound::default() }
    }
}

/// The gap that the gradient alone would give, if the parameters without a penalty had no slope.
pub(super) fn gap_of_gradient(objective: &Objective, point: &Point) -> f64 {
    let penalised = objective.penalty.penalised();
    let noise = |i: usize| if penalised[i] { objective.slope_noise(point, i) } else { f64::INFINITY };
    let noise = (0..penalised.len()).map(noise).collect();
    DualPoint { risk_gap: 0.0, slopes: point.gradient.clone(), noise, near: point.params.clone() }
        .gap(objective, point)
        .0
}

/// Whether every coefficient that can move has a penalty to balance its slope.
pub(super) fn needs_only_intercepts(objective: &Objective, point: &Point) -> bool {
    let (penalised, descent) = (objective.penalty.penalised(), Descent::new(objective, point));
    objective.layout.coefficients().all(|i| penalised[i] || descent.inverse_curvatures[i] == 0.0)
}

/// The minimiser of a quadratic model of the risk plus the penalty. Its vectors cover all parameters.
pub struct ModelStep {
    /// Δ, which keeps the digits that `to` has lost.
    pub step: Vec<f64>,
    pub to: Vec<f64>,
    pub decrease: f64,
    /// Where the curvatures were measured, if not at the point.
    pub measured_at: Option<Vec<f64>>,
    /// The model's Hessian sums over one row in this many, and is not scaled up: the other rows keep their slopes.
    pub stride: usize,
    /// Hessian·Δ, if the model has every column.
    pub gradient_change: Option<Vec<f64>>,
    /// The rounding error of each entry of Hessian·Δ. It is infinite for a parameter that others stand in for.
    pub noise: Vec<f64>,
    /// Whether the Hessian has a curvature of at least `FLAT` times the typical one in every direction.
    pub is_definite: bool,
    /// Whether the step was solved well enough for `decrease` to estimate the gap, should it prove none.
    pub is_estimate: bool,
    /// See `Rank::is_ambiguous`.
    pub has_ambiguous_rank: bool,
}

impl ModelStep {
    pub const FLAT: f64 = FLAT;

    /// Newton's step in the free parameters, or in the intercepts alone.
    pub(super) fn by_conjugate_gradients(objective: &Objective, point: &Point, intercepts_only: bool) -> Result<Self> {
        let (layout, mut descent) = (objective.layout, Descent::new(objective, point));
        let solved = if !intercepts_only {
            descent.newton_step(objective, point, DAMPING, THOROUGH)?
        } else if layout.outputs == 1 {
            let (i, mut step) = (layout.intercepts().start, vec![0.0; layout.size()]);
            if objective.statistics.intercept && point.curvature > 0.0 {
                step[i] = -point.gradient[i] / point.curvature;
            }
            cg::Solved { decrease: -0.5 * step[i] * point.gradient[i], step, converged: false, is_indefinite: false }
        } else {
            descent.inverse_curvatures[layout.coefficients()].fill(0.0);
            layout.centre_classes(&mut descent.slopes, layout.columns);
            let exact = cg::Effort { reduction: f64::EPSILON.sqrt(), iterations: layout.outputs - 1 };
            descent.newton_step(objective, point, 0.0, exact)?
        };
        let mut to = moved(&point.params, 1.0, &solved.step);
        objective.penalty.stop_at_kinks(&point.params, &mut to);
        // Products with the Hessian round like sums of the rows' changes of slope.
        let change = (2.0 * solved.decrease * point.curvature).sqrt();
        let noise = |i: usize| objective.statistics.precision * change * objective.mean_square(i).sqrt();
        Ok(Self {
            noise: (0..layout.size()).map(noise).collect(),
            is_estimate: !intercepts_only && solved.converged,
            decrease: solved.decrease + if descent.group_moves.is_empty() { 0.0 } else { descent.estimate },
            step: solved.step,
            to,
            measured_at: None,
            stride: 1,
            gradient_change: None,
            is_definite: false,
            has_ambiguous_rank: false,
        })
    }

    /// The sums over the rows and the change of gradient, if they can be bounded without a pass. That takes a loss
    /// whose curvature changes by at most e^(rate·t) over a distance t: Bach's (2010) generalised self-concordance.
    fn rows_by_self_concordance(&self, objective: &Objective, point: &Point) -> Option<(DualSums, Vec<f64>)> {
        let rate = match objective.kind() {
            Kind::Quadratic => 0.0,
            Kind::Smooth { rate } if objective.statistics.is_exact => rate,
            _ => return None,
        };
        let extent = |i: usize| objective.statistics.extent[objective.layout.column_of(i)];
        let largest_move = |step: &[f64]| step.iter().enumerate().map(|(i, step)| step.abs() * extent(i)).sum::<f64>();
        let drift = self.measured_at.as_ref().map_or(0.0, |at| rate * largest_move(&difference(&point.params, at)));
        let slip = rate * largest_move(&self.step);
        let change = self.gradient_change.clone().filter(|_| drift + slip <= SMALL_MOVE)?;
        let gap = 0.5 * dot(&self.step, &change) * drift.exp() / (1.0 - slip * drift.exp());
        Some((DualSums { gap, ..DualSums::default() }, change))
    }

    /// As `rows_by_self_concordance`, from a pass over the model's rows.
    fn rows_by_pass(&self, objective: &Objective, point: &Point) -> Result<(DualSums, Vec<f64>)> {
        if self.step.iter().all(|step| *step == 0.0) {
            return Ok((DualSums::default(), self.step.clone()));
        }
        let check = DualCheck { step: &self.step, measured_at: self.measured_at.as_deref() };
        let sums = objective.sampled(self.stride).query(Want::Dual(check), &point.params)?;
        let share = sums.loss.weight() / point.weight;
        Ok((sums.dual.scaled(1.0 / point.weight), sums.vector.into_iter().map(|mean| share * mean).collect()))
    }

    /// The bound, and whether the dual point lies inside every row's range, which proves that there is a minimiser.
    pub(super) fn bound(&self, objective: &Objective, point: &Point) -> Result<(Bound, bool)> {
        let (rows, change) = match self.rows_by_self_concordance(objective, point) {
            Some(bounded) => bounded,
            None => self.rows_by_pass(objective, point)?,
        };
        let has_flat_rows =
            self.stride > 1 || rows.least_curvature.is_none_or(|h| h < FLAT * point.typical_curvature());
        let is_interior = rows.violation == 0.0 && (self.is_definite || !has_flat_rows);
        let is_feasible = rows.violation <= SLOPE_SLACK.powi(2) * point.slope_squares;
        if !is_feasible {
            return Ok((Bound::default(), false));
        }
        let dual = DualPoint {
            risk_gap: rows.gap,
            slopes: moved(&point.gradient, 1.0, &change),
            noise: self.noise.iter().enumerate().map(|(i, noise)| noise + objective.slope_noise(point, i)).collect(),
            near: self.to.clone(),
        };
        let (gap, scale) = dual.gap(objective, point);
        // The conjugate of a smoothed kink is that of the kink plus width·α²/2.
        let width = match (objective.kind(), objective.form) {
            (Kind::Kinked, Form::Smoothed(smoothing)) => smoothing.width,
            _ => 0.0,
        };
        let bound = Bound {
            proven: (scale > 0.0 && gap.is_finite()).then_some(point.value - gap),
            estimated: self.is_estimate.then_some(point.value - self.decrease),
            separating: None,
            smoothing_credit: 0.5 * scale * width * (point.slope_squares + rows.square_change),
        };
        Ok((bound, is_interior))
    }
}

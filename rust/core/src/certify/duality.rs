//! Duality gaps.
//!
//! A dual point gives each row a slope α that its loss takes at some score. The lines with those slopes lie below the
//! losses, so their mean plus the penalty has a minimum below the objective's. That minimum is finite only if the
//! penalty can balance u = mean(α·x).
//!
//! Newton's step Δ gives such a point: α = L′ + L″·(x·Δ) has u = gradient + Hessian·Δ, which the step has balanced.
//! It is checked, not trusted. Each row's α must be a slope of its own loss, and u must be balanced up to the
//! rounding of its sum. So the bound holds for any Δ, whether its Hessian was sampled, stale, damped or singular.

use faer::linalg::solvers::Solve;
use faer::{Col, ColRef, Mat, Side};

use super::{Bound, kink_width};
use crate::Result;
use crate::loss::Kind;
use crate::objective::{Descent, Objective, Point, Preconditioner, cg, difference, moved};
use crate::query::{DualCheck, DualSums, Request, Weighting};
use crate::simd::dot;

/// Slopes may lie outside their range by this share of a typical slope, which is the rounding of a well-posed solve.
const SLOPE_SLACK: f64 = 1e-13;
/// Where the column statistics show that no curvature changes by more than this share, the rows are not read again.
const SMALL_MOVE: f64 = 0.1;
/// A row whose curvature is below this share of the typical one may be on its way to an infinite score.
pub(super) const FLAT: f64 = 1e-9;
/// This reduction gives the model's decrease two digits, up to a condition number of a million.
const ESTIMATE_REDUCTION: f64 = 1e-4;
/// The most iterations of conjugate gradients: with Jacobi's preconditioner, and with a matrix.
const MOST_ITERATIONS: (usize, usize) = (2000, 200);
/// They aim at this share of the rounding, since the slopes do not all shrink alike.
const ROUNDING_SHARE: f64 = 0.03;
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
        let (mut slopes, mut doubt, kinks) = (vec![0.0; step.len()], 0.0, penalty.kink_weights());
        for i in objective.movable_parameters() {
            let forgiven = unbalanced[i].clamp(-self.noise[i], self.noise[i]);
            slopes[i] = self.slopes[i] - forgiven;
            // An ill-conditioned solve leaves more than the gradient's own rounding. That moves the bound by its product
            // with the way to the minimum: the step, or as much as the coefficient where only a kink holds it.
            let excess = forgiven.abs() - objective.slope_noise(point, i);
            if excess > 0.0 && self.noise[i].is_finite() {
                let is_held_by_kink = kinks[i] > 0.0 && penalty.ridge()[i] == 0.0;
                doubt += excess * (step[i].abs() + if is_held_by_kink { point.params[i].abs() } else { 0.0 });
            }
        }
        let scale = penalty.feasible_scale(&self.near, &slopes);
        // The line of slope zero lies below a loss that is never negative, and so does any mixture with it.
        let of_risk = scale * self.risk_gap + (1.0 - scale) * point.risk;
        (of_risk + doubt + penalty.fenchel_gap(&point.params, &self.near, &slopes, scale), scale)
    }

    pub(super) fn bound(&self, objective: &Objective, point: &Point) -> Bound {
        let (gap, scale) = self.gap(objective, point);
        Bound { proven: (scale > 0.0 && gap.is_finite()).then_some(point.value - gap), ..Bound::default() }
    }
}

/// The gap that the gradient alone would give, if the parameters without a penalty had no slope.
pub fn gap_of_gradient(objective: &Objective, point: &Point) -> f64 {
    let penalised = objective.penalty.penalised();
    let noise = |i: usize| if penalised[i] { objective.slope_noise(point, i) } else { f64::INFINITY };
    let noise = (0..penalised.len()).map(noise).collect();
    DualPoint { risk_gap: 0.0, slopes: point.gradient.clone(), noise, near: point.params.clone() }
        .gap(objective, point)
        .0
}

/// About the gap that the gradient will give under a ridge on every coefficient. `None` if the rounding of the gradient
/// keeps that above `aim`.
pub fn gap_by_ridge(objective: &Objective, point: &Point, aim: f64) -> Option<f64> {
    let (ridge, noise) = (objective.penalty.ridge(), objective.statistics.precision.powi(2) * point.slope_squares);
    let rounding = noise + point.curvature * objective.parameter_rounding(point);
    let (mut gap, mut floor) = (0.0, 0.0);
    for (j, square) in objective.statistics.square[..objective.layout.columns].iter().enumerate() {
        let own = objective.layout.parameters_of(j);
        let inverse = 0.5 / ridge[own.start];
        gap += inverse * point.gradient[own].iter().map(|slope| slope * slope).sum::<f64>();
        floor += inverse * square * rounding;
    }
    let intercepts = &point.gradient[objective.layout.intercepts()];
    let of_intercepts = if objective.statistics.intercept { dot(intercepts, intercepts) } else { 0.0 };
    (floor <= aim).then_some(gap + 0.5 * of_intercepts / point.typical_curvature())
}

/// The reduction of these slopes that leaves only their rounding.
fn reduction_to_rounding(objective: &Objective, point: &Point, slopes: &[f64]) -> f64 {
    let movable = objective.movable_parameters();
    let ratio = |i: &usize| (slopes[*i] / objective.slope_noise(point, *i).max(f64::MIN_POSITIVE)).powi(2);
    let typical_ratio = (movable.iter().map(ratio).sum::<f64>() / movable.len().max(1) as f64).sqrt();
    (ROUNDING_SHARE / typical_ratio).clamp(f64::EPSILON, ESTIMATE_REDUCTION)
}

/// Newton's step in the intercepts alone.
fn intercept_step(objective: &Objective, point: &Point) -> Result<cg::Solved> {
    let (layout, mut step) = (objective.layout, vec![0.0; objective.layout.size()]);
    if objective.statistics.intercept && point.curvature > 0.0 {
        let slopes = ColRef::from_slice(&point.gradient[layout.intercepts()]);
        let solved = if layout.has_class_shift() {
            // The constant makes it definite where all classes move alike, and the slopes have no part there.
            let hessian = objective.hessian(&point.params, &[layout.columns])?.0;
            let definite = hessian + Mat::full(layout.outputs, layout.outputs, point.curvature / layout.outputs as f64);
            definite.llt(Side::Lower).map_or(Col::zeros(layout.outputs), |cholesky| cholesky.solve(slopes))
        } else {
            slopes * point.curvature.recip()
        };
        layout.intercepts().zip(solved.iter()).for_each(|(i, entry)| step[i] = -entry);
    }
    Ok(cg::Solved { decrease: -0.5 * dot(&step, &point.gradient), step, reduction: 1.0, is_indefinite: false })
}

/// How many times its square the columns can magnify an error in the slope of a row on a flat tail. Such a row may be
/// far larger than those that bear on the fit.
fn farness(objective: &Objective, point: &Point) -> Result<f64> {
    if !matches!(objective.kind(), Kind::Smooth { .. }) {
        return Ok(1.0);
    }
    let squares = objective.weighted_squares(&point.params, Weighting::Slope)?;
    let total = squares[objective.layout.intercepts().start];
    Ok(objective.layout.coefficients().map(|i| objective.mean_square(i) * total / squares[i]).fold(1.0, f64::max))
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
        if intercepts_only {
            return Ok(Self::of(objective, point, intercept_step(objective, point)?));
        }
        let descent = Descent::new(objective, point);
        let effort = cg::Effort {
            reduction: reduction_to_rounding(objective, point, &descent.slopes),
            iterations: MOST_ITERATIONS.0,
        };
        let mut model = Self::of(objective, point, descent.newton_step(objective, point, DAMPING, effort)?);
        model.decrease += if descent.group_moves.is_empty() { 0.0 } else { descent.estimate };
        Ok(model)
    }

    /// Newton's step of a smooth objective about `Origin::Shift`. If it can, it reads only the preconditioner's sample.
    pub fn preconditioned(objective: &Objective, point: &Point, matrix: &Preconditioner) -> Result<Self> {
        let (kind, least_curvature) = (objective.kind(), matrix.least_curvature(objective, point));
        // Only a smooth convex loss bounds how far its curvature has drifted since it was measured.
        let is_sampled =
            objective.layout.outputs == 1 && matches!(kind, Kind::Smooth { .. }) && least_curvature.is_some();
        let (stride, share, at) =
            if is_sampled { (matrix.stride, matrix.share, &matrix.at) } else { (1, 1.0, &point.params) };
        let product = |direction: &[f64]| {
            let risk = objective.sampled(stride).hessian_product(at, direction)?;
            let terms = risk.into_iter().zip(direction).zip(objective.penalty.ridge());
            Ok(terms.map(|((risk, step), ridge)| share * risk + ridge * step).collect())
        };
        let effort = cg::Effort {
            reduction: reduction_to_rounding(objective, point, &point.gradient),
            iterations: MOST_ITERATIONS.1,
        };
        let solved =
            cg::solve_preconditioned(&point.gradient, |vector| matrix.apply(objective, vector), effort, product)?;
        let model = Self::of(objective, point, solved);
        Ok(Self {
            stride,
            measured_at: (*at != point.params).then(|| at.clone()),
            is_definite: is_sampled && least_curvature.is_some_and(|least| share * least > FLAT),
            is_estimate: model.is_estimate && !is_sampled,
            ..model
        })
    }

    fn of(objective: &Objective, point: &Point, solved: cg::Solved) -> Self {
        let layout = objective.layout;
        let mut to = moved(&point.params, 1.0, &solved.step);
        objective.penalty.stop_at_kinks(&point.params, &mut to);
        // Products with the Hessian round like sums of the rows' changes of slope.
        let change = (2.0 * solved.decrease * point.curvature).sqrt();
        let noise = |i: usize| objective.statistics.precision * change * objective.mean_square(i).sqrt();
        Self {
            noise: (0..layout.size()).map(noise).collect(),
            is_estimate: solved.reduction <= ESTIMATE_REDUCTION,
            decrease: solved.decrease,
            step: solved.step,
            to,
            measured_at: None,
            stride: 1,
            gradient_change: None,
            is_definite: false,
            has_ambiguous_rank: false,
        }
    }

    /// The sums over the rows and the change of gradient, if they can be bounded without a pass. That takes a loss
    /// whose curvature changes by at most e^(rate·t) over a distance t: Bach's (2010) generalised self-concordance.
    fn rows_by_self_concordance(&self, objective: &Objective, point: &Point) -> Option<(DualSums, Vec<f64>)> {
        let rate = match objective.kind() {
            Kind::Quadratic => 0.0,
            Kind::Smooth { rate } if objective.statistics.is_exact => rate,
            _ => return None,
        };
        let drift =
            self.measured_at.as_ref().map_or(0.0, |at| rate * objective.largest_move(&difference(&point.params, at)));
        let slip = rate * objective.largest_move(&self.step);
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
        let sums = objective.sampled(self.stride).query(Request::Dual(check), &point.params)?;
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
        let slack = SLOPE_SLACK.powi(2) * point.slope_squares;
        let is_feasible =
            rows.violation == 0.0 || rows.violation <= slack && rows.violation * farness(objective, point)? <= slack;
        if !is_feasible {
            return Ok((Bound::default(), false));
        }
        // A definite Hessian does not rest on rows so flat that their slopes are lost in the rounding.
        let is_interior = self.is_definite || (rows.violation == 0.0 && !has_flat_rows);
        let dual = DualPoint {
            risk_gap: rows.gap,
            slopes: moved(&point.gradient, 1.0, &change),
            noise: self.noise.iter().enumerate().map(|(i, noise)| noise + objective.slope_noise(point, i)).collect(),
            near: self.to.clone(),
        };
        let (gap, scale) = dual.gap(objective, point);
        let bound = Bound {
            proven: (scale > 0.0 && gap.is_finite()).then_some(point.value - gap),
            estimated: self.is_estimate.then_some(point.value - self.decrease),
            separating: None,
            smoothing_credit: 0.5 * scale * kink_width(objective) * (point.slope_squares + rows.square_change),
        };
        Ok((bound, is_interior))
    }
}

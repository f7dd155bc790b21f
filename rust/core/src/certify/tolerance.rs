//! How small a gap must be.

use std::cell::Cell;

use super::Bound;
use crate::Result;
use crate::loss::Kind;
use crate::objective::{Objective, Point, VALUE_ROUNDING};

/// The null model is fitted only if it could loosen the tolerance by more than this factor.
const WORTH_A_NULL_FIT: f64 = 4.0;
/// Exact methods aim at the tolerance relative to what is left of the objective, down to this share of the null model's.
const LEAST_SHARE: f64 = 1e-9;
/// A robust loss is measured against at most this many typical rows' worth of loss, however far an outlier is.
const TYPICAL_ROWS: f64 = 1e3;

pub fn default_tol(kind: Kind) -> f64 {
    if kind == Kind::Kinked { 1e-7 } else { 1e-10 }
}

/// A gap counts as converged if it is at most `tol` × the *scale*: the null model's objective less a perfect fit's.
///
/// The minimum is no higher than the null model, so it stands in for that where it can: it is stricter, and free.
#[derive(Clone)]
pub struct Tolerance<'a> {
    pub tol: f64,
    /// Fits the null model, and gives its objective.
    null: &'a dyn Fn() -> Result<f64>,
    /// The objective at the start. It only tells whether the null model is worth fitting.
    start: &'a Cell<f64>,
}

impl<'a> Tolerance<'a> {
    pub fn new(tol: f64, null: &'a dyn Fn() -> Result<f64>, start: &'a Cell<f64>) -> Self {
        Self { tol, null, start }
    }

    pub fn scaled(&self, factor: f64) -> Self {
        Self { tol: factor * self.tol, ..self.clone() }
    }

    /// Notes an objective that the null model's may be as high as.
    pub fn note_start(&self, value: f64) {
        self.start.set(self.start.get().max(value));
    }

    pub fn null_objective(&self) -> Result<f64> {
        (self.null)()
    }

    pub(super) fn scale(&self, objective: &Objective) -> Result<f64> {
        Ok(self.null_objective()? - objective.statistics.least_risk)
    }

    /// The largest gap that counts as converged, or a smaller figure if that is enough to judge `gap`.
    pub fn allowed(&self, objective: &Objective, point: &Point, gap: f64) -> Result<f64> {
        let left = point.value - objective.statistics.least_risk;
        let may_loosen = gap > self.tol * (left - gap)
            && gap <= self.tol * self.start.get()
            && self.start.get() > WORTH_A_NULL_FIT * left;
        // Bounds that exclude zero may keep the minimum above the null model.
        let may_tighten = gap <= self.tol * left && !objective.penalty.allows_zero();
        let scale = if may_loosen || may_tighten { self.scale(objective)? } else { (left - gap).max(0.0) };
        // A bound and the value that it is compared with may come from different points, each with its own rounding.
        let allowed = (self.tol * scale).max(VALUE_ROUNDING * point.value.abs());
        let is_rounding_decisive = allowed < gap && gap <= objective.value_noise(point);
        Ok(if is_rounding_decisive { allowed.max(objective.measured_value_noise(point)?) } else { allowed })
    }

    pub fn accepts(&self, objective: &Objective, point: &Point, bound: &Bound) -> Result<bool> {
        let gap = bound.gap(point.value);
        Ok(gap.is_finite() && gap <= self.allowed(objective, point, gap)?)
    }

    /// `aim` for an exacting method, and `allowed` for any other.
    pub fn target(&self, objective: &Objective, point: &Point, gap: f64, is_exacting: bool) -> Result<f64> {
        if is_exacting { self.aim(objective, point, gap) } else { self.allowed(objective, point, gap) }
    }

    /// What a method aims for if its last steps are cheap: the tolerance, relative to what is left of the objective.
    /// Otherwise a dominant column or an outlier would hide errors in the other coefficients.
    pub fn aim(&self, objective: &Objective, point: &Point, gap: f64) -> Result<f64> {
        let mut left = (point.value - objective.statistics.least_risk).abs();
        if left < LEAST_SHARE * self.start.get() && gap > self.tol * left && gap.is_finite() {
            left = left.max(LEAST_SHARE * self.scale(objective)?);
        }
        if objective.kind() == Kind::PiecewiseQuadratic {
            left = left.min(TYPICAL_ROWS * point.slope_squares / point.curvature);
        }
        let aim = self.tol.max(VALUE_ROUNDING) * left;
        let is_rounding_decisive = aim < gap && gap.is_finite() && gap <= objective.parameter_rounding(point);
        Ok(if is_rounding_decisive { aim.max(objective.measured_parameter_rounding(point)?) } else { aim })
    }
}

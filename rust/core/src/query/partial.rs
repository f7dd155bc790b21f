//! Partial sums: all that crosses a thread or a machine.

use faer::Mat;

use super::{Distinct, DualSums, FactorHessian, GradientSums, RaySums, RunningMean, Selected};
use crate::kernel::{Moments, add_to_triangle};
use crate::loss::Signs;
use crate::simd::axpy;

/// The answer to a query. What it did not ask for is zero or empty.
#[derive(Clone, Default, Debug, serde::Serialize, serde::Deserialize)]
pub struct Partial {
    pub loss: RunningMean,
    /// Σ w·L′², over all outputs.
    pub slope_squares: f64,
    /// Σ w·L″, averaged over the outputs.
    pub curvature: f64,
    pub vector: Vec<f64>,
    #[serde(with = "crate::data::portable")]
    pub matrix: Option<Mat<f64>>,
    /// Whether `matrix` is a triangular factor, and not a sum.
    pub is_triangle: bool,
    pub factor_hessian: Option<FactorHessian>,
    /// Of `OuterProducts`: what the rows of leverage 1 add to the mean Hessian, if there are any.
    pub exact_rows: Option<Box<Partial>>,
    /// Of `OuterProducts` with leverages: Σ gᵀH⁻¹g, over the rows' weighted gradients.
    pub influence: f64,
    /// Of `OuterProducts`, for each grouping of the query.
    pub clusters: Vec<GradientSums>,
    /// How many rows of positive weight have an offset of −∞, and their total weight.
    pub saturated: (usize, f64),
    pub moments: Vec<Moments>,
    /// Σ w·(the least loss that any score could have in the row). It comes with the moments.
    pub least_loss: f64,
    pub dual: DualSums,
    pub ray: RaySums,
    pub selected: Selected,
    pub distinct: Vec<Distinct>,
    pub each: Vec<Partial>,
    /// The first row whose inputs are finite but whose score is not. The other sums then mean nothing.
    pub overflow: Option<usize>,
    pub signs: Signs,
}

impl Partial {
    /// Adds the sums of later rows.
    pub fn merge(&mut self, later: Self) {
        self.loss.merge(&later.loss);
        self.slope_squares += later.slope_squares;
        self.curvature += later.curvature;
        self.least_loss += later.least_loss;
        self.dual.merge(later.dual);
        self.ray.merge(later.ray);
        self.selected.merge(later.selected);
        self.overflow = self.overflow.or(later.overflow);
        self.signs.merge(later.signs);
        if self.vector.is_empty() {
            self.vector = later.vector;
        } else {
            axpy(1.0, &later.vector, &mut self.vector);
        }
        if self.each.is_empty() {
            self.each = later.each;
        } else {
            self.each.iter_mut().zip(later.each).for_each(|(own, later)| own.merge(later));
        }
        if self.distinct.is_empty() {
            self.distinct = later.distinct;
        } else {
            self.distinct.iter_mut().zip(later.distinct).for_each(|(own, later)| own.merge(later));
        }
        if self.moments.is_empty() {
            self.moments = later.moments;
        } else {
            self.moments.iter_mut().zip(&later.moments).for_each(|(own, later)| own.merge(later));
        }
        self.saturated = (self.saturated.0 + later.saturated.0, self.saturated.1 + later.saturated.1);
        if let Some(later) = later.exact_rows {
            self.exact_rows.get_or_insert_default().merge(*later);
        }
        self.influence += later.influence;
        if self.clusters.is_empty() {
            self.clusters = later.clusters;
        } else {
            self.clusters.iter_mut().zip(later.clusters).for_each(|(own, later)| own.merge(later));
        }
        match (&mut self.factor_hessian, later.factor_hessian) {
            (Some(own), Some(later)) => own.merge(later),
            (own, later) => *own = own.take().or(later),
        }
        self.is_triangle |= later.is_triangle;
        match (&mut self.matrix, later.matrix) {
            (Some(own), Some(later)) if self.is_triangle => add_to_triangle(own, later),
            (Some(own), Some(later)) => *own += later,
            (own, later) => *own = own.take().or(later),
        }
    }
}

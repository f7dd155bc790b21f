//! Levenberg-Marquardt damping: curvature added to a model that has promised too much.

use super::Curvature;
use crate::objective::{Objective, Point};

/// The least damping, relative to its diagonal, with which Cholesky factorises a singular Gram matrix.
pub const GRAM_FLOOR: f64 = 1e-13;
/// Where most rows have no curvature, the first model is singular and needs this much.
const FIRST_SHARE: f64 = 1e-3;
/// The damping falls by this factor after a full step.
const RELIEF: f64 = 0.1;
/// A step shorter than this was cut back by the line search.
const SHORT: f64 = 0.5;
/// A search that found nothing counts as a step of this length.
const FAILED_LENGTH: f64 = 1e-3;

/// A share of each parameter's typical curvature.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Damping(f64);

impl Damping {
    pub fn new(objective: &Objective) -> Self {
        Self(if objective.kind().is_piecewise() { FIRST_SHARE } else { 0.0 })
    }

    pub fn at_least(self, share: f64) -> Self {
        Self(self.0.max(share))
    }

    pub fn share(self) -> f64 {
        self.0
    }

    /// Follows the length that the line search took. Returns whether it was short.
    pub fn adapt(&mut self, length: Option<f64>) -> bool {
        let length = length.unwrap_or(FAILED_LENGTH);
        let share = if length < SHORT { self.0.max(GRAM_FLOOR) / length } else { self.0 * RELIEF / length.max(1.0) };
        self.0 = if share < GRAM_FLOOR { 0.0 } else { share.min(1.0) };
        length < SHORT
    }

    /// What to add to the diagonal of a Hessian over these parameters, with `floor` × that diagonal as the least.
    pub fn diagonal(
        self,
        floor: f64,
        (objective, point): (&Objective, &Point),
        hessian: &Curvature,
        parameters: &[usize],
    ) -> Vec<f64> {
        let loss_curvature = point.typical_curvature();
        let entry = |(place, i): (usize, &usize)| {
            let own = hessian.entry(place, place) + objective.penalty.ridge()[*i];
            let typical =
                loss_curvature * if objective.mean_square(*i) > 0.0 { objective.mean_square(*i) } else { 1.0 };
            // Where a row has all of the curvature or none, what rounding has left in the column does not count.
            let least = match objective.kind().is_piecewise() {
                true => loss_curvature * objective.statistics.noise[objective.layout.column_of(*i)].powi(2),
                false => f64::EPSILON.powi(4) * typical,
            };
            self.0 * typical + floor * if own > least { own } else { typical }
        };
        parameters.iter().enumerate().map(entry).collect()
    }
}

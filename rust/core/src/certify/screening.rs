//! The gradient as a dual point, of a whole problem or of a working set.

use super::{Bound, DualPoint};
use crate::objective::{Objective, Point};

impl DualPoint {
    /// Each row's own slope. It is feasible only at a point that is solved until its slopes balance.
    pub fn of_gradient(objective: &Objective, point: &Point) -> Self {
        let noise = (0..point.params.len()).map(|i| objective.slope_noise(point, i)).collect();
        Self { risk_gap: 0.0, slopes: point.gradient.clone(), noise, near: point.params.clone() }
    }
}

/// A bound on the minimum over all columns, from the objective of some, with the others at zero. It says nothing
/// of separation.
///
/// `pressure` is the least multiple of the penalty that holds those there. Up to 1, the gradient is feasible in them,
/// also when it is scaled down, and they add nothing to the gap.
pub fn screened_bound(objective: &Objective, point: &Point, pressure: f64) -> Bound {
    if pressure <= 1.0 { DualPoint::of_gradient(objective, point).bound(objective, point) } else { Bound::default() }
}

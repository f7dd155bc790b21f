//! Where descent can go from a point, by its gradient and the column statistics alone.

use super::{Objective, Point, cg};
use crate::Result;
use crate::query::Weighting;

pub struct Descent {
    /// The subgradient of least norm.
    pub slopes: Vec<f64>,
    /// Inverse curvatures, and zero for the parameters that stay on a kink or a bound.
    pub inverse_curvatures: Vec<f64>,
    pub active: Vec<bool>,
    /// The moves of the groups that a proximal step takes to or from zero, where their curvature is unbounded.
    pub group_moves: Vec<(usize, f64)>,
    /// What a step would gain if the columns were uncorrelated.
    pub estimate: f64,
}

impl Descent {
    pub fn new(objective: &Objective, point: &Point) -> Self {
        let penalty = objective.penalty;
        let mut inverses = objective.inverse_curvatures(point.typical_curvature());
        let slopes = penalty.least_subgradient(&point.params, &point.gradient);
        let active = penalty.active(&point.params);
        (0..inverses.len()).filter(|i| active[*i] && slopes[*i] == 0.0).for_each(|i| inverses[i] = 0.0);

        let (mut group_moves, mut estimate) = (Vec::new(), 0.0);
        let mut proximal = if penalty.is_separable() { Vec::new() } else { point.params.clone() };
        for group in penalty.groups() {
            group.members().iter().for_each(|i| proximal[*i] -= inverses[*i] * point.gradient[*i]);
            penalty.prox_group(group, &mut proximal, |i| inverses[i]);
            let norm = group.norm(&point.params);
            let jumps = norm == 0.0 || group.norm(&proximal) == 0.0;
            for (i, weight) in group.entries() {
                if jumps && inverses[i] > 0.0 {
                    let step = proximal[i] - point.params[i];
                    group_moves.push((i, step));
                    estimate += 0.5 * step * step / inverses[i];
                }
                inverses[i] = if jumps { 0.0 } else { inverses[i] / (1.0 + inverses[i] * weight * weight / norm) };
            }
        }
        estimate += slopes.iter().zip(&inverses).map(|(slope, inverse)| 0.5 * slope * slope * inverse).sum::<f64>();
        Self { slopes, inverse_curvatures: inverses, active, group_moves, estimate }
    }

    /// Newton's step in the parameters that can move, by conjugate gradients with Jacobi's preconditioner.
    /// `damping` × each parameter's typical curvature is added to the Hessian.
    pub fn newton_step(
        &self,
        objective: &Objective,
        point: &Point,
        damping: f64,
        effort: cg::Effort,
    ) -> Result<cg::Solved> {
        let (penalty, typical) = (objective.penalty, point.typical_curvature());
        let moving: Vec<usize> = (0..self.slopes.len()).filter(|i| self.inverse_curvatures[*i] > 0.0).collect();
        let mut inverse_diagonal = self.inverse_curvatures.clone();
        if moving.first().is_some_and(|i| *i < objective.layout.coefficients().end) {
            let diagonal = objective.weighted_squares(&point.params, Weighting::Curvature)?;
            for i in moving.iter().copied() {
                let total = 1.0 / self.inverse_curvatures[i];
                let of_penalty = (total - typical * objective.mean_square(i)).max(0.0);
                inverse_diagonal[i] = 1.0 / (diagonal[i] + of_penalty + damping.max(f64::EPSILON) * total);
            }
        }
        cg::solve(&self.slopes, &inverse_diagonal, effort, |direction| {
            let mut change = objective.hessian_product(&point.params, direction)?;
            for i in moving.iter().copied() {
                change[i] += (penalty.ridge()[i] + damping / self.inverse_curvatures[i]) * direction[i];
            }
            penalty.add_group_product(&point.params, direction, &mut change);
            Ok(change)
        })
    }
}

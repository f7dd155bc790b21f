//! The penalty's side of Fenchel duality.
//!
//! With R the penalty and u the gradient of the risk at a dual point, that side adds R(θ) + R*(−u) + u·θ to the gap.
//! `slopes` below is u plus the gradient of the ridge at θ, as in the gradient of an objective.

use super::{Group, Penalty, soft_threshold};

impl Penalty {
    /// The least multiple of the L1 terms and group norms that balances these slopes at zero.
    /// It is infinite if a slope has only a ridge against it.
    pub fn dual_norm(&self, slopes: &[f64]) -> f64 {
        let alone = (0..self.size()).filter(|i| self.l1[*i] + self.l2[*i] > 0.0).map(|i| slopes[i].abs() / self.l1[i]);
        alone.chain(self.groups.iter().map(|group| group.dual_norm(|i| slopes[i]))).fold(0.0, f64::max)
    }

    /// Whether nothing but an L1 term keeps the conjugate finite at this slope.
    fn is_open(&self, i: usize, slope: f64) -> bool {
        self.l2[i] == 0.0 && self.bound_towards(i, -slope).is_infinite()
    }

    /// For each member of a group, the part of its slope that the norm bears at `near`. A bound bears the rest.
    /// That may be far larger, so the norm's part is not found by subtracting it.
    fn borne_by_norm(&self, group: &Group, near: &[f64], slopes: &[f64]) -> Vec<f64> {
        let norm = group.norm(near);
        let borne = |(i, weight): (usize, f64)| {
            let of_norm = if norm > 0.0 { weight * weight * near[i] / norm } else { 0.0 };
            if self.is_blocked(i, near[i], slopes[i] + of_norm) { -of_norm } else { slopes[i] }
        };
        group.entries().map(borne).collect()
    }

    /// The largest factor, up to 1, by which the dual point can be scaled with a finite conjugate.
    /// It is zero if a parameter with no penalty and no bound in its way has a slope.
    ///
    /// `near` is a point at which the slopes are about balanced. It decides which bounds of a group take part.
    pub fn feasible_scale(&self, near: &[f64], slopes: &[f64]) -> f64 {
        let mut excess: Vec<f64> = (0..self.size())
            .map(|i| if self.is_open(i, slopes[i]) { slopes[i].abs() / self.l1[i] } else { 0.0 })
            .collect();
        for group in &self.groups {
            let borne = self.borne_by_norm(group, near, slopes);
            let squares = group.entries().zip(borne).map(|((_, weight), borne)| (borne / weight).powi(2));
            let dual_norm = squares.sum::<f64>().sqrt();
            group.members().iter().for_each(|i| excess[*i] = dual_norm);
        }
        // No slope against no penalty gives NaN, which `max` passes over.
        1.0 / excess.into_iter().fold(1.0, f64::max)
    }

    /// R(θ) + R*(−scale·u) + scale·u·θ at θ = `params`, or a bound on it. `scale` must be at most `feasible_scale`.
    pub fn fenchel_gap(&self, params: &[f64], near: &[f64], slopes: &[f64], scale: f64) -> f64 {
        if self.is_smooth && scale == 1.0 {
            // Whatever has no ridge then has no slope.
            return slopes
                .iter()
                .zip(&self.l2)
                .map(|(slope, l2)| if *l2 > 0.0 { 0.5 * slope * (slope / l2) } else { 0.0 })
                .sum();
        }
        let mut gaps: Vec<f64> = (0..self.size()).map(|i| self.own_gap(i, params[i], slopes[i], scale)).collect();
        for group in &self.groups {
            let borne = self.borne_by_norm(group, near, slopes);
            let along = group
                .members()
                .iter()
                .zip(borne)
                .map(|(i, borne)| borne * params[*i] + (slopes[*i] - borne) * (params[*i] - near[*i]));
            let gap = group.norm(params) + scale * along.sum::<f64>();
            group.members().iter().for_each(|i| gaps[*i] = gap.max(0.0) / group.members().len() as f64);
        }
        gaps.into_iter().sum()
    }

    /// The term of a parameter that is in no group.
    fn own_gap(&self, i: usize, value: f64, slope: f64, scale: f64) -> f64 {
        let (l1, l2) = (self.l1[i], self.l2[i]);
        let slope = slope - (1.0 - scale) * (slope - l2 * value);
        // Where the penalty plus the linear term is least.
        let best = if l2 > 0.0 {
            self.clamp(i, soft_threshold(l2 * value - slope, l1) / l2)
        } else if self.is_open(i, slope) || slope.abs() <= l1 {
            self.clamp(i, 0.0)
        } else {
            self.bound_towards(i, -slope)
        };
        let step = best - value;
        (l1 * (value.abs() - best.abs()) - step * (slope + 0.5 * l2 * step)).max(0.0)
    }
}

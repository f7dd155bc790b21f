//! The nonsmooth part near a point: which parameters are active, and how far the others can move.

use super::{Penalty, soft_threshold};

impl Penalty {
    /// Whether a bound stops a parameter from descending this slope.
    pub(super) fn is_blocked(&self, i: usize, value: f64, slope: f64) -> bool {
        if slope > 0.0 { value <= self.lower[i] } else { value >= self.upper[i] }
    }

    /// The subgradient of least norm of a smooth function with this gradient plus the nonsmooth part.
    pub fn least_subgradient(&self, params: &[f64], gradient: &[f64]) -> Vec<f64> {
        if self.is_smooth {
            return gradient.to_vec();
        }
        let unblocked = |i: usize, slope: f64| if self.is_blocked(i, params[i], slope) { 0.0 } else { slope };
        let with_l1 = |((w, slope), l1): ((&f64, &f64), &f64)| {
            if *w == 0.0 { soft_threshold(*slope, *l1) } else { slope + l1.copysign(*w) }
        };
        let mut slopes: Vec<f64> = params.iter().zip(gradient).zip(&self.l1).map(with_l1).collect();
        self.groups.iter().for_each(|group| group.add_least_subgradient(params, &mut slopes, unblocked));
        slopes.iter_mut().enumerate().for_each(|(i, slope)| *slope = unblocked(i, *slope));
        slopes
    }

    /// For each parameter, whether it sits on a kink or a bound.
    pub fn active(&self, params: &[f64]) -> Vec<bool> {
        let is_active =
            |(i, w): (usize, &f64)| *w == 0.0 && self.l1[i] > 0.0 || *w <= self.lower[i] || *w >= self.upper[i];
        let mut active: Vec<bool> = params.iter().enumerate().map(is_active).collect();
        for group in self.groups.iter().filter(|group| group.norm(params) == 0.0) {
            group.members().iter().for_each(|i| active[*i] = true);
        }
        active
    }

    /// The slope of the nonsmooth part on arriving at `params` along `direction`.
    pub fn arriving_slope(&self, params: &[f64], direction: &[f64]) -> f64 {
        if self.is_smooth {
            return 0.0;
        }
        let own = |((w, d), l1): ((&f64, &f64), &f64)| l1 * if *w == 0.0 { -d.abs() } else { w.signum() * d };
        let groups: f64 = self.groups.iter().map(|group| group.arriving_slope(params, direction)).sum();
        groups + params.iter().zip(direction).zip(&self.l1).map(own).sum::<f64>()
    }

    /// Adds the Hessian of the group norms at `params`, times `direction`, to `out`.
    pub fn add_group_product(&self, params: &[f64], direction: &[f64], out: &mut [f64]) {
        self.groups.iter().for_each(|group| group.add_product(params, direction, out));
    }

    /// The ratio test: how far `params` can move along `direction` before an L1 term's kink or a bound.
    pub fn longest_step(&self, params: &[f64], direction: &[f64]) -> f64 {
        if self.is_smooth {
            return f64::INFINITY;
        }
        (0..params.len()).map(|i| self.next_kink(i, params[i], direction[i]).0).fold(f64::INFINITY, f64::min)
    }

    /// The length at which a parameter that moves this way meets its L1 term's kink or a bound, and its value there.
    #[inline]
    pub fn next_kink(&self, i: usize, value: f64, direction: f64) -> (f64, f64) {
        let nears_zero = self.l1[i] > 0.0 && value * direction < 0.0;
        let stop = if nears_zero { self.clamp(i, 0.0) } else { self.bound_towards(i, direction) };
        (if direction == 0.0 { f64::INFINITY } else { (stop - value) / direction }, stop)
    }

    /// Stops each parameter of `to` at the first L1 kink or bound on its way from `from`.
    pub fn stop_at_kinks(&self, from: &[f64], to: &mut [f64]) {
        for (i, (from, to)) in from.iter().zip(to).enumerate() {
            let changes_sign = self.l1[i] > 0.0 && from * *to < 0.0;
            *to = self.clamp(i, if changes_sign { 0.0 } else { *to });
        }
    }

    /// The ratio test for groups: how far `params` can move along `direction` before one has turned by a right angle.
    pub fn first_reversal(&self, params: &[f64], direction: &[f64]) -> f64 {
        let lengths = self.groups.iter().map(|group| -group.inner(params, params) / group.inner(params, direction));
        lengths.filter(|length| *length > 0.0).fold(f64::INFINITY, f64::min)
    }

    /// Zeroes each group of `to` that has turned from `from` by more than a right angle.
    pub fn drop_reversed_groups(&self, from: &[f64], to: &mut [f64]) {
        for group in &self.groups {
            if group.inner(from, to) < 0.0 {
                group.members().iter().for_each(|i| to[*i] = 0.0);
            }
        }
    }
}

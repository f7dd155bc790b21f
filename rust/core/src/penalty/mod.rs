//! Penalties and bounds, with one entry for each parameter.
//!
//! The ridge is smooth, so solvers treat it as part of the loss. The L1 terms, the group norms and the bounds are the
//! *nonsmooth* part. A parameter is *active* where it sits on a kink of that part or on a bound, and otherwise *free*.

mod active_set;
mod conjugate;
mod group;
mod screen;

pub use group::Group;
pub use screen::Screen;

use crate::simd::{Simd, V, dispatch, fold, inlined};

#[derive(Clone, Default, Debug)]
pub struct Penalty {
    /// Σ l2·θ²/2
    l2: Vec<f64>,
    /// Σ l1·|θ|
    l1: Vec<f64>,
    lower: Vec<f64>,
    upper: Vec<f64>,
    /// They do not overlap, and their members have no `l1` and no `l2`.
    groups: Vec<Group>,
    is_smooth: bool,
}

/// Moves `value` towards zero by `amount`, and no further.
#[inline]
pub fn soft_threshold(value: f64, amount: f64) -> f64 {
    value - value.max(-amount).min(amount)
}

impl Penalty {
    pub fn new(l1: Vec<f64>, l2: Vec<f64>, [lower, upper]: [Vec<f64>; 2], groups: Vec<Group>) -> Self {
        let mut penalty = Self { l2, l1, lower, upper, groups, is_smooth: false };
        penalty.is_smooth = penalty.groups.is_empty() && !(0..penalty.size()).any(|i| penalty.has_own_kink(i));
        penalty
    }

    /// Σ l2·θ²/2 alone.
    pub fn ridge_only(l2: Vec<f64>) -> Self {
        let filled = |value| vec![value; l2.len()];
        let (l1, bounds) = (filled(0.0), [filled(f64::NEG_INFINITY), filled(f64::INFINITY)]);
        Self::new(l1, l2, bounds, Vec::new())
    }

    pub fn none(size: usize) -> Self {
        Self::ridge_only(vec![0.0; size])
    }

    /// The penalties of several runs, with parameter i of run r at i × `lanes` + r, for so many parameters.
    /// What lies beyond a run or its parameters is free. Only a single run may have groups.
    pub fn side_by_side(runs: &[&Self], lanes: usize, parameters: usize) -> Self {
        let interleaved = |part: fn(&Self) -> &Vec<f64>, free: f64| {
            let mut all = vec![free; parameters * lanes];
            for (run, penalty) in runs.iter().enumerate() {
                all.iter_mut().skip(run).step_by(lanes).zip(part(penalty)).for_each(|(own, value)| *own = *value);
            }
            all
        };
        let bounds = [interleaved(|own| &own.lower, f64::NEG_INFINITY), interleaved(|own| &own.upper, f64::INFINITY)];
        Self::new(interleaved(|own| &own.l1, 0.0), interleaved(|own| &own.l2, 0.0), bounds, runs[0].groups.clone())
    }

    /// The number of parameters.
    pub fn size(&self) -> usize {
        self.l1.len()
    }

    /// The curvature of the smooth part in each parameter.
    #[inline]
    pub fn ridge(&self) -> &[f64] {
        &self.l2
    }

    #[inline]
    pub fn l1(&self, i: usize) -> f64 {
        self.l1[i]
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// Whether there is no nonsmooth part.
    pub fn is_smooth(&self) -> bool {
        self.is_smooth
    }

    /// Whether the proximal step treats each parameter alone.
    pub fn is_separable(&self) -> bool {
        self.groups.is_empty()
    }

    /// Whether a large enough multiple of it holds coefficients at zero.
    pub fn selects(&self) -> bool {
        !self.groups.is_empty() || self.l1.iter().any(|l1| *l1 > 0.0)
    }

    pub fn allows_zero(&self) -> bool {
        self.is_smooth || (0..self.size()).all(|i| self.clamp(i, 0.0) == 0.0)
    }

    fn has_own_kink(&self, i: usize) -> bool {
        self.l1[i] > 0.0 || self.lower[i].is_finite() || self.upper[i].is_finite()
    }

    /// Whether the bounds leave a parameter one value.
    pub fn is_fixed(&self, i: usize) -> bool {
        self.lower[i] == self.upper[i]
    }

    /// The bound that a parameter meets if it moves in this direction.
    #[inline]
    pub fn bound_towards(&self, i: usize, direction: f64) -> f64 {
        if direction > 0.0 { self.upper[i] } else { self.lower[i] }
    }

    /// For each parameter, whether it is under a penalty.
    pub fn penalised(&self) -> Vec<bool> {
        let mut penalised: Vec<bool> = self.l1.iter().zip(&self.l2).map(|(l1, l2)| l1 + l2 > 0.0).collect();
        self.groups.iter().flat_map(Group::members).for_each(|i| penalised[*i] = true);
        penalised
    }

    /// For each parameter, whether it has neither a penalty nor a bound.
    pub fn unconstrained(&self) -> Vec<bool> {
        self.penalised().into_iter().enumerate().map(|(i, penalised)| !penalised && !self.has_own_kink(i)).collect()
    }

    /// For each parameter, its weight in an L1 term or in its group.
    pub fn kink_weights(&self) -> Vec<f64> {
        let mut weights = self.l1.clone();
        self.groups.iter().flat_map(Group::entries).for_each(|(i, weight)| weights[i] = weight);
        weights
    }

    pub fn value(&self, params: &[f64]) -> f64 {
        let [squares] = dispatch!(|simd| fold(simd, [params, &self.l2], inlined!(|[w, l2]| [l2 * w * w])));
        0.5 * squares + self.nonsmooth_value(params)
    }

    pub fn nonsmooth_value(&self, params: &[f64]) -> f64 {
        if self.is_smooth {
            return 0.0;
        }
        let groups: f64 = self.groups.iter().map(|group| group.norm(params)).sum();
        groups + params.iter().zip(&self.l1).map(|(w, l1)| l1 * w.abs()).sum::<f64>()
    }

    /// How much the nonsmooth part grows over `step`. It is accurate even if the step is below the rounding of `from`.
    pub fn nonsmooth_change(&self, from: &[f64], step: &[f64]) -> f64 {
        if self.is_smooth {
            return 0.0;
        }
        let own = |((w, step), l1): ((&f64, &f64), &f64)| {
            let keeps_sign = w * (w + step) > 0.0;
            l1 * if keeps_sign { w.signum() * step } else { (w + step).abs() - w.abs() }
        };
        let groups: f64 = self.groups.iter().map(|group| group.change(from, step)).sum();
        groups + from.iter().zip(step).zip(&self.l1).map(own).sum::<f64>()
    }

    #[inline]
    pub fn clamp(&self, i: usize, value: f64) -> f64 {
        value.clamp(self.lower[i], self.upper[i])
    }

    /// The proximal step of a parameter that is in no group.
    #[inline]
    pub fn prox_one(&self, i: usize, value: f64, step: f64) -> f64 {
        self.clamp(i, self.shrink(i, value, step))
    }

    /// As `prox_one`, for the register of parameters from `at`.
    #[inline(always)]
    pub fn prox_lanes<S: Simd>(&self, simd: S, at: usize, value: V<S>, step: V<S>) -> V<S> {
        let amount = step * V::load(simd, &self.l1[at..]);
        let shrunk = value - value.at_least(-amount).at_most(amount);
        shrunk.at_least(V::load(simd, &self.lower[at..])).at_most(V::load(simd, &self.upper[at..]))
    }

    /// The proximal step of a parameter's L1 term alone.
    #[inline]
    pub fn shrink(&self, i: usize, value: f64, step: f64) -> f64 {
        if self.l1[i] > 0.0 { soft_threshold(value, step * self.l1[i]) } else { value }
    }

    /// The proximal step of one group's members.
    pub fn prox_group(&self, group: &Group, params: &mut [f64], step: impl Fn(usize) -> f64) {
        group.prox(params, step, |i, value| self.clamp(i, value));
    }

    /// Replaces u by the minimiser of Σ (θ − u)²/(2·step) plus the nonsmooth part.
    pub fn prox(&self, params: &mut [f64], step: impl Fn(usize) -> f64) {
        self.groups.iter().for_each(|group| self.prox_group(group, params, &step));
        params.iter_mut().enumerate().for_each(|(i, w)| *w = self.prox_one(i, *w, step(i)));
    }

    /// The penalty on these ascending parameters, which hold each group whole or not at all.
    pub fn restricted(&self, kept: &[usize]) -> Self {
        let pick = |values: &[f64]| kept.iter().map(|i| values[*i]).collect();
        let groups = self.groups.iter().filter_map(|group| group.renumbered(|i| kept.binary_search(&i).ok()));
        Self::new(pick(&self.l1), pick(&self.l2), [pick(&self.lower), pick(&self.upper)], groups.collect())
    }

    /// The penalty times a factor that is not negative. The bounds stay.
    pub fn scaled(&self, factor: f64) -> Self {
        let times = |values: &[f64]| values.iter().map(|value| factor * value).collect();
        let groups = self.groups.iter().filter(|_| factor > 0.0).map(|group| group.reweighted(|_| factor));
        Self::new(times(&self.l1), times(&self.l2), [self.lower.clone(), self.upper.clone()], groups.collect())
    }

    /// The same penalty, within bounds that are a positive factor times these.
    pub fn with_bounds_scaled(&self, factor: f64) -> Self {
        let times = |values: &[f64]| values.iter().map(|value| factor * value).collect();
        Self { lower: times(&self.lower), upper: times(&self.upper), ..self.clone() }
    }

    /// No penalty, and bounds that fix each penalised parameter as near zero as it may be.
    pub fn with_penalised_fixed(&self) -> Self {
        let (mut lower, mut upper) = (self.lower.clone(), self.upper.clone());
        for (i, _) in self.penalised().into_iter().enumerate().filter(|(_, penalised)| *penalised) {
            lower[i] = self.clamp(i, 0.0);
            upper[i] = lower[i];
        }
        Self::new(vec![0.0; self.size()], vec![0.0; self.size()], [lower, upper], Vec::new())
    }

    /// The penalty on columns of unit variance, given the standard deviation that belongs to each parameter.
    pub fn standardized(mut self, deviation: impl Fn(usize) -> f64) -> Self {
        self.l1.iter_mut().enumerate().for_each(|(i, l1)| *l1 *= deviation(i));
        self.l2.iter_mut().enumerate().for_each(|(i, l2)| *l2 *= deviation(i).powi(2));
        self.groups = self.groups.iter().map(|group| group.reweighted(&deviation)).collect();
        self
    }
}

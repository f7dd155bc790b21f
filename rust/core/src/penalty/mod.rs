//! Penalties and bounds, with one entry for each parameter.
//!
//! The squared term is smooth, so algorithms treat it as part of the loss. The rest is the *sharp* part.

mod group;

pub use group::Group;

#[derive(Clone, Default, Debug)]
pub struct Penalty {
    /// Σ l2·θ²/2
    pub l2: Vec<f64>,
    /// Σ l1·|θ|
    pub l1: Vec<f64>,
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
    /// They do not overlap, and their members have no `l1`.
    pub groups: Vec<Group>,
}

/// Moves `value` towards zero by `amount`, and no further.
#[inline]
pub fn shrink(value: f64, amount: f64) -> f64 {
    value - value.max(-amount).min(amount)
}

impl Penalty {
    pub fn none(parameters: usize) -> Self {
        let filled = |value| vec![value; parameters];
        let (lower, upper) = (filled(f64::NEG_INFINITY), filled(f64::INFINITY));
        Self { l2: filled(0.0), l1: filled(0.0), lower, upper, groups: Vec::new() }
    }

    fn is_sharp_alone(&self, i: usize) -> bool {
        self.l1[i] > 0.0 || self.lower[i].is_finite() || self.upper[i].is_finite()
    }

    pub fn is_smooth(&self) -> bool {
        self.groups.is_empty() && !(0..self.l1.len()).any(|i| self.is_sharp_alone(i))
    }

    /// For each parameter, whether it is under a penalty.
    pub fn penalised(&self) -> Vec<bool> {
        let mut penalised: Vec<bool> = self.l1.iter().zip(&self.l2).map(|(l1, l2)| l1 + l2 > 0.0).collect();
        self.groups.iter().flat_map(|group| &group.members).for_each(|i| penalised[*i] = true);
        penalised
    }

    /// For each parameter, whether it has neither a penalty nor a bound.
    pub fn untouched(&self) -> Vec<bool> {
        self.penalised().into_iter().enumerate().map(|(i, penalised)| !penalised && !self.is_sharp_alone(i)).collect()
    }

    /// For each parameter, its weight in an L1 term or in its group.
    pub fn sharp_weights(&self) -> Vec<f64> {
        let mut weights = self.l1.clone();
        for group in &self.groups {
            group.members.iter().zip(&group.weights).for_each(|(i, weight)| weights[*i] = *weight);
        }
        weights
    }

    pub fn smooth_value(&self, params: &[f64]) -> f64 {
        params.iter().zip(&self.l2).map(|(w, l2)| 0.5 * l2 * w * w).sum()
    }

    pub fn sharp_value(&self, params: &[f64]) -> f64 {
        let groups: f64 = self.groups.iter().map(|group| group.norm(params)).sum();
        groups + params.iter().zip(&self.l1).map(|(w, l1)| l1 * w.abs()).sum::<f64>()
    }

    /// The sharp part at `to` less that at `from`, without cancellation.
    pub fn sharp_change(&self, from: &[f64], to: &[f64]) -> f64 {
        let groups: f64 = self.groups.iter().map(|group| group.change(from, to)).sum();
        groups + from.iter().zip(to).zip(&self.l1).map(|((a, b), l1)| l1 * (b.abs() - a.abs())).sum::<f64>()
    }

    /// The slope of the sharp part on arriving at `params` along `direction`.
    pub fn arriving_slope(&self, params: &[f64], direction: &[f64]) -> f64 {
        let slope = |((w, d), l1): ((&f64, &f64), &f64)| l1 * if *w == 0.0 { -d.abs() } else { w.signum() * d };
        let groups: f64 = self.groups.iter().map(|group| group.arriving_slope(params, direction)).sum();
        groups + params.iter().zip(direction).zip(&self.l1).map(slope).sum::<f64>()
    }

    #[inline]
    pub fn clamp(&self, i: usize, value: f64) -> f64 {
        value.clamp(self.lower[i], self.upper[i])
    }

    /// The proximal step of a parameter that is in no group.
    #[inline]
    pub fn prox_one(&self, i: usize, value: f64, step: f64) -> f64 {
        self.clamp(i, if self.l1[i] > 0.0 { shrink(value, step * self.l1[i]) } else { value })
    }

    /// Replaces u by the minimiser of Σ (θ − u)²/(2·step) plus the sharp part.
    pub fn prox(&self, params: &mut [f64], step: impl Fn(usize) -> f64) {
        self.groups.iter().for_each(|group| group.prox(self, params, &step));
        params.iter_mut().enumerate().for_each(|(i, w)| *w = self.prox_one(i, *w, step(i)));
    }

    /// The subgradient nearest zero of the smooth part, which has this gradient, plus the sharp part.
    pub fn steepest(&self, params: &[f64], gradient: &[f64]) -> Vec<f64> {
        let feasible = |i: usize, slope: f64| {
            let blocked = if slope > 0.0 { params[i] <= self.lower[i] } else { params[i] >= self.upper[i] };
            if blocked { 0.0 } else { slope }
        };
        let with_l1 =
            |((w, g), l1): ((&f64, &f64), &f64)| if *w == 0.0 { shrink(*g, *l1) } else { g + l1.copysign(*w) };
        let mut slopes: Vec<f64> = params.iter().zip(gradient).zip(&self.l1).map(with_l1).collect();
        self.groups.iter().for_each(|group| group.add_steepest(params, &mut slopes, feasible));
        slopes.iter_mut().enumerate().for_each(|(i, slope)| *slope = feasible(i, *slope));
        slopes
    }

    /// For each parameter, whether it sits on a kink or a bound.
    pub fn cornered(&self, params: &[f64]) -> Vec<bool> {
        let on_corner =
            |(i, w): (usize, &f64)| *w == 0.0 && self.l1[i] > 0.0 || *w <= self.lower[i] || *w >= self.upper[i];
        let mut cornered: Vec<bool> = params.iter().enumerate().map(on_corner).collect();
        for group in self.groups.iter().filter(|group| group.norm(params) == 0.0) {
            group.members.iter().for_each(|i| cornered[*i] = true);
        }
        cornered
    }

    /// How far `params` can move along `direction` before an L1 term's kink or a bound.
    pub fn room(&self, params: &[f64], direction: &[f64]) -> f64 {
        let room = |(i, (w, d)): (usize, (&f64, &f64))| {
            let bound = ((if *d > 0.0 { self.upper[i] } else { self.lower[i] }) - w) / d;
            if self.l1[i] > 0.0 && w * d < 0.0 { bound.min(-w / d) } else { bound }
        };
        params
            .iter()
            .zip(direction)
            .enumerate()
            .filter(|(_, (_, d))| **d != 0.0)
            .map(room)
            .fold(f64::INFINITY, f64::min)
    }

    /// Stops each parameter of `to` at the first kink or bound on its way from `from`.
    /// `drops_groups` also zeroes each group that turns by more than a right angle.
    pub fn confine(&self, from: &[f64], to: &mut [f64], drops_groups: bool) {
        for group in &self.groups {
            if drops_groups && group.inner(from, to) < 0.0 {
                group.members.iter().for_each(|i| to[*i] = 0.0);
            }
        }
        for (i, (from, to)) in from.iter().zip(to).enumerate() {
            *to = self.clamp(i, if self.l1[i] > 0.0 && from * *to < 0.0 { 0.0 } else { *to });
        }
    }

    /// The penalty on these ascending parameters, which hold each group whole or not at all.
    pub fn restricted(&self, kept: &[usize]) -> Self {
        let pick = |values: &[f64]| kept.iter().map(|i| values[*i]).collect();
        let renumber = |group: &Group| {
            let members = group.members.iter().map(|i| kept.binary_search(i).ok()).collect::<Option<_>>()?;
            Some(Group { members, weights: group.weights.clone() })
        };
        let groups = self.groups.iter().filter_map(renumber).collect();
        Self { l2: pick(&self.l2), l1: pick(&self.l1), lower: pick(&self.lower), upper: pick(&self.upper), groups }
    }

    /// The penalty times a factor that is not negative. The bounds stay.
    pub fn scaled(&self, factor: f64) -> Self {
        let times = |values: &[f64]| values.iter().map(|value| factor * value).collect();
        let scale = |group: &Group| Group { members: group.members.clone(), weights: times(&group.weights) };
        let groups = self.groups.iter().filter(|_| factor > 0.0).map(scale).collect();
        Self { l2: times(&self.l2), l1: times(&self.l1), lower: self.lower.clone(), upper: self.upper.clone(), groups }
    }

    /// The penalty on columns of unit variance, given the standard deviation that belongs to each parameter.
    pub fn standardized(mut self, spread: impl Fn(usize) -> f64) -> Self {
        self.l1.iter_mut().enumerate().for_each(|(i, l1)| *l1 *= spread(i));
        self.l2.iter_mut().enumerate().for_each(|(i, l2)| *l2 *= spread(i).powi(2));
        for Group { members, weights } in &mut self.groups {
            weights.iter_mut().zip(members).for_each(|(weight, i)| *weight *= spread(*i));
        }
        self
    }
}

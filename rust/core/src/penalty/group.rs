use faer::Mat;

/// The search in `prox` starts at this share of the largest possible norm. Anything less counts as zero.
const LEAST_NORM: f64 = 1e-20;
/// That search ends within a few roundings of its root.
const ROOT_PRECISION: f64 = 1e-15;
/// Every third round bisects, so this many resolve any root above `LEAST_NORM`.
const MOST_ROUNDS: usize = 200;

/// The Euclidean norm of some parameters, each times a positive weight.
#[derive(Clone, Debug)]
pub struct Group {
    members: Vec<usize>,
    weights: Vec<f64>,
}

impl Group {
    pub fn new(members: Vec<usize>, weight: f64) -> Self {
        Self { weights: vec![weight; members.len()], members }
    }

    pub fn members(&self) -> &[usize] {
        &self.members
    }

    /// Each member with its weight.
    pub fn entries(&self) -> impl Iterator<Item = (usize, f64)> {
        self.members.iter().copied().zip(self.weights.iter().copied())
    }

    pub(super) fn renumbered(&self, place: impl Fn(usize) -> Option<usize>) -> Option<Self> {
        let members = self.members.iter().map(|i| place(*i)).collect::<Option<_>>()?;
        Some(Self { members, weights: self.weights.clone() })
    }

    pub(super) fn reweighted(&self, factor: impl Fn(usize) -> f64) -> Self {
        Self { members: self.members.clone(), weights: self.entries().map(|(i, weight)| factor(i) * weight).collect() }
    }

    fn sum(&self, term: impl Fn(usize, f64) -> f64) -> f64 {
        self.entries().map(|(i, weight)| term(i, weight)).sum()
    }

    pub(super) fn inner(&self, a: &[f64], b: &[f64]) -> f64 {
        self.sum(|i, weight| (weight * a[i]) * (weight * b[i]))
    }

    pub fn norm(&self, params: &[f64]) -> f64 {
        self.inner(params, params).sqrt()
    }

    /// The norm in which a subgradient is at most 1.
    pub(super) fn dual_norm(&self, slope: impl Fn(usize) -> f64) -> f64 {
        self.sum(|i, weight| (slope(i) / weight).powi(2)).sqrt()
    }

    /// How much the norm grows over `step`, without cancellation.
    pub(super) fn change(&self, from: &[f64], step: &[f64]) -> f64 {
        let squares = self.sum(|i, weight| (weight * step[i]) * weight * (2.0 * from[i] + step[i]));
        let after = self.sum(|i, weight| (weight * (from[i] + step[i])).powi(2)).sqrt();
        if squares == 0.0 { 0.0 } else { squares / (self.norm(from) + after) }
    }

    pub(super) fn arriving_slope(&self, params: &[f64], direction: &[f64]) -> f64 {
        let norm = self.norm(params);
        if norm > 0.0 { self.inner(params, direction) / norm } else { -self.norm(direction) }
    }

    pub(super) fn add_least_subgradient(
        &self,
        params: &[f64],
        slopes: &mut [f64],
        unblocked: impl Fn(usize, f64) -> f64,
    ) {
        let norm = self.norm(params);
        if norm > 0.0 {
            self.entries().for_each(|(i, weight)| slopes[i] += weight * weight * params[i] / norm);
        } else {
            let kept = (1.0 - 1.0 / self.dual_norm(|i| unblocked(i, slopes[i]))).max(0.0);
            self.members.iter().for_each(|i| slopes[*i] *= kept);
        }
    }

    /// Adds the norm's Hessian at `params` times `direction` to `out`. At zero it has none.
    pub(super) fn add_product(&self, params: &[f64], direction: &[f64], out: &mut [f64]) {
        let norm = self.norm(params);
        let along = self.inner(params, direction) / (norm * norm);
        for (i, weight) in self.entries().filter(|_| norm > 0.0) {
            out[i] += weight * weight * (direction[i] - along * params[i]) / norm;
        }
    }

    /// The norm's Hessian is diag(d) − v·vᵀ. This gives each member with its d and its v, and none at zero.
    pub fn curvature<'a>(&'a self, params: &'a [f64]) -> impl Iterator<Item = (usize, f64, f64)> + 'a {
        let norm = self.norm(params);
        let terms = move |(i, weight): (usize, f64)| {
            (i, weight * weight / norm, weight * (weight * params[i] / norm) / norm.sqrt())
        };
        self.entries().filter(move |_| norm > 0.0).map(terms)
    }

    /// A square matrix over the members whose Gram matrix is the norm's Hessian at `params`, which must not be zero.
    pub fn hessian_root(&self, params: &[f64]) -> Mat<f64> {
        let norm = self.norm(params);
        let unit: Vec<f64> = self.entries().map(|(i, weight)| weight * params[i] / norm).collect();
        Mat::from_fn(unit.len(), unit.len(), |a, b| {
            (f64::from(a == b) - unit[a] * unit[b]) * self.weights[b] / norm.sqrt()
        })
    }

    /// The proximal step, within the bounds that `clamp` applies, and with its own step for each member.
    ///
    /// The norm is the least value of norm²/(2t) + t/2, and for a given t the members separate. So the step is a
    /// search for the t that equals the norm of the result, here by false position and bisection.
    pub(super) fn prox(&self, params: &mut [f64], step: impl Fn(usize) -> f64, clamp: impl Fn(usize, f64) -> f64) {
        let member = |t: f64, i: usize, weight: f64, u: f64| clamp(i, u * (t / (t + step(i) * weight * weight)));
        // It rises with t, and is nearly linear.
        let excess = |t: f64| t / self.sum(|i, weight| (weight * member(t, i, weight, params[i])).powi(2)).sqrt() - 1.0;
        let largest = self.sum(|i, weight| (weight * clamp(i, params[i])).powi(2)).sqrt();
        let mut low = (LEAST_NORM * largest, excess(LEAST_NORM * largest));
        let mut high = (largest, excess(largest));
        let mut t = 0.0;
        if largest > 0.0 && low.1 < 0.0 {
            for round in 0..MOST_ROUNDS {
                let share = if round % 3 == 2 { 0.5 } else { low.1 / (low.1 - high.1) };
                t = low.0 + share * (high.0 - low.0);
                match excess(t) {
                    miss if miss.abs() < ROOT_PRECISION => break,
                    miss if miss < 0.0 => low = (t, miss),
                    miss => high = (t, miss),
                }
            }
        }
        for (i, weight) in self.entries() {
            params[i] = if t > 0.0 { member(t, i, weight, params[i]) } else { clamp(i, 0.0) };
        }
    }
}

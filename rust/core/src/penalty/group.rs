use super::Penalty;

/// The Euclidean norm of some parameters, each times a positive weight.
#[derive(Clone, Debug)]
pub struct Group {
    pub members: Vec<usize>,
    pub weights: Vec<f64>,
}

impl Group {
    fn sum(&self, term: impl Fn(usize, f64) -> f64) -> f64 {
        self.members.iter().zip(&self.weights).map(|(i, weight)| term(*i, *weight)).sum()
    }

    pub fn inner(&self, a: &[f64], b: &[f64]) -> f64 {
        self.sum(|i, weight| (weight * a[i]) * (weight * b[i]))
    }

    pub fn norm(&self, params: &[f64]) -> f64 {
        self.inner(params, params).sqrt()
    }

    /// The norm in which a subgradient is at most 1.
    pub fn dual_norm(&self, slope: impl Fn(usize) -> f64) -> f64 {
        self.sum(|i, weight| (slope(i) / weight).powi(2)).sqrt()
    }

    pub(super) fn change(&self, from: &[f64], to: &[f64]) -> f64 {
        let squares = self.sum(|i, weight| weight * (to[i] - from[i]) * weight * (to[i] + from[i]));
        if squares == 0.0 { 0.0 } else { squares / (self.norm(from) + self.norm(to)) }
    }

    pub(super) fn arriving_slope(&self, params: &[f64], direction: &[f64]) -> f64 {
        let norm = self.norm(params);
        if norm > 0.0 { self.inner(params, direction) / norm } else { -self.norm(direction) }
    }

    pub(super) fn add_steepest(&self, params: &[f64], slopes: &mut [f64], feasible: impl Fn(usize, f64) -> f64) {
        let norm = self.norm(params);
        let kept = (1.0 - 1.0 / self.dual_norm(|i| feasible(i, slopes[i]))).max(0.0);
        for (i, weight) in self.members.iter().zip(&self.weights) {
            slopes[*i] = if norm > 0.0 { slopes[*i] + weight * weight * params[*i] / norm } else { slopes[*i] * kept };
        }
    }

    /// Adds the norm's Hessian at `params` times `direction` to `out`. At zero it has none.
    pub fn add_product(&self, params: &[f64], direction: &[f64], out: &mut [f64]) {
        let norm = self.norm(params);
        let along = self.inner(params, direction) / (norm * norm);
        for (i, weight) in self.members.iter().zip(&self.weights).filter(|_| norm > 0.0) {
            out[*i] += weight * weight * (direction[*i] - along * params[*i]) / norm;
        }
    }

    /// The proximal step, with bounds and with its own step for each member.
    ///
    /// The norm is the least value of norm²/(2t) + t/2, and for a given t the members separate. So the step is a
    /// search for the t that equals the norm of the result.
    pub fn prox(&self, penalty: &Penalty, params: &mut [f64], step: &impl Fn(usize) -> f64) {
        let member =
            |t: f64, i: usize, weight: f64, u: f64| penalty.clamp(i, u * (t / (t + step(i) * weight * weight)));
        // It rises with t, and is nearly linear.
        let excess = |t: f64| t / self.sum(|i, weight| (weight * member(t, i, weight, params[i])).powi(2)).sqrt() - 1.0;
        let largest = self.sum(|i, weight| (weight * penalty.clamp(i, params[i])).powi(2)).sqrt();
        let (mut low, mut high) = ((largest * 1e-20, excess(largest * 1e-20)), (largest, excess(largest)));
        let mut t = 0.0;
        for round in (0..200).take_while(|_| largest > 0.0) {
            if low.1 >= 0.0 {
                break;
            }
            let share = if round % 3 == 2 { 0.5 } else { low.1 / (low.1 - high.1) };
            t = low.0 + share * (high.0 - low.0);
            match excess(t) {
                miss if miss.abs() < 1e-15 => break,
                miss if miss < 0.0 => low = (t, miss),
                miss => high = (t, miss),
            }
        }
        for (i, weight) in self.members.iter().zip(&self.weights) {
            params[*i] = if t > 0.0 { member(t, *i, *weight, params[*i]) } else { penalty.clamp(*i, 0.0) };
        }
    }
}

//! The exact minimiser of a quadratic plus one group's norm, in the eigenbasis of its Hessian (Yang and Hastie 2024).

use faer::{Mat, Side};

/// Newton's method on the norm ends at this relative step, and the next would be its square.
const ROOT_PRECISION: f64 = 1e-4;
const MOST_ITERATIONS: usize = 50;

pub struct Eigenblock {
    values: Vec<f64>,
    /// The eigenvectors of the Hessian in the weighted parameters, one after the other.
    vectors: Vec<f64>,
    transposed: Vec<f64>,
    /// Each member's weight over the first's.
    weights: Vec<f64>,
}

impl Eigenblock {
    /// From the lower triangle of a positive definite Hessian, and the weights of the members in the norm.
    pub fn new(hessian: &Mat<f64>, weights: &[f64]) -> Option<Self> {
        let (size, weights) = (weights.len(), weights.iter().map(|weight| weight / weights[0]).collect::<Vec<_>>());
        let scaled = Mat::from_fn(size, size, |a, b| hessian[(a.max(b), a.min(b))] / (weights[a] * weights[b]));
        let eigen = scaled.self_adjoint_eigen(Side::Lower).ok()?;
        let values: Vec<f64> = eigen.S().column_vector().iter().copied().collect();
        let vectors = eigen.U().col_iter().flat_map(|vector| vector.iter().copied()).collect();
        let transposed = eigen.U().row_iter().flat_map(|row| row.iter().copied()).collect();
        values.iter().all(|value| *value > 0.0).then_some(Self { values, vectors, transposed, weights })
    }

    /// Replaces `params` by the minimiser, given the quadratic's `slopes` there and the first member's `weight`.
    /// Returns how far the slopes were from balance, as a share of that weight. `slopes` is used up.
    pub fn minimise(&self, params: &mut [f64], slopes: &mut [f64], weight: f64, room: &mut Vec<(f64, f64)>) -> f64 {
        let Self { values, vectors, transposed, weights } = self;
        params.iter_mut().zip(weights).for_each(|(w, own)| *w *= own);
        slopes.iter_mut().zip(weights).for_each(|(slope, own)| *slope /= own);
        // Each coordinate, and the negated slope that it would have at zero.
        room.clear();
        room.resize(values.len(), (0.0, 0.0));
        for ((entries, w), slope) in transposed.chunks_exact(values.len()).zip(&*params).zip(&*slopes) {
            for ((coordinate, along), entry) in room.iter_mut().zip(entries) {
                (*coordinate, *along) = (*coordinate + entry * w, *along + entry * slope);
            }
        }
        room.iter_mut().zip(values).for_each(|((coordinate, along), value)| *along = value * *coordinate - *along);
        let before = room.iter().map(|(coordinate, _)| coordinate * coordinate).sum::<f64>().sqrt();
        let norm = self.best_norm(room, weight, before);

        let mut imbalance = 0.0;
        let of_norm = if before > 0.0 { weight / before } else { 0.0 };
        params.fill(0.0);
        for ((vector, value), (old, pull)) in vectors.chunks_exact(values.len()).zip(values).zip(&*room) {
            let new = pull * norm / (value * norm + weight);
            imbalance += ((value + of_norm) * old - pull).powi(2);
            params.iter_mut().zip(vector).for_each(|(w, entry)| *w += new * entry);
        }
        params.iter_mut().zip(weights).for_each(|(w, own)| *w /= own);
        (imbalance.sqrt() / weight - f64::from(before == 0.0)).max(0.0)
    }

    /// The t at which Σ (pull/(value·t + weight))² is 1, or zero. The inverse root of that sum is concave and nearly
    /// linear in t, which suits Newton's method.
    fn best_norm(&self, terms: &[(f64, f64)], weight: f64, mut norm: f64) -> f64 {
        if terms.iter().map(|(_, pull)| pull * pull).sum::<f64>() <= weight * weight {
            return 0.0;
        }
        for _ in 0..MOST_ITERATIONS {
            let (mut sum, mut fall) = (0.0, 0.0);
            for ((_, pull), value) in terms.iter().zip(&self.values) {
                let inverse = 1.0 / (value * norm + weight);
                sum += (pull * inverse).powi(2);
                fall += (pull * inverse).powi(2) * value * inverse;
            }
            let step = sum * (sum.sqrt() - 1.0) / fall;
            norm = (norm + step).max(0.0);
            if step.abs() <= ROOT_PRECISION * norm {
                break;
            }
        }
        norm
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_minimiser_that_was_planted_and_zero_under_a_heavy_weight() {
        // At (3, 2) the norm √(a² + 4b²) is 5, and its gradient is (0.6, 1.6).
        let block = Eigenblock::new(&faer::mat![[2.0, 0.0], [1.0, 3.0]], &[1.0, 2.0]).unwrap();
        let at_zero = [-(2.0 * 3.0 + 2.0) - 0.6, -(3.0 + 3.0 * 2.0) - 1.6];
        for (weight, expected) in [(1.0, [3.0, 2.0]), (11.0, [0.0, 0.0])] {
            let mut params = [0.0, 0.0];
            block.minimise(&mut params, &mut at_zero.clone(), weight, &mut Vec::new());
            assert!((params[0] - expected[0]).abs() + (params[1] - expected[1]).abs() < 1e-7);
        }
    }
}

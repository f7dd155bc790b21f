//! The exact minimiser of a quadratic plus one group's norm, in the eigenbasis of its Hessian (Yang and Hastie 2024).

use std::array::from_fn;

use faer::{Mat, MatRef, Side};

use crate::simd::dispatch;

/// Newton's method on the norm ends at this relative step, and the next would be its square.
const ROOT_PRECISION: f64 = 1e-4;
const MOST_ITERATIONS: usize = 50;

/// Vectors are padded to runs of this many entries, which the compiler keeps in registers.
const RUN: usize = 4;
pub type Run = [f64; RUN];

pub struct Eigenblock {
    values: Vec<Run>,
    /// The eigenvectors of the Hessian in the weighted parameters, and their transpose.
    vectors: Vec<Run>,
    transposed: Vec<Run>,
    /// Each member's weight over the first's, and the inverse of that.
    weights: Vec<(f64, f64)>,
}

/// A matrix by runs of its rows: first one run of each column, then the next.
fn by_runs(matrix: MatRef<f64>, padding: f64) -> Vec<Run> {
    let run =
        |first: usize, j: usize| from_fn(|k| if first + k < matrix.nrows() { matrix[(first + k, j)] } else { padding });
    (0..matrix.nrows()).step_by(RUN).flat_map(|first| (0..matrix.ncols()).map(move |j| run(first, j))).collect()
}

/// One run of a matrix's product with a vector.
#[inline(always)]
fn product(columns: &[Run], vector: impl Iterator<Item = f64>) -> Run {
    let mut sums = [0.0; RUN];
    for (column, entry) in columns.iter().zip(vector) {
        sums = from_fn(|k| sums[k] + entry * column[k]);
    }
    // Seeing how the sums are used, the compiler would take the registers apart within the loop.
    std::hint::black_box(sums)
}

#[inline(always)]
fn norm_of(runs: &[Run]) -> f64 {
    runs.iter().fold([0.0; RUN], |sums, run| from_fn(|k| sums[k] + run[k] * run[k])).iter().sum::<f64>().sqrt()
}

impl Eigenblock {
    /// From the lower triangle of a positive definite Hessian, and the weights of the members in the norm.
    pub fn new(hessian: &Mat<f64>, weights: &[f64]) -> Option<Self> {
        let weights: Vec<(f64, f64)> = weights.iter().map(|own| (own / weights[0], weights[0] / own)).collect();
        let entry = |a: usize, b: usize| hessian[(a.max(b), a.min(b))] * weights[a].1 * weights[b].1;
        let eigen = Mat::from_fn(weights.len(), weights.len(), entry).self_adjoint_eigen(Side::Lower).ok()?;
        let values = by_runs(eigen.S().column_vector().as_mat(), 1.0);
        let (vectors, transposed) = (by_runs(eigen.U(), 0.0), by_runs(eigen.U().transpose(), 0.0));
        values.as_flattened().iter().all(|value| *value > 0.0).then_some(Self { values, vectors, transposed, weights })
    }

    /// Replaces `params` by the minimiser, given the quadratic's `slopes` there and the first member's `weight`.
    /// Returns how far the slopes were from balance, as a share of that weight.
    pub fn minimise(&self, params: &mut [f64], slopes: &[f64], weight: f64, room: &mut Vec<Run>) -> f64 {
        let (Self { values, vectors, transposed, weights }, size) = (self, params.len());
        room.resize(2 * values.len(), [0.0; RUN]);
        // Each coordinate, and the negated slope that it would have at zero.
        let (coordinates, pulls) = room.split_at_mut(values.len());
        dispatch!(|_| {
            for (at, columns) in transposed.chunks_exact(size).enumerate() {
                let own = product(columns, params.iter().zip(weights).map(|(w, (own, _))| w * own));
                let along = product(columns, slopes.iter().zip(weights).map(|(slope, (_, inverse))| slope * inverse));
                (coordinates[at], pulls[at]) = (own, from_fn(|k| values[at][k] * own[k] - along[k]));
            }
            let before = norm_of(coordinates);
            let (norm, of_norm) =
                (self.best_norm(pulls, weight, before), if before > 0.0 { weight / before } else { 0.0 });
            // The pulls become what is left unbalanced.
            for ((value, own), pull) in values.iter().zip(&mut *coordinates).zip(&mut *pulls) {
                (*own, *pull) = (
                    from_fn(|k| pull[k] * norm / (value[k] * norm + weight)),
                    from_fn(|k| (value[k] + of_norm) * own[k] - pull[k]),
                );
            }
            for ((columns, params), weights) in
                vectors.chunks_exact(size).zip(params.chunks_mut(RUN)).zip(weights.chunks(RUN))
            {
                let found = product(columns, coordinates.as_flattened().iter().copied());
                params.iter_mut().zip(found).zip(weights).for_each(|((w, found), (_, inverse))| *w = found * inverse);
            }
            (norm_of(pulls) / weight - f64::from(before == 0.0)).max(0.0)
        })
    }

    /// The t at which Σ (pull/(value·t + weight))² is 1, or zero. The inverse root of that sum is concave and nearly
    /// linear in t, which suits Newton's method.
    #[inline(always)]
    fn best_norm(&self, pulls: &[Run], weight: f64, mut norm: f64) -> f64 {
        if norm_of(pulls) <= weight {
            return 0.0;
        }
        for _ in 0..MOST_ITERATIONS {
            let (mut sums, mut falls) = ([0.0; RUN], [0.0; RUN]);
            for (pull, value) in pulls.iter().zip(&self.values) {
                let inverse: Run = from_fn(|k| 1.0 / (value[k] * norm + weight));
                let square: Run = from_fn(|k| (pull[k] * inverse[k]).powi(2));
                (sums, falls) =
                    (from_fn(|k| sums[k] + square[k]), from_fn(|k| falls[k] + square[k] * value[k] * inverse[k]));
            }
            let [sum, fall] = [sums, falls].map(|run| (run[0] + run[1]) + (run[2] + run[3]));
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
            block.minimise(&mut params, &at_zero, weight, &mut Vec::new());
            assert!((params[0] - expected[0]).abs() + (params[1] - expected[1]).abs() < 1e-7);
        }
    }
}

//! Anderson's (1965) acceleration of a fixed-point iteration, as Bertrand and Massias (2021) apply it to coordinate descent.

use std::collections::VecDeque;

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};

use crate::simd::{axpy, dot};

/// The iterates that it combines. More gain next to nothing.
const MEMORY: usize = 6;
/// Keeps the residuals' Gram matrix definite.
const RIDGE: f64 = 1e-10;
/// It forgets the iterates when a residual's square is this many times the last.
const SETBACK: f64 = 2.0;

/// For each of the last iterations, its residual and the vectors of its result.
#[derive(Default)]
pub struct Anderson(VecDeque<(Vec<f64>, [Vec<f64>; 2])>);

impl Anderson {
    /// Replaces an iteration's result by the combination of the last ones whose residual is least.
    pub fn accelerate(&mut self, residual: Vec<f64>, result: [&mut Vec<f64>; 2]) {
        if self.0.back().is_some_and(|(last, _)| dot(&residual, &residual) > SETBACK * dot(last, last)) {
            self.0.clear();
        }
        if self.0.len() == MEMORY {
            self.0.pop_front();
        }
        self.0.push_back((residual, [result[0].clone(), result[1].clone()]));
        let count = self.0.len();
        let entry = |a: usize, b: usize| if a < b { 0.0 } else { dot(&self.0[a].0, &self.0[b].0) };
        let gram = Mat::from_fn(count, count, |a, b| entry(a, b) * if a == b { 1.0 + RIDGE } else { 1.0 });
        let Ok(factor) = gram.llt(Side::Lower) else { return self.0.clear() };
        let weights = factor.solve(Col::<f64>::ones(count));
        let total = weights.sum();
        for (part, vector) in result.into_iter().enumerate() {
            vector.fill(0.0);
            self.0
                .iter()
                .zip(weights.iter())
                .for_each(|((_, earlier), weight)| axpy(weight / total, &earlier[part], vector));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_fixed_point_of_a_slow_linear_map_of_two_variables() {
        let (mut anderson, mut x) = (Anderson::default(), vec![0.0, 0.0]);
        for _ in 0..6 {
            let mut next = vec![0.99 * x[0] + 0.01, 0.5 * x[1] + 1.0];
            anderson.accelerate(vec![next[0] - x[0], next[1] - x[1]], [&mut next, &mut Vec::new()]);
            x = next;
        }
        assert!((x[0] - 1.0).abs() < 1e-4 && (x[1] - 2.0).abs() < 1e-4);
    }
}

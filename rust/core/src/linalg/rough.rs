//! A factorisation that only steers a solver, and so may be in single precision (Carson and Higham 2018).

use faer::Mat;
use faer::traits::RealField;
use faer::traits::math_utils::{eps, from_f64};

use super::Cholesky;
use crate::simd::dot;
use crate::{Result, Watch};

/// The diagonal is raised by so many roundings times the root of the size, which is about what the rounding of the
/// entries can take from an eigenvalue. Each failure multiplies that by the second figure.
const DAMPING: (f64, f64) = (0.25, 30.0);
/// An eigenvalue of this many times the damping is the matrix's own.
const CLEAR: f64 = 8.0;
/// Rounds of inverse iteration. They find an eigenvalue at the damping unless the next is near it too.
const ROUNDS: usize = 3;

pub trait Precision: RealField + Copy + Into<f64> {}

impl Precision for f32 {}
impl Precision for f64 {}

/// Of a positive semidefinite matrix, scaled to a unit diagonal and slightly damped.
pub struct RoughFactor<T> {
    cholesky: Cholesky<T>,
    scales: Vec<f64>,
    damping: f64,
}

impl<T: Precision> RoughFactor<T> {
    /// Of `lower` with its rows and columns times `factors`, plus `added` on the diagonal. `None` if that is not finite.
    pub fn new(lower: &Mat<T>, factors: &[f64], added: &[f64], watch: &Watch) -> Result<Option<Self>> {
        let size = added.len();
        let diagonal = |i: usize| factors[i] * factors[i] * lower[(i, i)].into() + added[i];
        let scales: Vec<f64> =
            (0..size).map(|i| if diagonal(i) > 0.0 { diagonal(i).sqrt().recip() } else { 1.0 }).collect();
        let both: Vec<f64> = scales.iter().zip(factors).map(|(scale, factor)| scale * factor).collect();
        let mut damping = DAMPING.0 * eps::<T>().into() * (size as f64).sqrt();
        while damping < 1.0 {
            let mut matrix = Mat::<T>::zeros(size, size);
            for j in 0..size {
                let entries = lower.col_as_slice(j)[j..].iter().zip(&both[j..]);
                for (out, (entry, factor)) in matrix.col_as_slice_mut(j)[j..].iter_mut().zip(entries) {
                    *out = from_f64((*entry).into() * factor * both[j]);
                }
                matrix[(j, j)] = from_f64(1.0 + damping);
            }
            if let Some(cholesky) = Cholesky::new(matrix, watch)? {
                return Ok(Some(Self { cholesky, scales, damping }));
            }
            damping *= DAMPING.1;
        }
        Ok(None)
    }

    /// Replaces some interleaved vectors by the matrix's inverse times them.
    pub fn solve(&self, vectors: &mut [f64]) {
        let count = vectors.len() / self.scales.len().max(1);
        let rescale = |vectors: &mut [f64]| {
            let rows = vectors.chunks_exact_mut(count.max(1)).zip(&self.scales);
            rows.for_each(|(row, scale)| row.iter_mut().for_each(|entry| *entry *= scale));
        };
        rescale(vectors);
        self.solve_scaled(vectors, count);
        rescale(vectors);
    }

    fn solve_scaled(&self, vectors: &mut [f64], count: usize) {
        // Single precision has a narrow range.
        let largest = vectors.iter().fold(f64::MIN_POSITIVE, |largest, entry| largest.max(entry.abs()));
        let mut columns =
            Mat::<T>::from_fn(self.scales.len(), count, |i, k| from_f64(vectors[i * count + k] / largest));
        self.cholesky.solve(columns.as_mut());
        let solved = columns.row_iter().flat_map(|row| row.iter());
        vectors.iter_mut().zip(solved).for_each(|(entry, solved)| *entry = largest * (*solved).into());
    }

    /// About the least eigenvalue of the matrix with a unit diagonal, or `None` if rounding hides it.
    pub fn least_eigenvalue(&self) -> Option<f64> {
        let (mut vector, mut eigenvalue) = (super::generic_vector(self.scales.len()), 1.0);
        for _ in 0..ROUNDS {
            let before = dot(&vector, &vector);
            self.solve_scaled(&mut vector, 1);
            eigenvalue = (before / dot(&vector, &vector)).sqrt();
        }
        (eigenvalue > CLEAR * self.damping).then_some(eigenvalue)
    }

    /// An entry of the matrix's diagonal.
    pub fn diagonal(&self, i: usize) -> f64 {
        self.scales[i].powi(-2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two variables of variance 1e20 and 1, with this correlation.
    fn factor(correlation: f32) -> RoughFactor<f32> {
        let lower = faer::mat![[1.0, 0.0], [correlation, 1.0]];
        RoughFactor::new(&lower, &[1e10, 1.0], &[0.0; 2], &Watch::new(&|_| true)).unwrap().unwrap()
    }

    #[test]
    fn solves_in_any_units() {
        let mut vector = [2e20 + 0.5e20, 1e10 + 1e10];
        factor(0.5).solve(&mut vector);
        assert!((vector[0] - 2.0).abs() < 1e-5 && (vector[1] / 1e10 - 1.0).abs() < 1e-5);
    }

    #[test]
    fn tells_a_small_eigenvalue_from_none() {
        assert!((factor(0.999).least_eigenvalue().unwrap() / 1e-3 - 1.0).abs() < 0.01);
        assert_eq!(factor(1.0).least_eigenvalue(), None);
    }
}

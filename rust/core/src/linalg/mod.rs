//! Dense products and factorisations on every core.
//!
//! Each is cut into strips by its shape alone, and faer computes a strip on one thread. So any number of threads gives
//! the same bits, and a cancellation is heard between strips.

mod cholesky;
mod laplacian;
mod rough;
mod updated;

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::traits::RealField;
use faer::{Accum, Mat, MatMut, MatRef, Par};

pub use self::cholesky::Cholesky;
pub use self::laplacian::{ApproximateCholesky, Graph, scrambled};
pub use self::rough::{Precision, RoughFactor};
pub use self::updated::UpdatedCholesky;
use crate::{Result, Watch, parallel};

/// The widest strip. Each packs its inputs anew, which costs a few percent at this width.
const STRIP: usize = 264;
/// faer's kernels take rows in multiples of this many, or of half as many.
const KERNEL_WIDTH: usize = 24;
/// A narrower result is still cut into about this many strips, for the threads to share.
const LEAST_STRIPS: usize = 6;
/// Fewer multiplications than this take less time than waking a thread.
const LEAST_SHARED_WORK: usize = 1 << 22;
/// A triangle is mirrored this many columns at a time, so that the ends of their rows stay in cache.
const MIRRORED: usize = 64;

/// Cuts a matrix into parts of so many columns, each with the index of its first.
pub fn cut_columns<T>(mut matrix: MatMut<'_, T>, width: usize) -> Vec<(usize, MatMut<'_, T>)> {
    let (columns, mut parts) = (matrix.ncols(), Vec::new());
    for first in (0..columns).step_by(width.max(1)) {
        let (part, rest) = matrix.split_at_col_mut(width.min(columns - first));
        parts.push((first, part));
        matrix = rest;
    }
    parts
}

/// The strips of a result that takes so many multiplications.
fn strips<T>(matrix: MatMut<'_, T>, work: usize) -> Vec<(usize, MatMut<'_, T>)> {
    let shared = matrix.ncols().div_ceil(LEAST_STRIPS).next_multiple_of(KERNEL_WIDTH).min(STRIP);
    let width = if work < LEAST_SHARED_WORK { matrix.ncols() } else { shared };
    cut_columns(matrix, width)
}

/// The symmetric matrix that has this lower triangle, times `scale`.
pub fn symmetric(mut lower: Mat<f64>, scale: f64) -> Mat<f64> {
    let size = lower.nrows();
    for first in (0..size).step_by(MIRRORED) {
        for i in first..size {
            for j in first..(first + MIRRORED).min(i + 1) {
                lower[(i, j)] *= scale;
                lower[(j, i)] = lower[(i, j)];
            }
        }
    }
    lower
}

/// A fixed vector with entries in ±1 that no direction met in practice is orthogonal to.
pub fn generic_vector(size: usize) -> Vec<f64> {
    // The fractional parts of the squares times the golden ratio.
    let fraction = |i: u64| i.wrapping_mul(i).wrapping_mul(0x9e37_79b9_7f4a_7c15) as i64 as f64 / i64::MAX as f64;
    (1..=size as u64).map(fraction).collect()
}

/// out += factor·a·b
pub fn add_product<T: RealField>(out: MatMut<T>, factor: T, a: MatRef<T>, b: MatRef<T>, watch: &Watch) -> Result<()> {
    if out.nrows() > out.ncols() {
        return add_product(out.transpose_mut(), factor, b.transpose(), a.transpose(), watch);
    }
    let work = a.nrows().saturating_mul(a.ncols()).saturating_mul(b.ncols());
    parallel::each(strips(out, work), watch, |(first, strip)| {
        let b = b.subcols(first, strip.ncols());
        matmul(strip, Accum::Add, a, b, factor.clone(), Par::Seq);
        watch.check()
    })
}

/// Adds factor·aᵀ·a to the lower triangle of `gram`.
pub fn add_gram<T: RealField>(gram: MatMut<T>, factor: T, a: MatRef<T>, watch: &Watch) -> Result<()> {
    let (lower, full) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
    let work = a.nrows().saturating_mul(a.ncols().pow(2)) / 2;
    parallel::each(strips(gram, work), watch, |(first, strip)| {
        let (width, below_first) = (strip.ncols(), strip.get_mut(first.., ..));
        let (diagonal, below) = below_first.split_at_row_mut(width);
        let (own, later) = a.get(.., first..).split_at_col(width);
        triangular::matmul(diagonal, lower, Accum::Add, own.transpose(), full, own, full, factor.clone(), Par::Seq);
        matmul(below, Accum::Add, later.transpose(), own, factor.clone(), Par::Seq);
        watch.check()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn whole_numbers(rows: usize, columns: usize) -> Mat<f64> {
        Mat::from_fn(rows, columns, |i, j| ((i * i + 7 * i * j + j * j * j) % 1009) as f64 - 504.0)
    }

    #[test]
    fn products_of_whole_numbers_are_exact() {
        let (a, watch) = (whole_numbers(130, 333), Watch::new(&|_| true));
        let (mut gram, mut product) = (Mat::zeros(333, 333), Mat::zeros(333, 200));
        add_gram(gram.as_mut(), 2.0, a.as_ref(), &watch).unwrap();
        add_product(product.as_mut(), -1.0, a.transpose(), a.get(.., ..200), &watch).unwrap();
        for (i, j) in (0..333).flat_map(|i| (0..333).map(move |j| (i, j))) {
            let expected: f64 = (0..130).map(|k| a[(k, i)] * a[(k, j)]).sum();
            assert_eq!(gram[(i, j)], if i >= j { 2.0 * expected } else { 0.0 });
            assert!(j >= 200 || product[(i, j)] == -expected);
        }
    }
}
